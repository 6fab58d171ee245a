"""Finds the records under a folder, and sorts them into studies."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mcwm_agents.errors import InputError, check_format, unknown
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.run import config as run_config
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.identity import NOT_IDENTITY, without
from mcwm_agents.zoo.study.manifest import SUFFIX, SUPERSEDED, Cell, Group, Manifest, read_manifest
from mcwm_agents.zoo.yaml_io import load_yaml, read_yaml

# The fingerprint of the training code whose results are version 1.
FIRST_CODE = "01681594b432bd21"
REQUIRED = {
    "algo": str,
    "env": str,
    "seed": int,
    "test.return_mean": int | float,
    "test.violations_mean": int | float | None,
    "test.length_mean": int | float,
    "test.episodes": list,
    "access.target_train": int,
    "access.simulator": int,
    "provenance.code_fingerprint": str,
}


@dataclass(frozen=True, eq=False)
class Record:
    folder: Path
    summary: dict[str, Any]
    config: dict[str, Any]

    def get(self, path: str, default: Any = None) -> Any:
        """A value of the summary by its dotted name."""
        value: Any = self.summary
        for key in path.split("."):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return value

    @property
    def settings(self) -> dict[str, Any]:
        """The config without the later settings that are at their defaults, which an older record lacks."""
        return without(self.config, self.get("provenance.later_defaults", ()))

    def results_version(self, part: str) -> str:
        """Of the agent or the task. A record that names none has version 1 if that code made it."""
        code = self.get("provenance.code_fingerprint")
        return str(
            self.get(f"provenance.results_version.{part}", 1 if code == FIRST_CODE else f"code {code}")
        )


@dataclass(frozen=True)
class Study:
    manifest: Manifest
    # By task and method, then by seed.
    runs: dict[tuple[str, str], dict[int, Record]]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for task, _ in self.runs))

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for _, method in self.runs))

    def on(self, task: str) -> list[Record]:
        return [record for method in self.methods for record in self.runs[task, method].values()]

    def records(self) -> Iterator[Record]:
        return (record for seeds in self.runs.values() for record in seeds.values())


def find_records(root: Path) -> list[Record]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    paths = sorted(root.rglob(records.SUMMARY))
    return [_read(path.parent) for path in paths if SUPERSEDED not in path.relative_to(root).parts]


def _read(folder: Path) -> Record:
    summary = records.read_summary(folder / records.SUMMARY)
    try:
        text = (folder / records.CONFIG).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{folder} has a summary and no readable {records.CONFIG}") from error
    record = Record(folder, summary, _config(text, folder / records.CONFIG))
    for name, kind in REQUIRED.items():
        if not isinstance(record.get(name, ...), kind):
            raise InputError(f"altered record: {folder} has no valid {name}")
    return record


def _config(text: str, path: Path) -> dict[str, Any]:
    try:
        # YAML is slow to parse, and runs have most of their top-level entries in common.
        entries = [_entry(part) for part in re.split(r"\n(?=[a-z])", text)]
        config = {name: value for entry in entries for name, value in entry.items()}
    except InputError:
        config = read_yaml(path)
    if not {"algo", "env", "n_timesteps", "hyperparams"} <= config.keys():
        raise InputError(f"{path} is not a run's config")
    check_format(config.get("format_version"), run_config.FORMAT_VERSION, str(path))
    return config


@cache
def _entry(text: str) -> dict[str, Any]:
    if not isinstance(entry := load_yaml(text, records.CONFIG), dict):
        raise InputError("not an entry")
    return entry


def find_studies(root: Path, found: Sequence[Record], only: Sequence[str] = ()) -> list[Study]:
    """Group the records by manifest. Without a manifest, they all make one study."""
    manifests: dict[str, Manifest] = {}
    for path in sorted(root.rglob(f"*{SUFFIX}")):
        # The folders of several shards each hold one.
        manifest = read_manifest(path)
        earlier = manifests.get(manifest.name, manifest)
        if earlier.groups != manifest.groups:
            raise InputError(f"config drift: {path} is not the other study named {manifest.name!r}")
        seeds = sorted({*earlier.seeds, *manifest.seeds})
        manifests[manifest.name] = manifest.model_copy(update={"seeds": seeds})
    if strangers := [name for name in only if name not in manifests]:
        raise InputError(unknown("study", strangers[0], manifests) if manifests else f"{root} holds no study")
    if not manifests:
        if not found:
            raise InputError(f"there is no finished run under {root}")
        return [_implied_study(root, found)]

    by_cell = {cell_of(record): record for record in found}
    studies = []
    # The study with the most algorithms first, which among the paper's is the main one.
    for name in only or sorted(
        manifests, key=lambda name: -len({g.config["algo"] for g in manifests[name].groups})
    ):
        manifest = manifests[name]
        runs = {
            (group.task, group.method): {
                seed: by_cell[cell]
                for seed in manifest.seeds
                if (cell := Cell(group, seed).folder) in by_cell
            }
            for group in manifest.groups
        }
        studies.append(Study(manifest, runs))
    return studies


def cell_of(record: Record) -> str:
    return "/".join(record.folder.absolute().parts[-3:])


def _implied_study(root: Path, found: Sequence[Record]) -> Study:
    members: dict[tuple[str, str], list[Record]] = {}
    for record in found:
        config = record.config
        arguments = sorted(leaves(config.get("env_kwargs") or {}))
        task = " ".join([config["env"], *(f"{name}:{json.dumps(value)}" for name, value in arguments)])
        route = config["hyperparams"].get("route", "auto")
        forced = route != "auto" and config["algo"] != "residual_core"
        members.setdefault((task, config["algo"] + (f", forced {route}" if forced else "")), []).append(
            record
        )

    tasks = sorted({task for task, _ in members})
    methods = sorted({method for _, method in members}, key=lambda name: (not name.startswith("mcwm"), name))
    groups, runs = [], {}
    for key in ((task, method) for task in tasks for method in methods):
        runs[key] = {record.summary["seed"]: record for record in members.get(key, ())}
        if key in members:
            # Each seed is held to the settings that most of them have.
            settings = [records.digest(without(record.settings, NOT_IDENTITY)) for record in members[key]]
            config = members[key][settings.index(max(dict.fromkeys(settings), key=settings.count))].settings
            groups.append(Group(task=key[0], method=key[1], folder="", config=config))
    name = root.resolve().name or "runs"
    seeds = sorted({record.summary["seed"] for record in found})
    return Study(Manifest(name="runs", title=name, seeds=seeds, groups=groups, references=methods[:1]), runs)
