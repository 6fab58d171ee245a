"""Opens and checks an agent's environments, and finds what a task of the suite brings with it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

import mcwm_envs
from mcwm_agents.errors import InputError, unknown
from mcwm_envs.rules import TaskRules

EnvSource = gym.Env | VecEnv | str | Callable[[], gym.Env]

# Behind one of these, the agent no longer sees the task's own coordinates.
TRANSFORMING = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.NormalizeReward)
ONLY_WATCHING = {"Monitor", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.UnregisteredEnv:
        raise InputError(unknown("environment", env_id, gym.registry, mcwm_envs.TASKS)) from None
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"cannot make {env_id}: {error}") from error


def open_env(source: EnvSource, role: str) -> gym.Env:
    """A single environment from itself, its id or its factory."""
    env = make_env(source) if isinstance(source, str) else source() if callable(source) else source
    if isinstance(env, DummyVecEnv) and env.num_envs == 1:
        env = env.envs[0]
    if not isinstance(env, gym.Env):
        raise InputError(f"{role} must be a Gymnasium env, an id or a factory, not {type(env).__name__}")
    return env


def open_target(
    source: EnvSource | None, eval_env: EnvSource | None
) -> tuple[gym.Env | VecEnv | None, EnvSource | None]:
    """The checked training env, and the validation env's source: by default the same id or factory."""
    if source is None:
        return None, eval_env
    if eval_env is None and (isinstance(source, str) or callable(source)):
        eval_env = source
    if isinstance(source, str):
        # As in SB3, an env made from its id can be recorded.
        with suppress(InputError):
            source = make_env(source, render_mode="rgb_array")
    env = source if isinstance(source, VecEnv) else open_env(source, "env")
    check_target(env)
    return env, eval_env


def check_target(env: gym.Env | VecEnv) -> None:
    if isinstance(env, VecEnv):
        if env.num_envs != 1:
            raise InputError(f"n_envs={env.num_envs} is not supported: the schedule counts single steps")
        if unwrap_vec_normalize(env) is not None:
            raise InputError("VecNormalize is not supported: world models and task rules need physical units")
    for kind, space in (("observation", env.observation_space), ("action", env.action_space)):
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise InputError(f"the {kind} space must be a one-dimensional Box, not {space}")
        if kind == "action" and not (space.is_bounded() and np.issubdtype(space.dtype, np.floating)):
            raise InputError(f"the action space must be continuous and bounded, not {space}")


def open_companion(source: EnvSource, role: str, target: VecEnv) -> gym.Env:
    """An environment that shares the target's spaces and none of its state."""
    env = open_env(source, role)
    if env.observation_space.shape != target.observation_space.shape:
        raise InputError(
            f"{role} observes {env.observation_space}, but the target {target.observation_space}"
        )
    if env.action_space != target.action_space:
        raise InputError(f"{role} acts in {env.action_space}, but the target in {target.action_space}")
    in_process = target.unwrapped.envs if isinstance(target.unwrapped, DummyVecEnv) else []
    if any(env.unwrapped is other.unwrapped for other in in_process):
        raise InputError(f"{role} is the training environment itself: pass a separate instance")
    return env


def task_rules(target: VecEnv) -> TaskRules | None:
    """The rules of a task of the suite, as long as they apply to what the agent sees."""
    if not target.has_attr("rules") or any(target.env_is_wrapped(kind)[0] for kind in TRANSFORMING):
        return None
    rules = target.get_attr("rules")[0]
    return rules if isinstance(rules, TaskRules) else None


def simulator_twin(target: VecEnv) -> gym.Env | None:
    spec = _task_spec(target)
    return None if spec is None else _rebuild(spec, domain="simulator")


def target_twin(target: VecEnv) -> gym.Env | None:
    """A second copy of a task of the suite, unless a wrapper may have made it another task."""
    spec = _task_spec(target)
    if spec is None or any(wrapper.name not in ONLY_WATCHING for wrapper in spec.additional_wrappers):
        return None
    return _rebuild(spec)


def _task_spec(target: VecEnv) -> gym.envs.registration.EnvSpec | None:
    return None if task_rules(target) is None else target.get_attr("spec")[0]


def _rebuild(spec: gym.envs.registration.EnvSpec, **kwargs: Any) -> gym.Env:
    return gym.make(replace(spec, additional_wrappers=()), render_mode=None, **kwargs)


def coordinate_names(target: VecEnv) -> tuple[list[str], list[str]]:
    """Distinct names for the observation's and the action's coordinates."""
    if task_rules(target) is not None:
        actions = [f"act_{name}" for name in target.get_attr("action_names")[0]]
        return list(target.get_attr("observation_names")[0]), actions
    obs_size, action_size = (gym.spaces.flatdim(s) for s in (target.observation_space, target.action_space))
    return [f"obs_{i}" for i in range(obs_size)], [f"act_{i}" for i in range(action_size)]
