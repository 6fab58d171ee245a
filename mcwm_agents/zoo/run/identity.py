"""What makes two runs of one method on one task the same: their settings and results versions."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from mcwm_agents.registry import class_name
from mcwm_agents.saving import AS_IN_FORMAT_1
from mcwm_agents.schema import leaves
from mcwm_agents.zoo.algorithms import base_algorithm
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.yaml_io import load_yaml

# What may differ between the runs of one method on one task.
NOT_IDENTITY = ("seed", "checkpoint_seconds", "format_version")
FIRST_VERSIONS = {"agent": 1, "task": 1}


def identity(settings: Mapping[str, Any], versions: Mapping[str, Any]) -> str:
    """Hash what identifies a cell. `settings` is a run's config without its `later_defaults`."""
    values = {name: value for name, value in settings.items() if name not in NOT_IDENTITY}
    raised = {name: version for name, version in versions.items() if version != 1}
    return records.digest(values | ({"results_version": raised} if raised else {}))


def later_defaults(config: RunConfig, agent_defaults: Mapping[str, Any]) -> list[str]:
    """The settings that were added after format 1 and are at their defaults, which older records lack."""
    settings = _first_settings().get(class_name(base_algorithm(config.algo)), ())
    first = {*_first_settings()["run"], *(f"hyperparams.{name}" for name in settings)}
    hyperparams = dict(agent_defaults) | AS_IN_FORMAT_1
    bare = RunConfig(algo=config.algo, env=config.env, n_timesteps=1, hyperparams=hyperparams)
    defaults = dict(leaves(bare.model_dump(mode="json")))
    return [
        name
        for name, value in leaves(config.model_dump(mode="json"))
        if name not in first and defaults.get(name, ...) == value
    ]


@cache
def _first_settings() -> dict[str, list[str]]:
    name = "first_settings.yml"
    return dict(load_yaml(files(__package__).joinpath(name).read_bytes(), name))


def without(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return `values` without these dotted names, and without any section that is then empty."""
    left = dict(values)
    for name in names:
        section, dot, rest = name.partition(".")
        if dot and isinstance(left.get(section), Mapping) and (inner := without(left[section], [rest])):
            left[section] = inner
        elif not dot or isinstance(left.get(section), Mapping):
            left.pop(section, None)
    return left
