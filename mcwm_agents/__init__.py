"""Stable-Baselines3 agents for a target environment whose simulator is wrong."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mcwm_agents.registry import agent_classes

if TYPE_CHECKING:
    from mcwm_agents.agents.darc import DARC as DARC
    from mcwm_agents.agents.ensemble_sac import EnsembleSAC as EnsembleSAC
    from mcwm_agents.agents.finetune_sac import FinetuneSAC as FinetuneSAC
    from mcwm_agents.agents.h2o import H2O as H2O
    from mcwm_agents.agents.mbpo import MBPO as MBPO
    from mcwm_agents.agents.mcwm import MCWM as MCWM
    from mcwm_agents.agents.mcwm_plus.agent import MCWMPlus as MCWMPlus
    from mcwm_agents.agents.par import PAR as PAR
    from mcwm_agents.agents.pooled_sac import PooledSAC as PooledSAC
    from mcwm_agents.agents.randomized_sac import RandomizedSAC as RandomizedSAC
    from mcwm_agents.agents.routed_world_model import RoutedWorldModel as RoutedWorldModel
    from mcwm_agents.agents.vgdf import VGDF as VGDF
    from mcwm_agents.diagnosis.diagnose import diagnose as diagnose
    from mcwm_agents.interaction.rules import Rules as Rules

_PATHS = agent_classes() | {
    "diagnose": "mcwm_agents.diagnosis.diagnose:diagnose",
    "RoutedWorldModel": "mcwm_agents.agents.routed_world_model:RoutedWorldModel",
    "Rules": "mcwm_agents.interaction.rules:Rules",
}
__all__ = sorted(_PATHS)


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line's help does not wait for torch.
    if name not in _PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_PATHS[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
