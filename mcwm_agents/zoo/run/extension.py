"""Turns a finished run back into an unfinished one, with a larger budget."""

import io
import shutil
from pathlib import Path
from typing import Any

from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.run import checkpoints, records
from mcwm_agents.zoo.run.trainer import Trainer
from mcwm_agents.zoo.yaml_io import dump_yaml, read_yaml

KEPT = (records.CONFIG, records.MODEL, records.SUMMARY)


def reopen(folder: Path, trainer: Trainer, trusted: bool) -> None:
    """The earlier config, model and summary stay, each with its budget in its name."""
    summary, config = records.read_summary(folder / records.SUMMARY), read_yaml(folder / records.CONFIG)
    # A model that cannot go on is refused before anything is changed.
    trainer.load(folder / records.MODEL, trusted)
    for name in KEPT:
        shutil.copyfile(folder / name, folder / name.replace(".", f"-{config['n_timesteps']}."))
    spent = {name: summary["timing"].get(name, 0.0) for name in ("total", "cpu_total")}
    file = io.BytesIO((folder / records.MODEL).read_bytes())
    checkpoints.write(
        folder, file, {"episode": None, "logs": {}, "provenance": summary["provenance"], "spent": spent}
    )
    # In this order, a kill leaves the old run finished, or unfinished at one budget or the other.
    (folder / records.SUMMARY).unlink()
    write_atomically(folder / records.CONFIG, dump_yaml(config | {"n_timesteps": trainer.config.n_timesteps}))


def earlier_summaries(folder: Path, budget: int) -> dict[int, dict[str, Any]]:
    """Those that the run had at smaller budgets, by budget."""
    budgets = {path.stem.partition("-")[2]: path for path in folder.glob("summary-*.json")}
    smaller = sorted(int(text) for text in budgets if text.isdecimal() and int(text) < budget)
    return {steps: records.read_summary(budgets[str(steps)]) for steps in smaller}
