"""Everything on one GPU: an update, a model step, a whole run, and a study's runs an hour."""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import model, run, update
from benchmarks.measure import print_table
from mcwm_agents.zoo.yaml_io import dump_yaml


def _runs_an_hour(cells: int, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "speed.yml")
        study.write_text(dump_yaml({"methods": ["mcwm"], "tasks": [update.ENV], "seeds": list(range(cells))}))
        start = time.perf_counter()
        subprocess.run([*run.MCWM, "study", study, "--out", folder, f"--workers={cells}", *flags], check=True)
        return cells * 3600 / (time.perf_counter() - start)


def main(device: str, cells: int, quick: bool) -> None:
    update.main(device)
    model.main(device)
    flags = ["--device", device, *["--cuda-graphs"] * (device != "cpu"), *["--quick"] * quick]
    run.main([update.ENV], "mcwm", flags)
    print_table(
        ("cells at a time", "mcwm runs an hour"), [(str(cells), f"{_runs_an_hour(cells, flags):.0f}")]
    )
