"""Tests whether a target's steps differ from the simulator's in a way that can be predicted.

Each test compares errors on the target's rows with errors on reference rows, which have no gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.kernel_approximation import Nystroem

from mcwm_agents.diagnosis.library import Library, basis, library, standardised, without
from mcwm_agents.diagnosis.noise import Predict, as_if_no_gap, sensor_noise, shared_noise, spread
from mcwm_agents.diagnosis.steps import Steps

Names = tuple[Sequence[str], Sequence[str]]

# The chance of a false alarm, over all coordinates and terms.
LEVEL, FLIPS = 0.01, 2_000
# A weaker correlation could come from an imperfect reference, however many rows confirm it.
MIN_CORRELATION = 0.1
# Errors below this share of a typical step are rounding.
TOLERANCE = 1e-4
MAX_TESTED_TERMS, MAX_KERNELS = 60, 300


@dataclass(frozen=True)
class Comparison:
    """The target's rows and then the reference's, with a column for each coordinate of [s'; r]."""

    terms: Library
    errors: np.ndarray
    in_target: np.ndarray
    # Spans what both kinds of row may have in common, which is no gap.
    common: np.ndarray
    # Labels rows whose errors may depend on each other.
    blocks: np.ndarray
    tolerance: np.ndarray
    # The simulator's errors on the target, and the root mean square that they would have without a gap.
    target_errors: np.ndarray
    level: np.ndarray
    differs: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return rms(self.target_errors)


def rms(errors: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.mean(errors**2, axis=0)))


def tolerance(steps: Steps) -> np.ndarray:
    return TOLERANCE * steps.step_size + 4 * np.finfo(np.float32).eps * np.abs(steps.outcome).max(axis=0)


def _blocks(steps: Steps) -> np.ndarray:
    return np.arange(len(steps)) // np.clip(len(steps) // 100, 1, 25)


def by_replay(
    predict: Predict, target: Steps, names: Names, draw: np.random.Generator, noise: np.ndarray | None = None
) -> Comparison:
    """Against the simulator itself. The reference is the same steps in it, read by the target's sensors."""
    errors, limit = target.outcome - predict(target), tolerance(target)
    if noise is None:
        noise = sensor_noise(predict, target, _unexplained(errors, target, names), draw)
    twin, twin_errors = as_if_no_gap(predict, target, noise, draw)
    terms, in_target = library([target, twin], *names), np.repeat([True, False], len(target))
    common = basis(standardised(terms.values[:, : _affordable(terms, len(target))]))
    both, blocks = np.concatenate([errors, twin_errors]), np.tile(_blocks(target), 2)
    differs = _predictable(_bounded(both, errors, limit), terms, in_target, common, blocks, draw)
    # Where some rows repeat exactly there is no noise, so the others differ even if no term says how.
    wrong, wrong_anyway = ((np.abs(part) > 10 * limit).mean(axis=0) for part in (errors, twin_errors))
    if (np.abs(errors[:, :-1]) <= limit[:-1]).all(axis=1).mean() > 0.2 and not wrong_anyway.any():
        differs |= wrong > max(0.02, 3 / len(target))
    differs &= rms(errors) > limit
    return Comparison(terms, both, in_target, common, blocks, limit, errors, rms(twin_errors), differs)


def _affordable(terms: Library, rows: int) -> int:
    """How many of the first terms so many rows can fit."""
    count = len(terms.names) if len(terms.names) <= MAX_TESTED_TERMS else terms.linear
    return max(min(count, rows // 4), 1)


def _unexplained(errors: np.ndarray, steps: Steps, names: Names) -> np.ndarray:
    """For each coordinate, the narrower of its errors and what the terms leave of them."""
    terms = library([steps], *names)
    span = basis(standardised(terms.values[:, : _affordable(terms, len(steps))]))
    left = without(span, errors) / np.sqrt(1 - span.shape[1] / len(errors))
    return np.where(spread(left) < 0.8 * spread(errors), left, errors)


def by_model(simulated: Steps, target: Steps, names: Names, draw: np.random.Generator) -> Comparison:
    """Against the simulator's own steps. One model is fitted to both, so its faults fall on both alike."""
    in_target = np.repeat([True, False], [len(target), len(simulated)])
    terms, features, common, changes = _pooled([target, simulated], names, draw)
    errors, level, own = _model_errors(features, changes, in_target)
    error = rms(errors)

    # Whichever side has the cleaner sensors is given the other's noise.
    sides = np.split(without(common, changes)[:, :-1], [len(target)])
    extra = shared_noise(sides[0], target)[0] - shared_noise(sides[1], simulated)[0]
    if extra.any():
        parts = [
            _blurred(part, np.sqrt(np.maximum(sign * extra, 0)), draw)
            for part, sign in ((target, -1), (simulated, 1))
        ]
        terms, features, common, changes = _pooled(parts, names, draw)
        level = _model_errors(features, changes, in_target)[1]

    limit, left = tolerance(target), without(common, changes)
    bounded = _bounded(left, left[in_target], limit)
    blocks = np.append(_blocks(target), len(target) + _blocks(simulated))
    differs = _predictable(bounded, terms, in_target, common, blocks, draw)
    # An error that drifts, such as that of a reward for a hidden position, is one draw an episode.
    drifts = (shared_noise(own, simulated)[1] > 0.8) & (level > error / 3)
    if (differs & drifts).any():
        episodes = np.append(target.episode, target.episode.max() + 1 + simulated.episode)
        differs &= ~drifts | _predictable(bounded, terms, in_target, common, episodes, draw)
    return Comparison(
        terms, changes, in_target, common, blocks, limit, errors, level, differs & (error > limit)
    )


def _pooled(
    parts: Sequence[Steps], names: Names, draw: np.random.Generator
) -> tuple[Library, np.ndarray, np.ndarray, np.ndarray]:
    terms = library(parts, *names)
    rows = len(terms.values)
    plain = standardised(terms.values[:, : max(min(len(terms.names), rows // 8), 1)])
    inputs, count = standardised(terms.values[:, : terms.linear]), min(MAX_KERNELS, rows // 16)
    kernels = Nystroem(gamma=0.5 / terms.linear, n_components=count, random_state=draw.integers(2**31))
    features = np.column_stack([plain, kernels.fit_transform(inputs)])
    return terms, features, basis(features), np.concatenate([part.change for part in parts])


def _model_errors(
    features: np.ndarray, changes: np.ndarray, in_target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A model of the simulator alone: its errors on the target, their held-out size, and its own errors."""
    own = np.flatnonzero(~in_target)
    fit, held = np.split(own, [len(own) * 4 // 5])
    x = features[fit]
    weights = np.linalg.solve(x.T @ x + 1e-6 * len(x) * np.eye(x.shape[1]), x.T @ changes[fit])
    errors = changes - features @ weights
    return errors[in_target], rms(errors[held]), errors[own]


def _blurred(steps: Steps, noise: np.ndarray, draw: np.random.Generator) -> Steps:
    obs, next_obs = (part + noise * draw.normal(size=part.shape) for part in (steps.obs, steps.next_obs))
    return replace(steps, obs=obs, next_obs=next_obs)


def _bounded(errors: np.ndarray, typical: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """So that a few contacts do not drown the other rows."""
    return np.tanh(errors / (2 * np.median(np.abs(typical), axis=0) + limit)) * (np.abs(errors) > limit)


def block_sums(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    labels, index = np.unique(blocks, return_inverse=True)
    sums = np.zeros((len(labels), *values.shape[1:]))
    np.add.at(sums, index, values)
    return sums


def _predictable(
    errors: np.ndarray,
    terms: Library,
    in_target: np.ndarray,
    common: np.ndarray,
    blocks: np.ndarray,
    draw: np.random.Generator,
) -> np.ndarray:
    """Whether some term predicts each coordinate's error differently on the target.

    The threshold comes from flipping the signs of whole blocks, which allows for the number of tests.
    """
    tested = standardised(terms.values[:, : _affordable(terms, in_target.sum())]).clip(-3, 3)
    only_there, left = without(common, tested * in_target[:, None]), without(common, errors)
    sums = np.array([only_there[rows].T @ left[rows] for rows in blocks == np.unique(blocks)[:, None]])
    scores = sums / np.maximum(np.linalg.norm(sums, axis=0), 1e-12)
    signs = draw.choice(np.array([-1, 1], np.float32), (FLIPS, len(scores)))
    threshold = np.quantile(
        np.abs(signs @ np.float32(scores.reshape(len(scores), -1))).max(axis=1), 1 - LEVEL
    )
    sizes = np.outer(np.linalg.norm(only_there, axis=0), np.linalg.norm(left, axis=0))
    strong = np.abs(sums.sum(axis=0)) > MIN_CORRELATION * sizes + 1e-9
    return np.asarray(((np.abs(scores.sum(axis=0)) > threshold) & strong).any(axis=0))


def overlap(comparison: Comparison) -> float:
    """1 if nothing tells the target's states and actions from the reference's, and 0 if they lie apart."""
    side = comparison.in_target - comparison.in_target.mean()
    spare = 1 - comparison.common.shape[1] / len(side)
    return float(min(np.sum(without(comparison.common, side) ** 2) / np.sum(side**2) / spare, 1))
