"""What a candidate world model must offer."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint


class Prediction(NamedTuple):
    next_obs: Tensor
    reward: Tensor
    spread: Tensor
    """σ: the standard deviation across ensemble members of each coordinate of [s'; r]."""


class Predictor(Protocol):
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        """The mean prediction, or a draw from `generator`."""


class WorldModel(Predictor, Protocol):
    def fit(self, train: Transitions, holdout: Transitions) -> None:
        """The first fit, on the initial target rows."""

    def refit(self, train: Transitions, holdout: Transitions) -> None:
        """Go on from the present weights. `holdout` is for stopping early."""


CandidateFactory = Callable[[int, int, torch.Generator], WorldModel]
"""Makes a user's candidate, an `nn.Module`, from the observation size, the action size and its own stream."""


@torch.no_grad()
def mean_outcome(model: Predictor, rows: Transitions) -> Tensor:
    """ẑ = [ŝ'; r̂]."""
    next_obs, reward, _ = model.predict(rows.obs, rows.action)
    return joint(next_obs, reward)


def state_errors(predicted: Prediction, rows: Transitions) -> Tensor:
    """e: each row's mean squared error in the next state."""
    return (predicted.next_obs - rows.next_obs).square().mean(-1)


def state_rmse(model: Predictor, rows: Transitions) -> float:
    return state_errors(model.predict(rows.obs, rows.action), rows).mean().sqrt().item()
