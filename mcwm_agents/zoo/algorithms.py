"""From an `--algo` to its class: a name of the zoo, or `module:Class` for any SB3 algorithm."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mcwm_agents.errors import InputError, one_line, unknown
from mcwm_agents.zoo import ALGORITHMS

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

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
