"""The few kinds of object that a model file can hold, written as the arguments that rebuild them."""

import os
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from torch import Tensor

# Each class, with the attributes that hold its constructor's arguments.
CLASSES: dict[type, tuple[str, ...]] = {
    Box: ("low", "high", "_shape", "dtype"),
    MultiBinary: ("n",),
    Tuple: ("spaces",),
    NormalActionNoise: ("_mu", "_sigma", "_dtype"),
    OrnsteinUhlenbeckActionNoise: ("_mu", "_sigma", "_theta", "_dt", "initial_noise", "_dtype"),
    ConstantSchedule: ("val",),
    FloatSchedule: ("value_schedule",),
    LinearSchedule: ("start", "end", "end_fraction"),
}
BUILDERS: dict[str, Callable[..., Any]] = {
    **{cls.__name__: cls for cls in CLASSES},
    "Dict": Dict,
    "Discrete": lambda n, start, dtype: Discrete(n, start=start, dtype=dtype),
    "MultiDiscrete": lambda nvec, start, dtype: MultiDiscrete(nvec, dtype, start=start),
    "array": lambda tensor: tensor.cpu().numpy(),
    "dtype": lambda name: number_type(name),
    "deque": deque,
    "path": Path,
    "set": set,
}
TORCH_TYPES = (Tensor, torch.Size, torch.device, torch.dtype)
TYPE, ARGUMENTS = "__type__", "__arguments__"


class NotData(TypeError):
    """A value could be rebuilt only by running code."""


def number_type(name: Any) -> np.dtype:
    if (dtype := np.dtype(name)).kind not in "biuf" or dtype.itemsize > 8:
        raise NotData(f"an array of {dtype}")
    return dtype


def pack(value: Any) -> Any:
    """`value` as tensors, numbers, strings and plain containers."""
    if value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, TORCH_TYPES):
        return value
    if isinstance(value, np.generic):
        return pack(value.item())
    if type(value) in (list, tuple):
        return type(value)(map(pack, value))
    if type(value) in (dict, OrderedDict, Counter):
        return {pack(key): pack(item) for key, item in value.items()}
    name, arguments = _recipe(value)
    return {TYPE: name, ARGUMENTS: pack(arguments)}


def _recipe(value: Any) -> tuple[str, list[Any]]:
    # Of a subclass of Box, an agent needs only the bounds.
    if (cls := Box if isinstance(value, Box) else type(value)) in CLASSES:
        return cls.__name__, [vars(value)[name] for name in CLASSES[cls]]
    if isinstance(value, Dict):
        # As pairs, which keep their order.
        return "Dict", [list(value.items())]
    if isinstance(value, Discrete):
        return "Discrete", [value.n, value.start, value.dtype]
    if isinstance(value, MultiDiscrete):
        return "MultiDiscrete", [value.nvec, value.start, value.dtype]
    if type(value) is np.ndarray:
        return "array", [torch.from_numpy(np.array(value, number_type(value.dtype).name))]
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.number)):
        return "dtype", [number_type(value).name]
    if type(value) is deque:
        return "deque", [list(value), value.maxlen]
    if type(value) is set:
        return "set", [list(value)]
    if isinstance(value, os.PathLike):
        return "path", [os.fspath(value)]
    raise NotData(f"an object of type {type(value).__name__}")


def is_data(value: Any) -> bool:
    try:
        pack(value)
    except (NotData, RecursionError):
        return False
    return True


def unpack(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if isinstance(value, dict) and TYPE in value:
        return BUILDERS[value[TYPE]](*unpack(value[ARGUMENTS]))
    return {key: unpack(item) for key, item in value.items()} if isinstance(value, dict) else value
