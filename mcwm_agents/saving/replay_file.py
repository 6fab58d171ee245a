"""A replay buffer in a file of its own. It is a pickle, as SB3's is, but only of arrays."""

import pickle
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.save_util import open_path
from torch import Tensor

from mcwm_agents.errors import InputError, check_format
from mcwm_agents.files import write_atomically
from mcwm_agents.saving import archive, pickles

FORMAT_VERSION = 2


def write(path: archive.Location, state: Mapping[str, Any]) -> None:
    values = {name: value.numpy() if isinstance(value, Tensor) else value for name, value in state.items()}
    content = pickle.dumps({"format_version": FORMAT_VERSION, **values}, protocol=5)
    if isinstance(path, str | Path):
        write_atomically(Path(path) if Path(path).suffix else Path(f"{path}.pkl"), content)
    else:
        path.write(content)


def read(path: archive.Location, columns: Iterable[str]) -> dict[str, Any]:
    file = open_path(path, "r", suffix="pkl")
    with file if isinstance(path, str | Path) else nullcontext():
        content = file.read()
    try:
        values = pickles.parse(content)
        rows = None
        if getattr(values, "path", "") == "mcwm_agents.replay.Replay":
            # Format 1 pickled the buffer itself, with its unused rows.
            values = values.state | {"format_version": 1, "position": values.state["pos"]}
            rows = None if values["full"] else values["pos"]
        check_format(values["format_version"], FORMAT_VERSION, str(path))
        arrays = {name: torch.from_numpy(pickles.build(values[name])[:rows]) for name in columns}
        return {"position": values["position"], **arrays}
    except (KeyError, TypeError) as error:
        raise InputError(f"the replay buffer in {path} was not saved by an MC-WM agent") from error
