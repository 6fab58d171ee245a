"""The one list of algorithms. The package's names, the command line, studies and the tests all read it."""

import inspect

# Each `--algo`, with its class. Its settings are in `zoo_configs/<algo>.yml`. The classes are given by
# path, so that the command line's help does not wait for torch.
ALGORITHMS = {
    "mcwm": "mcwm_agents.agents.mcwm:MCWM",
    "mcwm_plus": "mcwm_agents.agents.mcwm_plus.agent:MCWMPlus",
    "mcwm_sysid": "mcwm_agents.agents.mcwm_plus.agent:MCWMPlus",
    "residual_core": "mcwm_agents.agents.mcwm:MCWM",
    "mbpo": "mcwm_agents.agents.mbpo:MBPO",
    "darc": "mcwm_agents.agents.darc:DARC",
    "finetune_sac": "mcwm_agents.agents.finetune_sac:FinetuneSAC",
    "pooled_sac": "mcwm_agents.agents.pooled_sac:PooledSAC",
    "randomized_sac": "mcwm_agents.agents.randomized_sac:RandomizedSAC",
    "par": "mcwm_agents.agents.par:PAR",
    "vgdf": "mcwm_agents.agents.vgdf:VGDF",
    "h2o": "mcwm_agents.agents.h2o:H2O",
    "target_sac": "mcwm_agents.agents.ensemble_sac:EnsembleSAC",
    "sim_sac": "mcwm_agents.agents.ensemble_sac:EnsembleSAC",
    "sac": "stable_baselines3:SAC",
    "tqc": "sb3_contrib:TQC",
    "crossq": "sb3_contrib:CrossQ",
}


def agent_classes() -> dict[str, str]:
    """The path of each of this package's agents, by its class name."""
    return {path.partition(":")[2]: path for path in ALGORITHMS.values() if path.startswith("mcwm_agents.")}


def nearest_algorithm(cls: type) -> str:
    """The listed agent that `cls` is or extends, whose settings it starts from. Otherwise, SB3's SAC."""
    paths = (f"{owner.__module__}:{owner.__name__}" for owner in cls.__mro__)
    return next((algo for path in paths for algo in ALGORITHMS if ALGORITHMS[algo] == path), "sac")


def class_name(algo: str) -> str:
    return ALGORITHMS[algo].partition(":")[2]


def constructor_parameters(cls: type, last: type = object) -> dict[str, inspect.Parameter]:
    """A subclass that passes `**kwargs` on takes its parent's arguments too, as far up as `last`."""
    found: dict[str, inspect.Parameter] = {}
    for owner in (owner for owner in cls.__mro__ if "__init__" in vars(owner)):
        _, *own = inspect.signature(vars(owner)["__init__"]).parameters.values()
        found |= {
            p.name: p for p in own if p.name not in found and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        if owner is last or not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return found
