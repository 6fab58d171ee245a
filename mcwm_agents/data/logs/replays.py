"""Reads the steps in a replay buffer: SB3's, or the one in a saved agent."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from mcwm_agents.data.logs import episodes
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.observations import flatten
from mcwm_agents.data.replay import COLUMNS, Replay
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.saving import archive, format1, pickles, replay_file
from mcwm_agents.saving.model_file import ModelFile
from mcwm_agents.saving.values import NotData

Arrays = dict[str, np.ndarray]


class SavedSteps(NamedTuple):
    arrays: Arrays
    observation_space: spaces.Space
    action_space: spaces.Box
    in_simulator: bool


def from_buffer(buffer: Any, expected: Expected) -> Arrays:
    """Each env's rows in the order of time, one env after another."""
    if isinstance(buffer, Replay):
        return _from_state(buffer.state_dict(), buffer.action_space, buffer.paired + buffer.waiting)
    # This kind keeps a next observation in the following row, so the oldest row is overwritten.
    compact, size = buffer.optimize_memory_usage, len(buffer.rewards)
    order = np.arange(buffer.pos - size + compact if buffer.full else 0, buffer.pos) % size

    def column(values: Any) -> Any:
        if isinstance(values, Mapping):
            same_keys = isinstance(expected.observation_space, spaces.Dict)
            space: Any = expected.observation_space if same_keys else buffer.observation_space
            return flatten(space, {key: column(part) for key, part in values.items()})
        return values[order].swapaxes(0, 1).reshape(-1, *values.shape[2:])

    arrays = {
        "observations": column(buffer.observations),
        "actions": _unscaled(column(buffer.actions), buffer.action_space),
        "rewards": column(buffer.rewards),
        "terminals": column(buffer.dones),
        "episodes": np.repeat(np.arange(buffer.n_envs), len(order)),
    }
    if not compact:
        arrays["next_observations"] = column(buffer.next_observations)
    if buffer.handle_timeout_termination:
        arrays["timeouts"] = column(buffer.timeouts)
    if len(order):
        episodes.split_dones(arrays, expected.time_limit)
    return arrays


def from_pickle(path: Path, label: str, expected: Expected) -> Arrays:
    try:
        state = replay_file.read(path, COLUMNS)
    except InputError:
        state = None
    if state is not None:
        if expected.action_space is None:
            raise InputError(f"{label} does not hold the bounds of its actions: pass the saved agent instead")
        return _from_state(state, expected.action_space, has_signal=bool(state["violations"].any()))
    if not expected.trusted:
        raise InputError(
            f"{label} is a pickle, which can run any code: pass trusted=True (--trusted) if you trust it"
        )
    try:
        buffer = pickles.run(path.read_bytes())
    except Exception as error:
        # A pickle can fail in nearly any way.
        raise InputError(f"cannot unpickle {label}: {one_line(repr(error))}") from error
    if not isinstance(buffer, ReplayBuffer):
        raise InputError(f"{label} holds a {type(buffer).__name__}, and not one of SB3's replay buffers")
    return from_buffer(buffer, expected)


def from_model(path: Path) -> SavedSteps:
    """The rows of a saved agent's present target. No code in the file is run."""
    file = archive.Archive(path, None, torch.device("cpu"))
    with file.reading():
        if file.manifest["agent"] not in format1.OWN_COMPONENTS and "data" in file:
            return _from_sb3_model(file)
        model = (
            format1.migrate(file, ["env_is_simulator", "initial_steps"])
            if format1.STATE in file
            else ModelFile.read(file)
        )
        state, progress = model.components["replay_buffer"], model.components["progress"]
        if state is None:
            raise InputError(f"{path} was saved without its replay buffer")
        newest = (
            progress["logged_rows"]
            + progress["steps"]
            + progress.get("waiting", 0)
            - progress["earlier_rows"]
        )
        observed, actions = model.arguments["observation_space"], model.arguments["action_space"]
        has_signal = model.components["violations"]["measured"] or bool(state["violations"].any())
        arrays = _from_state(state, actions, newest, has_signal)
        return SavedSteps(arrays, observed, actions, model.config.get("env_is_simulator", False))


def _from_sb3_model(file: archive.Archive) -> SavedSteps:
    _, code = pickles.read_attributes(file.zip.read("data"))
    if "replay_buffer" not in code:
        raise InputError(f"{file.name} holds no replay buffer")
    try:
        state = pickles.parse(code["replay_buffer"]).state
        buffer = SimpleNamespace(
            **pickles.build({key: part for key, part in state.items() if key != "device"})
        )
    except NotData as error:
        raise InputError(f"the replay buffer in {file.name} holds code ({error})") from error
    arrays = from_buffer(buffer, Expected())
    return SavedSteps(
        arrays | {"timeouts": arrays.get("timeouts", arrays["terminals"] * 0)},
        buffer.observation_space,
        buffer.action_space,
        False,
    )


def _from_state(
    state: Mapping[str, Any], actions: Any, newest: int | None = None, has_signal: bool = True
) -> Arrays:
    size = len(state["rewards"])
    order = np.arange(state["position"] - min(size, size if newest is None else newest), state["position"])
    arrays = {name: state[name].numpy()[order % max(size, 1), 0] for name in COLUMNS}
    arrays["actions"] = _unscaled(arrays["actions"], actions)
    arrays["terminals"] = arrays.pop("dones") * (1 - arrays["timeouts"])
    by_episode = [row for episode in episodes.chained(arrays) for row in episode]
    return {name: array[by_episode] for name, array in arrays.items() if has_signal or name != "violations"}


def _unscaled(actions: np.ndarray, space: Any) -> np.ndarray:
    """A replay holds actions in [-1, 1]."""
    if not isinstance(space, spaces.Box) or actions.shape[-1] != space.low.size:
        raise InputError(f"a replay of {actions.shape[-1]} action values does not fit {one_line(space)}")
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    return np.asarray((high + low) / 2 + (high - low) / 2 * actions)
