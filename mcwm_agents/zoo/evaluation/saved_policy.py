"""Opens the policy of a finished run, or of a model file on its own."""

import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.errors import InputError, one_line
from mcwm_agents.registry import ALGORITHMS, class_name, constructor_parameters
from mcwm_agents.saving import archive, pickles
from mcwm_agents.zoo.algorithms import algorithm_class, base_algorithm
from mcwm_agents.zoo.run import records
from mcwm_agents.zoo.run.config import RunConfig, read_run_config
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.sb3_trainer import SB3Trainer

CPU = torch.device("cpu")


@dataclass
class SavedPolicy:
    """Called with an observation in the env's own units, it gives the deterministic action, on the CPU."""

    model: BaseAlgorithm
    # That of the run, if the model lies in a run's folder.
    config: RunConfig | None = None
    normaliser: VecNormalize | None = None

    def __call__(self, obs: Any) -> np.ndarray:
        if isinstance(self.model, EnsembleSAC):
            return self.model.policy.act(obs)
        seen = obs if self.normaliser is None else self.normaliser.normalize_obs(obs)
        return self.model.predict(seen, deterministic=True)[0]

    @classmethod
    def open(cls, path: Path, algo: str | None = None, trusted: bool = False) -> Self:
        """`algo` names the class of a bare file that does not say, or that a subclass saved."""
        if path.is_dir():
            for name in (records.CONFIG, records.MODEL):
                if not (path / name).is_file():
                    raise InputError(f"{path} is not the folder of a finished run: it has no {name}")
            return cls._of_run(path / records.MODEL, trusted)
        if not (file := archive.find(path)).is_file():
            raise InputError(f"{path} is not the folder of a finished run, and is no model file")
        if algo is None and belongs_to_run(file):
            return cls._of_run(file, trusted)
        return cls(_bare_model(file, algo, trusted))

    @classmethod
    def _of_run(cls, file: Path, trusted: bool) -> Self:
        """Only a user's constructor may need an env for this."""
        config = read_run_config(file.with_name(records.CONFIG))
        algorithm = algorithm_class(config.algo)
        changes = {"device": "cpu", "n_envs": 1, "hyperparams": config.hyperparams | {"validation": None}}
        with closing(RunEnvs(local := config.model_copy(update=changes))) as envs:
            if issubclass(algorithm, EnsembleSAC):
                parent = algorithm_class(base_algorithm(config.algo))
                added = constructor_parameters(algorithm).keys() - constructor_parameters(parent).keys()
                inputs: dict[str, Any] = (
                    {"sim_env": envs.simulator} if "sim_env" in added and envs.simulator else {}
                )
                return cls(algorithm.load(file, device="cpu", trusted=trusted, **inputs), config)
            if config.algo in ALGORITHMS and (stand_in := _Spaces.of(file)):
                envs.target = stand_in
            trainer = SB3Trainer(algorithm, local, envs)
            trainer.load_policy(file, trusted)
        return cls(trainer.model, config, trainer.normaliser)


def belongs_to_run(file: Path) -> bool:
    ours = (records.MODEL, "model-*.zip", records.CHECKPOINT, records.PRETRAINED, records.UNFINISHED_MODEL)
    return any(map(file.match, ours)) and file.with_name(records.CONFIG).is_file()


class _Spaces(gym.Env):
    """Stands in for a target that need not be opened, and may be a robot."""

    @classmethod
    def of(cls, path: Path) -> Self | None:
        file, env = archive.Archive(path, None, CPU), cls()
        with file.reading():
            values, _ = pickles.read_attributes(file.zip.read("data"))
        if not values.keys() >= {"observation_space", "action_space"}:
            return None
        env.observation_space, env.action_space = values["observation_space"], values["action_space"]
        return env


def _bare_model(path: Path, algo: str | None, trusted: bool) -> BaseAlgorithm:
    members = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
    if archive.MANIFEST in members or "data" not in members:
        file = archive.Archive(path, None, CPU)
        algo = algo or next((name for name in ALGORITHMS if class_name(name) == file.manifest["agent"]), None)
        if "data" in file and archive.STATE in file and file.tensors(archive.STATE).get("normaliser"):
            raise InputError(f"{path} was trained with `normalize`, so it needs its run's folder")
    if algo is None:
        raise InputError(f"{path} does not say which algorithm opens it: name one with --algo")
    algorithm = algorithm_class(algo)
    if issubclass(algorithm, EnsembleSAC):
        return algorithm.load(path, device="cpu", trusted=trusted)
    if not trusted:
        raise InputError(
            f"outside its run's folder, {path} must run its pickles: pass --trusted if you trust it"
        )
    try:
        return algorithm.load(path, device="cpu")
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{algo} cannot load {path}: {one_line(error)}") from error
