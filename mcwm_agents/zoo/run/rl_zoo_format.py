"""What RL Zoo's YAML files say in their own way."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.zoo.literals import is_expression, read_expression

if TYPE_CHECKING:
    from stable_baselines3.common.noise import ActionNoise

POLICIES = ("MlpPolicy", "MultiInputPolicy")
EXPRESSIONS = ("policy_kwargs", "replay_buffer_kwargs", "normalize", "train_freq", "env_kwargs")
SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
REFUSED = {
    "vec_env_wrapper": "validation and the test do not step a VecEnv, so use env_wrapper or frame_stack",
    "callback": "a checkpoint cannot hold a callback's state, so pass it to `learn` in Python",
    "monitor_kwargs": "a run writes no monitor file",
    "replay_buffer_class": "a checkpoint holds the usual replay buffer alone",
}


def is_section(section: Any) -> bool:
    """Whether it is in RL Zoo's layout, where each names its policy."""
    return isinstance(section, Mapping) and "policy" in section


def translated(settings: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        name: read_expression(value, name) if name in EXPRESSIONS and is_expression(value) else value
        for name, value in settings.items()
    }
    for name in values.keys() & REFUSED:
        if values.pop(name) is not None:
            raise InputError(f"{name} is not supported: {REFUSED[name]}")
    if (policy := values.pop("policy", POLICIES[0])) not in POLICIES:
        raise InputError(f"policy {policy!r} is not supported: use {' or '.join(POLICIES)}")
    if not isinstance(wrappers := values.get("env_wrapper", []), list):
        values["env_wrapper"] = [] if wrappers is None else [wrappers]
    return values


def with_sb3_start(section: Mapping[str, Any]) -> dict[str, Any]:
    """For one of SB3's algorithms, RL Zoo's `learning_starts` is all the random steps that there are."""
    starts = section.get("learning_starts", 100)
    if "initial_steps" in section or not isinstance(starts, int | float):
        return dict(section)
    return {**section, "initial_steps": 0, "learning_starts": starts + 1}


def schedules(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are written as `lin_3e-4`, each as a straight line from that value to 0."""
    from stable_baselines3.common.utils import LinearSchedule

    found = {}
    for name in SCHEDULED:
        if isinstance(text := settings.get(name), str) and text.startswith("lin_"):
            try:
                start = float(text.removeprefix("lin_"))
            except ValueError:
                start = np.nan
            if not 0 < start < np.inf:
                raise InputError(f"{name}: expected lin_ and a positive number, got {text!r}")
            found[name] = LinearSchedule(start, 0.0, 1.0)
    return found


def action_noise(kind: str | None, deviation: float, space: gym.Space) -> "ActionNoise | None":
    from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

    noise = NormalActionNoise if kind == "normal" else OrnsteinUhlenbeckActionNoise
    return None if kind is None else noise(np.zeros(space.shape or ()), np.full(space.shape or (), deviation))


def wrapped(env: gym.Env, entries: list[Any], frames: int | None) -> gym.Env:
    """Each entry is `module.Class`, or a mapping from that to its arguments. The first lies innermost."""
    for entry in entries:
        name, kwargs = (
            next(iter(entry.items())) if isinstance(entry, Mapping) and len(entry) == 1 else (entry, None)
        )
        try:
            wrapper = resolve_name(name)
            if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
                raise TypeError("it is not a subclass of gymnasium.Wrapper")
            env = wrapper(env, **kwargs or {})
        except (ImportError, AttributeError, TypeError, ValueError, AssertionError) as error:
            raise InputError(f"env_wrapper {one_line(name)}: {one_line(error)}") from error
    return (
        env
        if frames in (None, 1)
        else gym.wrappers.FrameStackObservation(env, frames or 1, padding_type="zero")
    )
