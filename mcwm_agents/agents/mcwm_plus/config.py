"""The settings of MCWMPlus. Each default is the same on every task."""

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.mcwm_plus.slow_reward import SlowRewardConfig
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCostConfig
from mcwm_agents.interaction.config import RestorationConfig
from mcwm_agents.sac.config import LearnerConfig, NetArch, PolicyConfig
from mcwm_agents.schema import (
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
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.splits import RefitConfig
from mcwm_agents.world_models.stepped import SteppedEnsembleConfig
from mcwm_agents.world_models.termination import TerminationHeadConfig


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


class MCWMPlusConfig(AgentConfig):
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
