"""Holds any SB3 algorithm to the protocol from outside, through a callback."""

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecNormalize

from mcwm_agents.data.observations import flatten
from mcwm_agents.errors import EnvOutputError, InputError, TrainingError, naming_step
from mcwm_agents.interaction.config import ProtocolConfig
from mcwm_agents.interaction.episodes import require_finite
from mcwm_agents.interaction.logs import log_measured
from mcwm_agents.interaction.validation import Validator
from mcwm_agents.interaction.violations import ViolationLog
from mcwm_agents.streams import Streams

if TYPE_CHECKING:
    from mcwm_agents.zoo.run.sb3_trainer import SB3Trainer


class Counted(gym.Wrapper):
    state_keys = ("steps",)
    steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    def __getattr__(self, name: str) -> Any:
        # The algorithm expects the simulator itself, so its attributes are passed through.
        return getattr(object.__getattribute__(self, "env"), name)


class NormaliserState:
    """VecNormalize's running statistics, as data."""

    def __init__(self, normaliser: VecNormalize) -> None:
        observed = vars(normaliser).get("obs_rms", {})
        parts = observed if isinstance(observed, Mapping) else {"": observed}
        self._moments = {"return": normaliser.ret_rms} | {f"obs {key}": part for key, part in parts.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: [
                torch.tensor(np.array(value, float)) for value in (moments.mean, moments.var, moments.count)
            ]
            for name, moments in self._moments.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, moments in self._moments.items():
            moments.mean, moments.var, count = (value.cpu().numpy() for value in state[name])
            moments.count = float(count)


class ProtocolCallback(BaseCallback):
    """Validates, counts violations, logs and stops on a non-finite value, as `EnsembleSAC` does itself."""

    state_keys = ("validator", "violations", "timer", "simulator", "normaliser")
    state_defaults: ClassVar = {"normaliser": None}

    def __init__(
        self, trainer: "SB3Trainer", protocol: ProtocolConfig, window: int, simulator: Counted | None
    ) -> None:
        super().__init__()
        self.trainer, self.protocol, self.timer = trainer, protocol, trainer.timer
        self.validator = Validator(protocol)
        self.simulator = simulator
        self.violations = ViolationLog(window)
        self.normaliser = trainer.normaliser and NormaliserState(trainer.normaliser)
        self._eval_env = None if protocol.validation is None else trainer.envs.validation
        self._shares_env = self._eval_env is trainer.envs.target
        if self._shares_env and trainer.config.n_envs > 1:
            raise InputError("the env can have one instance, so it cannot take n_envs")
        self._logged_at = 0
        self._update_start: float | None = None

    @property
    def validation_due(self) -> bool:
        trainer, initial = self.trainer, self.protocol.initial_steps
        return self.validator.due(trainer.model.num_timesteps - initial, trainer.config.n_timesteps - initial)

    def _on_training_start(self) -> None:
        self._logged_at = self.num_timesteps

    def _on_step(self) -> bool:
        step, dones = self.num_timesteps, self.locals["dones"]
        self._count_violations(self.locals["infos"], dones)
        if step >= self.trainer.config.n_timesteps:
            return self._stop_at_budget()
        if self._shares_env and dones[0] and self._validate_if_due():
            self._write_logs()
            start = self._restart()
            for key in start if isinstance(start, Mapping) else [...]:
                # In place, since SB3 goes on from the observation that it holds.
                self.locals["new_obs"][key] = start[key]
        return True

    def _count_violations(self, infos: list[dict[str, Any]], dones: np.ndarray) -> None:
        step, protocol, outcome = self.num_timesteps, self.protocol, self.trainer.tap.outcome
        try:
            before = flatten(self.model.observation_space, self.model._last_obs)
            require_finite("target", step, before, outcome.next_obs, outcome.rewards)
            with naming_step(step - len(infos)):
                flags = list(map(self.trainer.violated, infos, outcome.next_obs))
        except EnvOutputError:
            # The step is never stored, so it must not count toward the budget.
            self.model.num_timesteps -= len(infos)
            raise
        learning = step >= protocol.initial_steps + protocol.learning_starts
        for env, info in enumerate(infos):
            self.violations.turn_to(env)
            self.violations.add(flags[env], bool(dones[env]))
            self.violations.cost_check.add(
                info, protocol.violation_key, step - len(infos) + env + 1, learning
            )

    def _stop_at_budget(self) -> bool:
        """SB3 would finish its rollout past the budget. Returns whether that ends here anyway."""
        model, found = self.model, self.locals
        if isinstance(model, OnPolicyAlgorithm):
            return bool(found["n_steps"] + 1 >= model.n_steps)
        if not isinstance(model, OffPolicyAlgorithm) or not should_collect_more_steps(
            found["train_freq"],
            found["num_collected_steps"],
            found["num_collected_episodes"] + found["dones"][0],
        ):
            return True
        names = "replay_buffer", "buffer_actions", "new_obs", "rewards", "dones", "infos"
        model._store_transition(*(found[name] for name in names))
        return False

    def _restart(self) -> Any:
        """Begin an episode, in place of the one that SB3 began before a pause."""
        env = self.training_env
        env.seed(Streams(self.trainer.config.seed).seed(f"from step {self.model.num_timesteps}"))
        return env.reset()

    def _on_rollout_end(self) -> None:
        self._update_start = time.perf_counter()

    def _on_rollout_start(self) -> None:
        paused = self.protocol.round_episodes and self._update_start is not None
        self._after_updates(self.protocol.log_every, may_validate=not self._shares_env)
        if paused:
            self.model._last_obs = self._restart()
            if self.trainer.normaliser is not None:
                self.model._last_original_obs = self.trainer.normaliser.get_original_obs()

    def _on_training_end(self) -> None:
        self._after_updates(log_every=1, may_validate=True)
        self.violations.warn_if_unseen(self.protocol.violation_key)

    def _after_updates(self, log_every: int, may_validate: bool) -> None:
        if self._update_start is not None:
            self.timer.add("updates", time.perf_counter() - self._update_start)
            self._update_start = None
        step, initial = self.model.num_timesteps, self.protocol.initial_steps
        for name, value in self.logger.name_to_value.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise TrainingError(f"training diverged at step {step:,}: {name} is {value}")
        validated = may_validate and self._validate_if_due()
        if validated or (step - initial) // log_every != (self._logged_at - initial) // log_every:
            self._write_logs()

    def _validate_if_due(self) -> bool:
        if self._eval_env is None or not self.validation_due:
            return False
        step, validator, trainer = self.model.num_timesteps, self.validator, self.trainer
        with naming_step(step):
            result = validator.play(
                trainer.act, self._eval_env, trainer.violated, self.violations.longest, self.timer
            )
        validator.record(result, step - self.protocol.initial_steps, step, self.violations.total, None)
        log_measured(self.logger, "validation", validator.curve[-1])
        return True

    def _write_logs(self) -> None:
        log_measured(self.logger, "rollout", {"ep_violations_mean": self.violations.mean})
        self.model.dump_logs()
        self._logged_at = self.model.num_timesteps
