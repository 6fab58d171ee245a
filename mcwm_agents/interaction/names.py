"""The names of an env's coordinates."""

import keyword
import re
import warnings
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.data.observations import default_names
from mcwm_agents.interaction import wrappers
from mcwm_agents.interaction.envs import observation_space


def coordinate_names(env: gym.Env | VecEnv) -> tuple[list[str], list[str]]:
    """Distinct Python names for the observation's and the action's coordinates. The env's own come first."""
    space, action_size = observation_space(env), gym.spaces.flatdim(env.action_space)
    obs_size = gym.spaces.flatdim(space)
    obs = _declared(env, "observation_names", obs_size) or default_names(space)
    actions = _declared(env, "action_names", action_size) or map(str, range(action_size))
    names = [*map(_identifier, obs), *(_identifier(f"act_{name.removeprefix('act_')}") for name in actions)]
    if len(set(names)) < obs_size + action_size:
        warnings.warn("the env's coordinates do not have distinct names, so they are numbered", stacklevel=2)
        return [f"obs_{i}" for i in range(obs_size)], [f"act_{i}" for i in range(action_size)]
    return names[:obs_size], names[obs_size:]


def _declared(env: gym.Env | VecEnv, attribute: str, size: int) -> list[str] | None:
    """The names on the outermost layer that has them, unless a wrapper around it may have changed them."""
    found: Any = None
    *around, core = wrappers.layers(env)
    for layer in around:
        if isinstance(layer, gym.Env) and (found := getattr(layer, attribute, None)) is not None:
            break
        if wrappers.qualified_name(layer) not in wrappers.HARMLESS:
            return None
    else:
        if isinstance(core, gym.Env):
            found = getattr(core, attribute, None)
        elif core.has_attr(attribute) and not wrappers.unknown_wrappers(core):
            found = core.get_attr(attribute)[0]
    if found is not None and len(found) != size:
        warnings.warn(
            f"{attribute} has {len(found)} names for {size} values, so it is not used", stacklevel=3
        )
        return None
    return None if found is None else list(map(str, found))


def _identifier(name: str) -> str:
    name = name if name.isidentifier() else re.sub(r"\W+", "_", name).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
