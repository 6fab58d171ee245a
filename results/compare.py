"""Compares tiny runs of every method at two commits, bit for bit.

    python -m results.compare OLD [NEW]

NEW is the working tree unless it is named. The exit status is 1 if a number or a cell's identity differs.
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from mcwm_agents.nn import kernel
from mcwm_agents.registry import ALGORITHMS
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.study.process import ONE_THREAD
from mcwm_agents.zoo.yaml_io import load_yaml
from mcwm_envs import TASKS

ROOT = Path(__file__).parents[1]
SETTINGS = Path(__file__).with_name("compare.yml")
PACKAGES = ("mcwm_agents", "mcwm_envs", "zoo_configs")
BUILD_FILES = ("pyproject.toml", "README.md")
# The parts of a summary that are no result.
NOT_RESULTS = ("format_version", "timing", "peak_memory_mb", "provenance")
# Each commit is driven through its command line alone, which is all that two commits surely share.
DRIVER = """
import contextlib, json, sys
from mcwm_agents.zoo.cli import main
for folder, commands in json.load(sys.stdin).items():
    for name, words in commands.items():
        with open(f"{folder}.{name}", "w") as log:
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                main(words)
"""


class Failure(Exception):
    """The comparison could not be made."""


class Outcome(NamedTuple):
    numbers: dict[str, str]
    # The folder that a study gives the method at its full budget.
    cell: str
    version: int


def export(revision: str, folder: Path, repository: Path) -> Path:
    done = subprocess.run(
        ["git", "archive", revision, *PACKAGES, *BUILD_FILES], cwd=repository, capture_output=True
    )
    if done.returncode:
        raise Failure(f"cannot read {revision}: {done.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    if kernel.library is not None:
        # The working tree's runs round as its kernel does, so this commit's must use their own.
        build = [sys.executable, "-c", "from setuptools import setup; setup()", "build_ext", "--inplace"]
        subprocess.run(build, cwd=folder, capture_output=True, check=True)
    return folder


def run_all(code: Path, runs: Sequence[tuple[str, str]], out: Path) -> list[Outcome | str]:
    """The outcome of each method and task under the source in `code`, or the reason why it has none."""
    out.mkdir()
    settings, commands = load_yaml(SETTINGS.read_bytes(), SETTINGS.name), {}
    for number, (algo, task) in enumerate(runs):
        (out / f"{number}.yml").write_text(json.dumps({"default": settings.get(algo, settings["sac"])}))
        (out / f"study-{number}.yml").write_text(
            json.dumps({"seeds": [0], "tasks": [task], "methods": [algo]})
        )
        train = ["--algo", algo, "--env", task, "--env-kwargs", "max_episode_steps:50"]
        commands[number] = {
            "train": ["train", *train, "--conf-file", f"{number}.yml", "--run-dir", str(number)],
            "plan": ["study", f"study-{number}.yml", "--dry-run"],
        }
    done = subprocess.run(
        [sys.executable, "-c", DRIVER],
        input=json.dumps(commands),
        cwd=out,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": str(code)},
        text=True,
        capture_output=True,
    )
    if done.returncode:
        raise Failure(f"a run crashed:\n{done.stderr}")
    return [_outcome(out / str(number)) for number in commands]


def _outcome(folder: Path) -> Outcome | str:
    if not (folder / "summary.json").exists():
        return folder.with_suffix(".train").read_text().strip().splitlines()[-1]
    summary = json.loads((folder / "summary.json").read_text())
    results = {k: v for k, v in summary.items() if k not in NOT_RESULTS and not k.endswith("checksum")}
    numbers = {name: repr(value) for name, value in leaves(results)}
    for row in csv.DictReader((folder / "metrics.csv").read_text().splitlines()):
        numbers |= {
            f"{name} at step {row['step']}": v for name, v in row.items() if v and "time/" not in name
        }
    cell = folder.with_suffix(".plan").read_text().splitlines()[0].split()[-1]
    return Outcome(numbers, cell, summary["provenance"].get("results_version", {}).get("agent", 1))


def verdict(old: Outcome | str, new: Outcome | str) -> tuple[bool, str]:
    """Whether the two are the same, and what differs. A newly reported figure is no change."""
    if isinstance(new, str):
        return False, f"FAILED: {new}"
    if isinstance(old, str):
        return "unknown algorithm" in old, f"no older run: {old}"
    changed = _changed(old.numbers, new.numbers)
    text = (
        f"CHANGED in {len(changed)} of {len(old.numbers)} figures, such as {changed[0]}"
        if changed
        else "same"
    )
    if old.version != new.version:
        text += f"; results version {old.version} to {new.version}"
    elif old.cell != new.cell:
        text += "; ANOTHER CELL in a study"
    elif changed:
        text += "; RAISE ITS RESULTS VERSION if this is meant"
    return not changed and old.cell == new.cell, text


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name, value in old.items() if new.get(name) != value]


def compare(
    old: str, new: str | None, methods: Sequence[str], tasks: Sequence[str], repository: Path = ROOT
) -> bool:
    runs = [(algo, task) for algo in methods for task in tasks]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        codes = [
            repository if revision is None else export(revision, Path(scratch, side), repository)
            for side, revision in (("old", old), ("new", new))
        ]
        sides = pool.map(run_all, codes, (runs, runs), (Path(scratch, "before"), Path(scratch, "after")))
        verdicts = list(map(verdict, *sides))
    for (algo, task), (_, text) in zip(runs, verdicts, strict=True):
        print(f"{algo:<{max(map(len, methods))}}  {task:<{max(map(len, tasks))}}  {text}")
    differing = dict.fromkeys(algo for (algo, _), (same, _) in zip(runs, verdicts, strict=True) if not same)
    print(f"These differ: {', '.join(differing)}." if differing else "Every method is the same, bit for bit.")
    return not differing


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m results.compare", description=__doc__.splitlines()[0])
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="another commit (default: the working tree)")
    parser.add_argument("--methods", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS), metavar="ALGO")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), metavar="ID", help="default: the paper's")
    args = parser.parse_args()
    try:
        return 0 if compare(args.old, args.new, args.methods, args.tasks) else 1
    except Failure as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
