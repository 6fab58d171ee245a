"""Our agents in a run. They keep the protocol themselves."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.agents.config import without_fixed_options
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.agents.mcwm import MCWM
from mcwm_agents.agents.mcwm_plus.agent import MCWMPlus
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.envs import missing_simulator
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.schema import Repeats, Section, parse
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.zoo.algorithms import with_arguments
from mcwm_agents.zoo.run.configs import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.trainer import check_protocol, refuse_unused, spelt_out


class _Logging(Section):
    stats_window_size: Repeats = 100


def load_ours(cls: type[EnsembleSAC], path: Path, device: str, inputs: dict[str, Any]) -> EnsembleSAC:
    """The file holds the rows of `target_data`. A subclass's own inputs go to its constructor."""
    for_load = {name: inputs[name] for name in inputs.keys() & {"env", *cls._load_arguments}}
    own = {name: inputs[name] for name in inputs.keys() - for_load.keys() - {"target_data"}}
    return with_arguments(cls, own).load(path, device=device, same_target=True, **for_load)


class AgentTrainer:
    def __init__(self, cls: type[EnsembleSAC], config: RunConfig, envs: RunEnvs) -> None:
        self.config, self._class, self.envs = config, cls, envs
        self.defaults = cls.config_class().model_dump(mode="json")
        hyperparams = dict(config.hyperparams)
        logging = parse(_Logging, {k: hyperparams.pop(k) for k in _Logging.model_fields if k in hyperparams})
        if config.target_data is not None:
            hyperparams["initial_steps"] = 0
        settings = parse(cls.config_class, without_fixed_options(hyperparams))
        check_protocol(config, settings, settings.train_freq)
        if settings.budget not in (None, config.n_timesteps):
            raise InputError(f"budget={settings.budget:,} differs from the run's steps: set them with -n")
        in_simulator = getattr(settings, "env_is_simulator", False)
        refuse_unused(config, cls, in_simulator)
        self._inputs = {"env": envs.simulator if in_simulator else envs.target} | envs.inputs_for(cls)
        if self._inputs["env"] is None:
            raise missing_simulator(config.algo, None)
        if settings.validation is not None:
            self._inputs["eval_env"] = envs.target if in_simulator else envs.validation

        resolved = spelt_out(settings, envs.target) | logging.model_dump()
        arguments: dict[str, Any] = resolved | self._inputs
        self.model = cls("MlpPolicy", seed=config.seed, device=config.device, **arguments)
        # "auto" would mean something else on other hardware, or in another release.
        resolved |= {"precision": self.model.diagnostics()["precision"], "scaling": self.model.config.scaling}
        self.config = config.model_copy(update={"hyperparams": resolved})

    @property
    def phases(self) -> PhaseTimer:
        return self.model._phases

    @property
    def violated(self) -> ViolationSignal:
        return self.model._violated

    @property
    def fits_next(self) -> bool:
        return self.model._fits_at(self.model._online_step + self.model.config.train_freq)

    @property
    def pretraining(self) -> tuple[int, int] | None:
        model = self.model
        if isinstance(model, MCWMPlus) and not model._pretrained:
            return model.access["simulator"], model.config.sim_steps
        return None

    @property
    def unfinished(self) -> bool:
        return self.model.num_timesteps < self.config.n_timesteps or self.model._owes_work

    def pretrain(self, before_episode: Callable[[], None], progress_bar: bool) -> None:
        assert isinstance(self.model, MCWMPlus)
        self.model._pretrain(progress_bar, before_episode)

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.model.policy.act(obs)

    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        left = self.config.n_timesteps - self.model.num_timesteps
        self.model.learn(left, callback, None, reset_num_timesteps=False, progress_bar=progress_bar)

    def save(self, file: Path | io.BytesIO, resumable: bool) -> None:
        self.model.save(file)

    def load(self, path: Path) -> None:
        self.model = load_ours(self._class, path, self.config.device, self._inputs)

    def episode_state(self) -> dict[str, Any] | None:
        return self.model._episode_state()

    def resume_episode(self, state: dict[str, Any]) -> bool:
        return self.model._resume_episode(state)

    def diagnostics(self) -> dict[str, Any]:
        return self.model.diagnostics()

    def equations(self) -> str | None:
        model = self.model
        return (
            model.equations()
            if isinstance(model, MCWM | MCWMPlus) and model.config.residual.backend == "sparse"
            else None
        )
