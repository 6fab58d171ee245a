"""A cost on violations that rises while training episodes exceed a budget, and otherwise falls."""

import math
from typing import Self

from pydantic import model_validator

from mcwm_agents.interaction.config import UNENDING_STEPS
from mcwm_agents.interaction.violations import EpisodeCounts
from mcwm_agents.schema import NonNegative, Positive, Section


class AdaptiveCostConfig(Section):
    initial: Positive = 1.0
    lowest: Positive = 0.1
    highest: Positive = 10.0
    rate: NonNegative = 3e-4

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.lowest <= self.initial <= self.highest:
            raise ValueError("expected lowest <= initial <= highest")
        return self


class AdaptiveCost(EpisodeCounts):
    state_keys = ("log_change", "violations", "steps", "follows_each_step")
    episode_keys = ("violations", "steps")

    def __init__(self, budget: float | None, config: AdaptiveCostConfig) -> None:
        self.budget, self.config = budget, config
        self.log_change = 0.0
        self.violations = self.steps = 0
        self.follows_each_step = False

    @property
    def value(self) -> float:
        if self.budget is None:
            return 0.0
        return self.config.initial * math.exp(self._moved() if self.follows_each_step else self.log_change)

    def add(self, violated: bool | None, ended: bool, longest: int | None = None) -> None:
        """`longest` is for an env without a time limit: the longest episode that has ended in it, or 0.

        There, a stretch that outlasts both that and `UNENDING_STEPS` counts as an episode.
        """
        self.violations += bool(violated)
        self.steps += 1
        # If no episode has ever ended, λ is updated at every step.
        self.follows_each_step = longest == 0
        if ended or (longest is not None and self.steps >= max(longest, UNENDING_STEPS)):
            self.log_change = self._moved()
            self.violations = self.steps = 0

    def _moved(self) -> float:
        """The change of log λ if the episode ended now."""
        if self.budget is None:
            return self.log_change
        config = self.config
        # One bad episode can hold hundreds of violations, so the excess is capped.
        excess = min((self.violations - self.budget) / max(self.budget, 1), 1)
        lowest, highest = (math.log(bound / config.initial) for bound in (config.lowest, config.highest))
        return min(max(self.log_change + config.rate * self.steps * excess, lowest), highest)
