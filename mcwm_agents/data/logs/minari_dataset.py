"""Reads and writes Minari's datasets."""

import importlib.util
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from mcwm_agents.data.logs import episodes
from mcwm_agents.data.logs.arrays import COSTS, FLAGS, Log
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.observations import flatten
from mcwm_agents.errors import InputError, extra, one_line

METADATA = "metadata.json"


def find(source: str | Path) -> Path | None:
    """The data folder of a dataset that is named by a path into it, or by its id on this machine."""
    path = Path(source)
    if not path.exists() and path.name.rpartition("-v")[2].isdecimal():
        path = Path(extra("minari.storage.datasets_root_dir", "data").get_dataset_path(), source)
    folders = [path.parent] if path.name in (METADATA, "main_data.hdf5") else [path / "data", path]
    return next((folder for folder in folders if (folder / METADATA).is_file()), None)


def is_stored(name: str) -> bool:
    """Whether Minari is installed, and has a dataset with this id."""
    return importlib.util.find_spec("minari") is not None and find(name) is not None


def open_folder(folder: Path, label: str, trusted: bool) -> Any:
    minari = extra("minari", "data")
    try:
        # Minari would make the env that the file names, to learn its spaces.
        if trusted or json.loads((folder / METADATA).read_bytes()).keys() >= {
            "observation_space",
            "action_space",
        }:
            return minari.MinariDataset(folder)
    except (AssertionError, AttributeError, ImportError, KeyError, ValueError) as error:
        raise InputError(f"Minari cannot open {label}: {one_line(repr(error))}") from error
    raise InputError(
        f"{label} lacks its spaces, so Minari would run the env that it names: pass trusted=True (--trusted)"
    )


def read(dataset: Any, label: str, expected: Expected) -> Log:
    space = dataset.observation_space
    if isinstance(space, spaces.Dict) and isinstance(expected.observation_space, spaces.Dict):
        # The env decides the order of the keys.
        space = expected.observation_space
    try:
        parts = [dict(_arrays(episode, space, expected)) for episode in dataset.iterate_episodes()]
    except (AssertionError, ImportError, KeyError, ValueError) as error:
        raise InputError(f"Minari cannot read {label}: {one_line(error)}") from error
    if not parts:
        raise InputError(f"{label} has no episodes")
    starts = np.cumsum([0, *(len(part["rewards"]) for part in parts)])

    def place(name: str, row: int, column: int) -> str:
        episode = np.searchsorted(starts, row, "right") - 1
        return f"episode {episode:,}, row {row - starts[episode]:,}, column {column}"

    names = [name for name in parts[0] if all(name in part for part in parts)]
    return Log({name: np.concatenate([part.pop(name) for part in parts]) for name in names}, place)


def _arrays(episode: Any, space: spaces.Space, expected: Expected) -> Iterator[tuple[str, np.ndarray]]:
    obs, steps = flatten(space, episode.observations), len(episode.rewards)
    yield from (("observations", obs[:-1]), ("next_observations", obs[1:]), ("actions", episode.actions))
    yield from (("rewards", episode.rewards), ("terminals", episode.terminations))
    for name, values in (episode.infos or {}).items():
        if name in (expected.violation_key, *FLAGS, *COSTS):
            # The info of the reset comes first, if it was recorded.
            yield name, np.asarray(values)[-steps:]


def write(
    name: str, arrays: Mapping[str, np.ndarray], observed: spaces.Space, actions: spaces.Box, **metadata: str
) -> tuple[Path, int]:
    """Add a dataset to Minari's folder. Returns its path and its number of episodes."""
    minari, buffer = extra("minari", "data"), extra("minari.data_collector", "data").EpisodeBuffer
    buffers = []
    for rows in episodes.chained(arrays):
        obs = np.concatenate([arrays["observations"][rows], arrays["next_observations"][rows[-1:]]])
        ended, last = arrays["terminals"][rows].astype(bool), np.arange(len(rows)) == len(rows) - 1
        flags = (
            {"violation": np.append(False, arrays["violations"][rows] > 0)} if "violations" in arrays else {}
        )
        buffers.append(
            buffer(
                observations=_structured(observed, obs),
                actions=arrays["actions"][rows].reshape(-1, *actions.shape).astype(actions.dtype),
                rewards=arrays["rewards"][rows].astype(float),
                terminations=ended,
                truncations=last & ~ended,
                infos=flags,
            )
        )
    try:
        with warnings.catch_warnings():
            # Minari asks for an author and a link, which only the user can give.
            warnings.filterwarnings("ignore", ".*is (set to )?None")
            extra("minari.dataset.minari_dataset", "data").parse_dataset_id(name)
            dataset = minari.create_dataset_from_buffers(
                name, buffers, observation_space=observed, action_space=actions, **metadata
            )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Minari cannot write {name!r} (an id is like robot/walk-v0): {one_line(error)}"
        ) from error
    return Path(dataset.storage.data_path).parent, len(buffers)


def _structured(space: spaces.Space, rows: np.ndarray) -> Any:
    """Flat rows as a batch of the space's own observations."""
    if isinstance(space, spaces.Box):
        return rows.reshape(-1, *space.shape).astype(space.dtype)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return np.array([spaces.unflatten(space, row) for row in rows])
    inner = list(space.values() if isinstance(space, spaces.Dict) else space)
    columns = np.split(rows, np.cumsum(list(map(spaces.flatdim, inner)))[:-1], axis=1)
    batches = map(_structured, inner, columns)
    return dict(zip(space, batches, strict=True)) if isinstance(space, spaces.Dict) else tuple(batches)
