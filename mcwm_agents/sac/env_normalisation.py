"""Undoes VecNormalize, since the agent works on physical values and its caller holds normalised ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from mcwm_agents.data.observations import parts


class EnvNormalisation:
    """Follows the VecNormalize of the agent's env. Without an env, it has the saved statistics."""

    def __init__(self) -> None:
        self.follow(None)

    def follow(self, normaliser: VecNormalize | None) -> None:
        self._normaliser = normaliser
        self._saved: Tensor | None = None

    @property
    def statistics(self) -> Tensor | None:
        """The mean and the standard deviation of each flat coordinate, as two rows."""
        normaliser = self._normaliser
        if normaliser is None or not normaliser.norm_obs:
            return self._saved
        moments, columns = normaliser.obs_rms, []
        for path, part in parts(normaliser.observation_space):
            own: Any = moments.get(path[0]) if isinstance(moments, Mapping) else moments
            unchanged = np.repeat([[0.0], [1.0]], spaces.flatdim(part), axis=1)
            found = own and np.reshape([own.mean, np.sqrt(own.var + normaliser.epsilon)], (2, -1))
            columns.append(unchanged if own is None else found)
        return torch.from_numpy(np.concatenate(columns, axis=1))

    def undo(self, rows: Tensor) -> Tensor:
        if (statistics := self.statistics) is None:
            return rows
        mean, deviation = statistics.to(rows.device)
        return mean + deviation * rows

    def state_dict(self) -> dict[str, Any]:
        return {"statistics": self.statistics}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = state["statistics"]
