"""Builds a run's agent, refusing whatever could not be trained, and opens a finished run's."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.errors import InputError
from mcwm_agents.nn.precision import require_supported
from mcwm_agents.registry import constructor_parameters
from mcwm_agents.zoo.algorithms import algorithm_class, base_algorithm
from mcwm_agents.zoo.run.agent_trainer import AgentTrainer
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.hardware import check_device
from mcwm_agents.zoo.run.sb3_trainer import SB3Trainer
from mcwm_agents.zoo.run.trainer import Trainer


def build_trainer(config: RunConfig) -> Trainer:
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
            AgentTrainer(cls, config, envs) if issubclass(cls, EnsembleSAC) else SB3Trainer(cls, config, envs)
        )
    except BaseException:
        envs.close()
        raise


def load_policy(config: RunConfig, path: Path, trusted: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """The deterministic policy, on the CPU. Only a user's constructor may need a simulator for that."""
    cls = algorithm_class(config.algo)
    with closing(RunEnvs(config)) as envs:
        if issubclass(cls, EnsembleSAC):
            parent = algorithm_class(base_algorithm(config.algo))
            added = constructor_parameters(cls).keys() - constructor_parameters(parent).keys()
            inputs: dict[str, Any] = (
                {"sim_env": envs.simulator} if "sim_env" in added and envs.simulator else {}
            )
            return cls.load(path, device="cpu", trusted=trusted, **inputs).policy.act
        changes = {"device": "cpu", "hyperparams": config.hyperparams | {"validation": None}}
        trainer = SB3Trainer(cls, config.model_copy(update=changes), envs)
        trainer.load_policy(path, trusted)
    return trainer.act
