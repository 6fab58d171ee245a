"""Picks the reader for a source of logged steps."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

from mcwm_agents.data.logs import csv_file, minari_dataset, replays
from mcwm_agents.data.logs.arrays import Log, Logged, transitions
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.errors import InputError, extra, one_line
from mcwm_agents.saving import archive

# A path, a mapping of arrays, one of SB3's replay buffers, or a Minari dataset or its id.
DataSource = str | os.PathLike | Mapping[str, Any] | Any

# In a run's folder, from the most to the least complete.
RUN_FILES = ("unfinished.zip", "checkpoint.zip", "model.zip")
KINDS = "an .npz, .csv, .hdf5 or .pkl file, a Minari dataset, a run or a saved agent, or a mapping of arrays"


def load_transitions(
    source: DataSource, role: str, device: torch.device | str, dtype: torch.dtype, expected: Expected
) -> Logged:
    """Read and check logged rows. `role` is the argument that `source` was given as."""
    label = f"{role} {source}" if isinstance(source, str | os.PathLike) else role
    try:
        with _opened(source, role, label, expected) as log:
            return transitions(log, label, expected, device, dtype)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else one_line(error)
        raise InputError(f"cannot read {label}: {reason}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{label} is truncated, or is not {KINDS}") from error
    except MemoryError as error:
        raise InputError(f"{label} does not fit in memory: {error}") from error


def files_of(source: str) -> list[Path]:
    """The files that a path or an id stands for."""
    if folder := minari_dataset.find(source):
        return sorted(path for path in folder.rglob("*") if path.is_file())
    return [saved_agent(Path(source)) or Path(source)]


def saved_agent(path: Path) -> Path | None:
    """The model file that a path names, or that a run's folder holds."""
    if path.is_dir():
        return next((path / name for name in RUN_FILES if (path / name).is_file()), None)
    found = archive.find(path)
    return found if found.suffix == ".zip" and found.is_file() else None


@contextmanager
def _opened(source: DataSource, role: str, label: str, expected: Expected) -> Iterator[Log]:
    if isinstance(source, Mapping):
        yield Log(source)
    elif isinstance(source, ReplayBuffer):
        yield Log(replays.from_buffer(source, expected))
    elif hasattr(source, "iterate_episodes"):
        yield minari_dataset.read(source, label, expected)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"{role} must be {KINDS}")
    elif folder := minari_dataset.find(path := Path(source)):
        yield minari_dataset.read(
            minari_dataset.open_folder(folder, label, expected.trusted), label, expected
        )
    elif (suffix := path.suffix.lower()) in (".csv", ".tsv", ".txt"):
        yield csv_file.read(path, label, expected)
    elif suffix in (".hdf5", ".h5", ".hdf"):
        with extra("h5py", "data").File(path, "r") as file:
            yield Log(file)
    elif suffix in (".pkl", ".pickle"):
        yield Log(replays.from_pickle(path, label, expected))
    elif suffix != ".npz" and (model := saved_agent(path)):
        saved = replays.from_model(model)
        if saved.in_simulator and role == "target_data":
            raise InputError(f"{label} trained in the simulator, so it holds no target steps")
        yield Log(saved.arrays)
    elif path.is_dir() or suffix in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{label} is not {KINDS}")
    else:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield Log(arrays)
