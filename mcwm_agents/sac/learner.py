"""The SAC update: a batch in, metrics out. Every policy loss is in this file."""

import math

import torch
from torch import Tensor, nn

from mcwm_agents.agents.config import AgentConfig, entropy_setting
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.normalisers import CONSTANT_BELOW
from mcwm_agents.nn.optimiser import Adam, polyak
from mcwm_agents.sac.networks import Actor, Critics


class RewardScale:
    """Divides rewards by their running standard deviation, and never shifts them."""

    saved = ("variance",)

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.variance = 1.0

    def _second_moment(self, reward: Tensor) -> Tensor:
        return reward.var()

    def __call__(self, reward: Tensor) -> Tensor:
        variance = self._second_moment(reward).item()
        # A constant reward would drive the scale to zero and the values to infinity.
        if variance > CONSTANT_BELOW**2:
            self.variance += self.rate * (variance - self.variance)
        return reward / math.sqrt(self.variance)


class RewardSize(RewardScale):
    """Divides by the root mean square, which unlike the SD stays put when a gait becomes steady."""

    def _second_moment(self, reward: Tensor) -> Tensor:
        return reward.square().mean()


class Learner:
    scale_class = RewardScale
    # The "auto" target entropy, for each action coordinate.
    entropy_per_action = -1.0
    saved = ("updates", "log_alpha", "reward_scale", "critic_optimiser", "actor_optimiser")

    def __init__(
        self,
        actor: Actor,
        critics: Critics,
        target_critics: Critics,
        config: AgentConfig,
        generator: torch.Generator,
    ) -> None:
        self.actor, self.critics, self.target_critics = actor, critics, target_critics
        self.generator = generator
        self.updates = 0
        self.reward_scale = self.scale_class(config.learner.reward_scale_rate)
        self.log_alpha = nn.Parameter(actor.bounds.centre.new_zeros(()))
        self.configure(config)

        rate = config.learning_rate(1.0) if callable(config.learning_rate) else config.learning_rate
        self.critic_optimiser = Adam(critics.parameters(), rate)
        self.actor_optimiser = Adam([*actor.parameters(), self.log_alpha], rate)

    def configure(self, config: AgentConfig, ent_coef_before: str | float | None = None) -> None:
        """Take up the settings. A learned α keeps its value if `ent_coef` is as it was before."""
        self.config = config.learner
        self.gamma, self.tau = config.gamma, config.tau
        self.reward_scale.rate = self.config.reward_scale_rate
        automatic = self.entropy_per_action * len(self.actor.bounds.centre)
        self.target_entropy = automatic if config.target_entropy == "auto" else config.target_entropy
        alpha, self.learns_alpha = entropy_setting(config.ent_coef)
        if not self.learns_alpha or config.ent_coef != ent_coef_before:
            self.log_alpha.data.fill_(math.log(alpha))

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def training_reward(self, batch: Transitions) -> Tensor:
        return self.reward_scale(batch.reward)

    @torch.no_grad()
    def critic_target(self, batch: Transitions, reward: Tensor) -> Tensor:
        """y = r + γ·(1 − κ)·(min_j Q̄_j(s', a') − α·log π(a'|s'))."""
        action, log_prob = self.actor(batch.next_obs, self.generator)
        value = self.target_critics(batch.next_obs, action).amin(0) - self.alpha * log_prob
        return reward.addcmul(1 - batch.terminated, value, value=self.gamma)

    def critic_loss(self, batch: Transitions, target: Tensor) -> Tensor:
        """mean(w·(Q_j − y)²) + λ_ens·mean(Std_j Q_j)."""
        q = self.critics(batch.obs, self.actor.bounds.to_unit(batch.action))
        error = (batch.weight * (q - target).square()).mean()
        return error + self.config.critic_spread_penalty * q.std(0).mean()

    def actor_loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """mean(α·log π − (mean_j Q − β·Std_j Q)) + λ_bc·MSE(a, stored a), and the policy's entropy."""
        action, log_prob = self.actor(batch.obs, self.generator)
        q = self.critics(batch.obs, action, frozen=True)
        value = q.mean(0) - self.config.actor_pessimism * q.std(0)
        cloning = (action - self.actor.bounds.to_unit(batch.action)).square().mean()
        loss = (self.alpha * log_prob - value).mean() + self.config.cloning_weight * cloning
        return loss, -log_prob.detach().mean()

    def alpha_loss(self, entropy: Tensor) -> Tensor:
        """Lowers α while the entropy is above its target."""
        return self.log_alpha * (entropy - self.target_entropy)

    def update(self, batch: Transitions, actor_batch: Transitions) -> dict[str, float]:
        """A critic step on `batch`, and at every `policy_delay`-th call an actor, α and Polyak step."""
        target = self.critic_target(batch, self.training_reward(batch))
        loss = self.critic_loss(batch, target)
        self.critic_optimiser.minimise(loss)
        self.updates += 1
        metrics = {"critic_loss": loss.item(), "target_value": target.mean().item()}
        if self.updates % self.config.policy_delay == 0:
            metrics |= self._update_actor(actor_batch)
            polyak(self.target_critics.net, self.critics.net, self.tau)
        return metrics

    def _update_actor(self, batch: Transitions) -> dict[str, float]:
        loss, entropy = self.actor_loss(batch)
        if self.learns_alpha:
            # The two losses share no parameter, so one step on their sum is a step on each.
            self.actor_optimiser.minimise(loss + self.alpha_loss(entropy))
            self.log_alpha.data.clamp_(math.log(self.config.min_ent_coef), math.log(self.config.max_ent_coef))
        else:
            self.actor_optimiser.minimise(loss)
        return {"actor_loss": loss.item(), "entropy": entropy.item(), "ent_coef": self.alpha.item()}


class CostedLearner(Learner):
    """The learner of `MCWMPlus`. A violation costs `cost` times the size of a step's reward."""

    scale_class = RewardSize
    entropy_per_action = -0.5
    cost = 0.0

    def training_reward(self, batch: Transitions) -> Tensor:
        return super().training_reward(batch) - self.cost * batch.violation
