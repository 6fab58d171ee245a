"""From YAML files and flags to the one configuration that describes a run."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym
from pydantic import Field, field_validator

import mcwm_envs
from mcwm_agents.errors import InputError, check_format, unknown
from mcwm_agents.interaction.config import MAX_TEST_STEPS, EpisodesConfig
from mcwm_agents.saving import AS_IN_FORMAT_1
from mcwm_agents.schema import Count, Natural, NonNegative, Repeats, Section, leaves, merge, parse
from mcwm_agents.zoo.algorithms import base_algorithm, checked_name, is_agent
from mcwm_agents.zoo.run import rl_zoo_format
from mcwm_agents.zoo.yaml_io import dump_yaml, load_yaml, parse_pairs, read_yaml
from mcwm_envs.arguments import near_miss

FORMAT_VERSION = 2
# Keys of a method's YAML that belong to the run and not to the agent's constructor.
RUN_KEYS: tuple[str, ...] = (
    "n_timesteps",
    "test",
    "checkpoint_seconds",
    "n_envs",
    "normalize",
    "noise_type",
    "noise_std",
)
RUN_KEYS += ("env_kwargs", "env_wrapper", "frame_stack")
# Where a run is computed. It may be resumed elsewhere.
PLACEMENT = ("device", "cuda_graphs")
DATA_KEYS = ("sim_data", "target_data")
# SB3's own algorithms seed NumPy's global generator, which takes no larger seed.
Seed = Annotated[Natural, Field(lt=2**32)]


class FinalTestConfig(EpisodesConfig):
    episodes: Repeats = 20
    first_seed: Natural = 20_000
    max_steps: Count = MAX_TEST_STEPS


class RunConfig(Section):
    """A run folder's `config.yml`."""

    format_version: int = FORMAT_VERSION
    algo: str
    env: str
    seed: Seed = 0
    n_timesteps: Natural
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    env_wrapper: list[str | dict[str, dict[str, Any] | None]] = Field(default_factory=list)
    frame_stack: Annotated[Count, Field(le=1_024)] | None = None
    n_envs: Annotated[Count, Field(le=1_024)] = 1
    normalize: bool | dict[str, Any] = False
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None
    noise_std: NonNegative = 0.1
    sim_env: str | None = None
    sim_env_kwargs: dict[str, Any] = Field(default_factory=dict)
    sim_data: str | None = None
    target_data: str | None = None
    device: str = "cpu"
    cuda_graphs: bool = False
    num_threads: Annotated[Count, Field(le=1_024)] = 1
    checkpoint_seconds: NonNegative = 60.0
    test: FinalTestConfig = FinalTestConfig()
    hyperparams: dict[str, Any] = Field(default_factory=dict)

    @field_validator("algo")
    @classmethod
    def _known(cls, algo: str) -> str:
        return checked_name(algo)

    def to_yaml(self) -> str:
        return dump_yaml(self.model_dump(mode="json"))


def from_arguments(args: Namespace) -> RunConfig:
    """Later layers win: the packaged config, `--conf-file`, `--hyperparams`, then the other flags.

    A run that is resumed starts from its own config, so its folder is all that need be named.
    """
    user = {} if args.conf_file is None else read_yaml(args.conf_file)
    stored = args.run_dir / "config.yml" if args.resume and args.run_dir else None
    source, values = args.conf_file, {}
    if "format_version" in user:
        values, user = user, {}
    elif stored is not None and stored.is_file():
        source, values = stored, read_yaml(stored)

    if values:
        values = _migrated(values, str(source))
        if args.algo not in (None, values.get("algo")):
            raise InputError(
                f"{source} describes a run of {values.get('algo')}, not {checked_name(args.algo)}"
            )
        packaged = {"quick": _packaged(values.get("algo"))["quick"]}
        if source != stored:
            values = _with_scaling_reopened(values, args)
    elif args.env is None:
        if args.resume:
            raise InputError(f"there is no run to resume in {args.run_dir or 'a --run-dir'}, and no --env")
        raise InputError(f"--env is required: choose from {', '.join(mcwm_envs.SUITE)}, or any Gymnasium id")
    else:
        values = {"algo": args.algo or "mcwm"}
        packaged = _packaged(values["algo"])
    env = args.env or str(values.get("env"))
    _check_sections(user, env, args.conf_file)
    user = _from_rl_zoo(user, env, values["algo"], args.conf_file)
    values = merge(values, _layered((packaged, user), env, args.quick))

    values = merge(values, as_run(parse_pairs(args.hyperparams, "--hyperparams")))
    settings = {"route": args.route, "pretrained": args.pretrained and str(args.pretrained.absolute())}
    flags = {
        **{name: getattr(args, name) for name in ("env", "seed", "sim_env", *PLACEMENT, "num_threads")},
        # Absolute, so that the run can be resumed from any folder.
        **{name: getattr(args, name) and _data_source(getattr(args, name)) for name in DATA_KEYS},
        "n_timesteps": args.n_timesteps and load_yaml(args.n_timesteps, "-n"),
        "env_kwargs": parse_pairs(args.env_kwargs, "--env-kwargs"),
        "sim_env_kwargs": parse_pairs(args.sim_env_kwargs, "--sim-env-kwargs"),
        "hyperparams": {name: value for name, value in settings.items() if value is not None},
    }
    if args.device is not None:
        # A stored choice of graphs was made for the stored device.
        flags["cuda_graphs"] = bool(args.cuda_graphs)
    return parse(
        RunConfig, merge(values, {name: value for name, value in flags.items() if value is not None})
    )


def _data_source(path: Path) -> str:
    is_minari_id = not path.exists() and path.name.rpartition("-v")[2].isdecimal()
    return path.as_posix() if is_minari_id else str(path.absolute())


def _from_rl_zoo(sections: Mapping[str, Any], env: str, algo: str, path: Path | None) -> dict[str, Any]:
    """There, `default` serves only the envs that have no section of their own."""
    theirs = {name: section for name, section in sections.items() if rl_zoo_format.is_section(section)}
    if theirs and not sections.keys() & {env, "default"}:
        raise InputError(f"{path} has no 'default' section, and {unknown('section', env, theirs)}")
    if not is_agent(algo):
        sections = {**sections, **{name: rl_zoo_format.with_sb3_start(part) for name, part in theirs.items()}}
    return {
        name: part for name, part in sections.items() if name != "default" or not theirs.keys() >= {name, env}
    }


def _migrated(values: dict[str, Any], source: str) -> dict[str, Any]:
    check_format(values.get("format_version"), FORMAT_VERSION, source)
    if values["format_version"] == 1 and is_agent(values.get("algo")):
        values = merge({"hyperparams": AS_IN_FORMAT_1}, values)
    return values | {"format_version": FORMAT_VERSION}


def _with_scaling_reopened(values: dict[str, Any], args: Namespace) -> dict[str, Any]:
    """Set `scaling` back to "auto" when a run's config is reused for another task."""
    env_kwargs = values.get("env_kwargs") or {}
    same_task = args.env in (None, values.get("env")) and env_kwargs == merge(
        env_kwargs, parse_pairs(args.env_kwargs, "--env-kwargs")
    )
    if (same_task and not args.pretrained) or not is_agent(values.get("algo")):
        return values
    return merge(values, {"hyperparams": {"scaling": "auto"}})


def packaged_run(algo: str, env: str, quick: bool) -> dict[str, Any]:
    return {"algo": algo} | _layered([_packaged(algo)], env, quick)


def _layered(sources: Sequence[Mapping[str, Any]], env: str, quick: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for section in ("default", env, *(["quick"] if quick else [])):
        for source in sources:
            values = merge(values, as_run(source.get(section) or {}))
    return values


def differences(stored: RunConfig, wanted: RunConfig) -> list[str]:
    """In words, each setting that makes `wanted` another run. Settings that `stored` predates are skipped."""
    old, new = (dict(leaves(config.model_dump(mode="json"))) for config in (stored, wanted))
    names = [name for name in old | new if name in old or not name.startswith("hyperparams.")]
    return [
        f"{name.removeprefix('hyperparams.')} is {old.get(name)} there and {new.get(name)} here"
        for name in names
        if name not in ("checkpoint_seconds", *PLACEMENT) and old.get(name, ...) != new.get(name, ...)
    ]


def takes_target_steps(config: Mapping[str, Any]) -> bool:
    """Whether a run's `n_timesteps` are training steps in the target, and more than none."""
    return bool(config["n_timesteps"]) and not config["hyperparams"].get("env_is_simulator")


def read_run_config(path: Path) -> RunConfig:
    return parse(RunConfig, _migrated(read_yaml(path), str(path)))


def packaged_summary(algo: str) -> str:
    """The first sentence of the method's config."""
    return (
        files("zoo_configs").joinpath(f"{algo}.yml").read_text("utf-8").removeprefix("# ").partition(".")[0]
    )


def _packaged(algo: Any) -> dict[str, Any]:
    name = f"{base_algorithm(algo)}.yml"
    return dict(load_yaml(files("zoo_configs").joinpath(name).read_bytes(), name))


def _check_sections(sections: Mapping[str, Any], env: str, path: Path | None) -> None:
    """Refuse a section with an unknown name, which would otherwise be skipped silently."""
    known = {"default", "quick", env, *gym.registry}
    for name, section in sections.items():
        if not isinstance(section, Mapping | None):
            raise InputError(f"{path}: put {name!r} under 'default:' or under an env id")
        # RL Zoo's files list the envs of packages that need not be installed.
        if name not in known and not (
            rl_zoo_format.is_section(section) and (env in sections or not near_miss(name, [env]))
        ):
            raise InputError(f"{path}: {unknown('section', name, known, ['default', 'quick', 'an env id'])}")


def as_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    settings = rl_zoo_format.translated(settings)
    run = {key: settings[key] for key in RUN_KEYS if key in settings}
    return run | {"hyperparams": {key: value for key, value in settings.items() if key not in RUN_KEYS}}
