"""What a study consists of, stored beside its runs so that a report knows what to expect."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.schema import Section, parse
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.folders import locked_file, slug
from mcwm_agents.zoo.run.identity import FIRST_VERSIONS, identity, without
from mcwm_agents.zoo.study.file import Direction

FORMAT_VERSION = 2
SUFFIX = ".study.json"
# Under a study's folder: the cells whose inputs have changed since they ran.
SUPERSEDED = "superseded"


class Group(Section):
    """One method on one task, over all the seeds. The defaults are what format 1 meant."""

    method: str
    task: str
    folder: str
    config: dict[str, Any]
    borrowed: bool = False
    # These three are as in a run's provenance.
    results_version: dict[str, int] = Field(default_factory=FIRST_VERSIONS.copy)
    files: dict[str, str] = Field(default_factory=dict)
    later_defaults: list[str] = Field(default_factory=list)
    # Where those files lie on this machine.
    paths: list[Path] = Field(default_factory=list, exclude=True)

    @classmethod
    def of(cls, method: str, task: str, config: RunConfig, **fields: Any) -> Self:
        """Build a group whose folder depends on its settings and not its names, so studies can share runs."""
        group = cls(method=method, task=task, folder="", config=config.model_dump(mode="json"), **fields)
        digest = identity(group.settings, group.results_version)
        return group.model_copy(update={"folder": f"{slug(config.env)}/{slug(config.algo)}-{digest[:10]}"})

    @property
    def settings(self) -> dict[str, Any]:
        return without(self.config, self.later_defaults)

    def outdates(self, provenance: Mapping[str, Any]) -> str | None:
        """How a run with this provenance differs in its inputs or its results versions, if it does."""
        versions, files = provenance.get("results_version", {}), provenance.get("files", {})
        for name, version in self.results_version.items():
            if versions.get(name, 1) != version:
                return f"its {name}'s results version is {versions.get(name, 1)}, and not {version}"
        changed = [role for role, digest in self.files.items() if files.get(role) != digest]
        return f"it ran on another version of the files of its {changed[0]}" if changed else None


class Cell(NamedTuple):
    group: Group
    seed: int
    # Where this command runs it. It is the same cell on any device.
    device: str = "cpu"
    cuda_graphs: bool = False

    @property
    def folder(self) -> str:
        return f"{self.group.folder}/seed-{self.seed}"

    @property
    def config(self) -> RunConfig:
        own = {"seed": self.seed, "device": self.device, "cuda_graphs": self.cuda_graphs}
        return parse(RunConfig, self.group.config | own)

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
    # By task, for those that name them.
    reference_returns: dict[str, tuple[float, float]] = Field(default_factory=dict)
    goal_returns: dict[str, float] = Field(default_factory=dict)

    def cells(self) -> Iterator[Cell]:
        """List the cells seed by seed, so that a study that is stopped early is balanced."""
        return (Cell(group, seed) for seed in self.seeds for group in self.groups)

    def store(self, out: Path) -> None:
        """Write the manifest. A seed that has been begun stays in it, even if this command left it out."""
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
