"""Any other SB3 algorithm in a run, unchanged: a callback holds it to the protocol."""

import io
from functools import partialmethod
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from mcwm_agents.data.observations import parts
from mcwm_agents.errors import InputError, TrainingError, one_line
from mcwm_agents.interaction.config import ProtocolConfig
from mcwm_agents.interaction.envs import (
    check_companion,
    check_target,
    env_rules,
    missing_simulator,
    vectorised,
)
from mcwm_agents.interaction.vec_envs import Tap, WholeSteps
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.registry import ALGORITHMS, constructor_parameters
from mcwm_agents.saving import archive, format1, sb3_file
from mcwm_agents.saving.state import restore, snapshot
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.zoo.run import rl_zoo_format
from mcwm_agents.zoo.run.config import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs
from mcwm_agents.zoo.run.sb3_protocol import Counted, ProtocolCallback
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
        arguments = constructor_arguments(cls, settings, config.n_timesteps + config.n_envs)
        check_protocol(config, settings)
        _check_env(envs.target, config.algo, arguments)
        # A hyperparameter with the name of an input takes precedence over it.
        self._inputs = {k: v for k, v in envs.inputs_for(cls).items() if config.hyperparams.get(k) is None}
        wanted = constructor_parameters(cls).get("sim_env")
        if wanted and wanted.default is wanted.empty and "sim_env" not in self._inputs:
            raise missing_simulator(config.algo, None)
        if "sim_env" in self._inputs:
            check_companion(self._inputs["sim_env"], "sim_env", envs.target)
            self._inputs["sim_env"] = Counted(self._inputs["sim_env"])
        if noise := rl_zoo_format.action_noise(config.noise_type, config.noise_std, envs.target.action_space):
            arguments["action_noise"] = noise
        policy = (
            "MultiInputPolicy" if isinstance(envs.target.observation_space, gym.spaces.Dict) else "MlpPolicy"
        )
        self.tap = Tap(WholeSteps(vectorised(cast(gym.Env, envs.for_training()))))
        try:
            options = {"gamma": arguments.get("gamma", 0.99)} | (
                config.normalize if isinstance(config.normalize, dict) else {}
            )
            self.normaliser = None if config.normalize is False else VecNormalize(self.tap, **options)
            self._env = self.normaliser or self.tap
            self.model = cls(
                policy, self._env, seed=config.seed, device=config.device, **arguments | self._inputs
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

    @property
    def curve(self) -> list[dict[str, Any]]:
        return self._protocol.validator.curve

    def write_extras(self, folder: Path) -> None:
        if self.normaliser is not None:
            # As RL Zoo has it, for those who load the model with SB3.
            self.normaliser.save(str(folder / "vecnormalize.pkl"))

    def act(self, obs: Any) -> np.ndarray:
        obs = obs if self.normaliser is None else self.normaliser.normalize_obs(obs)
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

    def save(self, file: Path | io.BytesIO) -> None:
        sb3_zip = io.BytesIO()
        # The constructor makes a simulator's attributes again, when the file is loaded.
        envs = [name for name, value in vars(self.model).items() if isinstance(value, gym.Env | VecEnv)]
        self.model.save(sb3_zip, exclude=envs, include=["replay_buffer"])
        archive.write(
            file, {"agent": self._class.__name__}, {archive.STATE: snapshot(self._protocol)}, sb3_zip
        )

    def load(self, path: Path, trusted: bool) -> None:
        size = getattr(self.model, "buffer_size", 0)
        self._load(path, trusted)
        if isinstance(self.model, OffPolicyAlgorithm) and self.model.replay_buffer is not None:
            if self.model.num_timesteps and not self.model.replay_buffer.size():
                raise InputError(f"{path} holds no replay buffer, so training cannot go on from it")
            _grow(self.model, size)

    def _load(self, path: Path, trusted: bool) -> None:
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
            file = archive.Archive(path, self._class.__name__, self.model.device)
            self.model.set_parameters(cast(Any, file.file), device=self.model.device)
            if self.normaliser is not None:
                with file.reading():
                    restore(self._protocol.normaliser, file.tensors(archive.STATE)["normaliser"])
        else:
            self._load(path, trusted)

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


def _grow(model: Any, size: int) -> None:
    """A run's replay is only as large as its budget, which an extension raises."""
    buffer = model.replay_buffer
    extra_rows = size // buffer.n_envs - buffer.buffer_size
    if extra_rows <= 0 or buffer.full:
        return
    tables = [vars(buffer), *(value for value in vars(buffer).values() if isinstance(value, dict))]
    for table in tables:
        for name, array in table.items():
            if isinstance(array, np.ndarray) and array.shape[:2] == (buffer.buffer_size, buffer.n_envs):
                table[name] = np.concatenate([array, np.zeros((extra_rows, *array.shape[1:]), array.dtype)])
    model.buffer_size, buffer.buffer_size = size, buffer.buffer_size + extra_rows


def _check_env(env: gym.Env, algo: str, arguments: dict[str, Any]) -> None:
    check_target(env)
    observed = env.observation_space
    if isinstance(observed, gym.spaces.Tuple) or any(len(path) > 1 for path, _ in parts(observed)):
        raise InputError(
            f"{algo} takes no Tuple or nested observations: "
            "add the env_wrapper gymnasium.wrappers.FlattenObservation"
        )
    space = env.action_space
    assert isinstance(space, gym.spaces.Box)
    if (space.low == space.high).any():
        raise InputError(f"{algo} cannot scale an action whose bounds are equal, as in {one_line(space)}")
    check_sizes(arguments, gym.spaces.flatdim(env.observation_space), space.low.size)
