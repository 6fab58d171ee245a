"""What a run needs of any algorithm, and the protocol's checks on it."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.errors import InputError
from mcwm_agents.interaction.config import MAX_TEST_STEPS, ProtocolConfig
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.registry import constructor_parameters
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.zoo.run.config import DATA_KEYS, RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs


class Trainer(ABC):
    """Runs one algorithm. By default it has no simulator phase, no long fits and no exact resume."""

    # With every setting spelt out.
    config: RunConfig
    # The algorithm's settings as they are if none is given.
    defaults: dict[str, Any]
    envs: RunEnvs
    model: Any
    timer: PhaseTimer
    violated: ViolationSignal

    @abstractmethod
    def act(self, obs: np.ndarray) -> np.ndarray:
        """The deterministic action."""

    @abstractmethod
    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        """Take the steps that are left of the budget."""

    @abstractmethod
    def save(self, file: Path | io.BytesIO) -> None:
        """With the replay, so that training can go on from the file."""

    @abstractmethod
    def load(self, path: Path, trusted: bool) -> None:
        """Go on from a saved model. Unless it is `trusted`, no code in it is run."""

    @abstractmethod
    def diagnostics(self) -> dict[str, Any]: ...

    @abstractmethod
    def is_unfinished(self) -> bool:
        """Whether steps of the budget are left, or the work that follows the last one."""

    @property
    @abstractmethod
    def curve(self) -> list[dict[str, Any]]:
        """The validation rounds so far."""

    @abstractmethod
    def write_extras(self, folder: Path) -> None:
        """Any files of its own that a finished run has."""

    @property
    def holds_steps_back(self) -> bool:
        """Whether it takes whole episodes before it learns from them, and can be saved within one."""
        return False

    def fits_next(self) -> bool:
        """Whether a long fit is next, or follows the next rollout."""
        return False

    @property
    def logged_step(self) -> int:
        """Where the curves stand once any simulator phase is over."""
        return self.model.num_timesteps

    def simulator_progress(self) -> tuple[int, int] | None:
        """The steps taken of a simulator phase, and its length, until that phase is over."""
        return None

    def is_in_simulator_episode(self) -> bool:
        """Whether it steps a simulator as it learns from logs, and has yet to finish."""
        return False

    def episode_state(self) -> dict[str, Any] | None:
        """What an exact resume needs besides the model, or None if there can be none."""
        return None

    def resume_episode(self, state: dict[str, Any]) -> bool:
        """Says whether the episode could be put back."""
        return False


def check_protocol(config: RunConfig, protocol: ProtocolConfig, offline: bool = False) -> None:
    steps, least = config.n_timesteps, protocol.initial_steps + max(protocol.learning_starts, 1)
    if not steps and not offline:
        raise InputError(
            f"{config.algo} has no target rows to learn from: pass logged ones with --target-data, "
            "or take target steps with -n"
        )
    if steps < least and not offline:
        raise InputError(
            f"{steps:,} steps end before the first update, at step {least:,}: "
            "raise -n, lower initial_steps or learning_starts, or use --quick"
        )
    if steps % config.n_envs:
        raise InputError(
            f"{steps:,} steps are no multiple of n_envs={config.n_envs}, which would overrun them"
        )
    if config.n_envs > 1 and protocol.round_episodes:
        raise InputError(f"train_freq in episodes needs one env, and n_envs is {config.n_envs}")
    if protocol.validation is not None and set(protocol.validation.seeds) & set(config.test.seeds):
        raise InputError("the validation and test seeds overlap, so the test would not be held out")


def resolved_settings(settings: ProtocolConfig, env: gym.Env) -> dict[str, Any]:
    values = settings.model_dump(mode="json")
    if values["validation"] and values["validation"]["max_steps"] is None and time_limit(env):
        # The limit has no effect in such an env, but stored cells are identified by this value.
        values["validation"]["max_steps"] = MAX_TEST_STEPS
    return values


def usable_inputs(cls: type, hyperparams: Mapping[str, Any]) -> set[str]:
    """The fields of a run's config that the algorithm has a use for, as its signature says."""
    names = constructor_parameters(cls).keys() & {"sim_env", *DATA_KEYS}
    return (
        names | {"sim_env", "sim_env_kwargs"}
        if "sim_env" in names or hyperparams.get("env_is_simulator")
        else names
    )


def refuse_unused(config: RunConfig, cls: type) -> None:
    for name in ("sim_env", "sim_env_kwargs", *DATA_KEYS):
        if getattr(config, name) and name not in usable_inputs(cls, config.hyperparams):
            what = "logged transitions of that kind" if name in DATA_KEYS else "simulator"
            raise InputError(f"{config.algo} uses no {what}: leave out --{name.replace('_', '-')}")
