"""Reads the pickles in SB3's files without importing or calling anything that they name."""

import base64
import io
import json
import pickle
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Dict

from mcwm_agents.errors import one_line
from mcwm_agents.saving.values import CLASSES, NotData, number_type

# Where format 1 had the classes that a user's own code may refer to.
MOVED = {
    "mcwm_agents.models.base": "mcwm_agents.world_models.base",
    "mcwm_agents.policy": "mcwm_agents.sac.policy",
    "mcwm_agents.policy.NormalisedPolicy": "mcwm_agents.agents.mcwm_plus.sac",
    "mcwm_agents.rules": "mcwm_agents.interaction.rules",
    "mcwm_agents.transitions": "mcwm_agents.data.transitions",
}


class Call:
    """Stands for an object in a pickle. It only notes how the pickle would have made that object."""

    path = ""
    arguments: tuple[Any, ...]
    items: list[Any]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        call = super().__new__(cls)
        call.arguments, call.items, call.entries = arguments, [], {}
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)


class _Inert(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        return type("Call", (Call,), {"path": f"{module}.{name}"})


class _Trusting(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(MOVED.get(f"{module}.{name}") or MOVED.get(module, module), name)


def run(content: bytes) -> Any:
    """Unpickle in the usual way, which runs whatever code `content` holds."""
    return _Trusting(io.BytesIO(content)).load()


def parse(content: bytes) -> Any:
    """The pickle's plain values, with a `Call` for each object and a subclass of it for each class."""
    try:
        return _Inert(io.BytesIO(content)).load()
    except Exception as error:
        # A pickle can fail in nearly any way.
        raise NotData(one_line(error)) from error


def build(value: Any) -> Any:
    """Make the objects in a parsed pickle. Any kind that is not known here raises `NotData`."""
    if type(value) in (list, tuple, set):
        return type(value)(map(build, value))
    if isinstance(value, dict):
        return {build(key): build(item) for key, item in value.items()}
    if isinstance(value, type) and issubclass(value, Call):
        return _known({f"numpy.float{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)}, value.path)
    if not isinstance(value, Call):
        return value
    for cls, names in CLASSES.items():
        if value.path == f"{cls.__module__}.{cls.__name__}":
            return cls(*(build(value.state[name]) for name in names))
    return _known(READERS, value.path.replace("numpy.core.", "numpy._core."))(value)


def _known(table: Mapping[str, Any], path: str) -> Any:
    if path not in table:
        raise NotData(path)
    return table[path]


def _array(content: bytes, dtype: Call, shape: Any = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(content, number_type(build(dtype))).reshape(shape, order=order).copy()


READERS: dict[str, Callable[[Call], Any]] = {
    "collections.deque": lambda call: deque(map(build, call.items), *call.arguments[1:]),
    "gymnasium.spaces.dict.Dict": lambda call: Dict(list(build(call.state["spaces"]).items())),
    "collections.OrderedDict": lambda call: build(call.entries),
    "numpy.dtype": lambda call: number_type(call.state[1] + call.arguments[0]),
    "numpy._core.numeric._frombuffer": lambda call: _array(*call.arguments),
    "numpy._core.multiarray._reconstruct": lambda call: _array(
        call.state[4], call.state[2], call.state[1], "F" if call.state[3] else "C"
    ),
    "numpy._core.multiarray.scalar": lambda call: _array(call.arguments[1], call.arguments[0])[()],
    "pathlib.PosixPath": lambda call: Path(*call.arguments),
    "pathlib.WindowsPath": lambda call: Path(*call.arguments),
    "stable_baselines3.common.type_aliases.TrainFreq": lambda call: call.arguments[0],
}


def read_attributes(data: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The attributes in an SB3 zip's `data`: those that are data, and the pickles of the others."""
    values, code = json.loads(data), {}
    for name, value in list(values.items()):
        if isinstance(value, dict) and ":serialized:" in value:
            content = base64.b64decode(values.pop(name)[":serialized:"])
            try:
                values[name] = build(parse(content))
            except (NotData, RecursionError):
                code[name] = content
    return values, code
