"""The residual candidate: a frozen simulator model plus learned corrections."""

from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mcwm_agents.config import ResidualConfig
from mcwm_agents.models.base import Prediction, Predictor, mean_outcome
from mcwm_agents.models.fitting import fit_head
from mcwm_agents.models.sparse import SparseCorrection
from mcwm_agents.networks import Standardiser
from mcwm_agents.perceptron import MLP
from mcwm_agents.transitions import Transitions, joint


class _Gaps(NamedTuple):
    """What the simulator gets wrong on some rows."""

    x: Tensor
    state: Tensor
    reward: Tensor
    weight: Tensor


class Residual(nn.Module):
    """ŝ' = s + û_S(x) + B·Θ̃(x) + g(μ ⊙ Θ̃(x)) and r̂ = ρ̂_S(x) + Δ_r(x)."""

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
        self.sparse = SparseCorrection(obs_size, action_size, config)
        self.inputs = Standardiser(obs_size + action_size)
        remainder_sizes = (self.sparse.library.size, *config.remainder_hidden, obs_size)
        self.remainder = MLP(remainder_sizes, "silu", generator, zero_output=True)
        reward_sizes = (obs_size + action_size, *config.reward_hidden, 1)
        self.reward = MLP(reward_sizes, "relu", generator, zero_output=True)

    @torch.no_grad()
    def predict(self, obs: Tensor, action: Tensor, generator: torch.Generator | None = None) -> Prediction:
        simulated = self._simulate(obs, action, generator)
        x = torch.cat([obs, action], dim=-1)
        features = self.sparse.features(x)
        state_correction = self.sparse(features) + self.remainder(features)[0]
        reward_correction = self.reward(self.inputs(x))[0, :, 0]
        return Prediction(
            simulated.next_obs + state_correction, simulated.reward + reward_correction, simulated.spread
        )

    def fit(self, train: Transitions, holdout: Transitions) -> None:
        gaps, held = self._gaps(train), self._gaps(holdout)
        self.sparse.fit(gaps.x, gaps.state, held.x, held.state)
        features = self.sparse.features(gaps.x)
        self.inputs.fit(gaps.x)
        self._fit_networks(gaps, features, held, first=True)

    def refit(
        self, train: Transitions, holdout: Transitions, simulated: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """`simulated` holds the simulator's [ŝ'; r̂] on the two sets of rows, if the caller has them."""
        gaps, held = map(self._gaps, (train, holdout), simulated or (None, None))
        features = self.sparse.features(gaps.x)
        self.sparse.refit(features, gaps.state, gaps.weight)
        self._fit_networks(gaps, features, held, first=False)

    def _gaps(self, rows: Transitions, simulated: Tensor | None = None) -> _Gaps:
        if simulated is None:
            simulated = self._simulated_outcome(rows)
        gap = joint(rows.next_obs, rows.reward) - simulated
        return _Gaps(rows.inputs, gap[:, :-1], gap[:, -1:], rows.weight)

    def _fit_networks(self, gaps: _Gaps, features: Tensor, held: _Gaps, first: bool) -> None:
        active = self.sparse.active

        def remainder_rows(part: _Gaps, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return theta[:, active], part.state - self.sparse(theta), part.weight

        def reward_rows(part: _Gaps) -> tuple[Tensor, Tensor, Tensor]:
            return self.inputs(part.x), part.reward, part.weight

        # μ zeroes most of g's inputs, so a copy without them is trained in its place.
        narrow = deepcopy(self.remainder)
        entry, narrow_entry = self.remainder.layers[0][0].data, narrow.layers[0][0]
        narrow_entry.data = entry[:, active]
        for network, train, holdout in (
            (narrow, remainder_rows(gaps, features), remainder_rows(held, self.sparse.features(held.x))),
            (self.reward, reward_rows(gaps), reward_rows(held)),
        ):
            fit_head(network, _squared_error, train, holdout, self.config, self.generator, first)
        entry[:, active] = narrow_entry.data
        narrow_entry.data = entry
        self.remainder.load_state_dict(narrow.state_dict())

    def state_parameters(self) -> int:
        """How many parameters the state correction can train: B's support, and g on the active features."""
        unused_inputs = int((~self.sparse.active).sum()) * self.remainder.layers[0][0].shape[-1]
        remainder = sum(p.numel() for p in self.remainder.parameters()) - unused_inputs
        return int(self.sparse.support.sum()) + remainder


def _squared_error(predicted: Tensor, target: Tensor) -> Tensor:
    return (predicted - target).square().mean(-1)
