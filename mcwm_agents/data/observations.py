"""Turns Box, Dict and Tuple observations into the flat rows that everything else works on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mcwm_agents.errors import InputError

Path = tuple[str | int, ...]


def parts(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """The spaces inside `space`, in the order of a flat row, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces
        for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from parts(part, (*path, key))
    else:
        yield path, space


def layout(space: spaces.Space) -> list[tuple[Path, Any]]:
    """What two spaces must share for their flat rows to mean the same."""
    return [(path, part.shape if isinstance(part, spaces.Box) else part) for path, part in parts(space)]


def flat_dtype(space: spaces.Space) -> np.dtype:
    """The smallest float type, from float32 up, that holds every Box in the space."""
    return np.result_type(
        np.float32, *(part.dtype for _, part in parts(space) if isinstance(part, spaces.Box))
    )


def flatten(space: spaces.Space, obs: Any) -> np.ndarray:
    """A copy of one observation or a batch, as rows. A discrete part becomes one-hot."""
    if isinstance(space, spaces.Box) or (isinstance(obs, np.ndarray) and obs.dtype != object):
        return np.array(obs).reshape(-1, spaces.flatdim(space))
    try:
        columns = [_columns(part, _follow(obs, path)) for path, part in parts(space)]
        return np.concatenate(columns, axis=1, dtype=flat_dtype(space))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"an observation does not fit the space {space}: {error!r}") from error


def is_batch(space: spaces.Space, obs: Any) -> bool:
    """For a Dict or Tuple space, whose observation may be flat already."""
    if isinstance(obs, np.ndarray):
        return obs.ndim > 1
    path, part = next(parts(space))
    return np.ndim(_follow(obs, path)) > len(part.shape or ())


def default_names(space: spaces.Space) -> list[str]:
    """A Dict's coordinates are named after its keys, and any other's `obs_0`, `obs_1` and so on."""
    if not isinstance(space, spaces.Dict):
        return [f"obs_{i}" for i in range(spaces.flatdim(space))]
    sizes = {"_".join(map(str, path)): spaces.flatdim(part) for path, part in parts(space)}
    return [key if size == 1 else f"{key}_{i}" for key, size in sizes.items() for i in range(size)]


def _follow(obs: Any, path: Path) -> Any:
    for key in path:
        obs = obs[key]
    return obs


def _columns(space: spaces.Space, values: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.reshape(values, (-1, spaces.flatdim(space)))
    return np.array([spaces.flatten(space, row) for row in np.reshape(values, (-1, *(space.shape or ())))])
