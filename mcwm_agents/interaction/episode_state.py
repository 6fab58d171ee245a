"""Saves and restores an episode in progress, for the envs whose whole state is known."""

from typing import Any

import gymnasium as gym

from mcwm_agents.interaction import wrappers
from mcwm_envs.task import Task

# What each known wrapper remembers between steps.
REMEMBERED: dict[str, tuple[str, ...]] = {
    wrappers.MONITOR: ("rewards",),
    **dict.fromkeys(wrappers.STATELESS, ()),
    **dict.fromkeys(wrappers.TIME_LIMITS, ("_elapsed_steps",)),
}


def is_known(env: gym.Env) -> bool:
    """Whether `env` is a task of the suite. A user's subclass or wrapper may hold more state."""
    *around, task = wrappers.layers(env)
    in_suite = isinstance(task, Task) and type(task).__module__.startswith("mcwm_envs.")
    return in_suite and all(wrappers.qualified_name(wrapper) in REMEMBERED for wrapper in around)


def capture(env: gym.Env) -> dict[str, Any] | None:
    if not is_known(env):
        return None
    *around, task = wrappers.layers(env)
    remembered = {name: getattr(w, name) for w in around for name in REMEMBERED[wrappers.qualified_name(w)]}
    return {"task": task._snapshot(), "wrappers": remembered}


def restore(env: gym.Env, state: dict[str, Any]) -> None:
    """Put the state back. `env` must pass `is_known`, and must have been reset once."""
    *around, task = wrappers.layers(env)
    task._restore(state["task"])
    for wrapper in around:
        for name in REMEMBERED[wrappers.qualified_name(wrapper)]:
            setattr(wrapper, name, state["wrappers"][name])
