"""Whole runs from the command line, with their fits, evaluations and files, by phase."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import mcwm_envs
from benchmarks.measure import print_table

MCWM = (sys.executable, "-m", "mcwm_agents.zoo")


def main(envs: Sequence[str], algo: str, flags: Sequence[str] = ()) -> None:
    timings = {}
    for env in envs or mcwm_envs.TASKS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [*MCWM, "train", "--algo", algo, "--env", env, "--run-dir", folder, *flags], check=True
            )
            timings[env] = json.loads(Path(folder, "summary.json").read_bytes())["timing"]
    phases = dict.fromkeys(phase for timing in timings.values() for phase in timing)
    rows = [(phase, *(f"{t.get(phase, 0) / 60:.1f}" for t in timings.values())) for phase in phases]
    print_table((f"{algo}, in minutes", *timings), rows)
