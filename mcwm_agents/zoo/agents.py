"""Builds a run's agent, refusing whatever could not be trained, and opens a finished run's."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from mcwm_agents import archive
from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.zoo.algorithms import algorithm_class, takes, with_arguments
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.entrant import Entrant
from mcwm_agents.zoo.ours import OurEntrant, load_ours
from mcwm_agents.zoo.stock import StockEntrant, stock_inputs
from mcwm_agents.zoo.surroundings import RunEnvs, check_device


def build_entrant(config: RunConfig) -> Entrant:
    """The caller closes its `envs`."""
    cls = algorithm_class(config.algo)
    check_device(config.device)
    envs = RunEnvs(config)
    try:
        return (
            OurEntrant(cls, config, envs) if issubclass(cls, EnsembleSAC) else StockEntrant(cls, config, envs)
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
