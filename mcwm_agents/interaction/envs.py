"""Opens an env from an id or a factory, and checks that an agent can use it."""

import inspect
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

import mcwm_envs
from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.interaction import twins, wrappers
from mcwm_agents.interaction.rules import Rules
from mcwm_envs.rules import TaskRules

EnvSource = gym.Env | VecEnv | str | Callable[[], gym.Env | VecEnv]


def is_recipe(source: object) -> bool:
    """Whether it is an id or a factory, from which envs are opened, and not itself an env."""
    return isinstance(source, str) or callable(source)


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    if env_id.endswith(".npz"):
        raise InputError(
            f"{env_id} is no environment: pass it as sim_data (--sim-data) or target_data (--target-data)"
        )
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.UnregisteredEnv:
        name = env_id.rpartition(":")[2]
        raise InputError(unknown("environment", name, gym.registry, mcwm_envs.SUITE)) from None
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise InputError(f"cannot make {env_id}: {one_line(error, 400)}") from error


def open_env(source: EnvSource, role: str) -> gym.Env | VecEnv:
    env = make_env(source) if isinstance(source, str) else source() if callable(source) else source
    if not isinstance(env, gym.Env | VecEnv):
        raise InputError(f"{role} must be a Gymnasium env, an id or a factory, not {type(env).__name__}")
    return env


def open_target(source: EnvSource) -> VecEnv:
    """The checked training env. One that is opened here closes when its VecEnv is closed or freed."""
    opened = is_recipe(source)
    if isinstance(source, str):
        # As in SB3, an env made from its id can be recorded.
        with suppress(InputError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            source = make_env(source, render_mode="rgb_array")
    env = open_env(source, "env")
    with ExitStack() as on_failure:
        if opened:
            on_failure.callback(env.close)
        check_target(env)
        venv = BaseAlgorithm._wrap_env(env)
        on_failure.pop_all()
    if opened:
        # Tied to the VecEnv and not to the agent, because `get_env` lets it outlive the agent.
        # A finalizer that held the VecEnv itself would keep it alive, so it holds a shallow copy.
        held = object.__new__(type(venv))
        vars(held).update(vars(venv))
        venv.close = weakref.finalize(venv, held.close)  # type: ignore[method-assign]
    return venv


def check_target(env: gym.Env | VecEnv) -> None:
    if isinstance(env, VecEnv):
        if env.num_envs != 1:
            raise InputError(f"n_envs={env.num_envs} is not supported: the schedule counts single steps")
        if unwrap_vec_normalize(env) is not None:
            raise InputError("VecNormalize is not supported: world models and task rules need physical units")
    for kind, space in (("observation", env.observation_space), ("action", env.action_space)):
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"the {kind} space must be a Box, not {one_line(space)}")
        if is_image_space(space):
            raise InputError(f"the {kind} space is an image, {space}, and the networks here take vectors")
        if not space.low.size:
            raise InputError(f"the {kind} space is empty: it has the shape {space.shape}")
    _check_actions(cast(gym.spaces.Box, env.action_space))


def _check_actions(space: gym.spaces.Box) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        # The largest float is a common way to write "unbounded".
        bounded = (
            np.issubdtype(space.dtype, np.floating) and np.isfinite(np.float32(space.high - space.low)).all()
        )
    if not bounded:
        raise InputError(f"the action space must be continuous and bounded, not {one_line(space)}")
    if (space.low == space.high).all():
        raise InputError(
            f"the action space {one_line(space)} holds a single action, so nothing can be learned"
        )


def check_companion(env: gym.Env, role: str, target: gym.Env | VecEnv) -> None:
    own, other = env.observation_space, target.observation_space
    if not isinstance(own, gym.spaces.Box) or own.shape != other.shape:
        raise InputError(f"{role} observes {_brief(own)}, but the target {_brief(other)}")
    if not _same_bounds(env.action_space, target.action_space):
        raise InputError(
            f"{role} acts in {one_line(env.action_space)}, but the target in {one_line(target.action_space)}"
        )
    wrappers.check_statistics(target, env, role)


def _brief(space: gym.Space) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else one_line(space)


def _same_bounds(one: gym.Space, other: gym.Space) -> bool:
    """Compare two boxes' bounds. Unlike `==`, this accepts float32 beside float64."""
    if not (
        isinstance(one, gym.spaces.Box) and isinstance(other, gym.spaces.Box) and one.shape == other.shape
    ):
        return False
    return np.allclose([one.low, one.high], [other.low, other.high], atol=0)


def env_rules(env: gym.Env | VecEnv) -> TaskRules | Rules | None:
    """Return the env's own rules, unless a wrapper may have changed the observations that they read."""
    layers = wrappers.layers(env)
    core = layers[-1]
    found = [inspect.getattr_static(layer, "rules", None) and layer.rules for layer in layers]
    if isinstance(core, VecEnv) and core.has_attr("rules"):
        found[-1] = core.get_attr("rules")[0]
    for depth, rules in enumerate(found):
        if isinstance(rules, TaskRules | Rules):
            inner = wrappers.unknown_wrappers(layers[depth]) if layers[depth] is not core else []
            around = wrappers.unknown_wrappers(env)
            if len(around) == len(inner):
                return rules
            warnings.warn(
                f"the env's rules are not used, because the wrapper {around[0]} may change their inputs: "
                "if they still hold, pass rules=env.unwrapped.rules or give the wrapper a `rules` attribute",
                stacklevel=2,
            )
            break
    return None


def make_simulator(env_id: str, **kwargs: Any) -> gym.Env:
    # A task's default domain is the target, whose steps must not be counted as simulated.
    return make_env(env_id, **({"domain": "simulator"} if is_task_id(env_id) else {}) | kwargs)


def is_task_id(env_id: str) -> bool:
    return env_id.rpartition(":")[2] in mcwm_envs.SUITE


def missing_simulator(agent: str, target: VecEnv | None, alternative: str = "") -> InputError:
    obstacle = twins.obstacle(target, True) if target is not None and twins.is_task(target) else None
    reason = (
        f"The task cannot supply its own, because {obstacle}"
        if obstacle
        else "Only a task of the suite brings its own"
    )
    return InputError(f"{agent} needs a simulator: pass sim_env (--sim-env){alternative}. {reason}")


def coordinate_names(target: VecEnv) -> tuple[list[str], list[str]]:
    """Distinct names for the observation's and the action's coordinates."""
    if twins.is_task(target) and not wrappers.unknown_wrappers(target):
        actions = [f"act_{name}" for name in target.get_attr("action_names")[0]]
        return list(target.get_attr("observation_names")[0]), actions
    obs_size, action_size = (gym.spaces.flatdim(s) for s in (target.observation_space, target.action_space))
    return [f"obs_{i}" for i in range(obs_size)], [f"act_{i}" for i in range(action_size)]
