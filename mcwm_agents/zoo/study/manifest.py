"""What a study consists of, stored beside its runs so that a report knows what to expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.settings import Section, parse
from mcwm_agents.zoo import records
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.folders import locked_file, slug
from mcwm_agents.zoo.study.file import Direction

FORMAT_VERSION = 1
SUFFIX = ".study.json"
# What may differ between the runs of one method on one task.
NOT_IDENTITY = ("seed", "checkpoint_seconds", "format_version")


def identity(config: dict[str, Any]) -> str:
    return records.digest({name: value for name, value in config.items() if name not in NOT_IDENTITY})


class Group(Section):
    """One method on one task, over all the seeds."""

    method: str
    task: str
    folder: str
    config: dict[str, Any]
    borrowed: bool = False

    @classmethod
    def of(cls, method: str, task: str, config: RunConfig, borrowed: bool = False) -> Self:
        """The folder goes by the settings and not the names, so that studies share their common runs."""
        values = config.model_dump(mode="json")
        folder = f"{slug(config.env)}/{slug(config.algo)}-{identity(values)[:10]}"
        return cls(method=method, task=task, folder=folder, config=values, borrowed=borrowed)


class Cell(NamedTuple):
    group: Group
    seed: int

    @property
    def folder(self) -> str:
        return f"{self.group.folder}/seed-{self.seed}"

    @property
    def config(self) -> RunConfig:
        return parse(RunConfig, self.group.config | {"seed": self.seed})

    def __str__(self) -> str:
        return f"{self.group.method} on {self.group.task}, seed {self.seed}"


class Manifest(Section):
    format_version: int = FORMAT_VERSION
    name: str
    title: str
    seeds: list[int]
    groups: list[Group]
    references: list[str]
    contrast: Direction = "reference minus method"

    def cells(self) -> Iterator[Cell]:
        """Seed by seed, so that a study stopped early is balanced."""
        return (Cell(group, seed) for seed in self.seeds for group in self.groups)

    def store(self, out: Path) -> None:
        """A seed that has been begun stays in the study, even if this command left it out."""
        # The digest keeps apart names that differ only in what a file name cannot hold.
        stem = (
            self.name
            if slug(self.name) == self.name
            else f"{slug(self.name)}-{records.digest(self.name)[:6]}"
        )
        path = out / f"{stem}{SUFFIX}"
        with locked_file(out, stem, wait=True):
            earlier = read_manifest(path).seeds if path.exists() else []
            begun = [s for s in earlier if any((out / Cell(g, s).folder).exists() for g in self.groups)]
            merged = self.model_copy(update={"seeds": sorted({*self.seeds, *begun})})
            write_atomically(path, json.dumps(merged.model_dump(mode="json"), indent=1) + "\n")


def read_manifest(path: Path) -> Manifest:
    try:
        values = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    check_format(values.get("format_version"), FORMAT_VERSION, str(path))
    return parse(Manifest, values)
