"""What a run takes place in: its environments, its device and its threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit reaches it)
import torch
from threadpoolctl import threadpool_limits

from mcwm_agents import pair
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.notation import merge


def make_target(config: RunConfig, **kwargs: object) -> gym.Env:
    return pair.make_env(config.env, **config.env_kwargs | kwargs)


def make_simulator(config: RunConfig) -> gym.Env:
    """From `--sim-env`, or else the target's own id and arguments."""
    if config.sim_env is not None:
        return pair.make_simulator(config.sim_env, **config.sim_env_kwargs)
    if not (config.sim_env_kwargs or pair.is_task_id(config.env)):
        raise pair.missing_simulator(config.algo)
    inherited = {name: value for name, value in config.env_kwargs.items() if name != "domain"}
    return pair.make_simulator(config.env, **merge(inherited, config.sim_env_kwargs))


def check_device(name: str) -> None:
    """SB3 falls back on the CPU without a word."""
    if name != "auto":
        try:
            torch.zeros(1, device=name).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"cannot use device {name!r}: {one_line(error, 120)}") from error


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
