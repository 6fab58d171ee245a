"""Finds the episodes in logged rows."""

import warnings
from collections import defaultdict
from collections.abc import Mapping

import numpy as np


def last_rows(arrays: Mapping[str, np.ndarray], time_limit: int | None, label: str) -> np.ndarray:
    """Whether each row is the last of its episode, so that the row after it is not its successor."""
    last = _marked(arrays, "terminals", "timeouts")
    if arrays.keys() & {"timeouts", "episodes"}:
        return last
    if time_limit is None:
        warnings.warn(
            f"{label} marks no timeouts and no episodes, so only a terminal row is taken to precede a reset",
            stacklevel=2,
        )
        return last
    return last | (_ages(last) % time_limit == 0)


def split_dones(arrays: dict[str, np.ndarray], time_limit: int | None) -> None:
    """Tell terminations from timeouts, where `terminals` holds flags that mark both."""
    done = arrays["terminals"].ravel()
    if "timeouts" not in arrays:
        arrays["timeouts"] = (done == 1) & (_ages(_marked(arrays, "terminals")) == time_limit)
    arrays["terminals"] = np.where(arrays["timeouts"].ravel() == 1, 0, done)


def _marked(arrays: Mapping[str, np.ndarray], *flags: str) -> np.ndarray:
    last = np.any([arrays[name].ravel() > 0 for name in flags if name in arrays], axis=0)
    if "episodes" in arrays:
        last[:-1] |= np.diff(arrays["episodes"].ravel()) != 0
    last[-1] = True
    return np.asarray(last)


def _ages(last: np.ndarray) -> np.ndarray:
    """Each row's number within its episode, from 1."""
    numbers = np.arange(len(last))
    return numbers + 1 - np.maximum.accumulate(np.where(np.roll(last, 1), numbers, 0))


def chained(arrays: Mapping[str, np.ndarray]) -> list[list[int]]:
    """The rows of each episode, found by joining next observations to observations. Envs may take turns."""
    found: list[list[int]] = []
    open_at: dict[bytes, list[list[int]]] = defaultdict(list)
    ends = np.logical_or(arrays["terminals"], arrays["timeouts"]).ravel().tolist()
    for row, (obs, next_obs) in enumerate(
        zip(arrays["observations"], arrays["next_observations"], strict=True)
    ):
        if waiting := open_at.get(key := obs.tobytes()):
            episode = waiting.pop(0)
            if not waiting:
                del open_at[key]
        else:
            found.append(episode := [])
        episode.append(row)
        if not ends[row]:
            open_at[next_obs.tobytes()].append(episode)
    return found
