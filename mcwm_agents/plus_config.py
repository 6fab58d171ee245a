"""The settings of MCWMPlus. Each default is the same on every task."""

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mcwm_agents.config import (
    BackboneConfig,
    GaussiansConfig,
    LearnerConfig,
    NetArch,
    PolicyConfig,
    RefitConfig,
    ResidualConfig,
    RestorationConfig,
    TerminationHeadConfig,
)
from mcwm_agents.settings import (
    Count,
    Fraction,
    Integer,
    Layers,
    Members,
    Natural,
    NonNegative,
    Positive,
    Rate,
    Real,
    Repeats,
    Rows,
    Section,
)


class PlusNetArch(NetArch):
    pi: Layers = (256, 256)
    qf: Layers = (256, 256)


class PlusPolicyConfig(PolicyConfig):
    net_arch: PlusNetArch = PlusNetArch()
    n_critics: Members = 2
    layer_norm: bool = True


class PlusLearnerConfig(LearnerConfig):
    critic_spread_penalty: NonNegative = 0.0
    actor_pessimism: NonNegative = 0.0
    cloning_weight: NonNegative = 0.0
    min_ent_coef: Positive = 1e-4


class SteppedEnsembleConfig(GaussiansConfig):
    members: Members = 3
    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 1e-5
    batch_size: Rows = 256
    first_steps: Repeats = 1_000
    refit_steps: Repeats = 250
    recent_share: Fraction = 0.5
    recent_rows: Count = 5_000


class PlusRefitConfig(RefitConfig):
    every: Count = 250
    holdout_every: Annotated[Integer, Field(ge=3)] = 10


class ReroutingConfig(Section):
    growth: Annotated[Real, Field(gt=1)] = 2.0


class PlusImaginationConfig(Section):
    rows: Rows = 25_000
    rounds: Count = 4
    share: Fraction = 0.5


class GuardConfig(Section):
    max_error_ratio: NonNegative = 1.0


class SlowRewardConfig(Section):
    min_unexplained: Fraction = 0.1
    min_correlation: Fraction = 0.99
    horizon: Positive = 100.0
    max_change: Positive = 10.0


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


class PlusConfig(BackboneConfig):
    initial_steps: Natural = 1_000
    learning_starts: Natural = 0
    learning_rate: Positive | Callable[[float], float] = 1e-3
    annealing: Fraction = 0.95
    tau: Rate = 0.02
    gradient_steps: Repeats = 2
    policy_kwargs: PlusPolicyConfig = PlusPolicyConfig()
    learner: PlusLearnerConfig = PlusLearnerConfig()
    restoration: RestorationConfig | None = RestorationConfig()
    sim_steps: Count = 50_000
    sim_random_steps: Count = 5_000
    sim_gradient_steps: Repeats = 2
    pretrained: str | None = None
    route: str = "auto"
    termination: Literal["auto", "learned", "rule"] = "auto"
    violation_budget: NonNegative | None = 0.5
    violation_cost: AdaptiveCostConfig = AdaptiveCostConfig()
    ensemble: SteppedEnsembleConfig = SteppedEnsembleConfig()
    residual: ResidualConfig = ResidualConfig()
    termination_head: TerminationHeadConfig = TerminationHeadConfig()
    refit: PlusRefitConfig = PlusRefitConfig()
    rerouting: ReroutingConfig | None = ReroutingConfig()
    imagination: PlusImaginationConfig = PlusImaginationConfig()
    guard: GuardConfig | None = GuardConfig()
    slow_reward: SlowRewardConfig | None = SlowRewardConfig()

    @field_validator("pretrained", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @model_validator(mode="after")
    def _random_steps_fit(self) -> Self:
        if self.sim_random_steps > self.sim_steps:
            raise ValueError(
                f"sim_steps ({self.sim_steps:,}) includes sim_random_steps ({self.sim_random_steps:,}): "
                "raise the first or lower the second"
            )
        return self
