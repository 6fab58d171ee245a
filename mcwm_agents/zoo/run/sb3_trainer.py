"""Any other SB3 algorithm in a run, unchanged: a callback holds it to the protocol."""

import io
import math
import time
from functools import partialmethod
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.errors import EnvOutputError, InputError, TrainingError, naming_step, one_line
from mcwm_agents.interaction.config import ProtocolConfig
from mcwm_agents.interaction.envs import check_companion, check_target, env_rules, missing_simulator
from mcwm_agents.interaction.episodes import require_finite
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.validation import Validator
from mcwm_agents.interaction.vec_envs import WholeSteps
from mcwm_agents.interaction.violations import ViolationLog, ViolationSignal
from mcwm_agents.registry import ALGORITHMS, constructor_parameters
from mcwm_agents.saving import archive, format1, sb3_file
from mcwm_agents.saving.state import restore, snapshot
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.sb3_settings import check_sizes, constructor_arguments, parse_settings
from mcwm_agents.zoo.run.trainer import Trainer, check_protocol, refuse_unused, resolved_settings


class SB3Trainer(Trainer):
    model: BaseAlgorithm

    def __init__(self, cls: type[BaseAlgorithm], config: RunConfig, envs: RunEnvs) -> None:
        self._class, self.envs = cls, envs
        refuse_unused(config, cls)
        settings = parse_settings(cls, config.hyperparams)
        # A user's class has no recorded defaults, so all its settings identify its cell.
        self.defaults = (
            parse_settings(cls, {}) if config.algo in ALGORITHMS else ProtocolConfig()
        ).model_dump()
        arguments = constructor_arguments(cls, settings, config.n_timesteps)
        check_protocol(config, settings, arguments.get("train_freq", 1))
        _check_env(envs.target, config.algo, arguments)
        # A hyperparameter with the name of an input takes precedence over it.
        self._inputs = {k: v for k, v in envs.inputs_for(cls).items() if config.hyperparams.get(k) is None}
        wanted = constructor_parameters(cls).get("sim_env")
        if wanted and wanted.default is wanted.empty and "sim_env" not in self._inputs:
            raise missing_simulator(config.algo, None)
        if "sim_env" in self._inputs:
            check_companion(self._inputs["sim_env"], "sim_env", envs.target)
            self._inputs["sim_env"] = _Counted(self._inputs["sim_env"])
        self._env = WholeSteps(BaseAlgorithm._wrap_env(envs.target))
        try:
            self.model = cls(
                "MlpPolicy", self._env, seed=config.seed, device=config.device, **arguments | self._inputs
            )
        except (TypeError, ValueError, AssertionError, RuntimeError) as error:
            raise InputError(f"{config.algo} refuses its settings: {one_line(error)}") from error
        self.config = config.model_copy(update={"hyperparams": resolved_settings(settings, envs.target)})
        rule = getattr(env_rules(envs.target), "violation", None)
        self.violated = ViolationSignal(settings.violation_key, rule)
        self.timer = PhaseTimer()
        self._protocol = ProtocolCallback(
            self, settings, arguments.get("stats_window_size", 100), self._inputs.get("sim_env")
        )

    def is_unfinished(self) -> bool:
        return self.model.num_timesteps < self.config.n_timesteps or self._protocol.validation_due

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.model.predict(obs, deterministic=True)[0]

    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        self.timer.show_bars = progress_bar
        left = self.config.n_timesteps - self.model.num_timesteps
        never: Any = None
        try:
            self.model.learn(
                left, [self._protocol, callback], never, reset_num_timesteps=False, progress_bar=progress_bar
            )
        except ValueError as error:
            # This is how torch's distributions report a NaN from a network.
            if "found invalid values" not in str(error):
                raise
            step = self.model.num_timesteps
            raise TrainingError(f"training diverged at step {step:,}: the policy is not finite") from error

    def save(self, file: Path | io.BytesIO, resumable: bool) -> None:
        sb3_zip = io.BytesIO()
        # The constructor makes a simulator's attributes again, when the file is loaded.
        envs = [name for name, value in vars(self.model).items() if isinstance(value, gym.Env | VecEnv)]
        self.model.save(sb3_zip, exclude=envs, include=["replay_buffer"] if resumable else None)
        archive.write(
            file, {"agent": self._class.__name__}, {archive.STATE: snapshot(self._protocol)}, sb3_zip
        )

    def load(self, path: Path, trusted: bool) -> None:
        file = archive.Archive(path, self._class.__name__, self.model.device)
        # SB3's `load` calls the constructor with nothing but the policy, the env and the device.
        constructor = partialmethod(self._class.__init__, **self._inputs)
        cls: Any = type(self._class.__name__, (self._class,), {"__init__": constructor})
        with file.reading():
            replacements = {} if trusted else sb3_file.without_code(file, self.model)
            old = format1.STATE in file
            state = (
                format1.protocol_state(file.tensors(format1.STATE)) if old else file.tensors(archive.STATE)
            )
        self.model = cls.load(file.file, self._env, self.config.device, replacements)
        restore(self._protocol, state)
        self._protocol.violations.start_episode()
        if steps := self.model.num_timesteps:
            # Loading seeds everything as at the start, which would repeat the first actions and episodes.
            self.model.set_random_seed(Streams(self.config.seed).seed(f"from step {steps}"))

    def load_policy(self, path: Path, trusted: bool) -> None:
        """SB3's own `predict` depends on the weights alone, so nothing else is read for it."""
        if type(self.model).predict is BaseAlgorithm.predict:
            file: Any = archive.Archive(path, self._class.__name__, self.model.device).file
            self.model.set_parameters(file, device=self.model.device)
        else:
            self.load(path, trusted)

    def diagnostics(self) -> dict[str, Any]:
        validator, simulator = self._protocol.validator, self._protocol.simulator
        return {
            "access": {
                "target_train": self.model.num_timesteps,
                "target_validation": validator.steps,
                "simulator": 0 if simulator is None else simulator.steps,
            },
            "route": None,
            "updates": self.model._n_updates,
            "train_violations": self._protocol.violations.total,
            "validation": validator.curve,
            "restored_from": None,
            "precision": "float32",
            "timing": dict(self.timer.seconds),
        }


class _Counted(gym.Wrapper):
    state_keys = ("steps",)
    steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    def __getattr__(self, name: str) -> Any:
        # The algorithm expects the simulator itself, so its attributes are passed through.
        return getattr(object.__getattribute__(self, "env"), name)


def _check_env(env: gym.Env, algo: str, arguments: dict[str, Any]) -> None:
    check_target(env)
    space = env.action_space
    assert isinstance(space, gym.spaces.Box)
    if (space.low == space.high).any():
        raise InputError(f"{algo} cannot scale an action whose bounds are equal, as in {one_line(space)}")
    check_sizes(arguments, gym.spaces.flatdim(env.observation_space), space.low.size)


class ProtocolCallback(BaseCallback):
    """Validates, counts violations, logs and stops on a non-finite value, as `EnsembleSAC` does itself."""

    state_keys = ("validator", "violations", "timer", "simulator")

    def __init__(
        self, trainer: SB3Trainer, protocol: ProtocolConfig, window: int, simulator: _Counted | None
    ) -> None:
        super().__init__()
        self.trainer, self.protocol, self.timer = trainer, protocol, trainer.timer
        self.validator = Validator(protocol)
        self.simulator = simulator
        self.violations = ViolationLog(window)
        self._eval_env = None if protocol.validation is None else trainer.envs.validation
        self._logged_at = 0
        self._update_start: float | None = None

    @property
    def validation_due(self) -> bool:
        trainer, initial = self.trainer, self.protocol.initial_steps
        return self.validator.due(trainer.model.num_timesteps - initial, trainer.config.n_timesteps - initial)

    def _on_training_start(self) -> None:
        self._logged_at = self.num_timesteps

    def _on_step(self) -> bool:
        (info,), (done,) = self.locals["infos"], self.locals["dones"]
        obs = info.get("terminal_observation", self.locals["new_obs"])
        step, protocol = self.num_timesteps, self.protocol
        try:
            require_finite("target", step, self.model._last_obs, obs, self.locals["rewards"])
            with naming_step(step - 1):
                self.violations.add(self.trainer.violated(info, obs), bool(done))
        except EnvOutputError:
            # The step is never stored, so it must not count toward the budget.
            self.model.num_timesteps -= 1
            raise
        learning = step >= protocol.initial_steps + protocol.learning_starts
        self.violations.cost_check.add(info, protocol.violation_key, step, learning)
        # An on-policy algorithm would finish its rollout past the budget.
        mid_rollout = (
            isinstance(self.model, OnPolicyAlgorithm) and self.locals["n_steps"] + 1 < self.model.n_steps
        )
        return not (mid_rollout and self.num_timesteps >= self.trainer.config.n_timesteps)

    def _on_rollout_end(self) -> None:
        self._update_start = time.perf_counter()

    def _on_rollout_start(self) -> None:
        self._after_updates(self.protocol.log_every)

    def _on_training_end(self) -> None:
        self._after_updates(log_every=1)
        self.violations.warn_if_unseen(self.protocol.violation_key)

    def _after_updates(self, log_every: int) -> None:
        if self._update_start is not None:
            self.timer.add("updates", time.perf_counter() - self._update_start)
            self._update_start = None
        step, logger = self.model.num_timesteps, self.logger
        for name, value in logger.name_to_value.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise TrainingError(f"training diverged at step {step:,}: {name} is {value}")
        initial, validator, trainer = self.protocol.initial_steps, self.validator, self.trainer
        if self._eval_env is not None and self.validation_due:
            with naming_step(step):
                longest = self.violations.longest
                result = validator.play(trainer.act, self._eval_env, trainer.violated, longest, self.timer)
            validator.record(result, step - initial, step, self.violations.total, None)
            log_measured(logger, "validation", validator.curve[-1])
        elif (step - initial) // log_every == (self._logged_at - initial) // log_every:
            return
        log_measured(logger, "rollout", {"ep_violations_mean": self.violations.mean})
        self.model.dump_logs()
        self._logged_at = step
