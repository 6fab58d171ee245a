"""The SAC update, with all its losses. It maps tensors to tensors, and never waits to read one."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.graphs import Step
from mcwm_agents.nn.normalisers import CONSTANT_BELOW
from mcwm_agents.nn.optimiser import make_optimiser, polyak
from mcwm_agents.sac.config import SACConfig, entropy_setting
from mcwm_agents.sac.networks import Actor, Critics
from mcwm_agents.streams import noise_like


class RewardScale:
    """Divides rewards by their running standard deviation, and never shifts them."""

    state_keys = ("variance",)

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.variance = nn.Parameter(torch.ones((), dtype=torch.float64, device=device), requires_grad=False)

    def second_moment(self, reward: Tensor) -> Tensor:
        return reward.var()

    def __call__(self, reward: Tensor, rate: float) -> Tensor:
        moment, variance = self.second_moment(reward).double(), self.variance
        # A constant reward would drive the scale to zero and the values to infinity.
        variance.add_((moment - variance).mul_(rate).where(moment > CONSTANT_BELOW**2, 0.0))
        return reward / variance.sqrt()


class Learner:
    """Owns the optimisers and α. It reads each setting from the agent's config as it goes."""

    scale_class = RewardScale
    # The "auto" target entropy, for each action coordinate.
    entropy_per_action = -1.0
    state_keys = ("updates", "log_alpha", "reward_scale", "critic_optimiser", "actor_optimiser")

    def __init__(
        self,
        actor: Actor,
        critics: Critics,
        target_critics: Critics,
        config: SACConfig,
        generator: torch.Generator,
    ) -> None:
        self.actor, self.critics, self.target_critics = actor, critics, target_critics
        self.config, self.generator = config, generator
        self.updates = 0
        self.log_alpha = nn.Parameter(actor.bounds.centre.new_zeros(()))
        self.reward_scale = self.scale_class(self.log_alpha.device)
        self.reset_alpha()

        rate = config.learning_rate(1.0) if callable(config.learning_rate) else config.learning_rate
        kind = config.policy_kwargs.optimizer_class, config.policy_kwargs.optimizer_kwargs
        self.critic_optimiser = make_optimiser(critics.parameters(), rate, *kind)
        self.actor_optimiser = make_optimiser([*actor.parameters(), self.log_alpha], rate, *kind)
        self.step = Step(self._step)

    def reset_alpha(self, ent_coef_before: str | float | None = None) -> None:
        """Give α the value that `ent_coef` names. A learned α keeps its own if `ent_coef` is unchanged."""
        alpha, learned = entropy_setting(self.config.ent_coef)
        if not learned or self.config.ent_coef != ent_coef_before:
            self.log_alpha.data.fill_(math.log(alpha))

    @property
    def target_entropy(self) -> float:
        automatic = self.entropy_per_action * len(self.actor.bounds.centre)
        return automatic if self.config.target_entropy == "auto" else self.config.target_entropy

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def training_reward(self, batch: Transitions) -> Tensor:
        return self.reward_scale(batch.reward, self.config.learner.reward_scale_rate)

    @torch.no_grad()
    def critic_target(self, batch: Transitions, reward: Tensor, action: Tensor, log_prob: Tensor) -> Tensor:
        """y = r + γ·(1 − κ)·(min_j Q̄_j(s', a') − α·log π(a'|s')), given a' and its log-density."""
        value = self.target_critics(batch.next_obs, action).amin(0) - self.alpha * log_prob
        return reward.addcmul(1 - batch.terminated, value, value=self.config.gamma)

    def critic_loss(self, batch: Transitions, target: Tensor) -> Tensor:
        """mean(w·(Q_j − y)²), and the penalty."""
        q = self.critics(batch.obs, self.actor.bounds.to_unit(batch.action))
        error, penalty = (batch.weight * (q - target).square()).mean(), self.critic_penalty(batch, q)
        return error if penalty is None else error + penalty

    def critic_penalty(self, batch: Transitions, q: Tensor) -> Tensor | None:
        """λ_ens·mean(Std_j Q_j), or None where that is 0."""
        weight = self.config.learner.critic_spread_penalty
        return weight * q.std(0).mean() if weight and len(q) > 1 else None

    def actor_loss(self, batch: Transitions, noise: Tensor) -> tuple[Tensor, Tensor]:
        """mean(α·log π − (mean_j Q − β·Std_j Q)) + λ_bc·MSE(a, stored a), and the policy's entropy."""
        pessimism, cloning = self.config.learner.actor_pessimism, self.config.learner.cloning_weight
        action, log_prob = self.actor.sample(batch.obs, noise)
        q = self.critics(batch.obs, action, frozen=True)
        value = q.mean(0) - pessimism * q.std(0) if pessimism and len(q) > 1 else q.mean(0)
        loss = (self.alpha * log_prob - value).mean()
        if cloning:
            loss = loss + cloning * mse_loss(action, self.actor.bounds.to_unit(batch.action))
        return loss, -log_prob.detach().mean()

    def alpha_loss(self, entropy: Tensor) -> Tensor:
        """Lowers α while the entropy is above its target."""
        return self.log_alpha * (entropy - self.target_entropy)

    def update(self, batch: Transitions, actor_batch: Transitions) -> dict[str, Tensor]:
        """Step α if that is due, then the critics, and then the actor and the targets if those are due."""
        config = self.config.learner
        self.updates += 1
        self.critic_optimiser.upload_rate()
        self.actor_optimiser.upload_rate()
        tunes_alpha = self.updates % config.ent_coef_delay == 0 and entropy_setting(self.config.ent_coef)[1]
        arguments = batch, noise_like(batch.action, self.generator), tunes_alpha
        if self.updates % config.policy_delay:
            return self.step(*arguments)
        follows = self.updates % (config.policy_delay * self.config.target_update_interval) == 0
        return self.step(*arguments, actor_batch, noise_like(actor_batch.action, self.generator), follows)

    def _step(
        self,
        batch: Transitions,
        noise: Tensor,
        tunes_alpha: bool,
        actor_batch: Transitions | None = None,
        actor_noise: Tensor | None = None,
        moves_targets: bool = False,
    ) -> dict[str, Tensor]:
        """All the arithmetic of an update. It may be captured, and so keeps to the rules of a `Step`."""
        with torch.no_grad():
            next_action, next_log_prob = self.actor.sample(batch.next_obs, noise)
        if tunes_alpha:
            self.actor_optimiser.minimise(self.alpha_loss(-next_log_prob.mean()))
            bounds = self.config.learner.min_ent_coef, self.config.learner.max_ent_coef
            self.log_alpha.data.clamp_(*map(math.log, bounds))
        target = self.critic_target(batch, self.training_reward(batch), next_action, next_log_prob)
        loss = self.critic_loss(batch, target)
        self.critic_optimiser.minimise(loss)
        metrics = {"critic_loss": loss.detach(), "target_value": target.mean()}
        if actor_batch is None or actor_noise is None:
            return metrics
        loss, entropy = self.actor_loss(actor_batch, actor_noise)
        self.actor_optimiser.minimise(loss)
        if moves_targets:
            polyak(self.target_critics.net, self.critics.net, self.config.tau)
        return metrics | {"actor_loss": loss.detach(), "entropy": entropy, "ent_coef": self.alpha}
