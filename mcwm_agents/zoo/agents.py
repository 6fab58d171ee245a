"""Builds a run's agent, refusing whatever could not be trained, and opens a finished run's."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from mcwm_agents import archive
from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.zoo.algorithms import algorithm_class
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.entrant import Entrant
from mcwm_agents.zoo.ours import OurEntrant
from mcwm_agents.zoo.stock import StockEntrant
from mcwm_agents.zoo.surroundings import check_device


def build_entrant(config: RunConfig) -> Entrant:
    cls = algorithm_class(config.algo)
    check_device(config.device)
    return OurEntrant(cls, config) if issubclass(cls, EnsembleSAC) else StockEntrant(cls, config)


def load_policy(config: RunConfig, path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """The deterministic policy, on the CPU."""
    cls = algorithm_class(config.algo)
    if issubclass(cls, EnsembleSAC):
        return cls.load(path, device="cpu").policy.act
    sb3_zip, _ = archive.read(path, cls.__name__, torch.device("cpu"))
    predict = partial(cls.load(sb3_zip, device="cpu").predict, deterministic=True)
    return lambda obs: predict(obs)[0]
