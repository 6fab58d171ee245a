"""Builds a twin of a task of the suite: a second instance that serves as simulator or validation env."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

import mcwm_envs
from mcwm_agents.interaction import wrappers
from mcwm_envs.task import Preset

# These change as a task runs, or concern only how it is drawn.
NOT_SETTINGS = (
    *("data", "model", "spec", "_waiting", "_delay", "_noise", "_np_random", "_ezpickle"),
    *("mujoco_renderer", "metadata", "render_mode", "width", "height", "camera_"),
)
NOT_PHYSICS = ("cam_", "light_", "mat_", "tex_", "name", "bvh_", "_")


def is_task(env: VecEnv) -> bool:
    return env.has_attr("preset") and isinstance(env.get_attr("preset")[0], Preset)


def is_bare_task(env: VecEnv) -> bool:
    """Whether it is a task of the suite in its own units."""
    return is_task(env) and not (wrappers.unknown_wrappers(env) or unwrap_vec_normalize(env))


def is_paper_task(env: VecEnv) -> bool:
    """Whether the env is one of the paper's three tasks, unmodified, in either domain."""
    if not is_bare_task(env):
        return False
    arguments = env.get_attr("_ezpickle_kwargs")[0]
    spec = _spec(env)
    listed = spec is not None and spec.entry_point in mcwm_envs.TASKS.values()
    return listed and not any(arguments[name] for name in ("shift", "randomize", "observe_position"))


def obstacle(task: VecEnv, for_simulator: bool = False) -> str | None:
    """Why no twin of the task can be built, in words, or None if one can."""
    if unknown := wrappers.unknown_wrappers(task):
        return f"the wrapper {unknown[0]} may change what the task does"
    if _spec(task) is None:
        return "the task was not made by gym.make"
    with _rebuilt(task, task.get_attr("domain")[0]) as fresh:
        if edited := next(_edits(task, fresh.unwrapped), None):
            return f"the task's {edited} was set by hand"
        if for_simulator and copy_physics(task, fresh):
            # The edit may be the very gap to be closed, or may belong to both domains.
            return "the task's MuJoCo model was edited by hand"
    return None


def brings_simulator(env: VecEnv) -> bool:
    return is_task(env) and obstacle(env, for_simulator=True) is None


def twin(task: VecEnv, domain: str, **changes: Any) -> gym.Env:
    """Build the task in `domain`. In the task's own domain, the twin also gets the edits to its model."""
    env = _rebuilt(task, domain, **changes)
    copy_physics(task, env)
    return env


def copy_physics(task: VecEnv, twin: gym.Env) -> bool:
    """Brings the model of a twin in the same domain up to date, and says whether it was not."""
    if twin.get_wrapper_attr("domain") != task.get_attr("domain")[0]:
        return False
    return copy_model(task.get_attr("nominal_model")[0], twin.get_wrapper_attr("nominal_model"))


def copy_model(source: mujoco.MjModel, model: mujoco.MjModel) -> bool:
    """Gives `model` the physics of `source`, in place, and says whether that changed it."""
    own, other = physics(model), physics(source)
    changed = [name for name in own if not np.array_equal(own[name], other[name], equal_nan=True)]
    for name in changed:
        part, _, field = name.rpartition(".")
        setattr(getattr(model, part) if part else model, field, other[name])
    return bool(changed)


def physics(model: mujoco.MjModel) -> dict[str, Any]:
    """The arrays and options of a model that bear on its dynamics."""
    arrays = {
        name: value
        for name in dir(model)
        if not (name.startswith(NOT_PHYSICS) or name.endswith("rgba"))
        and isinstance(value := getattr(model, name), np.ndarray)
    }
    options = {f"opt.{name}": getattr(model.opt, name) for name in dir(model.opt) if name[0] != "_"}
    return arrays | options | {"stat.meaninertia": model.stat.meaninertia}


def _spec(task: VecEnv) -> EnvSpec | None:
    core = wrappers.unwrapped(task)
    if core is None:
        return wrappers.remote_spec(task)
    in_suite = type(core).__module__.startswith("mcwm_envs.")
    return core.spec or (EnvSpec("Twin", wrappers.qualified_name(core)) if in_suite else None)


def _rebuilt(task: VecEnv, domain: str, **changes: Any) -> gym.Env:
    spec = _spec(task)
    assert spec is not None
    # A spec shares its mappings with the caller, who may have changed them since. The task has copies.
    copies = task.get_attr("_ezpickle_kwargs")[0]
    kwargs = spec.kwargs | {name: value for name, value in copies.items() if value or name in spec.kwargs}
    if domain != task.get_attr("domain")[0]:
        kwargs.pop("randomize", None)
    bare = replace(spec, kwargs=kwargs, additional_wrappers=(), max_episode_steps=wrappers.time_limit(task))
    return gym.make(bare, render_mode=None, domain=domain, **changes)


def _edits(task: VecEnv, fresh: gym.Env) -> Iterator[str]:
    for name, value in vars(fresh).items():
        if not name.startswith(NOT_SETTINGS) and not _same(value, task.get_attr(name)[0]):
            yield name
    for layer in wrappers.layers(task):
        # A method that was replaced on the instance.
        if isinstance(layer, gym.Env):
            yield from (name for name in vars(layer) if callable(getattr(type(layer), name, None)))


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    # An object that compares by identity, such as a subclass's helper, is new in every instance.
    return type(one) is type(other) if type(one).__eq__ is object.__eq__ else repr(one) == repr(other)
