"""A user's candidate model, which works in the environment's units whatever the agent's are."""

from typing import Any

import torch
from torch import Tensor

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.data.units import Units
from mcwm_agents.errors import InputError
from mcwm_agents.world_models.base import Prediction
from mcwm_agents.world_models.splits import Split


class ExternalCandidate:
    def __init__(self, model: Any, units: Units) -> None:
        self.model, self._units = model, units

    def fit(self, split: Split) -> None:
        self.model.fit(self._unscaled(split.train), self._unscaled(split.holdout))

    def refit(self, split: Split, outdated: bool = False) -> Split:
        self.model.refit(self._unscaled(split.train), self._unscaled(split.holdout))
        return split

    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        units = self._units
        start = units.obs_out(obs).float()
        next_obs, reward, spread = self.model.predict(start, units.action_out(action).float(), generator)
        if (next_obs.shape, reward.shape) != (obs.shape, obs.shape[:1]):
            raise InputError(
                f"{type(self.model).__name__}.predict gave shapes {tuple(next_obs.shape)} and "
                f"{tuple(reward.shape)}, expected {tuple(obs.shape)} and {tuple(obs.shape[:1])}"
            )
        if not units.scaled:
            return Prediction(next_obs, reward, spread)
        change = units.change_in(joint(next_obs - start, reward))
        return Prediction(obs + change[:, :-1], change[:, -1], units.change_in(spread))

    def _unscaled(self, rows: Transitions) -> Transitions:
        return Transitions(*(column.float() for column in vars(self._units.rows_out(rows)).values()))

    def state_dict(self) -> dict[str, Any]:
        return self.model.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state)


class AbsentCandidate:
    """Holds the weights of a candidate whose code `load` was not given, so that `save` loses nothing."""

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
