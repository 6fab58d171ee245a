"""Inspects the wrappers around an env. Any wrapper that is not listed here may change its behaviour."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from mcwm_agents.errors import InputError

# By qualified name, so that neither a subclass nor a namesake passes, and no library need be imported.
TIME_LIMITS = {"gymnasium.wrappers.common:TimeLimit", "rl_zoo3.gym_patches:PatchedTimeLimit"}
MONITOR = "stable_baselines3.common.monitor:Monitor"
STATELESS = {
    "mcwm_agents.interaction.step_api:FiveValues",
    "gymnasium.wrappers.common:OrderEnforcing",
    "gymnasium.wrappers.common:PassiveEnvChecker",
}
HARMLESS = {
    *TIME_LIMITS,
    *STATELESS,
    MONITOR,
    "mcwm_agents.interaction.envs:FlatRows",
    "mcwm_agents.interaction.vec_envs:SingleEnv",
    "mcwm_agents.interaction.vec_envs:WholeSteps",
    "mcwm_agents.interaction.vec_envs:Tap",
    # An agent reads the steps from beneath it.
    "stable_baselines3.common.vec_env.vec_normalize:VecNormalize",
    "gymnasium.wrappers.common:RecordEpisodeStatistics",
    "gymnasium.wrappers.rendering:HumanRendering",
    "gymnasium.wrappers.rendering:RecordVideo",
    "gymnasium.wrappers.rendering:RenderCollection",
    "stable_baselines3.common.vec_env.vec_check_nan:VecCheckNan",
    "stable_baselines3.common.vec_env.vec_monitor:VecMonitor",
    "stable_baselines3.common.vec_env.vec_video_recorder:VecVideoRecorder",
}


def qualified_name(layer: object) -> str:
    return f"{type(layer).__module__}:{type(layer).__name__}"


def layers(env: Any) -> list[Any]:
    """From the outside in: the wrappers of an env or of a VecEnv's first env, and last what they wrap.

    That is the VecEnv itself if its env lives in another process.
    """
    found = []
    while True:
        own = vars(env)
        if "envs" in own and "num_envs" in own and not isinstance(env, gym.Env):
            env = env.envs[0]
            continue
        found.append(env)
        if isinstance(env, gym.Wrapper):
            env = env.env
        elif hasattr(own.get("venv"), "step_wait"):
            env = env.venv
        else:
            return found


def unwrapped(env: Any) -> gym.Env | None:
    """Return the innermost env, or None if it lives in another process."""
    core = layers(env)[-1]
    return core if isinstance(core, gym.Env) else None


def is_known_simulation(env: Any) -> bool:
    """Whether the env's class is the suite's or Gymnasium's own."""
    return type(layers(env)[-1]).__module__.startswith(("mcwm_envs.", "gymnasium.envs."))


def remote_spec(env: Any) -> gym.envs.registration.EnvSpec | None:
    """The spec of an env in another process, which is all that tells of its wrappers."""
    core = layers(env)[-1]
    return None if isinstance(core, gym.Env) or not core.has_attr("spec") else core.get_attr("spec")[0]


def unknown_wrappers(env: Any) -> list[str]:
    names = [qualified_name(layer) for layer in layers(env)[:-1]]
    if spec := remote_spec(env):
        names += [wrapper.entry_point for wrapper in reversed(spec.additional_wrappers)]
    return [name.rpartition(":")[2] for name in names if name not in HARMLESS]


def time_limit(env: Any) -> int | None:
    """The shortest of the declared limits. An env may also end its episodes without declaring one."""
    limits = [vars(layer).get("_max_episode_steps") for layer in layers(env)]
    spec = remote_spec(env) or getattr(layers(env)[-1], "spec", None)
    return min(filter(None, [*limits, spec and spec.max_episode_steps]), default=None)


class Statistics(NamedTuple):
    """A running mean that a wrapper scales observations or rewards by."""

    wrapper: str
    holder: object
    mean: np.ndarray
    frozen: bool
    of_rewards: bool


def running_statistics(env: Any) -> Iterator[Statistics]:
    """Find the wrappers that normalise. One is recognised by holding a mean beside a count."""
    for layer in (layer for layer in layers(env)[:-1] if qualified_name(layer) not in HARMLESS):
        of_rewards = isinstance(layer, gym.RewardWrapper | gym.wrappers.NormalizeReward)
        for holder in (layer, *(value for value in vars(layer).values() if not hasattr(value, "step"))):
            fields = {name.strip("_"): value for name, value in getattr(holder, "__dict__", {}).items()}
            means = [value for name, value in fields.items() if "mean" in name or name == "mu"]
            # A wrapper that only keeps count, as of the mean return, has a mean of another shape.
            means = [
                np.asarray(mean)
                for mean in means
                if isinstance(mean, float | np.ndarray)
                and (
                    of_rewards
                    or isinstance(layer, gym.ObservationWrapper)
                    or np.shape(mean) == layer.observation_space.shape
                )
            ]
            if means and any("count" in name or name == "n" for name in fields):
                frozen = getattr(layer, "update_running_mean", True) is False
                yield Statistics(type(layer).__name__, holder, means[0], frozen, of_rewards)


def check_statistics(target: Any, other: Any, role: str) -> None:
    """Refuse an env that would normalise a state differently from the target."""
    of_target, of_other = list(running_statistics(target)), list(running_statistics(other))

    def matched(one: Statistics, others: list[Statistics]) -> bool:
        return any(
            one.holder is twin.holder or (one.frozen and twin.frozen and np.array_equal(one.mean, twin.mean))
            for twin in others
        )

    # Validating on the raw rewards of a target that normalises them is sound.
    unmatched = [
        one for one in of_target if not matched(one, of_other) and not (one.of_rewards and role == "eval_env")
    ]
    if unmatched := unmatched + [one for one in of_other if not one.frozen and not matched(one, of_target)]:
        raise InputError(
            f"{unmatched[0].wrapper} keeps running statistics that env and {role} do not share, so they "
            "would measure on different scales: remove it, since the agent scales by itself, or give both "
            "the same statistics object"
        )
