"""The settings of MCWMPlus. Each default is the same on every task."""

from typing import Annotated, Literal

from pydantic import Field

from mcwm_agents.agents.mcwm_plus.calibration import CalibrationConfig
from mcwm_agents.agents.mcwm_plus.guard import GuardConfig
from mcwm_agents.agents.mcwm_plus.slow_reward import SlowRewardConfig
from mcwm_agents.agents.mcwm_plus.violation_budget import AdaptiveCostConfig
from mcwm_agents.agents.simulator_phase import PretrainingConfig
from mcwm_agents.agents.tuned_sac import TunedConfig
from mcwm_agents.schema import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Real,
    Rows,
    Section,
)
from mcwm_agents.world_models.candidates import RoutingConfig
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.splits import RefitConfig
from mcwm_agents.world_models.stepped import SteppedEnsembleConfig
from mcwm_agents.world_models.termination import TerminationHeadConfig


class PlusRefitConfig(RefitConfig):
    every: Count = 250
    holdout_every: Annotated[Integer, Field(ge=3)] = 10


class PlusResidualConfig(ResidualConfig):
    refit_epochs: Count = 20
    refit_patience: Count = 3


class PlusTerminationHeadConfig(TerminationHeadConfig):
    min_terminal_share: Fraction = 0.0


class ReroutingConfig(Section):
    growth: Annotated[Real, Field(gt=1)] = 2.0


class PlusImaginationConfig(Section):
    rows: Rows = 25_000
    rounds: Count = 4
    share: Fraction = 0.5


class MCWMPlusConfig(TunedConfig, RoutingConfig, PretrainingConfig):
    """
    :param termination: "auto" ends an imagined step by the task's rule, or without one by a learned head.
    :param violation_budget: the violations allowed in a training episode, or None for no cost on them.
    :param violation_cost: the start, the bounds and the speed of the cost that enforces that budget.
    :param ensemble: the size and the training of the probabilistic ensembles.
    :param termination_head: the classifier that learns terminations.
    :param refit: how often the deployed model is refitted, and on how many rows.
    :param rerouting: the growth of the target's rows after which the route is chosen again, or None.
    :param imagination: the rows imagined at each refit, and their share of a batch.
    :param guard: the test that drops the policy of a misleading simulator, or None.
    :param calibrate: fit a MuJoCo simulator's physical parameters, and go on learning in it if it is trusted.
    :param calibration: the steps in that calibrated simulator.
    :param slow_reward: when a reward with a slow, unobserved part is trained on by its change, or None.
    """

    termination: Literal["auto", "learned", "rule"] = "auto"
    violation_budget: NonNegative | None = 0.5
    violation_cost: AdaptiveCostConfig = AdaptiveCostConfig()
    ensemble: SteppedEnsembleConfig = SteppedEnsembleConfig()
    termination_head: PlusTerminationHeadConfig = PlusTerminationHeadConfig()
    residual: PlusResidualConfig = PlusResidualConfig()
    refit: PlusRefitConfig = PlusRefitConfig()
    rerouting: ReroutingConfig | None = ReroutingConfig()
    imagination: PlusImaginationConfig = PlusImaginationConfig()
    guard: GuardConfig | None = GuardConfig()
    slow_reward: SlowRewardConfig | None = SlowRewardConfig()
    calibrate: bool = False
    calibration: CalibrationConfig = CalibrationConfig()
