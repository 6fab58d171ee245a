"""Stable-Baselines3 agents for a target environment whose simulator is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcwm_agents.backbone import EnsembleSAC
    from mcwm_agents.mcwm import MCWM

__all__ = ["MCWM", "EnsembleSAC"]

_MODULES = {"EnsembleSAC": "backbone", "MCWM": "mcwm"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line's help does not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
