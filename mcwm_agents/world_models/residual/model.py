"""The residual candidate: a frozen simulator model plus learned corrections, sparse or dense."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.data.transitions import Transitions, joint
from mcwm_agents.data.units import StandardUnits, Units
from mcwm_agents.memory import require_memory
from mcwm_agents.nn.mlp import MLP
from mcwm_agents.nn.normalisers import CONSTANT_BELOW, Standardiser
from mcwm_agents.world_models.base import Prediction, Predictor, mean_outcome
from mcwm_agents.world_models.fitting import fit_head
from mcwm_agents.world_models.residual.cache import PredictionCache
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.residual.equations import Expansion, Input, Term, assignment
from mcwm_agents.world_models.residual.proximity import proximity_weights
from mcwm_agents.world_models.residual.sparse import SparseCorrection
from mcwm_agents.world_models.splits import Split

_Rows = tuple[Tensor, Tensor, Tensor]


class _Gaps(NamedTuple):
    """The inputs of some rows, with the simulator model's errors on them."""

    x: Tensor
    state: Tensor
    reward: Tensor
    weight: Tensor


class Residual(nn.Module, ABC):
    """ŝ' = s + û_S(x) + a back end's state correction, and r̂ = ρ̂_S(x) + Δ_r(x).

    With scaling, each gap is fitted as a share of its coordinate's usual change in one step.
    """

    gap_scale: Tensor

    def __init__(
        self,
        simulator: Predictor,
        obs_size: int,
        action_size: int,
        config: ResidualConfig,
        generator: torch.Generator,
        scaling: bool = False,
    ) -> None:
        super().__init__()
        self.scaling, self._sizes = scaling, (obs_size, action_size)
        self.register_buffer("gap_scale", torch.ones(obs_size + 1), persistent=scaling)
        self.config = config
        self.generator = generator
        # Only functions are kept, so the simulator's weights are none of this module's.
        self._simulate = simulator.predict
        self._simulated_outcome = partial(mean_outcome, simulator)
        self._cache = PredictionCache(simulator)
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
        gap = self.gap_scale * joint(self._correction(x), self.reward(self.inputs(x))[0, :, 0])
        return Prediction(next_obs + gap[:, :-1], reward + gap[:, -1], spread)

    def check_size(self, rows: int) -> None:
        """Refuse a model that is too large for a fit on that many rows."""

    def fit(self, split: Split) -> None:
        train, holdout = split.train, split.holdout
        self.inputs.fit(train.inputs)
        simulated = self._simulated_outcome(train)
        if self.scaling:
            # The gap itself counts too, for a coordinate that moves in the simulator alone.
            gap = joint(train.next_obs, train.reward) - simulated
            change = joint(train.next_obs - train.obs, train.reward)
            size = (change.var(0, correction=0) + gap.square().mean(0)).sqrt()
            self.gap_scale.copy_(torch.where(size > CONSTANT_BELOW, size, 1.0))
        self._fit(
            self._gaps(train, simulated), self._gaps(holdout, self._simulated_outcome(holdout)), first=True
        )

    def refit(self, split: Split, outdated: bool = False) -> Split:
        if (weighting := self.config.weighted_refits) is not None:
            split = replace(
                split, rows=replace(split.rows, weight=proximity_weights(split.rows.obs, weighting))
            )
        simulated = self._cache(split.rows, split.first_row)
        gaps, held = (
            self._gaps(split.rows[i], simulated[i]) for i in (split.train_index, split.holdout_index)
        )
        self._fit(gaps, held, first=False)
        return split

    def _gaps(self, rows: Transitions, simulated: Tensor) -> _Gaps:
        gap = (joint(rows.next_obs, rows.reward) - simulated) / self.gap_scale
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

    def check_size(self, rows: int) -> None:
        library = self.sparse.library
        # At its peak a fit holds the features about twice.
        require_memory(
            f"a fit of {library.size:,} features on {rows:,} rows", rows, *self._sizes, 2 * library.size
        )
        if library.left_out:
            warnings.warn(
                f"the sparse library goes without {' and '.join(library.left_out)}: "
                f"its {library.full_size:,} features pass residual.max_features",
                stacklevel=2,
            )

    def _correction(self, x: Tensor) -> Tensor:
        features = self.sparse.features(self._library_inputs(x))
        return self.sparse(features) + self.remainder(features)[0]

    def _library_inputs(self, x: Tensor) -> Tensor:
        return self.inputs(x) if self.scaling else x

    def _fit_correction(self, gaps: _Gaps, held: _Gaps, first: bool) -> None:
        gaps, held = (part._replace(x=self._library_inputs(part.x)) for part in (gaps, held))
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

    def equations(self, obs_names: Sequence[str], action_names: Sequence[str], units: Units) -> list[str]:
        """One Python assignment a state coordinate, in the environment's units."""
        sparse, names = self.sparse, [*obs_names, *action_names]
        if not isinstance(units, StandardUnits):
            features = ["", *sparse.library.names(names)[1:]]
            return [
                assignment(name, (Term(value, features[k], size) for k, value, size in sparse.terms(j)))
                for j, name in enumerate(obs_names)
            ]
        origin, scale = units.inputs_as_affine()
        means, sds = (origin + scale * self.inputs.mean).tolist(), (scale * self.inputs.scale).tolist()
        expansion = Expansion(sparse.library, list(map(Input, names, means, sds)))
        gap_units = units.change_out(self.gap_scale).tolist()
        return [
            assignment(name, expansion.terms(sparse.terms(j, gap_units[j])))
            for j, name in enumerate(obs_names)
        ]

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
