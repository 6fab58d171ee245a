"""One of this package's agents, or a subclass of one, in a run. It keeps the protocol itself."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.agents.config import without_fixed_options
from mcwm_agents.agents.ensemble_sac import EnsembleSAC
from mcwm_agents.errors import InputError
from mcwm_agents.files import write_atomically
from mcwm_agents.interaction import episode_state
from mcwm_agents.interaction.envs import missing_simulator
from mcwm_agents.schema import Repeats, Section, parse
from mcwm_agents.zoo.run import records, rl_zoo_format
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.trainer import Trainer, check_protocol, refuse_unused, resolved_settings


class _Logging(Section):
    stats_window_size: Repeats = 100


class AgentTrainer(Trainer):
    model: EnsembleSAC

    def __init__(self, cls: type[EnsembleSAC], config: RunConfig, envs: RunEnvs, trusted: bool) -> None:
        self.config, self._class, self.envs = config, cls, envs
        self.defaults = cls.config_class().model_dump(mode="json")
        hyperparams = dict(config.hyperparams)
        logging = parse(_Logging, {k: hyperparams.pop(k) for k in _Logging.model_fields if k in hyperparams})
        if config.target_data is not None:
            hyperparams["initial_steps"] = 0
        if config.normalize and hyperparams.get("scaling", "auto") == "auto":
            hyperparams["scaling"] = True
        scheduled = rl_zoo_format.schedules(hyperparams)
        starts = {name: schedule.start for name, schedule in scheduled.items()}
        settings = parse(cls.config_class, without_fixed_options(hyperparams | starts))
        check_protocol(config, settings, offline=config.target_data is not None and not config.n_timesteps)
        if settings.budget not in (None, config.n_timesteps):
            raise InputError(f"budget={settings.budget:,} differs from the run's steps: set them with -n")
        in_simulator = settings.trains_in_simulator
        refuse_unused(config, cls)
        self._inputs: dict[str, Any] = {"env": envs.for_training(in_simulator)} | envs.inputs_for(cls)
        if self._inputs["env"] is None:
            raise missing_simulator(config.algo, None)
        if settings.validation is not None:
            self._inputs["eval_env"] = envs.target if in_simulator else envs.validation

        resolved = resolved_settings(settings, envs.target) | logging.model_dump()
        noise = rl_zoo_format.action_noise(config.noise_type, config.noise_std, envs.target.action_space)
        optional = {name: value for name, value in (("action_noise", noise), ("trusted", trusted)) if value}
        arguments: dict[str, Any] = resolved | scheduled | optional | self._inputs
        resolved |= {name: hyperparams[name] for name in scheduled}
        self._use(cls("MlpPolicy", seed=config.seed, device=config.device, **arguments))
        # "auto" would mean something else on other hardware, or in another release.
        resolved |= self.model.config.model_dump(mode="json", include={"scaling", "policy_kwargs"})
        resolved["precision"] = self.model.diagnostics()["precision"]
        self.config = config.model_copy(update={"hyperparams": resolved})

    def _use(self, model: EnsembleSAC) -> None:
        self.model, self.timer, self.violated = model, model._timer, model._target.violated
        model.cuda_graphs = self.config.cuda_graphs

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.model.policy.act(obs)

    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        left = self.config.n_timesteps - self.model.num_timesteps
        self.model.learn(left, callback, None, reset_num_timesteps=False, progress_bar=progress_bar)

    def save(self, file: Path | io.BytesIO) -> None:
        self.model.save(file)

    def load(self, path: Path, trusted: bool) -> None:
        # The file holds the rows of `target_data`.
        inputs: dict[str, Any] = {
            name: value for name, value in self._inputs.items() if name != "target_data"
        }
        self._use(
            self._class.load(path, device=self.config.device, same_target=True, trusted=trusted, **inputs)
        )

    def diagnostics(self) -> dict[str, Any]:
        return self.model.diagnostics()

    @property
    def curve(self) -> list[dict[str, Any]]:
        return self.model._validator.curve

    def write_extras(self, folder: Path) -> None:
        # Not every agent has equations, and the dense residual has none.
        if equations := getattr(self.model, "equations", None):
            with suppress(InputError):
                write_atomically(folder / records.EQUATIONS, equations())

    @property
    def holds_steps_back(self) -> bool:
        return self.model.config.round_episodes > 0

    def is_unfinished(self) -> bool:
        progress, budget = self.model._progress, self.config.n_timesteps
        if not budget:
            return progress.offline_steps < progress.offline_horizon
        return self.model.num_timesteps < budget or progress.owes_work

    def fits_next(self) -> bool:
        model, progress = self.model, self.model._progress
        ahead = progress.waiting if self.holds_steps_back else max(model.config.round_steps, model.n_envs)
        return ahead > 0 and any(model._fits_at(progress.online_step + k) for k in range(1, ahead + 1))

    @property
    def logged_step(self) -> int:
        return self.model.num_timesteps or self.model._progress.offline_steps

    def simulator_progress(self) -> tuple[int, int] | None:
        model = self.model
        return (
            (model.access["simulator"], self.config.hyperparams["sim_steps"])
            if model._in_simulator_phase
            else None
        )

    def is_in_simulator_episode(self) -> bool:
        progress = self.model._progress
        return self.model._interleaving is not None and progress.offline_steps > 0 and self.is_unfinished()

    def episode_state(self) -> dict[str, Any] | None:
        model = self.model
        target, replay = model._target.episode_state(model._last_obs), model.replay_buffer
        if model._pauses_between_episodes and model._last_obs is None and replay.dones[replay.pos - 1, 0]:
            # The next episode has a seed of its own, which is all that a task of the suite depends on.
            target = {"env": None} if episode_state.is_known(self.envs.target) else None
        if not model._progress.taken:
            target = {"env": None}
        simulator = model._simulator.episode_state() if model._simulator else {}
        return None if target is None or simulator is None else target | simulator

    def resume_episode(self, state: dict[str, Any]) -> bool:
        model = self.model
        if state["env"] is not None:
            model._last_obs = model._target.resume_episode(state)
            if model._last_obs is None:
                return False
        if model._simulator is not None:
            model._simulator.resume_episode(state)
        return True
