"""Estimates a target's sensor noise, which is no fault of the simulator's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import median_abs_deviation, norm

from mcwm_agents.diagnosis.steps import Steps

# Gives [s'; r] for each row.
Predict = Callable[[Steps], np.ndarray]
ROUNDS, ROWS = 4, 300


def spread(errors: np.ndarray) -> np.ndarray:
    """A standard deviation that a few contacts do not move."""
    return np.asarray(median_abs_deviation(errors, scale="normal"))


def shared_noise(errors: np.ndarray, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """A reading's noise enters one step's error, and the next one's with the opposite sign.

    Returns the variance that consecutive errors share in this way, and their correlation.
    """
    first, second = errors[:-1][steps.follows], errors[1:][steps.follows]
    if len(first) < 20:
        return np.zeros(errors.shape[1]), np.zeros(errors.shape[1])
    apart, together = spread(second - first) ** 2, spread(second + first) ** 2
    correlation = (together - apart) / np.maximum(together + apart, np.finfo(float).tiny)
    return np.where(correlation < -max(0.2, 4 / np.sqrt(len(first))), (apart - together) / 4, 0), correlation


def as_if_no_gap(
    predict: Predict, steps: Steps, noise: np.ndarray, draw: np.random.Generator
) -> tuple[Steps, np.ndarray]:
    """These steps as the simulator would take them and noisy sensors would log them, and their errors."""
    outcome = predict(steps)
    obs, next_obs = (part + noise * draw.normal(size=part.shape) for part in (steps.obs, outcome[:, :-1]))
    twin = replace(steps, obs=obs, next_obs=next_obs, reward=outcome[:, -1])
    return twin, twin.outcome - predict(twin)


def sensor_noise(predict: Predict, steps: Steps, errors: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    """The noise on each observed value that makes the errors as wide as `errors`, or 0 if none shows."""
    errors, size = errors[:, :-1], steps.step_size[:-1]
    largest = _largest_noise(errors)
    if not ((shared_noise(errors, steps)[0] > 0) & (largest > 1e-5 * size)).any():
        return np.zeros(errors.shape[1])
    noise, wanted = largest / 2, spread(errors)
    for _ in range(ROUNDS):
        made = spread(as_if_no_gap(predict, steps.at_most(ROWS), noise, draw)[1][:, :-1])
        noise = np.minimum(noise * wanted / np.maximum(made, 1e-12 * size), largest)
    return noise


def _largest_noise(errors: np.ndarray) -> np.ndarray:
    """Noise blurs every error, so it can be no wider than their densest quarter."""
    ordered, count = np.sort(errors, axis=0), max(len(errors) // 4, 1)
    return np.asarray((ordered[count:] - ordered[:-count]).min(axis=0) / (2 * norm.ppf(0.625)))
