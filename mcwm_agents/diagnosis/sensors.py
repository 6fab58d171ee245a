"""Finds how an env's observation shows its inner state, by watching both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

# A reading this close to the bound at which it is clipped may be a noisy one from beyond it.
CLIP_MARGIN = 0.03


class Sensor(NamedTuple):
    """The observed coordinate `column` is clip(gain·value + offset, low, high), plus noise."""

    column: int
    gain: float
    offset: float
    low: float
    high: float

    def value(self, obs: np.ndarray) -> np.ndarray:
        return (obs[:, self.column] - self.offset) / self.gain

    def reading(self, value: np.ndarray) -> np.ndarray:
        return np.clip(self.gain * value + self.offset, self.low, self.high)


def find_sensor(value: np.ndarray, obs: np.ndarray, exact: bool = False) -> Sensor | None:
    """The column of `obs` that reads `value`, if one does. Rows are in the order of time."""
    varies = np.flatnonzero(np.ptp(obs, axis=0) > 0)
    if not np.ptp(value) > 0 or not len(varies):
        return None
    likeness = np.abs(np.corrcoef(rankdata(np.column_stack([value, obs[:, varies]]), axis=0).T)[0, 1:])
    found = [_fitted(value, obs, int(column)) for column in varies[np.argsort(-likeness)[:3]]]
    sensor, error = min(found, key=lambda pair: pair[1].std() / obs[:, pair[0].column].std())
    share = error.std() / obs[:, sensor.column].std()
    # What a true sensor leaves is rounding or noise. A coordinate that only moves alike leaves a slow error.
    is_noise = not exact and 0 < share < 0.98 and abs(np.corrcoef(error[1:], error[:-1])[0, 1]) < 0.15
    return sensor if share < 1e-4 or (is_noise and likeness.max() > 0.2) else None


def _fitted(value: np.ndarray, obs: np.ndarray, column: int) -> tuple[Sensor, np.ndarray]:
    seen = obs[:, column]
    inner = np.abs(seen - (seen.max() + seen.min()) / 2) < 0.45 * np.ptp(seen)
    gain, offset = _line(value, seen, inner)
    excess = gain * value + offset - seen
    slack = 8 * np.median(np.abs(excess[inner] if inner.any() else excess)) + 1e-5 * np.ptp(seen)
    above, below = (~inner & (side * excess > slack) & (side * (seen - seen.mean()) > 0) for side in (1, -1))
    low, high = (
        np.median(seen[rows]) if rows.any() else end for rows, end in ((below, -np.inf), (above, np.inf))
    )
    free = (low < gain * value + offset) & (gain * value + offset < high)
    fitted = Sensor(column, *_line(value, seen, free), float(low), float(high))
    same = fitted._replace(gain=1.0, offset=0.0)
    errors = [seen - sensor.reading(value) for sensor in (fitted, same)]
    # Under noise, a gain of exactly 1 is better known than any estimate of it.
    is_same = np.sum(errors[1] ** 2) <= np.sum(errors[0] ** 2) * (1 + 20 / len(seen)) + 1e-12 * np.sum(
        seen**2
    )
    return (same, errors[1]) if is_same else (fitted, errors[0])


def _line(x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    x, y = (x[rows], y[rows]) if rows.sum() > 2 and np.ptp(x[rows]) > 0 else (x, y)
    gain = float(np.mean((x - x.mean()) * (y - y.mean())) / x.var()) or 1.0
    return gain, float(y.mean() - gain * x.mean())


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


# How a sensor may show a value: as it is, as an angle within ±π, or by its sine and its cosine.
VIEWS: tuple[tuple[Callable[[np.ndarray], np.ndarray], ...], ...] = (
    (np.positive,),
    (_wrapped,),
    (np.sin, np.cos),
)


@dataclass(frozen=True)
class Sensors:
    """For each coordinate of the state that is observed, its view and that view's sensors."""

    found: dict[int, tuple[int, list[Sensor]]]

    @classmethod
    def find(cls, states: np.ndarray, obs: np.ndarray) -> Self:
        found = {}
        for index, value in enumerate(states.T):
            for view, functions in enumerate(VIEWS):
                sensors = [sensor for shown in functions if (sensor := find_sensor(shown(value), obs))]
                if len(sensors) == len(functions):
                    found[index] = view, sensors
                    break
        return cls(found)

    def _all(self) -> list[Sensor]:
        return [sensor for _, sensors in self.found.values() for sensor in sensors]

    @property
    def columns(self) -> list[int]:
        return sorted({sensor.column for sensor in self._all()})

    def states(self, obs: np.ndarray, default: np.ndarray) -> np.ndarray:
        """A coordinate that is not observed is taken from `default`."""
        states = np.array(np.broadcast_to(default, (len(obs), default.shape[-1])))
        for index, (_, sensors) in self.found.items():
            values = [sensor.value(obs) for sensor in sensors]
            states[:, index] = values[0] if len(values) == 1 else np.arctan2(*values)
        return states

    def observe(self, states: np.ndarray, default: np.ndarray) -> np.ndarray:
        """Without noise. A coordinate that reads no state is taken from `default`."""
        obs = default.copy()
        for index, (view, sensors) in self.found.items():
            for shown, sensor in zip(VIEWS[view], sensors, strict=True):
                obs[:, sensor.column] = sensor.reading(shown(states[:, index]))
        return obs

    def unclipped(self, obs: np.ndarray) -> np.ndarray:
        """Whether each row gives the state. A bound may also show as an extreme value that repeats."""
        usable = np.ones(len(obs), bool)
        for sensor in self._all():
            seen = obs[:, sensor.column]
            for side, bound in ((-1, sensor.low), (1, sensor.high)):
                if np.isfinite(bound):
                    usable &= side * (bound - seen) > CLIP_MARGIN * abs(bound)
                elif (extreme := side * np.max(side * seen)) == round(extreme) != 0 and np.ptp(seen) > 0:
                    usable &= seen != extreme
        return usable
