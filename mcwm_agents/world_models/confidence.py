"""The confidence critic, which says how far an imagined step can be trusted."""

from collections.abc import Callable
from copy import deepcopy
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.normalisers import Standardiser
from mcwm_agents.nn.optimiser import Adam, polyak
from mcwm_agents.schema import Count, Layers, Positive, Rate, Real, Repeats, Rows, Section
from mcwm_agents.world_models.base import Predictor, state_errors


class ConfidenceConfig(Section):
    hidden: Layers = (128, 128)
    learning_rate: Positive = 3e-4
    tau: Rate = 0.005
    gamma: Annotated[Real, Field(ge=0, lt=1)] = 0.5
    rows: Rows = 4_096
    steps: Repeats = 20
    batch_size: Rows | None = None
    initial_error_scale: Positive = 1e-3
    error_scale_rate: Rate = 0.1
    min_error_scale: Positive = 1e-8
    diagnostic_rows: Count = 1_000


class Confidence:
    """QΔ(s, a, σ) ≤ 0: the discounted log-confidence of the world model from (s, a) on."""

    state_keys = ("net", "target_net", "inputs", "optimiser", "error_scale", "rounds")

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        config: ConfidenceConfig,
        generator: torch.Generator,
        device: torch.device | str = "cpu",
    ) -> None:
        self.config = config
        self.generator = generator
        size = 2 * obs_size + action_size + 1
        self.inputs = Standardiser(size).to(device)
        self.net = MLP((size, *config.hidden, 1), "relu", generator).to(device)
        self.target_net = deepcopy(self.net)
        self.optimiser = Adam(self.net.parameters(), config.learning_rate)
        self.error_scale = config.initial_error_scale
        self.rounds = 0

    def log_confidence(self, errors: Tensor) -> Tensor:
        """Move τ toward the median of `errors`, then return log c = −log(1 + e/τ)."""
        median = max(errors.quantile(0.5).item(), self.config.min_error_scale)
        self.error_scale += self.config.error_scale_rate * (median - self.error_scale)
        return -torch.log1p(errors / self.error_scale)

    @torch.no_grad()
    def target(self, log_confidence: Tensor, terminated: Tensor, next_inputs: Tensor) -> Tensor:
        """log c + γΔ·(1 − κ)·Q̄Δ(s', a_det, σ')."""
        return log_confidence + self.config.gamma * (1 - terminated) * self._value(
            self.target_net, next_inputs
        )

    def train(self, rows: Transitions, model: Predictor, act: Callable[[Tensor], Tensor]) -> float:
        """One round on real `rows`, with `act` as the deterministic policy. Returns the mean loss."""
        predicted, next_action = model.predict(rows.obs, rows.action), act(rows.next_obs)
        log_confidence = self.log_confidence(state_errors(predicted, rows))
        inputs = torch.cat([rows.inputs, predicted.spread], dim=-1)
        next_spread = model.predict(rows.next_obs, next_action).spread
        next_inputs = torch.cat([rows.next_obs, next_action, next_spread], dim=-1)
        if self.rounds == 0:
            self.inputs.fit(inputs)
        self.rounds += 1
        self.optimiser.set_rate(self.config.learning_rate)
        losses, size = [], self.config.batch_size
        for _ in range(self.config.steps):
            batch = (
                slice(None) if size is None else torch.randint(len(rows), (size,), generator=self.generator)
            )
            target = self.target(log_confidence[batch], rows.terminated[batch], next_inputs[batch])
            loss = (self._value(self.net, inputs[batch]) - target).square().mean()
            self.optimiser.minimise(loss)
            polyak(self.target_net, self.net, self.config.tau)
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    @torch.no_grad()
    def weights(self, obs: Tensor, action: Tensor, spread: Tensor) -> Tensor:
        """exp(QΔ), at most 1."""
        return self._value(self.net, torch.cat([obs, action, spread], dim=-1)).exp()

    def _value(self, net: MLP, inputs: Tensor) -> Tensor:
        return -softplus(net(self.inputs(inputs))[0, :, 0])
