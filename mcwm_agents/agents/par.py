"""PAR (Lyu et al., 2024): simulator steps are penalised where the target's encoder mispredicts them."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.interleaving import Interleaving
from mcwm_agents.agents.odrl_sac import ODRLConfig
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.interaction.envs import EnvSource
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.optimiser import Adam, polyak
from mcwm_agents.schema import Count, Layers, NonNegative, Positive, Rate, Rows, Section


class EncoderConfig(Section):
    hidden: Layers = (256, 256)
    features: Count = 256
    learning_rate: Positive = 3e-4
    batch_size: Rows = 64
    tau: Rate = 0.005
    steps: Count = 5_000


class PARConfig(ODRLConfig):
    """
    :param penalty: β, the reward that a simulator step loses for each unit of representation mismatch.
    :param encoder: its size and training. Its `steps` are spread evenly over the run's updates.
    """

    penalty: NonNegative = 0.5
    encoder: EncoderConfig = EncoderConfig()


class Encoder(nn.Module):
    """f encodes a state, and g predicts the code of the next state from a code and an action."""

    def __init__(
        self, obs_size: int, action_size: int, config: EncoderConfig, stream: torch.Generator
    ) -> None:
        super().__init__()
        self.f = MLP((obs_size, *config.hidden, config.features), "elu", stream)
        self.g = MLP((config.features + action_size, *config.hidden, config.features), "elu", stream)

    def code(self, obs: Tensor) -> Tensor:
        raw = self.f(obs)[0]
        return raw / raw.abs().mean(-1, keepdim=True).clamp(min=1e-8)

    def mismatch(self, rows: Transitions) -> Tensor:
        """d = mean over the features of (g(f(s), a) − f(s'))², with no gradient through f(s')."""
        with torch.no_grad():
            actual = self.code(rows.next_obs)
        return (self.g(torch.cat([self.code(rows.obs), rows.action], dim=-1))[0] - actual).square().mean(-1)


class Representation:
    """An encoder that learns from target rows, and the slow copy of it that judges simulator rows."""

    state_keys = ("encoder", "slow", "optimiser")

    def __init__(self, encoder: Encoder, config: EncoderConfig) -> None:
        self.encoder, self.slow = encoder, deepcopy(encoder).requires_grad_(False)
        self.optimiser = Adam(encoder.parameters(), config.learning_rate)

    def learn(self, rows: Transitions, rate: float) -> Tensor:
        loss = self.encoder.mismatch(rows).mean()
        self.optimiser.set_rate(rate)
        self.optimiser.minimise(loss)
        return loss.detach()

    def follow(self, tau: float) -> None:
        polyak(self.slow.f, self.encoder.f, tau)
        polyak(self.slow.g, self.encoder.g, tau)


class PAR(EnsembleSAC):
    """Pooled SAC, in which a simulator step's reward is r − β·d for its representation mismatch d."""

    results_version = 1
    config_class = PARConfig

    config: PARConfig
    _interleaving: Interleaving

    def __init__(self, *args: Any, sim_env: EnvSource | None = None, **kwargs: Any) -> None:
        self._simulator = Simulator(sim_env)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        encoder = Encoder(*self._sizes, self.config.encoder, self._streams["encoder"])
        self._representation = Representation(encoder.to(self.device), self.config.encoder)

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"representation": self._representation}

    def _update(self, real: Transitions) -> None:
        config, representation = self.config.encoder, self._representation
        if self._learner.updates % max(self._progress.planned_updates // config.steps, 1) == 0:
            rows = self.replay_buffer.draw(config.batch_size, self._streams["encoder"], paired=True)
            self._metrics.add("par/encoder_loss", representation.learn(rows, config.learning_rate))
        representation.follow(config.tau)
        super()._update(Transitions.join(*self._interleaving.halves(self, real, self._penalised)))

    @torch.no_grad()
    def _penalised(self, rows: Transitions) -> Transitions:
        mismatch = self._representation.slow.mismatch(rows)
        self._metrics.add("par/mismatch", mismatch.mean())
        return replace(rows, reward=rows.reward - self.config.penalty * mismatch)
