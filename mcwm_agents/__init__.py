"""Stable-Baselines3 agents for a target environment whose simulator is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcwm_agents.backbone import EnsembleSAC
    from mcwm_agents.darc import DARC
    from mcwm_agents.mbpo import MBPO
    from mcwm_agents.mcwm import MCWM
    from mcwm_agents.mcwm_plus import MCWMPlus
    from mcwm_agents.rules import Rules
    from mcwm_agents.world_model import RoutedWorldModel

__all__ = ["DARC", "MBPO", "MCWM", "EnsembleSAC", "MCWMPlus", "RoutedWorldModel", "Rules"]

_MODULES = {
    "DARC": "darc",
    "EnsembleSAC": "backbone",
    "MBPO": "mbpo",
    "MCWM": "mcwm",
    "MCWMPlus": "mcwm_plus",
    "RoutedWorldModel": "world_model",
    "Rules": "rules",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line's help does not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
