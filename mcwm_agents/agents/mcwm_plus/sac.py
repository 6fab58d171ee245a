"""How the SAC of MCWMPlus differs from the paper's."""

from typing import Any

import torch
from torch import Tensor, nn

from mcwm_agents.agents.mcwm_plus.config import PlusPolicyConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.normalisers import RunningStandardiser
from mcwm_agents.sac.learner import Learner, RewardScale
from mcwm_agents.sac.policy import EnsembleSACPolicy


class NormalisedPolicy(EnsembleSACPolicy):
    """Always standardises observations, and can normalise the critics' layers."""

    config_class = PlusPolicyConfig
    config: PlusPolicyConfig

    def _normalisation(self, obs_size: int) -> tuple[nn.Module, bool]:
        return RunningStandardiser(obs_size), self.config.layer_norm is True


class RewardSize(RewardScale):
    """Divides by the root mean square, which unlike the SD stays put when a gait becomes steady."""

    def second_moment(self, reward: Tensor) -> Tensor:
        return reward.square().mean()


class CostedLearner(Learner):
    """A violation costs `cost` times the size of a step's reward."""

    scale_class = RewardSize
    entropy_per_action = -0.5

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.cost = torch.zeros_like(self.reward_scale.variance)

    def training_reward(self, batch: Transitions) -> Tensor:
        return super().training_reward(batch) - self.cost * batch.violation
