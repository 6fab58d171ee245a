"""Reading violations from an environment, and counting them. None means not measured."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from mcwm_agents.errors import TrainingError

DEFAULT_KEYS = ("violation", "cost")


@dataclass(frozen=True)
class ViolationSignal:
    """A positive value under `key` in a step's info, or failing that `rule` on the next observation."""

    key: str | None = None
    rule: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, info: Mapping[str, Any], next_obs: np.ndarray) -> bool | None:
        for key in DEFAULT_KEYS if self.key is None else (self.key,):
            if info.get(key) is not None:
                value = np.asarray(info[key])
                if value.dtype.kind not in "biuf" or np.isnan(value).any():
                    raise TrainingError(f"info[{key!r}] is {info[key]!r}, and a violation signal is a number")
                return bool((value > 0).any())
        # A key that was asked for by name is never replaced by another measure.
        if self.rule is None or self.key is not None:
            return None
        return bool(self.rule(np.reshape(next_obs, (1, -1)))[0])


class ViolationLog:
    """The counts of recent training episodes."""

    saved = ("measured", "current", "recent")

    def __init__(self, window: int) -> None:
        self.window = window
        self.measured = False
        self.current = 0
        self.recent: list[int] = []

    def add(self, flag: bool | None, done: bool) -> None:
        self.measured |= flag is not None
        self.current += bool(flag)
        if done:
            self.recent = [*self.recent, self.current][-self.window :]
            self.current = 0

    def warn_if_unseen(self, key: str | None) -> None:
        if key is not None and not self.measured:
            warnings.warn(f"no training step had violation_key={key!r} in its info", stacklevel=3)

    @property
    def mean(self) -> float | None:
        return fmean(self.recent) if self.measured and self.recent else None


def add_violation(count: int | None, flag: bool | None) -> int | None:
    """A running count that stays None until there is a signal."""
    return count if flag is None else (count or 0) + flag


def mean_violations(counts: list[int | None]) -> float | None:
    # An environment may put the key in `info` only on violating steps.
    return fmean(count or 0 for count in counts) if any(count is not None for count in counts) else None
