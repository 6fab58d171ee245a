"""From YAML files and flags to the one configuration that describes a run."""

import io
from argparse import Namespace
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
from pydantic import Field, field_validator
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

import mcwm_envs
from mcwm_agents.config import Count, EpisodesConfig, Natural, Section, parse
from mcwm_agents.errors import InputError, check_format, unknown
from mcwm_agents.zoo import ALGORITHMS

FORMAT_VERSION = 1
# Keys of a method's YAML that belong to the run and not to the agent's constructor.
RUN_KEYS = ("n_timesteps", "test")


class FinalTestConfig(EpisodesConfig):
    episodes: Count = 20
    first_seed: Natural = 20_000


class RunConfig(Section):
    """A run folder's `config.yml`."""

    format_version: int = FORMAT_VERSION
    algo: str
    env: str
    seed: Natural = 0
    n_timesteps: Count
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    sim_env: str | None = None
    sim_env_kwargs: dict[str, Any] = Field(default_factory=dict)
    device: str = "cpu"
    num_threads: Count = 1
    test: FinalTestConfig = FinalTestConfig()
    hyperparams: dict[str, Any] = Field(default_factory=dict)

    @field_validator("algo")
    @classmethod
    def _known(cls, algo: str) -> str:
        return _known_algorithm(algo)

    def to_yaml(self) -> str:
        yaml, text = _yaml(), io.StringIO()
        yaml.default_flow_style = False
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(self.model_dump(mode="json"), text)
        return text.getvalue()


def from_arguments(args: Namespace) -> RunConfig:
    """Later layers win: the packaged config, `--conf-file`, `--hyperparams`, then the other flags."""
    user = {} if args.conf_file is None else _read(args.conf_file)
    if "format_version" in user:
        check_format(user["format_version"], FORMAT_VERSION, str(args.conf_file))
        values = user
        if args.algo not in (None, user.get("algo")):
            raise InputError(f"{args.conf_file} describes a run of {user.get('algo')}, not {args.algo}")
        if args.quick:
            values = merge(values, _as_run(_packaged(values.get("algo"))["quick"]))
    else:
        if args.env is None:
            raise InputError(
                f"--env is required: choose from {', '.join(mcwm_envs.TASKS)}, or any Gymnasium id"
            )
        values = {"algo": args.algo or "mcwm"}
        _check_sections(user, args.env, args.conf_file)
        sources = _packaged(values["algo"]), user
        for section in ("default", args.env, *(["quick"] if args.quick else [])):
            for source in sources:
                values = merge(values, _as_run(source.get(section) or {}))

    values = merge(values, _as_run(_pairs(args.hyperparams, "--hyperparams")))
    flags = {
        **{name: getattr(args, name) for name in ("env", "seed", "sim_env", "device", "num_threads")},
        "n_timesteps": args.n_timesteps and _load(args.n_timesteps, "-n"),
        "env_kwargs": _pairs(args.env_kwargs, "--env-kwargs"),
        "sim_env_kwargs": _pairs(args.sim_env_kwargs, "--sim-env-kwargs"),
        "hyperparams": args.route and {"route": args.route},
    }
    return parse(
        RunConfig, merge(values, {name: value for name, value in flags.items() if value is not None})
    )


def read_run_config(path: Path) -> RunConfig:
    values = _read(path)
    check_format(values.get("format_version"), FORMAT_VERSION, str(path))
    return parse(RunConfig, values)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def _known_algorithm(algo: Any) -> str:
    if algo not in ALGORITHMS:
        raise InputError(unknown("algorithm", algo, ALGORITHMS))
    return str(algo)


def _packaged(algo: Any) -> dict[str, Any]:
    name = f"{_known_algorithm(algo)}.yml"
    return dict(_load(files("zoo_configs").joinpath(name).read_bytes(), name))


def _check_sections(sections: Mapping[str, Any], env: str, path: Path | None) -> None:
    """A misspelt section would otherwise be skipped without a word."""
    known = {"default", "quick", env, *gym.registry}
    for name, section in sections.items():
        if not isinstance(section, Mapping | None):
            raise InputError(f"{path}: put {name!r} under 'default:' or under an env id")
        if name not in known:
            raise InputError(f"{path}: {unknown('section', name, known, ['default', 'quick', 'an env id'])}")


def _as_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    run = {key: settings[key] for key in RUN_KEYS if key in settings}
    return run | {"hyperparams": {key: value for key, value in settings.items() if key not in RUN_KEYS}}


def _pairs(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """`a.b:1` as `{"a": {"b": 1}}`."""
    values: dict[str, Any] = {}
    seen = set()
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not (key and colon and text):
            raise InputError(f"{flag} takes KEY:VALUE, got {pair!r}")
        if key in seen:
            raise InputError(f"{flag} gives {key!r} twice")
        seen.add(key)
        # RL Zoo's users write Python's None.
        value: Any = None if text == "None" else _load(text, f"{flag} {key}")
        for part in reversed(key.split(".")):
            value = {part: value}
        values = merge(values, value)
    return values


def _read(path: Path) -> dict[str, Any]:
    try:
        values = _load(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a YAML mapping")
    return values


def _yaml() -> YAML:
    # YAML 1.2: `3e-4` is a number, `no` is a string, and a repeated key is an error.
    return YAML(typ="safe", pure=True)


def _load(text: str | bytes, source: str) -> Any:
    try:
        return _yaml().load(text)
    except MarkedYAMLError as error:
        problem = str(error.problem).split(" with value")[0]
        raise InputError(f"{source}, line {error.problem_mark.line + 1}: {problem}") from error
    except (YAMLError, ValueError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from error
