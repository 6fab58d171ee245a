"""The residual candidate: a frozen simulator model plus learned corrections, sparse or dense."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.config import ResidualConfig
from mcwm_agents.models.base import Prediction, Predictor, mean_outcome
from mcwm_agents.models.fitting import fit_head
from mcwm_agents.models.sparse import SparseCorrection
from mcwm_agents.networks import Standardiser
from mcwm_agents.perceptron import MLP
from mcwm_agents.transitions import Transitions, joint

_Rows = tuple[Tensor, Tensor, Tensor]


class _Gaps(NamedTuple):
    """What the simulator gets wrong on some rows."""

    x: Tensor
    state: Tensor
    reward: Tensor
    weight: Tensor


class Residual(nn.Module, ABC):
    """ŝ' = s + û_S(x) + a back end's state correction, and r̂ = ρ̂_S(x) + Δ_r(x)."""

    def __init__(
        self,
        simulator: Predictor,
        obs_size: int,
        action_size: int,
        config: ResidualConfig,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        # Only functions are kept, so the simulator's weights are none of this module's.
        self._simulate = simulator.predict
        self._simulated_outcome = partial(mean_outcome, simulator)
        self.inputs = Standardiser(obs_size + action_size)
        self._build_correction(obs_size, action_size)
        reward_sizes = (obs_size + action_size, *config.reward_hidden, 1)
        self.reward = MLP(reward_sizes, "relu", generator, zero_output=True)

    @abstractmethod
    def _build_correction(self, obs_size: int, action_size: int) -> None: ...

    @abstractmethod
    def _correction(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _fit_correction(self, gaps: _Gaps, held: _Gaps, first: bool) -> None: ...

    @abstractmethod
    def describe(self, input_names: Sequence[str]) -> dict[str, Any]:
        """The state correction's size, as plain data. `state_parameters` counts what it can train."""

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        next_obs, reward, spread = self._simulate(obs, action, generator)
        x = torch.cat([obs, action], dim=-1)
        return Prediction(
            next_obs + self._correction(x), reward + self.reward(self.inputs(x))[0, :, 0], spread
        )

    def fit(self, train: Transitions, holdout: Transitions) -> None:
        self.inputs.fit(train.inputs)
        self._fit(self._gaps(train), self._gaps(holdout), first=True)

    def refit(
        self, train: Transitions, holdout: Transitions, simulated: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """`simulated` holds the simulator's [ŝ'; r̂] on the two sets of rows, if the caller has them."""
        gaps, held = map(self._gaps, (train, holdout), simulated or (None, None))
        self._fit(gaps, held, first=False)

    def _gaps(self, rows: Transitions, simulated: Tensor | None = None) -> _Gaps:
        if simulated is None:
            simulated = self._simulated_outcome(rows)
        gap = joint(rows.next_obs, rows.reward) - simulated
        return _Gaps(rows.inputs, gap[:, :-1], gap[:, -1:], rows.weight)

    def _fit(self, gaps: _Gaps, held: _Gaps, first: bool) -> None:
        self._fit_correction(gaps, held, first)
        self._regress(self.reward, [(self.inputs(p.x), p.reward, p.weight) for p in (gaps, held)], first)

    def _regress(self, network: MLP, train_and_holdout: Sequence[_Rows], first: bool) -> None:
        train, holdout = train_and_holdout
        fit_head(network, _squared_error, train, holdout, self.config, self.generator, first)


class SparseResidual(Residual):
    """The state correction is B·Θ̃(x) + g(μ ⊙ Θ̃(x))."""

    def _build_correction(self, obs_size: int, action_size: int) -> None:
        self.sparse = SparseCorrection(obs_size, action_size, self.config)
        sizes = (self.sparse.library.size, *self.config.remainder_hidden, obs_size)
        self.remainder = MLP(sizes, "silu", self.generator, zero_output=True)

    def _correction(self, x: Tensor) -> Tensor:
        features = self.sparse.features(x)
        return self.sparse(features) + self.remainder(features)[0]

    def _fit_correction(self, gaps: _Gaps, held: _Gaps, first: bool) -> None:
        if first:
            self.sparse.fit(gaps.x, gaps.state, held.x, held.state)
        features = self.sparse.features(gaps.x)
        if not first:
            self.sparse.refit(features, gaps.state, gaps.weight)
        active = self.sparse.active
        rows = [
            (theta[:, active], part.state - self.sparse(theta), part.weight)
            for part, theta in ((gaps, features), (held, self.sparse.features(held.x)))
        ]
        # μ zeroes most of g's inputs, so a copy without them is trained in its place.
        narrow = deepcopy(self.remainder)
        entry, narrow_entry = self.remainder.layers[0][0].data, narrow.layers[0][0]
        narrow_entry.data = entry[:, active]
        self._regress(narrow, rows, first)
        entry[:, active] = narrow_entry.data
        narrow_entry.data = entry
        self.remainder.load_state_dict(narrow.state_dict())

    def describe(self, input_names: Sequence[str]) -> dict[str, Any]:
        sparse = self.sparse
        names = np.array(sparse.library.names(input_names))
        additions = slice(sparse.library.polynomials, None)
        unused_inputs = int((~sparse.active).sum()) * self.remainder.layers[0][0].shape[-1]
        return {
            "state_parameters": int(sparse.support.sum()) + _size(self.remainder) - unused_inputs,
            "deployed_features": int(sparse.deployed.sum()),
            "active_features": int(sparse.active.sum()),
            "coefficients": int(sparse.support.sum()),
            "left_out": list(sparse.library.left_out),
            "additions": names[additions][sparse.deployed[additions].cpu().numpy()].tolist(),
            "support": names[sparse.active.cpu().numpy()].tolist(),
        }


class DenseResidual(Residual):
    """The state correction is one network of x."""

    def _build_correction(self, obs_size: int, action_size: int) -> None:
        sizes = (obs_size + action_size, *self.config.dense_hidden, obs_size)
        self.dense = MLP(sizes, "relu", self.generator, zero_output=True)

    def _correction(self, x: Tensor) -> Tensor:
        return self.dense(self.inputs(x))[0]

    def _fit_correction(self, gaps: _Gaps, held: _Gaps, first: bool) -> None:
        self._regress(self.dense, [(self.inputs(p.x), p.state, p.weight) for p in (gaps, held)], first)

    def describe(self, input_names: Sequence[str]) -> dict[str, Any]:
        return {"state_parameters": _size(self.dense)}


def _size(network: MLP) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _squared_error(predicted: Tensor, target: Tensor) -> Tensor:
    return (predicted - target).square().mean(-1)
