"""What a candidate world model must offer."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mcwm_agents.transitions import Transitions


class Prediction(NamedTuple):
    next_obs: Tensor
    reward: Tensor
    spread: Tensor
    """σ: the standard deviation across ensemble members of each coordinate of [s'; r]."""


class Predictor(Protocol):
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        """The mean prediction, or a draw from `generator`."""


class WorldModel(Predictor, Protocol):
    def refit(self, train: Transitions, holdout: Transitions) -> None:
        """Go on from the present weights. `holdout` is for stopping early."""


def state_errors(model: Predictor, rows: Transitions) -> Tensor:
    """e: each row's mean squared error in the next state."""
    return (model.predict(rows.obs, rows.action).next_obs - rows.next_obs).square().mean(-1)


def state_rmse(model: Predictor, rows: Transitions) -> float:
    return state_errors(model, rows).mean().sqrt().item()
