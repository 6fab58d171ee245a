"""Stepping an environment outside SB3's loop: random datasets and evaluation episodes."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from mcwm_agents.errors import TrainingError
from mcwm_agents.transitions import Transitions


def violated(info: Mapping[str, Any]) -> bool | None:
    """Whether a step broke a constraint, or None if the environment does not say."""
    signal = info.get("violation", info.get("cost"))
    return None if signal is None else bool(signal > 0)


def add_violation(count: int | None, info: Mapping[str, Any]) -> int | None:
    """A running count that stays None until the environment gives a signal."""
    flag = violated(info)
    return count if flag is None else (count or 0) + flag


def require_finite(where: str, step: int, *values: Any) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise TrainingError(f"the {where} returned a non-finite observation or reward at step {step:,}")


def collect_random(env: gym.Env, steps: Iterable[int], seed: int, device: torch.device) -> Transitions:
    """One transition under uniform actions for each of `steps`."""
    space = env.action_space
    assert isinstance(space, gym.spaces.Box)
    # Gymnasium would give the environment the very stream that `seed` alone makes.
    generator = np.random.default_rng([seed, 1])
    rows = []
    # Observations are copied, since an environment may reuse its array.
    obs = np.array(env.reset(seed=seed)[0])
    for step in steps:
        action = generator.uniform(space.low, space.high).astype(space.dtype)
        next_obs, reward, terminated, truncated, info = env.step(action.copy())
        next_obs = np.array(next_obs)
        require_finite("simulator", step + 1, obs, next_obs, reward)
        rows.append((obs, action, float(reward), next_obs, terminated, bool(violated(info))))
        obs = np.array(env.reset()[0]) if terminated or truncated else next_obs
    obs, action, rewards, next_obs, terminals, violations = map(np.array, zip(*rows, strict=True))
    return Transitions.of(obs, action, rewards, next_obs, terminals, violations, device)


def evaluate(
    act: Callable[[np.ndarray], np.ndarray],
    env: gym.Env,
    seeds: Iterable[int],
    after_step: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """One episode a seed, and their means. Violations are None where the environment reports none."""
    episodes: list[dict[str, Any]] = []
    for seed in seeds:
        obs, _ = env.reset(seed=seed)
        total, violations, length, done = 0.0, None, 0, False
        while not done:
            obs, reward, terminated, truncated, info = env.step(act(obs))
            total, violations, length = total + float(reward), add_violation(violations, info), length + 1
            require_finite(f"evaluation episode of seed {seed}", length, obs, reward)
            done = terminated or truncated
            if after_step is not None:
                after_step()
        episodes.append({"seed": seed, "return": total, "violations": violations, "length": length})
    return {
        "return_mean": fmean(episode["return"] for episode in episodes),
        "violations_mean": mean_violations([episode["violations"] for episode in episodes]),
        "length_mean": fmean(episode["length"] for episode in episodes),
        "episodes": episodes,
    }


def mean_violations(counts: list[int | None]) -> float | None:
    # An environment may put the key in `info` only on violating steps.
    return fmean(count or 0 for count in counts) if any(count is not None for count in counts) else None


def steps_taken(result: Mapping[str, Any]) -> int:
    return sum(episode["length"] for episode in result["episodes"])
