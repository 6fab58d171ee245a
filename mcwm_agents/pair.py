"""Opens and checks an agent's environments, and finds what a task of the suite brings with it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

import mcwm_envs
from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.rules import Rules
from mcwm_envs.rules import TaskRules
from mcwm_envs.task import Task

EnvSource = gym.Env | VecEnv | str | Callable[[], gym.Env]

# Behind one of these, the agent no longer sees the task's own coordinates.
TRANSFORMING = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.NormalizeReward)
ONLY_WATCHING = {"Monitor", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}


class CopiedObservations(gym.Wrapper):
    """If an env reuses its array, SB3's reset overwrites the last observation before it is stored."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return np.array(obs), reward, terminated, truncated, info


def guarded(env: gym.Env | VecEnv) -> gym.Env | VecEnv:
    return env if isinstance(env, VecEnv) or isinstance(env.unwrapped, Task) else CopiedObservations(env)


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
        with suppress(InputError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            source = make_env(source, render_mode="rgb_array")
    env = source if isinstance(source, VecEnv) else open_env(source, "env")
    check_target(env)
    return guarded(env), eval_env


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


def open_companion(source: EnvSource, role: str, target: VecEnv) -> gym.Env:
    """An environment that shares the target's spaces and none of its state."""
    env = open_env(source, role)
    ours, theirs = env.observation_space, target.observation_space
    if not isinstance(ours, gym.spaces.Box) or ours.shape != theirs.shape:
        raise InputError(f"{role} observes {_brief(ours)}, but the target {_brief(theirs)}")
    if not _same_bounds(env.action_space, target.action_space):
        raise InputError(
            f"{role} acts in {one_line(env.action_space)}, but the target in {one_line(target.action_space)}"
        )
    in_process = target.unwrapped.envs if isinstance(target.unwrapped, DummyVecEnv) else []
    if any(env.unwrapped is other.unwrapped for other in in_process):
        raise InputError(f"{role} is the training environment itself: pass a separate instance")
    return env


def _brief(space: gym.Space) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else one_line(space)


def _same_bounds(one: gym.Space, other: gym.Space) -> bool:
    """Unlike `==`, this lets float32 meet float64."""
    if not (
        isinstance(one, gym.spaces.Box) and isinstance(other, gym.spaces.Box) and one.shape == other.shape
    ):
        return False
    return np.allclose([one.low, one.high], [other.low, other.high])


def env_rules(target: VecEnv) -> TaskRules | Rules | None:
    """The environment's own rules, as long as they apply to what the agent sees."""
    if not target.has_attr("rules") or any(target.env_is_wrapped(kind)[0] for kind in TRANSFORMING):
        return None
    rules = target.get_attr("rules")[0]
    return rules if isinstance(rules, TaskRules | Rules) else None


def _is_task(target: VecEnv) -> bool:
    return isinstance(env_rules(target), TaskRules) and target.has_attr("domain")


def find_simulator(source: EnvSource | None, target: VecEnv) -> gym.Env | None:
    """The simulator that was given, or else the twin of a task of the suite."""
    if isinstance(source, str):
        source = make_simulator(source)
    if source is not None:
        return open_companion(source, "sim_env", target)
    spec = _task_spec(target)
    return None if spec is None else _rebuild(spec, domain="simulator")


def make_simulator(env_id: str, **kwargs: Any) -> gym.Env:
    # A task's default domain is the target, whose steps must not be counted as simulated.
    return make_env(env_id, **({"domain": "simulator"} if is_task_id(env_id) else {}) | kwargs)


def is_task_id(env_id: str) -> bool:
    return env_id.rpartition(":")[2] in mcwm_envs.SUITE


def missing_simulator(agent: str, alternative: str = "") -> InputError:
    return InputError(
        f"{agent} needs a simulator: pass sim_env (--sim-env){alternative}. Only a task of the suite brings "
        "its own, and only if no wrapper changes its observations, actions or rewards"
    )


def target_twin(target: VecEnv, **kwargs: Any) -> gym.Env | None:
    """A second copy of a task of the suite, unless a wrapper may have made it another task."""
    spec = _task_spec(target)
    if spec is None or any(wrapper.name not in ONLY_WATCHING for wrapper in spec.additional_wrappers):
        return None
    return _rebuild(spec, **kwargs)


def _task_spec(target: VecEnv) -> gym.envs.registration.EnvSpec | None:
    spec = target.get_attr("spec")[0] if _is_task(target) else None
    # A spec shares its mappings with the caller, who may have changed them since. The task has copies.
    return spec and replace(spec, kwargs=spec.kwargs | target.get_attr("_ezpickle_kwargs")[0])


def _rebuild(spec: gym.envs.registration.EnvSpec, **kwargs: Any) -> gym.Env:
    return gym.make(replace(spec, additional_wrappers=()), render_mode=None, **kwargs)


def coordinate_names(target: VecEnv) -> tuple[list[str], list[str]]:
    """Distinct names for the observation's and the action's coordinates."""
    if _is_task(target):
        actions = [f"act_{name}" for name in target.get_attr("action_names")[0]]
        return list(target.get_attr("observation_names")[0]), actions
    obs_size, action_size = (gym.spaces.flatdim(s) for s in (target.observation_space, target.action_space))
    return [f"obs_{i}" for i in range(obs_size)], [f"act_{i}" for i in range(action_size)]
