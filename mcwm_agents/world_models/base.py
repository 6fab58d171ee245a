"""The interface of a world model, and the measures of its error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.data.units import Units
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.world_models.splits import Split


class Prediction(NamedTuple):
    next_obs: Tensor
    reward: Tensor
    spread: Tensor
    """σ: the standard deviation across ensemble members of each coordinate of [s'; r]."""


class Predictor(Protocol):
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        """The mean prediction, or a draw from `generator`."""


class Candidate(Predictor, Protocol):
    """A model that the router can deploy. It decides for itself how it is fitted."""

    def fit(self, split: Split) -> None:
        """The first fit on a target."""

    def refit(self, split: Split, outdated: bool = False) -> Split:
        """Go on from the present weights, and return `split` with the row weights that were used.

        An `outdated` candidate was not deployed, so it has missed the refits since the last routing.
        """


@runtime_checkable
class Replayer(Protocol):
    """A candidate that is fitted anew at each routing, and needs a row's earlier actions to predict it."""

    def replayed(self, split: Split, index: Tensor, learned: Tensor) -> Tensor:
        """The mean [s'; r] for the rows of `split` at `index`. `learned` is the best other candidate's."""


@dataclass(frozen=True)
class ModelSpec:
    """What every world model of one agent is built from."""

    obs_size: int
    action_size: int
    units: Units
    streams: Streams
    timer: PhaseTimer
    device: torch.device | str = "cpu"
    dtype: torch.dtype = torch.float32

    @property
    def sizes(self) -> tuple[int, int]:
        return self.obs_size, self.action_size


CandidateFactory = Callable[[int, int, torch.Generator], Any]
"""Makes a user's candidate, an `nn.Module`, from the observation size, the action size and its own stream."""


@torch.no_grad()
def mean_outcome(model: Predictor, rows: Transitions) -> Tensor:
    """Return the model's mean prediction ẑ = [ŝ'; r̂]."""
    next_obs, reward, _ = model.predict(rows.obs, rows.action)
    return joint(next_obs, reward)


def state_errors(predicted: Prediction, rows: Transitions) -> Tensor:
    """e: each row's mean squared error in the next state."""
    return (predicted.next_obs - rows.next_obs).square().mean(-1)


def state_rmse(model: Predictor, rows: Transitions) -> float:
    return state_errors(model.predict(rows.obs, rows.action), rows).mean().sqrt().item()
