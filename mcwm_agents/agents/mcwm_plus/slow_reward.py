"""Rewards that mostly follow something slow and unobserved, such as distance, are trained on by their change.

With r = fast(a) + p, the discounted sum of p is that of Δp/(1 − γ) plus a term that no action affects.
A critic cannot see p, but it can see what makes p change.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.normalisers import CONSTANT_BELOW, column_scale
from mcwm_agents.schema import Fraction, Positive, Section

# This ridge is there only to keep a regression on dependent columns solvable.
RIDGE = 1e-6


class SlowRewardConfig(Section):
    min_unexplained: Fraction = 0.1
    min_correlation: Fraction = 0.99
    horizon: Positive = 100.0
    max_change: Positive = 10.0


class SlowReward:
    """Relabels rewards once `decide` has found such a slow part. Until then it changes nothing."""

    state_keys = ("unexplained", "correlation", "action_cost", "practice_cost", "level", "limit")
    state_defaults: ClassVar = {"practice_cost": None}

    def __init__(self, config: SlowRewardConfig | None, action_size: int, device: torch.device | str) -> None:
        self.config = config
        self.unexplained = self.correlation = self.level = self.limit = 0.0
        self.action_cost = torch.zeros(2 * action_size, dtype=torch.float64, device=device)
        # The calibrated simulator's own fast(a). It may charge for a motor that the target has cut off.
        self.practice_cost: Tensor | None = None

    @property
    def active(self) -> bool:
        config = self.config
        return (
            config is not None
            and self.unexplained > config.min_unexplained
            and self.correlation > config.min_correlation
        )

    def decide(self, rows: Transitions, stride: int = 1) -> None:
        """Measure how slowly p moves, and how much of it the observations leave unexplained.

        `rows` are in the order of a replay, in which one env's steps lie `stride` apart.
        """
        self.unexplained = self.correlation = 0.0
        pairs = _pairs(rows, stride)
        if pairs.shape[1] < 2 or rows.reward.std() <= CONSTANT_BELOW:
            return
        slow = self._separate(rows, pairs)
        steps = rows.steps.double()
        features = torch.cat([steps, steps.square()], dim=-1)
        features, slow = features - features.mean(0), slow - slow.mean()
        left = slow - features @ _regress(features, slow)
        self.unexplained = (left.var() / slow.var().clamp(min=CONSTANT_BELOW**2)).item()
        self.correlation = _lag_correlation(slow, pairs)

    def refit(self, rows: Transitions, stride: int = 1, keep_level: bool = False) -> None:
        if self.active and (pairs := _pairs(rows, stride)).numel():
            slow = self._separate(rows, pairs)
            if not keep_level:
                self._measure(slow, pairs)

    def refit_to_practice(self, rows: Transitions) -> None:
        """Take the level from the calibrated simulator's rows, and leave fast(a) as the target's."""
        if self.active and (pairs := _pairs(rows, 1)).numel():
            self.practice_cost = _fit_cost(rows, pairs)
            self._measure(self._slow(self.as_in_target(rows)), pairs)

    def as_in_target(self, rows: Transitions) -> Transitions:
        """The calibrated simulator's rows, with the target's fast(a) in place of their own."""
        if not self.active or self.practice_cost is None:
            return rows
        difference = _action_terms(rows) @ (self.action_cost - self.practice_cost)
        return replace(rows, reward=(rows.reward + difference).float())

    def _measure(self, slow: Tensor, pairs: Tensor) -> None:
        assert self.config is not None
        self.level = slow.mean().item()
        self.limit = self.config.max_change * _changes(slow, pairs).abs().mean().item()

    def _separate(self, rows: Transitions, pairs: Tensor) -> Tensor:
        """Fit fast(a), and return p."""
        self.action_cost = _fit_cost(rows, pairs)
        return self._slow(rows)

    def relabel(self, rows: Transitions, previous: Transitions) -> Transitions:
        """Replace each reward with fast(a) + horizon·Δp. `previous` holds the row stored before each."""
        if self.config is None or not self.active:
            return rows
        slow = self._slow(rows)
        change = (slow - self._slow(previous)).clamp(-self.limit, self.limit) * _follows(rows, previous)
        return replace(rows, reward=(rows.reward - slow + self.config.horizon * change).float())

    def relabel_consecutive(self, rows: Transitions, stride: int = 1) -> Transitions:
        return self.relabel(rows, rows[_preceding(rows, stride)]) if self.active else rows

    def with_level(self, rows: Transitions) -> Transitions:
        """Adds the mean of p, which is what each step after a termination would have earned."""
        return replace(rows, reward=rows.reward + self.level) if self.active else rows

    def _slow(self, rows: Transitions) -> Tensor:
        return rows.reward - _action_terms(rows) @ self.action_cost

    def describe(self) -> dict[str, Any]:
        return {"active": self.active, "unexplained": self.unexplained, "correlation": self.correlation}


def _fit_cost(rows: Transitions, pairs: Tensor) -> Tensor:
    """The coefficients of fast(a), fitted in differences, where the slow part all but vanishes."""
    return _regress(_changes(_action_terms(rows), pairs), _changes(rows.reward.double(), pairs))


def _lag_correlation(values: Tensor, pairs: Tensor) -> float:
    """Return the rank correlation of consecutive values, which a few large jumps hardly move."""
    ranks = values.argsort(stable=True).argsort().double()
    return torch.corrcoef(ranks[pairs])[0, 1].nan_to_num(0.0).item()


def _preceding(rows: Transitions, stride: int) -> Tensor:
    """The number of the row that each may go on from. Logged rows follow each other directly."""
    near, far = ((torch.arange(len(rows), device=rows.obs.device) - gap) % len(rows) for gap in (1, stride))
    return far.where((rows.obs == rows.next_obs[far]).all(-1), near)


def _pairs(rows: Transitions, stride: int) -> Tensor:
    """The numbers of the rows that go on from another, above the numbers of those others."""
    earlier, later = _preceding(rows, stride), torch.arange(len(rows), device=rows.obs.device)
    return torch.stack([later, earlier])[:, _follows(rows, rows[earlier]) & (earlier < later)]


def _changes(values: Tensor, pairs: Tensor) -> Tensor:
    return values[pairs[0]] - values[pairs[1]]


def _follows(rows: Transitions, previous: Transitions) -> Tensor:
    """Whether each row goes on from the one before, with no penalty in either to make the reward jump."""
    same_episode = (rows.obs == previous.next_obs).all(-1) & (previous.terminated == 0)
    return same_episode & (rows.violation + previous.violation == 0)


def _action_terms(rows: Transitions) -> Tensor:
    action = rows.action.double()
    return torch.cat([action, action.square()], dim=-1)


def _regress(features: Tensor, target: Tensor) -> Tensor:
    scale = column_scale(features)
    x = features / scale
    ridge = RIDGE * len(x) * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    return torch.linalg.solve(x.T @ x + ridge, x.T @ target) / scale
