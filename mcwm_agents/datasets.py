"""Logged transitions: an `.npz` file or a mapping of arrays, under D4RL's names."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from mcwm_agents.errors import InputError
from mcwm_agents.transitions import Transitions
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
VIOLATIONS = ("violations", "costs", "violation", "cost")
# Lets through an action at a bound that was logged in a coarser type.
BOUND_TOLERANCE = 1e-4


def load_transitions(
    source: DataSource,
    role: str,
    device: torch.device | str,
    observation_space: spaces.Box | None = None,
    action_space: spaces.Box | None = None,
) -> Transitions:
    """Checked rows. Without spaces, any widths that agree with each other will do."""
    label = role if isinstance(source, Mapping) else f"{role} {source}"
    arrays = _arrays(source, label)
    rows = len(arrays["observations"])
    obs_size = (
        arrays["observations"].shape[1] if observation_space is None else spaces.flatdim(observation_space)
    )
    action_size = arrays["actions"].shape[1] if action_space is None else spaces.flatdim(action_space)
    widths = {"observations": obs_size, "next_observations": obs_size, "actions": action_size}
    for name, array in arrays.items():
        if array.shape != (expected := (rows, widths.get(name, 1))):
            raise InputError(f"{label}: {name} has {array.shape} rows and columns, expected {expected}")
        _refuse_rows(label, f"{name} is NaN or infinite", ~np.isfinite(array))
    obs, action, reward, next_obs, terminal, *signals = arrays.values()
    _refuse_rows(label, "terminals is neither 0 nor 1", (terminal != 0) & (terminal != 1))
    if action_space is not None:
        low, high = action_space.low.ravel(), action_space.high.ravel()
        slack = BOUND_TOLERANCE * np.maximum(np.abs(low), np.abs(high))
        _refuse_rows(
            label, f"actions lie outside {action_space}", (action < low - slack) | (action > high + slack)
        )
    violation = signals[0][:, 0] > 0 if signals else None
    return Transitions.of(obs, action, reward[:, 0], next_obs, terminal[:, 0], violation, device)


def _arrays(source: DataSource, label: str) -> dict[str, np.ndarray]:
    if isinstance(source, Mapping):
        return _columns(source, label)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{label.split()[0]} must be an .npz file or a mapping of arrays")
    try:
        with open(source, "rb") as file, np.lib.npyio.NpzFile(file) as archive:  # noqa: PTH123
            return _columns(archive, label)
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{label} is truncated or is not an .npz file") from error
    except MemoryError as error:
        raise InputError(f"{label} does not fit in memory: {error}") from error


def _columns(source: Mapping[str, Any], label: str) -> dict[str, np.ndarray]:
    """Float32 matrices with a row a transition, in the order of `REQUIRED`."""
    for name in REQUIRED:
        if name not in source:
            spare = [str(key) for key in source if key not in REQUIRED]
            close = near_miss(name, spare) or next((key for key in spare if key in OTHER_NAMES[name]), None)
            hint = f"is it {close!r}? " if close else ""
            raise InputError(f"{label} has no array {name!r}: {hint}It needs {', '.join(REQUIRED)}")
    columns = {}
    for name in (*REQUIRED, *[name for name in VIOLATIONS if name in source][:1]):
        try:
            with np.errstate(over="ignore"):
                array = np.array(source[name], dtype=np.float32)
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
