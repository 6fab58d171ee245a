"""Logged transitions: an `.npz` file or a mapping of arrays, under D4RL's names."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from mcwm_agents.data.flags import ViolationKey, ambiguous_cost, is_indicator
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError
from mcwm_envs.arguments import near_miss

DataSource = str | os.PathLike | Mapping[str, Any]

REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminals")
# What other tools call them, for the hint in an error.
OTHER_NAMES = {
    "observations": ("obs", "states"),
    "actions": ("act", "acts"),
    "rewards": ("rew", "rews"),
    "next_observations": ("next_obs", "next_states"),
    "terminals": ("terminated", "terminations", "dones", "done"),
}
FLAGS, COSTS = ("violations", "violation"), ("costs", "cost")
# Lets through an action at a bound that was logged in a coarser type.
BOUND_TOLERANCE = 1e-4


class Logged(NamedTuple):
    # In the environment's units.
    rows: Transitions
    # Whether the data says which rows violate.
    has_signal: bool


def load_transitions(
    source: DataSource,
    role: str,
    device: torch.device | str,
    dtype: torch.dtype,
    observation_space: spaces.Box | None = None,
    action_space: spaces.Box | None = None,
    violation_key: ViolationKey = False,
) -> Logged:
    """Read and check logged rows. Without spaces, the arrays need only agree with each other."""
    label = role if isinstance(source, Mapping) else f"{role} {source}"
    arrays = _arrays(source, label, violation_key)
    rows = len(arrays["observations"])
    obs_size = (
        arrays["observations"].shape[1] if observation_space is None else spaces.flatdim(observation_space)
    )
    action_size = arrays["actions"].shape[1] if action_space is None else spaces.flatdim(action_space)
    widths = {"observations": obs_size, "next_observations": obs_size, "actions": action_size}
    for name, array in arrays.items():
        # A signal may have a column for each constraint.
        if array.shape != (expected := (rows, widths.get(name, 1) if name in REQUIRED else array.shape[1])):
            raise InputError(f"{label}: {name} has {array.shape} rows and columns, expected {expected}")
        _refuse_rows(label, f"{name} is NaN or infinite", ~(np.abs(array) <= np.finfo(np.float32).max))
    obs, action, reward, next_obs, terminal = (arrays.pop(name) for name in REQUIRED)
    _refuse_rows(label, "terminals is neither 0 nor 1", (terminal != 0) & (terminal != 1))
    if action_space is not None:
        low, high = action_space.low.ravel(), action_space.high.ravel()
        slack = BOUND_TOLERANCE * np.maximum(np.abs(low), np.abs(high))
        _refuse_rows(
            label, f"actions lie outside {action_space}", (action < low - slack) | (action > high + slack)
        )
    violation = None
    for name, signal in arrays.items():
        violation = (signal > 0).any(axis=1)
        if violation_key is None and name in COSTS and violation.all():
            ambiguous_cost(f"{label}: {name} is positive in every row", name, is_indicator(signal))
    loaded = Transitions.of(obs, action, reward[:, 0], next_obs, terminal[:, 0], violation, device, dtype)
    return Logged(loaded, violation is not None)


def _signal_name(names: Mapping[str, Any], key: ViolationKey, label: str) -> str | None:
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


def _arrays(source: DataSource, label: str, key: ViolationKey) -> dict[str, np.ndarray]:
    if isinstance(source, Mapping):
        return _columns(source, label, key)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{label.split()[0]} must be an .npz file or a mapping of arrays")
    try:
        with open(source, "rb") as file, np.lib.npyio.NpzFile(file) as archive:  # noqa: PTH123
            return _columns(archive, label, key)
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{label} is truncated or is not an .npz file") from error
    except MemoryError as error:
        raise InputError(f"{label} does not fit in memory: {error}") from error


def _columns(source: Mapping[str, Any], label: str, key: ViolationKey) -> dict[str, np.ndarray]:
    """Matrices with a row a transition: those of `REQUIRED`, and the violation signal if there is one."""
    for name in REQUIRED:
        if name not in source:
            spare = [str(other) for other in source if other not in REQUIRED]
            close = near_miss(name, spare) or next((n for n in OTHER_NAMES[name] if n in spare), None)
            hint = f"is it {close!r}? " if close else ""
            raise InputError(f"{label} has no array {name!r}: {hint}It needs {', '.join(REQUIRED)}")
    columns = {}
    for name in filter(None, (*REQUIRED, _signal_name(source, key, label))):
        try:
            array = np.array(source[name], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{label}: {name} is not a rectangular array of numbers") from error
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{label}: {name} has no rows")
        columns[name] = array.reshape(len(array), -1)
    return columns


def _refuse_rows(label: str, problem: str, bad: np.ndarray) -> None:
    rows = np.flatnonzero(bad.any(axis=1))
    if len(rows):
        raise InputError(f"{label}: {problem} in {len(rows):,} of its rows, first in row {rows[0]:,}")
