"""A task's rules as pure functions of observations. `step` and an agent's imagination share them.

Every function takes one row or a batch: coordinates lie on the last axis.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Range:
    """Holds where all the given observation coordinates lie between `low` and `high`."""

    coordinates: slice
    low: float
    high: float
    strict: bool = False

    def holds(self, obs: np.ndarray) -> np.ndarray:
        values = obs[..., self.coordinates]
        below = np.less if self.strict else np.less_equal
        return np.asarray((below(self.low, values) & below(values, self.high)).all(axis=-1))


@dataclass(frozen=True)
class Limit:
    """A soft constraint on one coordinate. Passing it costs `weight * excess**2` of reward."""

    cause: str
    coordinate: int
    bound: float
    weight: float
    two_sided: bool = False

    def excess(self, obs: np.ndarray) -> np.ndarray:
        value = obs[..., self.coordinate]
        return np.maximum((np.abs(value) if self.two_sided else value) - self.bound, 0.0)


@dataclass(frozen=True)
class Plausibility:
    """Broad bounds that a believable transition stays within."""

    ranges: tuple[Range, ...]
    max_change: float
    max_reward: float


@dataclass(frozen=True)
class TaskRules:
    """What can be said about a transition from its observations alone."""

    limit: Limit
    healthy: tuple[Range, ...] = ()
    plausibility: Plausibility | None = None

    def violation(self, next_obs: ArrayLike) -> np.ndarray:
        """Whether a step that ends in `next_obs` is penalised."""
        return self.limit.excess(np.asarray(next_obs)) > 0

    def penalty(self, next_obs: ArrayLike) -> np.ndarray:
        """The reward that such a step loses."""
        return self.limit.weight * self.limit.excess(np.asarray(next_obs)) ** 2

    def terminated(self, next_obs: ArrayLike) -> np.ndarray:
        """Whether the body is unhealthy in `next_obs`."""
        return ~_all_hold(self.healthy, np.asarray(next_obs))

    def plausible(
        self, obs: ArrayLike, action: ArrayLike, reward: ArrayLike, next_obs: ArrayLike
    ) -> np.ndarray:
        """Whether a predicted transition passes every predicate."""
        next_obs = np.asarray(next_obs)
        bounds = self.plausibility
        if bounds is None:
            return _all_hold((), next_obs)
        return (
            _all_hold(bounds.ranges, next_obs)
            & (np.abs(next_obs - np.asarray(obs)) <= bounds.max_change).all(axis=-1)
            & (np.abs(reward) <= bounds.max_reward)
        )


def _all_hold(ranges: tuple[Range, ...], obs: np.ndarray) -> np.ndarray:
    holds = np.ones(obs.shape[:-1], dtype=bool)
    for bounds in ranges:
        holds = holds & bounds.holds(obs)
    return holds
