"""Stepping an environment outside SB3's loop: random datasets and evaluation episodes."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from mcwm_agents.data.observations import flatten
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import EnvOutputError
from mcwm_agents.interaction.config import MAX_TEST_STEPS
from mcwm_agents.interaction.step_api import five_values
from mcwm_agents.interaction.violations import ViolationSignal, add_violation, mean_violations
from mcwm_agents.interaction.wrappers import time_limit

DEFAULT_SIGNAL = ViolationSignal()


def require_finite(where: str, step: int, *values: Any) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise EnvOutputError(f"the {where} returned a non-finite observation or reward at step {step:,}")


class EnvRunner:
    """Steps an environment one transition at a time, and resets it when an episode ends."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        self.env = env
        # Observations are copied, since an environment may reuse its array.
        self.obs = self._row(env.reset(seed=seed)[0])
        # The `info` of the last step, and whether it ended an episode.
        self.info: dict[str, Any] = {}
        self.ended = False

    def _row(self, obs: Any) -> np.ndarray:
        return flatten(self.env.observation_space, obs)[0]

    def step(self, action: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray, float, np.ndarray, bool]:
        """(s, a, r, s', terminated), with flat arrays. `number` names the step in an error."""
        obs = self.obs
        next_obs, reward, terminated, truncated, self.info = five_values(self.env.step(action.copy()))
        self.ended = terminated or truncated
        next_obs = self._row(next_obs)
        require_finite("simulator", number, obs, next_obs, reward)
        self.obs = self._row(self.env.reset()[0]) if self.ended else next_obs
        return obs, action.ravel(), np.asarray(reward, dtype=float).item(), next_obs, bool(terminated)


def collect_random(
    env: gym.Env, steps: Iterable[int], seed: int, device: torch.device, dtype: torch.dtype = torch.float32
) -> Transitions:
    """One transition under uniform actions for each of `steps`, in the environment's units."""
    space = env.action_space
    assert isinstance(space, gym.spaces.Box)
    # The extra 1 keeps these actions independent of the env, which is seeded with `seed` too.
    generator, runner = np.random.default_rng([seed, 1]), EnvRunner(env, seed)
    rows = [
        runner.step(generator.uniform(space.low, space.high, space.shape).astype(space.dtype), step + 1)
        for step in steps
    ]
    obs, action, reward, next_obs, terminated = map(np.array, zip(*rows, strict=True))
    return Transitions.of(obs, action, reward, next_obs, terminated, device=device, dtype=dtype)


def episode_limit(env: gym.Env, max_steps: int = MAX_TEST_STEPS) -> int:
    return time_limit(env) or max_steps


def evaluate(
    act: Callable[[np.ndarray], np.ndarray],
    env: gym.Env,
    seeds: Iterable[int],
    violated: ViolationSignal = DEFAULT_SIGNAL,
    max_steps: int = MAX_TEST_STEPS,
    after_step: Callable[[bool | None, Mapping[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """One episode a seed, and their means. Violations are None where there is no signal.

    `max_steps` ends the episodes of an environment that has no time limit.
    """
    limit = episode_limit(env, max_steps)
    episodes: list[dict[str, Any]] = []
    for seed in seeds:
        obs, _ = env.reset(seed=seed)
        total, violations, length, done = 0.0, None, 0, False
        while not done and length < limit:
            obs, reward, terminated, truncated, info = five_values(env.step(act(obs)))
            length, done = length + 1, terminated or truncated
            row = flatten(env.observation_space, obs)[0]
            require_finite(f"evaluation episode of seed {seed}", length, row, reward)
            flag = violated(info, row)
            total, violations = (
                total + np.asarray(reward, dtype=float).item(),
                add_violation(violations, flag),
            )
            if after_step is not None:
                after_step(flag, info)
        if not done:
            warnings.warn(f"the env has no time limit: episodes are cut at max_steps={limit:,}", stacklevel=1)
        episodes.append({"seed": seed, "return": total, "violations": violations, "length": length})
    return episode_means(episodes) | {"episodes": episodes}


def episode_means(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        "return_mean": fmean(episode["return"] for episode in episodes),
        "violations_mean": mean_violations([episode["violations"] for episode in episodes]),
        "length_mean": fmean(episode["length"] for episode in episodes),
    }


def steps_taken(result: Mapping[str, Any]) -> int:
    return sum(episode["length"] for episode in result["episodes"])
