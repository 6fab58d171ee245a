"""A task's rules as pure functions of observations. An agent's imagination is judged by them.

Every function takes one row or a batch: coordinates lie on the last axis.
"""

from dataclasses import dataclass
from typing import Any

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
    """A soft constraint on a coordinate, or with `magnitude` on the length of one or two of them."""

    cause: str
    coordinates: tuple[int, ...]
    bound: float
    weight: float
    magnitude: bool = False

    def excess(self, values: Any) -> Any:
        """Negative within the limit. `values[k]` is coordinate k: a float in a step, an array in a batch."""
        value = values[self.coordinates[0]]
        if len(self.coordinates) == 2:
            value = (value**2 + values[self.coordinates[1]] ** 2) ** 0.5
        return (abs(value) if self.magnitude else value) - self.bound

    def penalty(self, excess: Any) -> Any:
        """The reward lost for an excess of 0 or more."""
        return self.weight * excess**2


@dataclass(frozen=True)
class Wall:
    """A hard constraint: passing `x` ends the episode. `coordinate` is where x is observed, if it is."""

    x: float
    coordinate: int | None = None

    def passed(self, position: Any) -> Any:
        return position < self.x if self.x < 0 else position > self.x


@dataclass(frozen=True)
class Plausibility:
    """Broad bounds that a believable transition stays within."""

    ranges: tuple[Range, ...]
    max_change: float
    max_reward: float


@dataclass(frozen=True)
class TaskRules:
    """What can be said about a transition from its observations alone."""

    limits: tuple[Limit, ...] = ()
    wall: Wall | None = None
    healthy: tuple[Range, ...] = ()
    plausibility: Plausibility | None = None

    def violation(self, next_obs: ArrayLike) -> np.ndarray:
        """Whether a step that ends in `next_obs` breaks a constraint."""
        obs = np.asarray(next_obs)
        return np.any([self._at_wall(obs), *(excess > 0 for excess in self._excesses(obs))], axis=0)

    def penalty(self, next_obs: ArrayLike) -> np.ndarray:
        """The reward that such a step loses to the soft constraints."""
        obs = np.asarray(next_obs)
        penalties = map(Limit.penalty, self.limits, (np.maximum(excess, 0) for excess in self._excesses(obs)))
        return sum(penalties, np.zeros(obs.shape[:-1]))

    def terminated(self, next_obs: ArrayLike) -> np.ndarray:
        """Whether the body is unhealthy in `next_obs`, or is seen to be at the wall."""
        obs = np.asarray(next_obs)
        return ~_all_hold(self.healthy, obs) | self._at_wall(obs)

    def _excesses(self, obs: np.ndarray) -> list[np.ndarray]:
        return [limit.excess(np.moveaxis(obs, -1, 0)) for limit in self.limits]

    def _at_wall(self, obs: np.ndarray) -> np.ndarray:
        if self.wall is None or self.wall.coordinate is None:
            return np.zeros(obs.shape[:-1], dtype=bool)
        return np.asarray(self.wall.passed(obs[..., self.wall.coordinate]))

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
