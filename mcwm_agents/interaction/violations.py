"""Reading violations from an environment, and counting them. None means not measured."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from mcwm_agents.data.flags import ViolationKey, ambiguous_cost, is_indicator
from mcwm_agents.errors import EnvOutputError

DEFAULT_KEYS = ("violation", "cost")
# A cost that is positive at each of a run's first steps is questioned after this many, or sooner if
# learning starts sooner, but never on fewer than the second figure.
COST_STEPS, LEAST_COST_STEPS = 200, 20


@dataclass(frozen=True)
class ViolationSignal:
    """A positive value under `key` in a step's info, or failing that `rule` on the next observation."""

    key: ViolationKey = None
    rule: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, info: Mapping[str, Any], next_obs: np.ndarray) -> bool | None:
        for key in DEFAULT_KEYS if self.key is None else (self.key,) if self.key else ():
            if info.get(key) is not None:
                value = np.asarray(info[key])
                if value.dtype.kind not in "biuf" or np.isnan(value).any():
                    raise EnvOutputError(
                        f"info[{key!r}] is {info[key]!r}, and a violation signal is a number"
                    )
                return bool((value > 0).any())
        # A key that was asked for by name is never replaced by another measure.
        if self.rule is None or self.key:
            return None
        return bool(self.rule(np.reshape(next_obs, (1, -1)))[0])


class CostCheck:
    """Notices when `info["cost"]` has been positive at every step, and so may not mark violations."""

    state_keys = ("positive_steps", "indicator", "settled")

    def __init__(self) -> None:
        self.positive_steps = 0
        self.indicator = True
        self.settled = False

    def add(self, info: Mapping[str, Any], key: ViolationKey, step: int, learning: bool) -> None:
        """`step` counts from 1, and `learning` says whether the flags are about to be trained on."""
        if self.settled:
            return
        cost = info.get("cost") if key is None and info.get("violation") is None else None
        if cost is None or not np.any(np.asarray(cost) > 0) or step > self.positive_steps + 1:
            self.settled = True
            return
        self.positive_steps += 1
        self.indicator &= is_indicator(cost)
        if step >= (LEAST_COST_STEPS if learning else COST_STEPS):
            ambiguous_cost(
                f"info['cost'] is positive at each of the first {step} steps", "cost", self.indicator
            )
            self.settled = True


class EpisodeCounts:
    """A base for counts of the episode in progress. With several envs, each has its own."""

    episode_keys: ClassVar[tuple[str, ...]]
    _env = 0

    def turn_to(self, env: int) -> None:
        if env != self._env:
            parked = vars(self).setdefault("_parked", {})
            parked[self._env] = {key: getattr(self, key) for key in self.episode_keys}
            vars(self).update(parked.pop(env, dict.fromkeys(self.episode_keys, 0)), _env=env)


class ViolationLog(EpisodeCounts):
    """The violations of all target training steps and of recent episodes, and the longest episode."""

    state_keys = ("measured", "current", "recent", "length", "longest", "cost_check", "count")
    state_defaults: ClassVar = {"count": None}
    episode_keys = ("current", "length")

    def __init__(self, window: int, count: int | None = 0) -> None:
        self.window = window
        # None if earlier steps were not counted, or were counted by another signal.
        self.count = count
        self.measured = False
        self.current = self.length = self.longest = 0
        self.recent: list[int] = []
        self.cost_check = CostCheck()

    def add(self, flag: bool | None, done: bool, in_target: bool = True) -> None:
        self.measured |= flag is not None
        if flag and in_target and self.count is not None:
            self.count += 1
        self.current += bool(flag)
        self.length += 1
        if done:
            self.recent = [*self.recent, self.current][-self.window :]
            self.longest = max(self.longest, self.length)
            self.current = self.length = 0

    def start_episode(self) -> None:
        """In every env."""
        vars(self).pop("_parked", None)
        self.current = self.length = 0

    def forget_flags(self) -> None:
        self.measured, self.current, self.recent, self.count = False, 0, [], None

    def warn_if_unseen(self, key: ViolationKey) -> None:
        if key and not self.measured:
            warnings.warn(f"no training step had violation_key={key!r} in its info", stacklevel=3)

    @property
    def total(self) -> int | None:
        return self.count if self.measured else None

    @property
    def mean(self) -> float | None:
        return fmean(self.recent) if self.measured and self.recent else None


def add_violation(count: int | None, flag: bool | None) -> int | None:
    """Add a flag to a running count, which stays None until there is a signal."""
    return count if flag is None else (count or 0) + flag


def mean_violations(counts: list[int | None]) -> float | None:
    # An environment may put the key in `info` only on violating steps.
    return fmean(count or 0 for count in counts) if any(count is not None for count in counts) else None
