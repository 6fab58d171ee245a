"""Our agents in a run. They keep the protocol themselves."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.backbone import EnsembleSAC
from mcwm_agents.config import without_fixed_options
from mcwm_agents.darc import DARC
from mcwm_agents.errors import InputError
from mcwm_agents.mcwm import MCWM
from mcwm_agents.mcwm_plus import MCWMPlus
from mcwm_agents.phases import Phases
from mcwm_agents.settings import Repeats, Section, parse
from mcwm_agents.violations import ViolationSignal
from mcwm_agents.zoo.configs import RunConfig
from mcwm_agents.zoo.entrant import check_protocol, refuse_unused
from mcwm_agents.zoo.surroundings import make_simulator, make_target


class _Logging(Section):
    stats_window_size: Repeats = 100


def takes_simulator(cls: type) -> bool:
    return issubclass(cls, MCWM | MCWMPlus | DARC)


class OurEntrant:
    def __init__(self, cls: type[EnsembleSAC], config: RunConfig) -> None:
        self.config, self._class = config, cls
        hyperparams = dict(config.hyperparams)
        logging = parse(_Logging, {k: hyperparams.pop(k) for k in _Logging.model_fields if k in hyperparams})
        if config.target_data is not None:
            hyperparams["initial_steps"] = 0
        settings = parse(cls.config_class, without_fixed_options(hyperparams))
        check_protocol(config, settings, settings.train_freq)
        if settings.budget not in (None, config.n_timesteps):
            raise InputError(f"budget={settings.budget:,} differs from the run's steps: set them with -n")
        self._in_simulator = getattr(settings, "env_is_simulator", False)

        resolved = settings.model_dump(mode="json") | logging.model_dump()
        arguments = resolved | self._environments() | {"target_data": config.target_data}
        self.model = cls("MlpPolicy", seed=config.seed, device=config.device, **dict[str, Any](arguments))
        # "auto" would mean something else on other hardware.
        resolved["precision"] = self.model.diagnostics()["precision"]
        self.config = config.model_copy(update={"hyperparams": resolved})

    def _environments(self) -> dict[str, Any]:
        config = self.config
        envs: dict[str, Any] = {"eval_env": make_target(config)}
        envs["env"] = make_simulator(config) if self._in_simulator else make_target(config)
        if not issubclass(self._class, MCWM):
            refuse_unused(config, "sim_data")
        if not takes_simulator(self._class):
            refuse_unused(config, *(() if self._in_simulator else ("sim_env", "sim_env_kwargs")))
            return envs
        if config.sim_env is not None or config.sim_env_kwargs:
            envs["sim_env"] = make_simulator(config)
        return envs if config.sim_data is None else envs | {"sim_data": config.sim_data}

    @property
    def phases(self) -> Phases:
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
        self.model = self._class.load(path, device=self.config.device, **self._environments())

    def episode_state(self) -> dict[str, Any] | None:
        return self.model._episode_state()

    def resume_episode(self, state: dict[str, Any]) -> None:
        self.model._resume_episode(state)

    def diagnostics(self) -> dict[str, Any]:
        return self.model.diagnostics()

    def equations(self) -> str | None:
        model = self.model
        return (
            model.equations()
            if isinstance(model, MCWM | MCWMPlus) and model.config.residual.backend == "sparse"
            else None
        )
