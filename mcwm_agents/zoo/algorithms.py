"""From an `--algo` to its class: a name of the zoo, or `module:Class` for any SB3 algorithm."""

from contextlib import nullcontext
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.registry import ALGORITHMS, agent_classes, class_name, nearest_algorithm
from mcwm_agents.zoo import inputs

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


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


def base_algorithm(algo: Any) -> str:
    """The registry's name whose packaged settings `algo` starts from."""
    return algo if checked_name(algo) in ALGORITHMS else nearest_algorithm(algorithm_class(algo))


def is_agent(algo: Any) -> bool:
    """Whether it is one of this package's agents, or a subclass of one."""
    return class_name(base_algorithm(algo)) in agent_classes()
