"""Builds a run's agent, refusing whatever could not be trained, and opens a finished run's."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.saving import archive
from mcwm_agents.zoo.algorithms import algorithm_class, takes, with_arguments
from mcwm_agents.zoo.run.agent_trainer import AgentTrainer, load_ours
from mcwm_agents.zoo.run.configs import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs, check_device
from mcwm_agents.zoo.run.sb3_trainer import SB3Trainer, stock_inputs
from mcwm_agents.zoo.run.trainer import Trainer


def build_trainer(config: RunConfig) -> Trainer:
    """The caller closes its `envs`."""
    cls = algorithm_class(config.algo)
    check_device(config.device)
    envs = RunEnvs(config)
    try:
        return (
            AgentTrainer(cls, config, envs) if issubclass(cls, EnsembleSAC) else SB3Trainer(cls, config, envs)
        )
    except BaseException:
        envs.close()
        raise


def load_policy(config: RunConfig, path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """The deterministic policy, on the CPU. Only a user's constructor may need a simulator for that."""
    cls = algorithm_class(config.algo)
    with closing(RunEnvs(config)) as envs:
        if issubclass(cls, EnsembleSAC):
            own = takes(cls, "sim_env") and "sim_env" not in cls._load_arguments
            return load_ours(cls, path, "cpu", envs.inputs_for(cls) if own else {}).policy.act
        sb3_zip, _ = archive.read(path, cls.__name__, torch.device("cpu"))
        model = with_arguments(cls, stock_inputs(cls, config, envs)).load(sb3_zip, device="cpu")
    return lambda obs: model.predict(obs, deterministic=True)[0]
