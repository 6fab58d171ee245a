"""Checks logged arrays, and makes transitions of them."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from mcwm_agents.data.flags import ViolationKey, ambiguous_cost, is_indicator
from mcwm_agents.data.logs import episodes
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.observations import flatten
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_envs.arguments import near_miss

REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("next_observations", "timeouts", "episodes")
# What other tools call them.
OTHER_NAMES = {
    "observations": ("obs", "states"),
    "actions": ("act", "acts"),
    "rewards": ("reward", "rew", "rews"),
    "terminals": ("terminal", "terminated", "terminations", "termination", "dones", "done"),
    "next_observations": ("next_obs", "next_states"),
    "timeouts": ("timeout", "truncated", "truncations", "truncation"),
    "episodes": ("episode", "episode_id", "episode_index"),
}
FLAGS, COSTS = ("violations", "violation"), ("costs", "cost")
# Lets through an action at a bound that was logged in a coarser type.
BOUND_TOLERANCE = 1e-4


def _in_array(name: str, row: int, column: int) -> str:
    return f"row {row:,}, column {column}"


@dataclass(frozen=True)
class Log:
    """Arrays with a row a step. `place` says where a value of one stands in its source."""

    arrays: Mapping[str, Any]
    place: Callable[[str, int, int], str] = _in_array


class Logged(NamedTuple):
    # In the environment's units.
    rows: Transitions
    # Terminal rows whose next observation was not logged. Their own observation stands in for it.
    unpaired: Transitions
    # Whether the data says which rows violate.
    has_signal: bool


def transitions(
    log: Log, label: str, expected: Expected, device: torch.device | str, dtype: torch.dtype
) -> Logged:
    signal = signal_name(log.arrays, expected.violation_key, label)
    arrays = _matrices(log.arrays, label, signal, expected)
    _check(Log(arrays, log.place), label, expected)
    obs, action, reward, terminal = (arrays[name] for name in REQUIRED)
    violation: Any = np.zeros(len(obs), dtype=bool) if signal is None else (arrays[signal] > 0).any(axis=1)
    if expected.violation_key is None and signal in COSTS and violation.all():
        ambiguous_cost(f"{label}: {signal} is positive in every row", signal, is_indicator(arrays[signal]))

    def rows(index: Any, next_obs: np.ndarray) -> Transitions:
        columns = obs[index], action[index], reward[index, 0], next_obs, terminal[index, 0], violation[index]
        return Transitions.of(*columns, device, dtype)

    if "next_observations" in arrays:
        return Logged(
            rows(slice(None), arrays["next_observations"]), rows(slice(0), obs[:0]), signal is not None
        )
    paired = np.flatnonzero(~episodes.last_rows(arrays, expected.time_limit, label))
    if not len(paired):
        raise InputError(
            f"{label} has no next observations, and no episode of more than one row to take them from"
        )
    unpaired = np.flatnonzero(terminal)
    return Logged(rows(paired, obs[paired + 1]), rows(unpaired, obs[unpaired]), signal is not None)


def signal_name(names: Any, key: ViolationKey, label: str) -> str | None:
    """Which of `names` marks the violations."""
    if key is False:
        return None
    choices = (*FLAGS, *COSTS) if key is None else (key, f"{key}s", f"infos/{key}", *FLAGS)
    if found := next((name for name in choices if name in names), None):
        return found
    if key is not None:
        problem = f"{label} has no array {key!r}, which violation_key names"
        if other := near_miss(key, map(str, names)) or next((name for name in COSTS if name in names), None):
            raise InputError(f"{problem}: if {other!r} marks the violations, rename it")
        warnings.warn(f"{problem}, so none of its rows counts as a violation", stacklevel=2)
    return None


def _matrices(
    source: Mapping[str, Any], label: str, signal: str | None, expected: Expected
) -> dict[str, np.ndarray]:
    spare = [str(other) for other in source if other not in OTHER_NAMES]
    # Under another name, an optional array would be passed over, and its rows paired in the wrong way.
    for name in (*REQUIRED, *(() if "next_observations" in source else OPTIONAL)):
        close = next((n for n in OTHER_NAMES[name] if n in spare), None) or near_miss(name, spare)
        if name not in source and (name in REQUIRED or (close and close not in (signal, "observations"))):
            hint = f"is it {close!r}? " if close else ""
            raise InputError(f"{label} has no array {name!r}: {hint}It needs {', '.join(REQUIRED)}")
    wanted = ("next_observations",) if "next_observations" in source else OPTIONAL
    columns = {}
    for name in (*REQUIRED, *(name for name in (*wanted, signal) if name and name in source)):
        try:
            values, space = source[name], expected.observation_space
            if name.endswith("observations") and space is not None and isinstance(values, Mapping):
                values = flatten(space, values)
            array = np.array(values, dtype=np.float64)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{label}: {name} is not a rectangular array of numbers") from error
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{label}: {name} has no rows")
        columns[name] = array.reshape(len(array), -1)
    return columns


def _check(log: Log, label: str, expected: Expected) -> None:
    def refuse(name: str, problem: str, bad: np.ndarray) -> None:
        if len(rows := np.flatnonzero(bad.any(axis=1))):
            first = log.place(name, int(rows[0]), int(bad[rows[0]].argmax()))
            raise InputError(f"{label}: {name} {problem} in {len(rows):,} of its rows, first in {first}")

    arrays, actions = log.arrays, expected.action_space
    widths = {
        name: arrays[name].shape[1] if space is None else spaces.flatdim(space)
        for name, space in (("observations", expected.observation_space), ("actions", actions))
    }
    widths["next_observations"] = widths["observations"]
    largest = np.finfo(np.float32).max
    for name, array in arrays.items():
        # A signal may have a column for each constraint.
        shape = len(arrays["observations"]), widths.get(name, 1) if name in OTHER_NAMES else array.shape[1]
        if array.shape != shape:
            raise InputError(f"{label}: {name} has {array.shape} rows and columns, expected {shape}")
        refuse(name, "is NaN or infinite", ~((array <= largest) & (array >= -largest)))
        if name in ("terminals", "timeouts"):
            refuse(name, "is neither 0 nor 1", (array != 0) & (array != 1))
    if actions is not None:
        low, high, taken = actions.low.ravel(), actions.high.ravel(), arrays["actions"]
        slack = BOUND_TOLERANCE * np.maximum(np.abs(low), np.abs(high))
        refuse("actions", f"lie outside {actions}", (taken < low - slack) | (taken > high + slack))
