"""B·Θ̃(x): the sparse, readable part of the state correction."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from mcwm_agents.errors import InputError
from mcwm_agents.nn.normalisers import CONSTANT_BELOW, column_scale
from mcwm_agents.world_models.residual.config import ResidualConfig
from mcwm_agents.world_models.residual.features import FeatureLibrary

CHUNK_ROWS = 4_096
THRESHOLD_ROUNDS = 20


class SparseCorrection(nn.Module):
    """Its buffers span the whole library, so that their shapes are known before any data is seen."""

    scale: Tensor
    deployed: Tensor
    support: Tensor
    coefficients: Tensor

    def __init__(self, obs_size: int, action_size: int, config: ResidualConfig) -> None:
        super().__init__()
        self.config = config
        # A fit takes memory as rows × features and time as features³, hence the cap.
        self.library = FeatureLibrary(
            obs_size, action_size, config.additions.frequencies, config.max_features
        )
        size = self.library.size
        if size > config.max_features:
            raise InputError(
                f"{obs_size:,} observations and {action_size:,} actions need at least {size:,} features, "
                f"above residual.max_features={config.max_features:,}: set residual.backend to 'dense'"
            )
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("deployed", torch.arange(size) < self.library.polynomials)
        self.register_buffer("support", torch.zeros(obs_size, size, dtype=torch.bool))
        self.register_buffer("coefficients", torch.zeros(obs_size, size))

    @property
    def active(self) -> Tensor:
        """μ: the features that any coordinate uses."""
        return self.support.any(0)

    def features(self, x: Tensor) -> Tensor:
        """μ ⊙ Θ̃(x)."""
        features = x.new_empty(len(x), self.library.size)
        factor = self.active / self.scale
        for chunk, out in zip(x.split(CHUNK_ROWS), features.split(CHUNK_ROWS), strict=True):
            torch.mul(self.library(chunk), factor, out=out)
        return features

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.coefficients.T

    def fit(self, x: Tensor, gap: Tensor, selection_x: Tensor, selection_gap: Tensor) -> None:
        """Choose the features and the support that explain `gap`, and lock them."""
        theta = self.library(x.cpu().double())
        rms = theta.square().mean(0).sqrt()
        scale = torch.where(rms > CONSTANT_BELOW, rms, 1.0)
        theta /= scale
        selection_theta = self.library(selection_x.cpu().double()) / scale
        gap, selection_gap = gap.cpu().double(), selection_gap.cpu().double()
        # Θ̃ = QR leaves every ridge solution unchanged, and gives STLSQ as many rows as features.
        reduced_theta, reduced_gap = _triangular(theta, gap)

        def solve(columns: Tensor) -> tuple[Tensor, float]:
            coefficients = torch.zeros(gap.shape[1], len(columns), dtype=torch.float64)
            design, targets = reduced_theta[:, columns], reduced_gap
            if self.library.left_out:
                # Most of a wide library is undeployed additions, whose rows can go the same way.
                design, targets = _triangular(design, targets)
            coefficients[:, columns] = self._stlsq(design, targets)
            return coefficients, (selection_theta @ coefficients.T - selection_gap).square().mean().item()

        gate = self.config.additions
        deployed = torch.arange(self.library.size) < self.library.polynomials
        coefficients, error = solve(deployed)
        for _ in range(gate.rounds):
            if deployed.all():
                break
            proposed = _best_correlated(theta, gap - theta @ coefficients.T, ~deployed, gate.proposals)
            trial, trial_error = solve(deployed | proposed)
            helps = trial_error < error * (1 - gate.min_gain)
            if not helps or trial[:, proposed].abs().max() > gate.max_coefficient:
                break
            deployed, coefficients, error = deployed | proposed, trial, trial_error

        self.scale.copy_(scale)
        self.deployed.copy_(deployed)
        self.support.copy_(coefficients != 0)
        self.coefficients.copy_(coefficients)

    def _stlsq(self, design: Tensor, targets: Tensor) -> Tensor:
        # Imported here because it takes two seconds, and a loaded agent never needs it.
        from pysindy import STLSQ

        # `unbias` would refit without the ridge.
        solver = STLSQ(
            threshold=self.config.threshold, alpha=self.config.ridge, max_iter=THRESHOLD_ROUNDS, unbias=False
        )
        with warnings.catch_warnings():
            # An empty support is the right answer for a coordinate that the simulator gets right.
            warnings.filterwarnings("ignore", "Sparsity parameter is too big")
            # The last round's fit is sound, if less sparse, and is judged on held-out rows like any other.
            warnings.filterwarnings("ignore", "STLSQ did not converge")
            solver.fit(design.numpy(), targets.numpy())
        return torch.from_numpy(np.array(solver.coef_))

    def refit(self, features: Tensor, gap: Tensor, weight: Tensor) -> None:
        """Weighted ridge on the locked support, through the Gram matrix."""
        active = self.active
        size = int(active.sum())
        gram = self.config.ridge * torch.eye(size, dtype=torch.float64, device=gap.device)
        moments = gram.new_zeros(size, gap.shape[1])
        for theta, y, w in zip(*(t.split(CHUNK_ROWS) for t in (features, gap, weight)), strict=True):
            theta = theta[:, active].double()
            weighted = (theta * w[:, None]).T
            gram += weighted @ theta
            moments += weighted @ y.double()
        for coordinate, support in enumerate(self.support):
            used = support[active]
            solution = torch.linalg.solve(gram[used][:, used], moments[used, coordinate])
            self.coefficients[coordinate, support] = solution.float()

    def terms(self, coordinate: int, unit: float = 1.0) -> list[tuple[int, float, float]]:
        """For each feature in use: its number, its coefficient before the RMS scaling, and the term's RMS."""
        row = unit * self.coefficients[coordinate].double().cpu()
        unscaled, sizes = (row / self.scale.cpu()).tolist(), row.abs().tolist()
        return [(k, unscaled[k], sizes[k]) for k in row.nonzero().flatten().tolist()]


def _triangular(design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    reduced = torch.linalg.qr(torch.cat([design, targets], dim=1), mode="r").R
    return reduced[:, : design.shape[1]], reduced[:, design.shape[1] :]


def _best_correlated(theta: Tensor, remainder: Tensor, eligible: Tensor, count: int) -> Tensor:
    """A mask of the `count` eligible features most correlated with any coordinate of `remainder`."""
    features, remainder = ((t - t.mean(0)) / column_scale(t) for t in (theta[:, eligible], remainder))
    strength = (features.T @ remainder).abs().amax(1)
    best = eligible.nonzero().squeeze(1)[strength.argsort(descending=True, stable=True)[:count]]
    return torch.zeros_like(eligible).index_fill(0, best, True)
