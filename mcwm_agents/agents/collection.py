"""Taking target steps and storing them, so that none is lost whatever stops the loop."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.adjustment import AdjustableAgent
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import naming_step
from mcwm_agents.interaction import episodes

# The units are taken from the initial rows if there are enough, and otherwise at the first update.
LEAST_UNIT_ROWS, UNIT_ROWS = 20, 100_000


class CollectingAgent(AdjustableAgent):
    """The half of SB3's loop that steps the env. `EnsembleSAC` adds the updates and the validation."""

    # What the stored steps have not had yet. A file that a callback saves holds such a step.
    _owes_after_step = _owes_validation = False
    _untrained_steps = 0
    # While SB3 collects steps: its local variables, and the last of its steps that was stored.
    _callback_locals: dict[str, Any] | None = None
    _stored_timesteps = 0

    @property
    def _online_step(self) -> int:
        """The number of the last online step taken. Zero or less in the initial phase."""
        return self._steps - self.config.initial_steps

    @property
    def _initial_rows(self) -> int:
        return self._logged_rows + self.config.initial_steps

    def _learns_at(self, online_step: int) -> bool:
        return online_step >= max(self.learning_starts, 1)

    def _acts_at(self, online_step: int) -> bool:
        """Whether the policy chooses that step's action, which is otherwise uniform."""
        return self._learns_at(online_step)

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
        return self.policy.unit_action(obs, stream)[None]

    def _uniform_action(self, stream: torch.Generator) -> np.ndarray:
        return (2 * torch.rand(1, *self.action_space.shape, generator=stream) - 1).numpy()

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        self._callback_locals, self._stored_timesteps = callback.locals, self.num_timesteps
        left = train_freq._replace(frequency=max(train_freq.frequency - self._untrained_steps, 1))
        try:
            try:
                with self._stepper.stepping() as stepping:
                    rollout = super().collect_rollouts(stepping, callback, left, *args, **kwargs)
            finally:
                # SB3 drops the step at which a callback stops it or raises.
                self._store_step()
        except BaseException:
            # The env may be anywhere by now, so its next step must not be paired with this observation.
            self._last_obs = None
            raise
        finally:
            self._callback_locals = None
        if rollout.continue_training and self.num_timesteps <= self.learning_starts:
            # SB3 skips `train` here by its own counter. Ours decides, inside `train`.
            self.train(self._gradient_steps, self.batch_size)
        return rollout._replace(episode_timesteps=self._untrained_steps or rollout.episode_timesteps)

    @property
    def _gradient_steps(self) -> int:
        return self.gradient_steps if self.gradient_steps > 0 else self._untrained_steps

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        """Left to `_store_step`, which may come sooner."""

    def _store_transition(self, *args: Any, **kwargs: Any) -> None:
        self._store_step()

    def _store_step(self) -> None:
        """Store the step that SB3 has just taken, unless that is done."""
        if self._callback_locals is None or self._stored_timesteps == self.num_timesteps:
            return
        names = "buffer_actions", "new_obs", "rewards", "dones", "infos"
        action, new_obs, reward, dones, infos = (self._callback_locals[name] for name in names)
        final_obs = infos[0].get("terminal_observation", new_obs)
        domain = "simulator" if self._env_is_simulator else "target"
        try:
            episodes.require_finite(domain, self._steps + 1, self._last_obs, final_obs, reward)
            with naming_step(self._steps):
                flag = self._violated(infos[0], final_obs)
        except Exception:
            self.num_timesteps = self._stored_timesteps
            raise
        self._stored_timesteps = self.num_timesteps
        super()._update_info_buffer(infos, dones)
        super()._store_transition(self.replay_buffer, action, new_obs, reward, dones, infos)
        self._steps += 1
        self._owes_after_step, self._untrained_steps = True, self._untrained_steps + 1
        self._count_violation(flag, bool(dones[0]))
        self._admit(self.replay_buffer, 1)
        step = self._target_rows if self._earlier_rows else self._steps
        learning = self._learns_at(self._online_step)
        self._violations.cost_check.add(infos[0], self.config.violation_key, step, learning)

    def _count_violation(self, flag: bool | None, done: bool) -> None:
        self._violations.add(flag, done)
        if flag:
            self.replay_buffer.flag_last_row()

    def _on_step(self) -> None:
        if self._online_step >= 0 and self._initial_rows >= LEAST_UNIT_ROWS:
            self._fit_units()
        self._after_step()
        self._owes_after_step = False

    def _after_step(self) -> None:
        """Whatever an agent does once a target step is stored, before the updates."""

    def _begin_target(self) -> None:
        super()._begin_target()
        self._owes_after_step = self._owes_validation = False
        self._untrained_steps = 0

    def _prepare_to_save(self) -> None:
        # SB3 calls its callbacks, and so `CheckpointCallback`, before it stores the step that it has taken.
        self._store_step()
        super()._prepare_to_save()

    @property
    def _replays(self) -> list[Replay]:
        """Those that the networks are trained from. The first gives the units."""
        return [self.replay_buffer]

    def _fit_units(self) -> None:
        """Called before anything is learned from the rows."""
        if self._units.awaits_fit:
            self._validator.doubt()
            self._units.fit(self._replays[0].latest_unscaled(UNIT_ROWS))
            for replay in self._replays:
                self._admit(replay, UNIT_ROWS)

    def _admit(self, replay: Replay, count: int) -> None:
        """Let the scaling see the newest rows of a replay."""
        if self._units.scaled and not self._units.awaits_fit and replay.usable:
            rows = replay.latest_unscaled(count)
            if self._units.cover(rows):
                self._validator.doubt()
            self._observe(rows)

    def _observe(self, unscaled: Transitions) -> None:
        self.policy.add_observations(self._units.obs_in(unscaled.obs))
