"""Fingerprints an env, to tell whether it is the one that an agent was trained on."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import mujoco
import numpy as np

from mcwm_agents.interaction import twins, wrappers
from mcwm_envs.shifts import Shift
from mcwm_envs.task import STOCK_ARGUMENTS, Task

# Each trait's name, with a digest of its value.
Traits = dict[str, str]
NOT_TRAITS = {"self", "env", "venv", "seed", "verbose", *STOCK_ARGUMENTS} - {"reset_noise_scale"}


def of(env: Any) -> Traits:
    """The classes of the env and its wrappers, their constructors' arguments, and a MuJoCo model."""
    return {
        name: hashlib.sha256(repr(_plain(value)).encode()).hexdigest()[:12] for name, value in _values(env)
    }


def steady(before: Traits, env: Any) -> Traits:
    """Drop from `before` the traits that have changed, since they are episode state or are randomised."""
    if wrappers.unwrapped(env) is None:
        # The env lives in another process, which may have ended by now.
        return before
    now = of(env)
    return {name: value for name, value in before.items() if now.get(name) == value}


def difference(old: Traits, new: Traits) -> str | None:
    """The first trait that both have and that differs."""
    return next((name for name, value in old.items() if new.get(name, value) != value), None)


def _values(env: Any) -> Iterator[tuple[str, Any]]:
    core = wrappers.unwrapped(env)
    yield "list of wrappers", wrappers.unknown_wrappers(env)
    if isinstance(core, Task):
        # The predicates screen imagined rows alone, and do not change the env.
        yield from (
            ("shift", repr(core._shift)),
            ("randomize", core._ezpickle_kwargs["randomize"] or None),
            ("constraints", repr(replace(core.rules, plausibility=None))),
        )
    elif spec := wrappers.remote_spec(env) or (core and core.spec):
        yield from ((name, value) for name, value in spec.kwargs.items() if name not in NOT_TRAITS)
    if core is None:
        return
    yield "class", type(core).__name__
    model = core.nominal_model if isinstance(core, Task) else vars(core).get("model")
    if isinstance(model, mujoco.MjModel):
        # Rounded, since compiling a model on another CPU may change its last bits.
        values = [np.ravel(value).astype(float) for value in twins.physics(model).values()]
        yield "MuJoCo model", np.concatenate(values).round(6) + 0.0
    for layer in wrappers.layers(env):
        if wrappers.qualified_name(layer) not in wrappers.HARMLESS:
            # A task's shift is given above, in a form that a new kind of shift leaves as it is.
            yield from ((name, value) for name, value in _arguments(layer) if not isinstance(value, Shift))


def _arguments(layer: object) -> Iterator[tuple[str, Any]]:
    """The attributes that are named after an argument of a constructor."""
    own = vars(layer)
    for owner in type(layer).__mro__[:-1]:
        for name in inspect.signature(owner.__init__).parameters:  # type: ignore[misc]
            for attribute in {name, f"_{name}"} & own.keys() if name not in NOT_TRAITS else ():
                yield f"{type(layer).__name__}.{attribute}", own[attribute]


def _plain(value: Any, depth: int = 4) -> Any:
    """Return a form of `value` whose `repr` is the same in every process, or None if it has none."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | np.number | np.bool_):
        return float(value)
    if isinstance(value, np.ndarray):
        return (
            hashlib.sha256(value.astype(float).tobytes()).hexdigest() if value.dtype.kind in "biuf" else None
        )
    if depth == 0:
        return None
    inner = partial(_plain, depth=depth - 1)
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, Mapping):
        return sorted((str(key), repr(inner(item))) for key, item in value.items())
    if isinstance(value, FunctionType):
        return inner([value.__code__.co_consts, value.__defaults__, inspect.getclosurevars(value).nonlocals])
    # A config object, such as a dataclass.
    return (
        inner(vars(value)) if hasattr(value, "__dataclass_fields__") and hasattr(value, "__dict__") else None
    )
