"""Builds a run's environments and agent, refusing whatever could not be trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit reaches it)
import torch
from threadpoolctl import threadpool_limits

import mcwm_agents
import mcwm_envs
from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.config import Count, MCWMConfig, Section, parse, without_fixed_options
from mcwm_agents.errors import InputError
from mcwm_agents.pair import make_env
from mcwm_agents.zoo import ALGORITHMS
from mcwm_agents.zoo.configs import RunConfig, merge


class _Logging(Section):
    stats_window_size: Count = 100


def agent_class(config: RunConfig) -> type[EnsembleSAC]:
    return getattr(mcwm_agents, ALGORITHMS[config.algo])


def make_target(config: RunConfig, **kwargs: str) -> gym.Env:
    return make_env(config.env, **config.env_kwargs | kwargs)


def build_agent(config: RunConfig) -> tuple[EnsembleSAC, RunConfig]:
    """The agent, and `config` with every setting spelt out."""
    cls = agent_class(config)
    hyperparams = dict(config.hyperparams)
    logging = parse(
        _Logging, {key: hyperparams.pop(key) for key in _Logging.model_fields if key in hyperparams}
    )
    settings = parse(cls.config_class, without_fixed_options(hyperparams))
    least = settings.initial_steps + max(settings.learning_starts, 1)
    if config.n_timesteps < least:
        raise InputError(
            f"{config.n_timesteps:,} steps end before the first update, at step {least:,}: "
            "raise -n, lower initial_steps or learning_starts, or use --quick"
        )
    if settings.validation is not None and set(settings.validation.seeds) & set(config.test.seeds):
        raise InputError("the validation and test seeds overlap, so the test would not be held out")

    resolved = settings.model_dump(mode="json") | logging.model_dump()
    env = make_target(config)
    simulator = _make_simulator(config)
    if simulator is not None and not isinstance(settings, MCWMConfig):
        raise InputError(f"{config.algo} uses no simulator: leave out --sim-env and --sim-env-kwargs")
    arguments: dict[str, Any] = resolved | {"seed": config.seed, "device": _checked_device(config.device)}
    if simulator is not None:
        arguments["sim_env"] = simulator
    agent = cls("MlpPolicy", env, eval_env=make_target(config), **arguments)
    # "auto" would mean something else on other hardware.
    resolved["precision"] = agent.diagnostics()["precision"]
    return agent, config.model_copy(update={"hyperparams": resolved})


def _make_simulator(config: RunConfig) -> gym.Env | None:
    """None leaves the agent to find a task's twin."""
    if config.sim_env is None and not config.sim_env_kwargs:
        return None
    env_id = config.sim_env or config.env
    kwargs = config.env_kwargs if config.sim_env is None else {}
    if env_id in mcwm_envs.TASKS:
        # Its default domain is the target, whose steps must not be counted as simulated.
        kwargs = kwargs | {"domain": "simulator"}
    return make_env(env_id, **merge(kwargs, config.sim_env_kwargs))


def _checked_device(name: str) -> str:
    """SB3 falls back on the CPU without a word."""
    if name != "auto":
        try:
            torch.zeros(1, device=name).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"cannot use device {name!r}: {str(error).splitlines()[0][:120]}") from error
    return name


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
