"""A cost on violations that rises while training episodes exceed a budget, and otherwise falls."""

import math

from mcwm_agents.plus_config import AdaptiveCostConfig


class AdaptiveCost:
    saved = ("log_change", "violations", "steps")

    def __init__(self, budget: float | None, config: AdaptiveCostConfig) -> None:
        self.budget, self.config = budget, config
        self.log_change = 0.0
        self.violations = self.steps = 0

    @property
    def value(self) -> float:
        return 0.0 if self.budget is None else self.config.initial * math.exp(self.log_change)

    def add(self, violated: bool | None, ended: bool) -> None:
        self.violations += bool(violated)
        self.steps += 1
        if not ended:
            return
        if self.budget is not None:
            config = self.config
            # Capped, as one bad episode can hold hundreds. By length, so short ones move it no faster.
            excess = min((self.violations - self.budget) / max(self.budget, 1), 1)
            lowest, highest = (math.log(bound / config.initial) for bound in (config.lowest, config.highest))
            self.log_change = min(max(self.log_change + config.rate * self.steps * excess, lowest), highest)
        self.violations = self.steps = 0
