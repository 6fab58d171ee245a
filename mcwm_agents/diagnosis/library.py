"""The terms that a gap is described by."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mcwm_agents.diagnosis.steps import Steps

# With more inputs than this, there are too many products to tell apart.
MAX_INPUTS_FOR_PRODUCTS = 12
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{0}*abs({0})": lambda x: x * np.abs(x),
    "sign({0})": np.sign,
    "sin({0})": np.sin,
    "cos({0})": np.cos,
    "{0}**2": np.square,
    "{0}**3": lambda x: x**3,
}


class Library(NamedTuple):
    names: list[str]
    # A row a step, and a column a term.
    values: np.ndarray
    # The constant and the inputs themselves come first.
    linear: int


def library(parts: Sequence[Steps], obs_names: Sequence[str], action_names: Sequence[str]) -> Library:
    """For the rows of all `parts`, one after another."""
    obs, actions = np.concatenate([p.obs for p in parts]), np.concatenate([p.actions for p in parts])
    named = zip([*obs_names, *action_names], [*obs.T, *actions[:, 0].T], strict=True)
    inputs = {name: column for name, column in named if np.ptp(column) > 0}
    earlier = {f"previous_{name}": column for name, column in zip(action_names, actions[:, 1].T, strict=True)}
    terms = {"1": np.ones(len(obs))} | inputs | earlier
    linear = len(terms)
    for form, shape in SHAPES.items():
        for name, column in inputs.items():
            # A sine over many turns is no more than noise.
            if shape not in (np.sin, np.cos) or (name in obs_names and column.std() < 2 * np.pi):
                terms[form.format(name)] = shape(column)
    if len(inputs) <= MAX_INPUTS_FOR_PRODUCTS:
        terms |= {f"{a}*{b}": inputs[a] * inputs[b] for a, b in combinations(inputs, 2)}
    return Library(list(terms), np.column_stack(list(terms.values())), linear)


def standardised(values: np.ndarray) -> np.ndarray:
    """Each column has mean 0 and SD 1, and a constant one is all 1."""
    varies = values.std(axis=0) > 1e-12 * np.abs(values).max(axis=0)
    return np.where(varies, (values - values.mean(axis=0)) / np.where(varies, values.std(axis=0), 1), 1.0)


def basis(values: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span those of `values`."""
    vectors, sizes, _ = np.linalg.svd(values, full_matrices=False)
    return np.asarray(vectors[:, sizes > 1e-9 * sizes[0]])


def without(span: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What a least-squares fit on the orthonormal columns `span` leaves of `values`."""
    return np.asarray(values - span @ (span.T @ values))
