"""What a run needs of an algorithm, ours or anyone's, and the protocol's checks on it."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from mcwm_agents.errors import InputError
from mcwm_agents.interaction.config import MAX_TEST_STEPS, ProtocolConfig
from mcwm_agents.interaction.violations import ViolationSignal
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.timing import PhaseTimer
from mcwm_agents.zoo.algorithms import takes
from mcwm_agents.zoo.run.configs import RunConfig
from mcwm_agents.zoo.run.environments import RunEnvs


class Trainer(Protocol):
    config: RunConfig
    """With every setting spelt out."""
    defaults: dict[str, Any]
    """The algorithm's settings as they are if none is given."""
    envs: RunEnvs

    @property
    def model(self) -> BaseAlgorithm: ...

    @property
    def phases(self) -> PhaseTimer: ...

    @property
    def violated(self) -> ViolationSignal: ...

    @property
    def fits_next(self) -> bool:
        """Whether the next rollout ends in a long fit."""

    @property
    def pretraining(self) -> tuple[int, int] | None:
        """The steps taken of a simulator phase, and its length, until that phase is over."""

    @property
    def unfinished(self) -> bool:
        """Whether steps of the budget are left, or the work that follows the last one."""

    def pretrain(self, before_episode: Callable[[], None], progress_bar: bool) -> None:
        """Take the steps that are left of the simulator phase."""

    def act(self, obs: np.ndarray) -> np.ndarray:
        """The deterministic action."""

    def learn(self, callback: BaseCallback, progress_bar: bool) -> None:
        """Take the steps that are left of the budget."""

    def save(self, file: Path | io.BytesIO, resumable: bool) -> None: ...

    def load(self, path: Path) -> None:
        """Go on from a model saved as resumable."""

    def episode_state(self) -> dict[str, Any] | None:
        """What an exact resume needs besides the model, or None if there can be none."""

    def resume_episode(self, state: dict[str, Any]) -> bool:
        """Says whether the episode could be put back."""

    def diagnostics(self) -> dict[str, Any]: ...

    def equations(self) -> str | None: ...


def check_protocol(config: RunConfig, protocol: ProtocolConfig, train_freq: int) -> None:
    steps, least = config.n_timesteps, protocol.initial_steps + max(protocol.learning_starts, 1)
    if steps < least:
        raise InputError(
            f"{steps:,} steps end before the first update, at step {least:,}: "
            "raise -n, lower initial_steps or learning_starts, or use --quick"
        )
    if steps % train_freq:
        raise InputError(
            f"{steps:,} steps are no multiple of train_freq={train_freq}, which would overrun them"
        )
    if protocol.validation is not None and set(protocol.validation.seeds) & set(config.test.seeds):
        raise InputError("the validation and test seeds overlap, so the test would not be held out")


def spelt_out(settings: ProtocolConfig, env: gym.Env) -> dict[str, Any]:
    values = settings.model_dump(mode="json")
    if values["validation"] and values["validation"]["max_steps"] is None and time_limit(env):
        # It does nothing in such an env. This is the value that stored cells are identified by.
        values["validation"]["max_steps"] = MAX_TEST_STEPS
    return values


def refuse_unused(config: RunConfig, cls: type, in_simulator: bool = False) -> None:
    for name in ("sim_env", "sim_env_kwargs", "sim_data", "target_data"):
        argument = name.removesuffix("_kwargs")
        if (
            getattr(config, name)
            and not takes(cls, argument)
            and not (in_simulator and argument == "sim_env")
        ):
            what = "logged transitions of that kind" if name.endswith("data") else "simulator"
            raise InputError(f"{config.algo} uses no {what}: leave out --{name.replace('_', '-')}")
