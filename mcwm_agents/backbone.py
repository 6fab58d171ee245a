"""EnsembleSAC: the paper's SAC backbone and step protocol, wired into SB3's off-policy loop."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self, cast

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents import episodes
from mcwm_agents.assembly import AssembledAgent
from mcwm_agents.errors import InputError, TrainingError, naming_step
from mcwm_agents.precision import emulates
from mcwm_agents.transitions import Transitions


class EnsembleSAC(AssembledAgent):
    """SAC with three critics, a pessimistic actor and scaled rewards. On its own, the paper's target SAC.

    SB3's arguments keep their meaning, except `learning_starts`. `docs/configuration.md` lists them all.

    :param env: the target, as an env, a one-env VecEnv, an id or a factory.
    :param initial_steps: uniform random steps before the online phase. They count toward `learn`'s total.
    :param learning_starts: the online step, counted from 1, at which the policy starts to act and learn.
    :param eval_env: a separate target for validation. Found by itself for an id, a factory or a suite task.
    :param target_data: logged target transitions, which take the place of the initial steps.
    :param rules: what is known of the task. By default the env's own `rules`, if it has any.
    :param budget: the total steps that schedules span, when `learn` is called in pieces.
    :param precision: of the large matrix products. "auto" is bfloat16 on a CPU that has it, else float32.
    :param settings: the remaining settings and sections of the configuration.
    """

    @property
    def access(self) -> dict[str, int]:
        """Environment steps taken so far, by purpose."""
        validation = 0 if self._validator is None else self._validator.steps
        target, simulator = (
            (0, self._steps) if self._env_is_simulator else (self._steps, self._simulator_steps)
        )
        logged = {"target_logged": self._logged_rows} if self._logged_rows else {}
        return {"target_train": target, **logged, "target_validation": validation, "simulator": simulator}

    def diagnostics(self) -> dict[str, Any]:
        """What the run has done so far, as plain data in the layout of `summary.json`."""
        validator = self._validator
        return {
            "access": self.access,
            "route": None,
            "updates": self._learner.updates,
            "validation": [] if validator is None else [dict(point) for point in validator.curve],
            "restored_from": (validator and validator.restored_from) or None,
            "precision": str(self._dtype).removeprefix("torch."),
            "timing": dict(self._phases.seconds),
        }

    @property
    def _online_step(self) -> int:
        """The number of the last online step taken. Zero or less in the initial phase."""
        return self._steps - self.config.initial_steps

    @property
    def _initial_rows(self) -> int:
        return self._logged_rows + self.config.initial_steps

    def _fits_at(self, online_step: int) -> bool:
        """Whether long work, such as a fit, follows that step."""
        return False

    def _learns_at(self, online_step: int) -> bool:
        return online_step >= max(self.learning_starts, 1)

    def _acts_at(self, online_step: int) -> bool:
        """Whether the policy chooses that step's action, which is otherwise uniform."""
        return self._learns_at(online_step)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` more target training steps, the initial random ones included."""
        self._check_ready()
        budget = self.config.budget or self._steps + int(total_timesteps)
        if budget < self.config.initial_steps:
            raise InputError(
                f"{budget:,} steps end within the initial phase of {self.config.initial_steps:,}: take more, "
                "lower initial_steps, or pass the total as `budget` to learn in pieces"
            )
        self._horizon = max(budget - self.config.initial_steps, 1)
        self._warn_of_surprises(budget)
        if reset_num_timesteps or self._last_obs is None:
            self._violations.current = 0
        if reset_num_timesteps:
            self._violations.recent = []
        self._phases.show_bars = progress_bar
        name = tb_log_name or type(self).__name__
        # SB3 takes None for "never", though its annotation does not say so.
        interval = cast(int, log_interval)
        super().learn(int(total_timesteps), callback, interval, name, reset_num_timesteps, progress_bar)
        if self._online_step % self.config.log_every or self.logger.name_to_value:
            self.dump_logs()
        self._violations.warn_if_unseen(self.config.violation_key)
        return self

    def _warn_of_surprises(self, budget: int) -> None:
        if not self._learns_at(budget - self.config.initial_steps):
            warnings.warn(
                f"the policy will not be trained: {budget:,} steps end before "
                f"initial_steps + learning_starts ({self.config.initial_steps:,} + {self.learning_starts:,})",
                stacklevel=3,
            )
        elif self.config.restoration is not None and self._validator is not None and self._eval_env is None:
            warnings.warn("no validation or restoration: pass `eval_env`, or `validation=None`", stacklevel=3)
        if emulates(self._dtype, self.device):
            warnings.warn("this CPU emulates bfloat16, so precision='float32' is faster", stacklevel=3)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        step = self._online_step + 1
        if self._acts_at(step):
            unit = self._policy_action(self._last_obs, self._streams["exploration"])
            if action_noise is not None:
                unit = np.clip(unit + action_noise(), -1, 1)
        else:
            unit = self._uniform_action(self._streams["initial actions" if step < 1 else "warm-up actions"])
        return self.policy.unscale_action(unit), unit

    def _policy_action(self, obs: Any, stream: torch.Generator) -> np.ndarray:
        """A batch of one action in [-1, 1], as is `_uniform_action`'s."""
        row = torch.as_tensor(obs, dtype=torch.float32, device=self.device).reshape(1, -1)
        return self.policy.actor.act(row, stream).cpu().numpy().reshape(1, *self.action_space.shape)

    def _uniform_action(self, stream: torch.Generator) -> np.ndarray:
        return (2 * torch.rand(1, *self.action_space.shape, generator=stream) - 1).numpy()

    def _random_simulator_rows(self, simulator: gym.Env, count: int) -> Transitions:
        steps = self._phases.track(range(count), "Stepping the simulator")
        return episodes.collect_random(simulator, steps, self._streams.seed("simulator"), self.device)

    def _store_transition(  # type: ignore[override]
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        final_obs = infos[0].get("terminal_observation", new_obs)
        domain = "simulator" if self._env_is_simulator else "target"
        episodes.require_finite(domain, self._steps + 1, self._last_obs, final_obs, reward)
        with naming_step(self._steps):
            flag = self._violated(infos[0], final_obs)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._steps += 1
        self._count_violation(flag, bool(dones[0]))

    def _count_violation(self, flag: bool | None, done: bool) -> None:
        self._violations.add(flag, done)
        if flag:
            self.replay_buffer.flag_last_row()

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        rollout = super().collect_rollouts(env, callback, *args, **kwargs)
        if not rollout.continue_training:
            # SB3 drops the step at which a callback stops it, and would pair the next one with a stale state.
            step = [
                callback.locals[name] for name in ("buffer_actions", "new_obs", "rewards", "dones", "infos")
            ]
            self._update_info_buffer(step[-1], step[-2])
            self._store_transition(self.replay_buffer, *step)
        elif self.num_timesteps <= self.learning_starts:
            # SB3 skips `train` here by its own counter. Ours decides, inside `train`.
            steps = self.gradient_steps if self.gradient_steps > 0 else rollout.episode_timesteps
            self.train(steps, self.batch_size)
        return rollout

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Whatever is due after a rollout: updates, validation and logs."""
        if self._learns_at(self._online_step):
            with self._phases.timed("updates"):
                self._update_learning_rate([self._learner.actor_optimiser, self._learner.critic_optimiser])
                for _ in range(gradient_steps):
                    self._update(self._draw_real(batch_size))
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/reward_scale", math.sqrt(self._learner.reward_scale.variance))
        validated = self._validate_if_due()
        if validated or self._online_step % self.config.log_every < self.config.train_freq:
            self.dump_logs()

    def _draw_real(self, batch_size: int) -> Transitions:
        return self.replay_buffer.draw(batch_size, self._streams["replay"])

    def _update(self, real: Transitions) -> None:
        self._step_learner(real, real)

    def _step_learner(
        self, batch: Transitions, actor_batch: Transitions, critic_group: str = "train"
    ) -> None:
        for name, value in self._learner.update(batch, actor_batch).items():
            group = critic_group if name in ("critic_loss", "target_value") else "train"
            self._record_finite(f"{group}/{name}", value)
        self._n_updates = self._learner.updates

    def _validate_if_due(self) -> bool:
        validator = self._validator
        if validator is None or self._eval_env is None or not validator.due(self._online_step, self._horizon):
            return False
        with naming_step(self._steps):
            result = validator.play(self.policy.act, self._eval_env, self._violated, self._phases)
        validator.record(
            result, self.actor, self._online_step, self.access["target_train"] + self._logged_rows
        )
        log_measured(self.logger, "validation", validator.curve[-1])
        if self._online_step >= self._horizon and self.num_timesteps >= self._total_timesteps:
            validator.restore(self.actor)
        return True

    def _record_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise TrainingError(f"training diverged at step {self._steps:,}: {name} is {value}")
        self.logger.record_mean(name, value)

    def dump_logs(self) -> None:
        log_measured(self.logger, "rollout", {"ep_violations_mean": self._violations.mean})
        super().dump_logs()


def log_measured(logger: Logger, group: str, values: Mapping[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None:
            logger.record(f"{group}/{name}", value)
