"""From an `--algo` to its class: a name of the zoo, or `module:Class` for any SB3 algorithm."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partialmethod
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.zoo import ALGORITHMS, inputs

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

T = TypeVar("T")

# The packaged config that a user's subclass starts from.
CONFIG_OF_KIND = {
    "MCWM": "mcwm",
    "MCWMPlus": "mcwm_plus",
    "MBPO": "mbpo",
    "DARC": "darc",
    "EnsembleSAC": "target_sac",
}


def checked_name(algo: Any) -> str:
    if not (isinstance(algo, str) and (algo in ALGORITHMS or ":" in algo)):
        raise InputError(unknown("algorithm", algo, ALGORITHMS))
    return algo


def algorithm_class(algo: str) -> "type[BaseAlgorithm]":
    from stable_baselines3.common.base_class import BaseAlgorithm

    try:
        with nullcontext() if algo in ALGORITHMS else inputs.recording():
            cls = resolve_name(ALGORITHMS.get(algo, algo))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the algorithm {algo}: {one_line(error)}") from error
    if not (isinstance(cls, type) and issubclass(cls, BaseAlgorithm)):
        raise InputError(f"{algo} is not a Stable-Baselines3 algorithm")
    return cls


def config_name(algo: Any) -> str:
    if checked_name(algo) in ALGORITHMS:
        return str(algo)
    return CONFIG_OF_KIND.get(getattr(algorithm_class(algo), "_kind", ""), "sac")


def parameters(cls: type) -> Iterator[inspect.Parameter]:
    """A subclass that passes `**kwargs` on takes its parent's arguments too. Its own come first."""
    for owner in cls.__mro__:
        own = inspect.signature(owner.__init__).parameters.values()  # type: ignore[misc]
        yield from own
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own):
            return


def takes(cls: type, argument: str) -> bool:
    return any(parameter.name == argument for parameter in parameters(cls))


def with_arguments(cls: type[T], arguments: dict[str, Any]) -> type[T]:
    """For SB3's `load`, which calls the constructor with nothing but the policy, the env and the device."""
    if not arguments:
        return cls
    return cast(type[T], type(cls.__name__, (cls,), {"__init__": partialmethod(cls.__init__, **arguments)}))


def is_ours(algo: Any) -> bool:
    """Whether it is one of our agents, or a subclass of one."""
    return ALGORITHMS[config_name(algo)].startswith("mcwm_agents:")
