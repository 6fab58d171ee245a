"""Checks that the records in a study are comparable, and names each difference with its records."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from operator import methodcaller
from statistics import fmean
from typing import Any

from mcwm_agents.schema import leaves
from mcwm_agents.zoo.report.collect import Record, Study, cell_of
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import PLACEMENT, takes_target_steps
from mcwm_agents.zoo.run.identity import NOT_IDENTITY, identity
from mcwm_agents.zoo.study.manifest import Group

OTHER_FILES = ("sim_env", "sim_data", "target_data", "pretrained")
ALIKE: dict[str, Callable[[Record], Any]] = {
    "physics version": lambda record: ", ".join(
        f"{name} {record.get(f'provenance.versions.{name}')}" for name in ("mujoco", "gymnasium")
    ),
    "budget": lambda record: record.config["n_timesteps"] if takes_target_steps(record.config) else None,
    "evaluation seeds": lambda record: _span([episode["seed"] for episode in record.get("test.episodes")]),
    "validation seeds": lambda record: _validation_seeds(record.config["hyperparams"].get("validation")),
}


def faults(studies: Sequence[Study], found: Sequence[Record]) -> list[str]:
    used = _used(studies)
    problems = [problem for record in used if (problem := _alteration(record))]
    if problems:
        # The checks below would only trip over the same records.
        return [*_duplicates(studies, found), *problems]
    problems += _duplicates(studies, found)
    for study in studies:
        for name, read in ALIKE.items():
            problems += _disagreements(name, list(study.records()), read)
        problems += list(_input_faults(study)) or _outdated(study)
        for group in study.manifest.groups:
            problems += _config_faults(group, study.runs[group.task, group.method])
    return list(dict.fromkeys(problems))


def _input_faults(study: Study) -> Iterator[str]:
    """The runs of one algorithm share its version and files, and so do those of one task."""
    by_algo, by_task, by_method = (defaultdict[Any, list[Record]](list) for _ in range(3))
    for (task, method), seeds in study.runs.items():
        for record in seeds.values():
            by_algo[record.config["algo"]].append(record)
            by_task[task].append(record)
            by_method[task, method].append(record)
    for part, groups in (("agent", by_algo), ("task", by_task)):
        for runs in groups.values():
            yield from _disagreements(f"{part} version", runs, methodcaller("results_version", part))
    # Two methods on one task may be given other simulators or data on purpose.
    for roles, groups in ((["algorithm"], by_algo), (["env"], by_task), (OTHER_FILES, by_method)):
        for role, runs in product(roles, groups.values()):
            yield from _disagreements(
                f"{role}'s input file", runs, methodcaller("get", f"provenance.files.{role}")
            )


def _outdated(study: Study) -> list[str]:
    """Find records that agree with each other, but not with the study as it was last planned."""
    return [
        f"input drift: in {record.folder}, {reason}. Run the study again"
        for group in study.manifest.groups
        for record in study.runs[group.task, group.method].values()
        if group.folder and (reason := group.outdates(record.summary["provenance"]))
    ]


def cautions(studies: Sequence[Study], found: Sequence[Record]) -> list[str]:
    """Return the notes that a reader needs, but that do not stop the report."""
    used = _used(studies)
    notes, phases = [], Counter(record.get("simulator.shared_as") for record in used)
    for count, text in (
        (len(found) - len(used), "belong to no study here, and are left out"),
        (
            sum("checksum" not in record.summary for record in used),
            "have no checksum, so an edit would not show",
        ),
        (
            sum(bool(record.get("provenance.inexact_resumes")) for record in used),
            "were resumed, and not exactly",
        ),
        (
            sum(count for name, count in phases.items() if name and count > 1),
            "share their simulator phase with another run of the same seed",
        ),
        (
            sum("extended_from" in record.summary for record in used),
            "were extended, so their schedules began with a smaller budget",
        ),
    ):
        if count:
            notes.append(f"{count} of the records {text}.")
    for name in ("precision", "device", "cpu", "versions.torch", "versions.stable-baselines3"):
        if len(kinds := sorted({str(record.get(f"provenance.{name}")) for record in used})) > 1:
            notes.append(f"The runs differ in {name.removeprefix('versions.')}: {', '.join(kinds)}.")
    # A stock agent never has any but torch's, which is no difference between its runs.
    kernels = {(record.config["algo"], record.get("provenance.kernels", "torch")) for record in used}
    if len(kernels) > len(dict(kernels)):
        notes.append(f"The runs differ in kernels: {', '.join(sorted({kind for _, kind in kernels}))}.")
    return notes


def _used(studies: Sequence[Study]) -> list[Record]:
    return list(dict.fromkeys(record for study in studies for record in study.records()))


def _alteration(record: Record) -> str | None:
    summary, test = record.summary, record.summary["test"]
    if summary.get("checksum", checksum := records.checksum(summary)) != checksum:
        return f"altered record: {record.folder / records.SUMMARY} does not match its checksum"
    if any(summary[key] != record.config.get(key, 0) for key in ("algo", "env", "seed")):
        return f"altered record: the summary and the config in {record.folder} are of different runs"
    if summary.get("config_checksum", checksum := records.config_checksum(record.config)) != checksum:
        return f"altered record: {record.folder / records.CONFIG} is not the config that its run had"
    try:
        for measure in ("return", "length", "violations"):
            mean = fmean(episode[measure] or 0 for episode in test["episodes"])
            if not math.isclose(mean, test[f"{measure}_mean"] or 0, rel_tol=1e-9, abs_tol=1e-9):
                return f"altered record: the mean {measure} in {record.folder} is not that of its episodes"
    except (KeyError, TypeError, ValueError):
        return f"altered record: the test episodes in {record.folder} are incomplete"
    return None


def _duplicates(studies: Sequence[Study], found: Sequence[Record]) -> Iterator[str]:
    used = set(_used(studies))
    # Runs that were made by hand may lie anywhere. A study's cell is known by its folder too.
    by_hand = not all(group.folder for study in studies for group in study.manifest.groups)
    copies: dict[Any, list[Record]] = {}
    for record in found:
        run = identity(record.settings, record.get("provenance.results_version", {}))
        copies.setdefault((run, record.summary["seed"]), []).append(record)
        if not by_hand:
            copies.setdefault(cell_of(record), []).append(record)
    for first, *others in copies.values():
        group = {first, *others}
        # Two cells may come to one run, as when one names the precision that the other leaves to "auto".
        distinct_cells = group <= used and len({record.folder.name for record in group}) == 1 and not by_hand
        if others and (by_hand or group & used) and not distinct_cells:
            yield f"duplicate record: {others[0].folder} is the same run as {first.folder}"
        elif by_hand and first not in used:
            yield f"config drift: {first.folder} has the method, task and seed of a run with other settings"


def _disagreements(name: str, runs: Sequence[Record], read: Callable[[Record], Any]) -> Iterator[str]:
    kinds: dict[str, list[Record]] = {}
    for record in runs:
        if (value := read(record)) is not None:
            kinds.setdefault(value if isinstance(value, str) else json.dumps(value), []).append(record)
    usual = max(kinds, key=lambda value: (records.THEN not in value, len(kinds[value])), default="")
    for value, group in kinds.items():
        where = f"{group[0].folder}" + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        if records.THEN in value:
            yield f"{name} drift: {value} within the run in {where}"
        elif value != usual:
            yield f"{name} drift: {value} in {where}, against {usual} in {kinds[usual][0].folder}"


def _config_faults(group: Group, runs: dict[int, Record]) -> Iterator[str]:
    expected = dict(leaves(group.settings))
    free = {*NOT_IDENTITY, *PLACEMENT, "num_threads"}
    if expected.get("hyperparams.precision") == "auto" or not group.folder:
        free.add("hyperparams.precision")
    for seed, record in runs.items():
        actual = dict(leaves(record.settings))
        if record.summary["seed"] != seed:
            yield f"config drift: {record.folder} holds the run of seed {record.summary['seed']}"
        if keys := [
            key for key in expected | actual if key not in free and actual.get(key) != expected.get(key)
        ]:
            key = keys[0]
            kind = (
                "budget"
                if key == "n_timesteps"
                else "evaluation seeds"
                if key.startswith("test.")
                else "config"
            )
            values = f"{actual.get(key)} in {record.folder}, and {expected.get(key)} for its method"
            yield f"{kind} drift: {key.removeprefix('hyperparams.')} is {values}"
        in_simulator = record.config["hyperparams"].get("env_is_simulator")
        spent = record.get("access.simulator" if in_simulator else "access.target_train")
        if spent != record.config["n_timesteps"]:
            yield f"budget drift: {record.folder} took {spent} of {record.config['n_timesteps']} steps"


def _span(seeds: Sequence[int]) -> str:
    consecutive = list(seeds) == list(range(seeds[0], seeds[0] + len(seeds)))
    return f"{seeds[0]} to {seeds[-1]}" if consecutive else str(list(seeds))


def _validation_seeds(validation: dict[str, Any] | None) -> str | None:
    if not validation or not {"first_seed", "episodes"} <= validation.keys():
        return None
    return _span(range(validation["first_seed"], validation["first_seed"] + validation["episodes"]))
