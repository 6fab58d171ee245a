"""Stable-Baselines3 agents for a target environment whose simulator is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcwm_agents.agents.darc.agent import DARC
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC
    from mcwm_agents.agents.mbpo import MBPO
    from mcwm_agents.agents.mcwm import MCWM
    from mcwm_agents.agents.mcwm_plus.agent import MCWMPlus
    from mcwm_agents.interaction.rules import Rules
    from mcwm_agents.world_models.standalone import RoutedWorldModel

__all__ = ["DARC", "MBPO", "MCWM", "EnsembleSAC", "MCWMPlus", "RoutedWorldModel", "Rules"]

_MODULES = {
    "DARC": "agents.darc.agent",
    "EnsembleSAC": "agents.ensemble_sac",
    "MBPO": "agents.mbpo",
    "MCWM": "agents.mcwm",
    "MCWMPlus": "agents.mcwm_plus.agent",
    "RoutedWorldModel": "world_models.standalone",
    "Rules": "interaction.rules",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line's help does not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
