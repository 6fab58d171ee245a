"""Statistics across tasks, after Agarwal et al. (2021). Scores are arrays of [..., seeds, tasks]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

RESAMPLES = 5_000
# Resamples are scored in pieces of this many, which bounds the memory.
PIECE = 250


class Estimate(NamedTuple):
    value: np.ndarray
    # The 95% interval. There is none from a single seed.
    low: np.ndarray | None
    high: np.ndarray | None


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all the runs."""
    return np.asarray(trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1))


def median(scores: np.ndarray) -> np.ndarray:
    """Of the tasks' means."""
    return np.asarray(np.median(scores.mean(-2), axis=-1))


def mean(scores: np.ndarray) -> np.ndarray:
    return np.asarray(scores.mean((-2, -1)))


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The share of the runs that score above each threshold."""
    return np.asarray((scores[..., None] > thresholds).mean((-3, -2)))


def improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The chance that a run of the first beats one of the second on a random task. A tie counts half."""
    signs = np.sign(first[..., :, None, :] - second[..., None, :, :])
    return np.asarray((signs.mean((-3, -2, -1)) + 1) / 2)


def stratified_bootstrap(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> Estimate:
    """Seeds are redrawn within each task, and for each sample apart. It is seeded, so a report repeats."""
    if min(map(len, samples)) < 2:
        return Estimate(statistic(*samples), None, None)
    generator = np.random.default_rng(0)

    def redrawn(scores: np.ndarray) -> np.ndarray:
        return scores[generator.integers(len(scores), size=(PIECE, *scores.shape)), range(scores.shape[1])]

    values = np.concatenate([statistic(*map(redrawn, samples)) for _ in range(RESAMPLES // PIECE)])
    return Estimate(statistic(*samples), *np.percentile(values, [2.5, 97.5], axis=0))
