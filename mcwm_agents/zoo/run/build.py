"""Builds a run's agent, refusing whatever could not be trained."""

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.errors import InputError
from mcwm_agents.nn.precision import require_supported
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.run.agent_trainer import AgentTrainer
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.hardware import check_device
from mcwm_agents.zoo.run.sb3_trainer import SB3Trainer
from mcwm_agents.zoo.run.trainer import Trainer


def build_trainer(config: RunConfig, trusted: bool = False) -> Trainer:
    """Open the run's envs and build its algorithm. The caller closes the trainer's `envs`."""
    cls = algorithm_class(config.algo)
    if issubclass(cls, EnsembleSAC):
        require_supported(config.device)
    elif config.cuda_graphs:
        raise InputError(f"{config.algo} is not one of our agents, so it cannot take --cuda-graphs")
    check_device(config.device, config.cuda_graphs)
    envs = RunEnvs(config)
    try:
        return (
            AgentTrainer(cls, config, envs, trusted)
            if issubclass(cls, EnsembleSAC)
            else SB3Trainer(cls, config, envs)
        )
    except BaseException:
        envs.close()
        raise
