"""Reports on made-up records."""

import csv
from pathlib import Path

from benchmarks.made_up import facts, manifest, write
from mcwm_agents.zoo.cli import main

OUT = Path("out")
METHODS = {"ours": {}, "theirs": {"gamma": 0.9}}


def make(
    outcome=lambda cell: facts(100.0 + cell.seed), methods=METHODS, tasks=("A",), seeds=(0, 1, 2), **fields
):
    study = manifest(methods, tasks, seeds, **fields)
    write(OUT, study, outcome)
    return {(cell.group.method, cell.seed): OUT / cell.folder for cell in study.cells()}


def table(name):
    return list(csv.DictReader((OUT / f"report/tables/made-up-{name}.csv").read_text().splitlines()))


def report(*flags):
    assert main(["report", str(OUT), *flags]) == 0
    return (OUT / "report/report.md").read_text()
