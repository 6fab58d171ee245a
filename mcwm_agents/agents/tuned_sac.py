"""The SAC of MCWMPlus and of the simple baselines: the paper's, tuned to learn faster from few steps."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.interaction.config import RestorationConfig
from mcwm_agents.sac.config import CriticCount, LearnerConfig, NetArch, PolicyConfig
from mcwm_agents.sac.learner import Learner, RewardScale
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.schema import Count, Fraction, Layers, Natural, NonNegative, Positive, Rate, Repeats


class TwoLayers(NetArch):
    pi: Layers = (256, 256)
    qf: Layers = (256, 256)


class SmallPolicyConfig(PolicyConfig):
    """The networks of the original SAC."""

    net_arch: TwoLayers = TwoLayers()
    n_critics: CriticCount = 2
    critic_init: Literal["fan_in", "fan_out"] = "fan_in"
    actor_head_bound: Positive | None = None


class TunedPolicyConfig(SmallPolicyConfig):
    layer_norm: bool | Literal["auto"] = "auto"


class TunedLearnerConfig(LearnerConfig):
    ent_coef_delay: Count = 2
    critic_spread_penalty: NonNegative = 0.0
    actor_pessimism: NonNegative = 0.0
    cloning_weight: NonNegative = 0.0
    min_ent_coef: Positive = 1e-4


class TunedConfig(AgentConfig):
    """List it first among a config's bases, since pydantic takes a default from the first that has one.

    :param annealing: the share of the learning rate that is gone by the last step of `learn`.
    """

    initial_steps: Natural = 1_000
    learning_starts: Natural = 0
    learning_rate: Positive | Callable[[float], float] = 1e-3
    annealing: Fraction = 0.95
    tau: Rate = 0.02
    gradient_steps: Repeats = 2
    policy_kwargs: TunedPolicyConfig = TunedPolicyConfig()
    learner: TunedLearnerConfig = TunedLearnerConfig()
    restoration: RestorationConfig | None = RestorationConfig()

    def rate_factor(self, share_done: float) -> float:
        # So that the last policy is a settled one.
        return 1 - self.annealing * min(max(share_done, 0), 1)


class TunedPolicy(EnsembleSACPolicy):
    """Can normalise the critics' layers."""

    config_class = TunedPolicyConfig
    config: TunedPolicyConfig

    def _normalisation(self, obs_size: int) -> tuple[nn.Module, bool]:
        return super()._normalisation(obs_size)[0], self.config.layer_norm is True


class RewardSize(RewardScale):
    """Divides by the root mean square, which unlike the SD stays put when a gait becomes steady."""

    def second_moment(self, reward: Tensor) -> Tensor:
        return reward.square().mean()


class TunedLearner(Learner):
    scale_class = RewardSize
    entropy_per_action = -0.5
