"""An episode in progress as plain data, for the environments whose whole state is known."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.monitor import Monitor

from mcwm_envs.task import Task

# What each known wrapper remembers between steps.
WRAPPERS: dict[type, tuple[str, ...]] = {
    Monitor: ("rewards",),
    OrderEnforcing: (),
    PassiveEnvChecker: (),
    TimeLimit: ("_elapsed_steps",),
}


def capture(env: gym.Env) -> dict[str, Any] | None:
    """None unless `env` is a task of the suite. A user's subclass or wrapper may hold more state."""
    task, wrappers = env.unwrapped, list(_wrappers(env))
    ours = isinstance(task, Task) and type(task).__module__.startswith("mcwm_envs.")
    if not ours or any(type(wrapper) not in WRAPPERS for wrapper in wrappers):
        return None
    assert isinstance(task, Task)
    remembered = {name: getattr(wrapper, name) for wrapper in wrappers for name in WRAPPERS[type(wrapper)]}
    return {"task": task._snapshot(), "wrappers": remembered}


def restore(env: gym.Env, state: dict[str, Any]) -> None:
    """`env` must have been reset once."""
    assert isinstance(env.unwrapped, Task)
    env.unwrapped._restore(state["task"])
    for wrapper in _wrappers(env):
        for name in WRAPPERS[type(wrapper)]:
            setattr(wrapper, name, state["wrappers"][name])


def _wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
