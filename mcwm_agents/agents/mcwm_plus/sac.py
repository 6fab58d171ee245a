"""What MCWMPlus adds to the tuned SAC."""

from typing import Any

import torch
from torch import Tensor, nn

from mcwm_agents.agents.tuned_sac import TunedLearner, TunedPolicy
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.normalisers import RunningStandardiser


class NormalisedPolicy(TunedPolicy):
    """Standardises observations even without `scaling`."""

    def _normalisation(self, obs_size: int) -> tuple[nn.Module, bool]:
        return RunningStandardiser(obs_size), super()._normalisation(obs_size)[1]


class CostedLearner(TunedLearner):
    """A violation costs `cost` times the size of a step's reward."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.cost = torch.zeros_like(self.reward_scale.variance)

    def training_reward(self, batch: Transitions) -> Tensor:
        return super().training_reward(batch) - self.cost * batch.violation
