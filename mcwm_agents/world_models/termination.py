"""A classifier for the probability that a transition ends its episode."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mcwm_agents.data.transitions import Transitions
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.normalisers import Standardiser
from mcwm_agents.schema import Count, Fraction, Layers, NonNegative
from mcwm_agents.world_models.fitting import FitConfig, fit_head


class TerminationHeadConfig(FitConfig):
    weight_decay: NonNegative = 0.0
    hidden: Layers = (64,)
    min_terminal_rows: Count = 20
    min_terminal_share: Fraction = 0.02


class TerminationHead(nn.Module):
    """Predicts no termination unless enough of the rows at its last refit were terminal."""

    fitted: Tensor

    def __init__(
        self, obs_size: int, action_size: int, config: TerminationHeadConfig, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        self.inputs = Standardiser(2 * obs_size + action_size)
        self.net = MLP((2 * obs_size + action_size, *config.hidden, 1), "relu", generator)
        self.register_buffer("fitted", torch.tensor(False))

    def refit(self, train: Transitions, holdout: Transitions) -> None:
        config, ends = self.config, int(train.terminated.sum() + holdout.terminated.sum())
        if ends < config.min_terminal_rows or ends <= config.min_terminal_share * (len(train) + len(holdout)):
            self.fitted.fill_(False)
            return
        first = not self.fitted
        if first:
            self.inputs.fit(train.steps)
        fit_head(self.net, _log_loss, self._rows(train), self._rows(holdout), config, self.generator, first)
        self.fitted.fill_(True)

    def _rows(self, rows: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        return self.inputs(rows.steps), rows.terminated, rows.weight

    @torch.no_grad()
    def forward(self, rows: Transitions) -> Tensor:
        return self.net(self.inputs(rows.steps))[0, :, 0].sigmoid().where(self.fitted, 0.0)

    def errors(self, rows: Transitions) -> dict[str, float]:
        predicted, ended = self(rows) > 0.5, rows.terminated.bool()
        errors = {"termination_error": (predicted != ended).float().mean().item()}
        if ended.any():
            # Terminations are so rare that a head which finds none still has a low error.
            errors["termination_recall"] = predicted[ended].float().mean().item()
        return errors


def _log_loss(logits: Tensor, terminated: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits[:, 0], terminated, reduction="none")
