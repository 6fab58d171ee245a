"""Describes a coordinate's gap by the few terms that the data supports."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm, t

from mcwm_agents.diagnosis.gap import LEVEL, Comparison, block_sums
from mcwm_agents.diagnosis.library import without

MAX_TERMS = 5
# A term must hold this share of the gap's size, or exact data would support any number of tiny ones.
MIN_SIZE = 0.02
# What a term that is not linear must gain over one that is, in units of the noise's variance.
NONLINEAR_PENALTY = 8.0


class Term(NamedTuple):
    name: str
    coefficient: float
    # The ends of its 95% interval.
    low: float
    high: float


class Equation(NamedTuple):
    terms: list[Term]
    # The share of the squared error that they remove.
    explained: float


def equations(comparison: Comparison, coordinates: np.ndarray) -> dict[int, Equation]:
    """Sparse regressions of the error on terms that act on the target's rows alone."""
    x = without(comparison.common, comparison.terms.values * comparison.in_target[:, None])
    sizes = np.linalg.norm(x, axis=0)
    x, errors = x / np.maximum(sizes, 1e-300), without(comparison.common, comparison.errors)
    # A term that the common model has absorbed cannot be told from it.
    usable = sizes > 1e-7 * np.linalg.norm(comparison.terms.values, axis=0)
    gram, found = x.T @ x, {}
    critical = norm.isf(LEVEL / 2 / len(sizes) / max(len(coordinates), 1))
    linear = comparison.terms.linear
    penalties = np.where(usable, critical**2 + NONLINEAR_PENALTY * (np.arange(len(sizes)) >= linear), np.inf)
    for column in coordinates:
        y = errors[:, column]
        chosen = _search(gram, x.T @ y, y @ y, int(comparison.in_target.sum()), penalties, linear)
        while chosen:
            weights, deviations = _fit(x[:, chosen], y, comparison.blocks)
            support = np.abs(weights) / np.maximum(critical * deviations, 1e-300)
            if support.min() >= 1:
                half = t.isf(0.025, len(np.unique(comparison.blocks)) - 1) * deviations
                ends = np.array([weights, weights - half, weights + half]) / sizes[chosen]
                terms = [
                    Term(comparison.terms.names[k], *map(float, own))
                    for k, own in zip(chosen, ends.T, strict=True)
                ]
                share = 1 - np.sum((y - x[:, chosen] @ weights) ** 2) / (y @ y)
                found[int(column)] = Equation([terms[i] for i in np.argsort(-np.abs(weights))], float(share))
                break
            del chosen[int(support.argmin())]
    return found


def _search(
    gram: np.ndarray, moments: np.ndarray, total: float, rows: int, penalties: np.ndarray, linear: int
) -> list[int]:
    """Adds, drops and swaps terms while that lowers the penalised log of the squared error."""
    floor, is_curved = MIN_SIZE**2 * total, np.arange(len(gram)) >= linear

    def best_addition(kept: list[int]) -> tuple[float, list[int]]:
        inverse = np.linalg.pinv(gram[np.ix_(kept, kept)])
        known, weights = inverse @ gram[kept], inverse @ moments[kept]
        left, fresh = total - moments[kept] @ weights, np.diag(gram) - np.sum(gram[kept] * known, axis=0)
        added = np.where(fresh > 1e-9, (moments - weights @ gram[kept]) / np.maximum(fresh, 1e-9), 0)
        gains = added**2 * fresh
        costs = rows * np.log(np.maximum(left - gains, 0) + 1e-3 * floor) + penalties
        # Large terms that cancel each other draw a curve, and say nothing of its cause.
        curved = np.vstack([added * is_curved, (weights[:, None] - known * added)[is_curved[kept]]])
        costs[(gains < floor) | (np.abs(curved).max(axis=0) > 2 * np.sqrt(total))] = np.inf
        alone = rows * np.log(max(left, 0) + 1e-3 * floor)
        if len(kept) < MAX_TERMS and costs.min() < alone:
            return costs.min() + penalties[kept].sum(), [*kept, int(costs.argmin())]
        return alone + penalties[kept].sum(), kept

    cost, chosen = best_addition([])
    while True:
        bases = [chosen, *([k for k in chosen if k != dropped] for dropped in chosen)]
        lower, better = min(map(best_addition, bases))
        if lower >= cost - 1e-6:
            break
        cost, chosen = lower, better
    # A term that came early may have become tiny beside the later ones.
    for dropped in list(chosen):
        if dropped not in best_addition([k for k in chosen if k != dropped])[1]:
            chosen.remove(dropped)
    return chosen


def _fit(x: np.ndarray, y: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, with standard errors that allow for uneven noise and for dependence within a block."""
    inverse = np.linalg.pinv(x.T @ x)
    weights = inverse @ x.T @ y
    influence = block_sums(x * (y - x @ weights)[:, None], blocks) @ inverse
    return weights, np.linalg.norm(influence, axis=0)
