"""VGDF (Xu et al., 2023): the critics learn from those simulator steps whose value fits the target."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.interleaving import Interleaving
from mcwm_agents.agents.odrl_sac import ODRLConfig, ODRLLearnerConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.nn.normalisers import CONSTANT_BELOW
from mcwm_agents.nn.optimiser import Adam
from mcwm_agents.sac.learner import Learner
from mcwm_agents.sac.networks import Actor
from mcwm_agents.schema import Count, Fraction, Layers, Members, NonNegative, Rate, Repeats
from mcwm_agents.streams import noise_like
from mcwm_agents.world_models.imagination import RowTests
from mcwm_agents.world_models.stepped import SteppedEnsemble, SteppedEnsembleConfig

# The most target rows that a fit draws from.
FIT_ROWS = 1_000_000


class VGDFLearnerConfig(ODRLLearnerConfig):
    policy_delay: Count = 2


class VGDFEnsembleConfig(SteppedEnsembleConfig):
    members: Members = 7
    hidden: Layers = (200, 200, 200, 200)
    weight_decay: NonNegative = 5e-5
    first_steps: Repeats = 500
    refit_steps: Repeats = 50
    recent_share: Fraction = 0.0


class VGDFConfig(ODRLConfig):
    """
    :param keep_share: the share of a batch's simulator rows that enters the critics' loss.
    :param warm_up: the share of the run's updates in which all of them do.
    :param ensemble: the size and the training of the models of the target.
    :param refit_every: the updates between two fits of those models.
    :param optimistic_exploration: act in the simulator with a second actor, which trusts the higher critic.
    """

    learner: VGDFLearnerConfig = VGDFLearnerConfig()
    keep_share: Rate = 0.25
    warm_up: Fraction = 0.1
    ensemble: VGDFEnsembleConfig = VGDFEnsembleConfig()
    refit_every: Count = 250
    optimistic_exploration: bool = True


class OptimisticActor:
    """Maximises max_j Q_j − α·log π."""

    # The actor's input statistics belong to the policy, and are saved there.
    state_keys = ("net", "optimiser")

    def __init__(self, actor: Actor, learner: Learner, stream: torch.Generator) -> None:
        self.actor, self.net, self._learner, self._stream = actor, actor.net, learner, stream
        self.optimiser = Adam(actor.parameters(), learner.actor_optimiser.param_groups[0]["lr"])

    def learn(self, batch: Transitions) -> Tensor:
        learner = self._learner
        action, log_prob = self.actor.sample(batch.obs, noise_like(batch.action, self._stream))
        loss = (learner.alpha * log_prob - learner.critics(batch.obs, action, frozen=True).amax(0)).mean()
        self.optimiser.set_rate(learner.actor_optimiser.param_groups[0]["lr"])
        self.optimiser.minimise(loss)
        return loss.detach()


def likeliest(own: Tensor, modelled: Tensor, share: float) -> Tensor:
    """1 for that share of the rows whose `own` value is likeliest under a Gaussian over the members."""
    sd = modelled.std(0).clamp(min=CONSTANT_BELOW)
    log_density = -0.5 * ((own - modelled.mean(0)) / sd).square() - sd.log()
    best = log_density.nan_to_num(-torch.inf).topk(max(round(share * len(own)), 1)).indices
    return torch.zeros_like(own).index_fill_(0, best, 1.0)


class VGDF(EnsembleSAC):
    """Pooled SAC that drops the simulator rows whose TD targets the target's models find least likely."""

    results_version = 1
    config_class = VGDFConfig

    config: VGDFConfig
    _interleaving: Interleaving

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._models = SteppedEnsemble("target", self.config.ensemble, self._model_spec)
        own, stream = self.actor, self._streams["optimistic actor"]
        actor = Actor(self._sizes[0], own.bounds, self.policy.config, stream, own.net.dtype, own.observe)
        self._optimist = OptimisticActor(actor.to(self.device), self._learner, stream)
        if self.config.optimistic_exploration:
            self._interleaving.actor = actor

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"models": self._models, "optimistic_actor": self._optimist}

    def _update(self, real: Transitions) -> None:
        config, updates = self.config, self._learner.updates
        if updates % config.refit_every == 0:
            rows = self.replay_buffer.latest(FIT_ROWS)
            self._models.fit_scales(rows)
            self._models.learn(rows, config.ensemble.refit_steps if updates else config.ensemble.first_steps)
        batch = Transitions.join(*self._interleaving.halves(self, real, self._filtered))
        self._step_learner(batch, batch)
        if config.optimistic_exploration and self._learner.updates % config.learner.policy_delay == 0:
            self._metrics.add("vgdf/optimistic_actor_loss", self._optimist.learn(batch))

    @torch.no_grad()
    def _filtered(self, rows: Transitions) -> Transitions:
        if self._learner.updates < self.config.warm_up * self._progress.planned_updates:
            return rows
        next_obs, reward = self._models.member_means(rows.obs, rows.action)
        copies = Transitions.join(*[rows] * len(reward))
        modelled = replace(copies, next_obs=next_obs.flatten(0, 1), reward=reward.flatten())
        # Without a rule, a modelled step ends if the simulator's did.
        if ends := RowTests.of(self._target.rules, self.policy.units, None).terminated:
            modelled = replace(modelled, terminated=ends(modelled).float())
        values = self._td_targets(Transitions.join(rows, modelled)).view(-1, len(rows))
        self._metrics.add("vgdf/value_gap", (values[0] - values[1:].mean(0)).abs().mean())
        return replace(rows, weight=likeliest(values[0], values[1:], self.config.keep_share))

    def _td_targets(self, rows: Transitions) -> Tensor:
        """Without the entropy, and for the policy's mean action."""
        value = self.critic_target(rows.next_obs, self.actor.act(rows.next_obs)).amin(0)
        reward = rows.reward / self._learner.reward_scale.variance.sqrt()
        return reward + self.config.gamma * (1 - rows.terminated) * value
