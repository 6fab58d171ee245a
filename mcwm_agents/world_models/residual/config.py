"""The settings of the residual candidate."""

from typing import Literal

from mcwm_agents.schema import Count, Fraction, Layers, Natural, NonNegative, Positive, Section
from mcwm_agents.world_models.fitting import FitConfig


class AdditionsConfig(Section):
    frequencies: tuple[Positive, ...] = (1.0, 3.0, 5.0)
    rounds: Natural = 3
    proposals: Count = 10
    min_gain: Fraction = 0.01
    max_coefficient: Positive = 5.0


class ProximityConfig(Section):
    recent: Count = 2_000
    neighbours: Count = 8
    floor: Fraction = 0.1


class ResidualConfig(FitConfig):
    refit_epochs: Count = 50
    refit_patience: Count = 15
    backend: Literal["sparse", "dense"] = "sparse"
    dense_hidden: Layers = (64, 64)
    max_features: Count = 6_000
    ridge: Positive = 0.05
    threshold: NonNegative = 0.05
    additions: AdditionsConfig = AdditionsConfig()
    remainder_hidden: Layers = (32,)
    reward_hidden: Layers = (64,)
    weighted_refits: ProximityConfig | None = ProximityConfig()
