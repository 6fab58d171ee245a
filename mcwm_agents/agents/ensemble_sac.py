"""EnsembleSAC: the paper's SAC backbone and step protocol, wired into SB3's off-policy loop."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self, cast

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback

from mcwm_agents.agents.collection import CollectingAgent
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, TrainingError, naming_step
from mcwm_agents.interaction import episodes
from mcwm_agents.nn.precision import emulates


class EnsembleSAC(CollectingAgent):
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
    :param scaling: whether to work in standard units. "auto" does, except on the paper's three tasks.
    :param settings: the remaining settings and sections of the configuration.
    """

    # Raised by hand whenever the agent's numbers are meant to change. See docs/contributing.md.
    results_version: ClassVar[int] = 1

    @property
    def access(self) -> dict[str, int]:
        """Environment steps taken so far, by purpose."""
        here, other = self._steps - self._other_domain_steps, self._other_domain_steps
        target, simulator = (other, here) if self._env_is_simulator else (here, other + self._simulator_steps)
        logged = {"target_logged": self._logged_rows} if self._logged_rows else {}
        return {
            "target_train": target,
            **logged,
            "target_validation": self._validator.steps,
            "simulator": simulator,
        }

    def diagnostics(self) -> dict[str, Any]:
        """What the run has done so far, as plain data in the layout of `summary.json`."""
        validator = self._validator
        return {
            "access": self.access,
            "route": None,
            "updates": self._learner.updates,
            "validation": [dict(point) for point in validator.curve],
            "restored_from": validator.restored_from or None,
            "precision": str(self._dtype).removeprefix("torch."),
            "timing": dict(self._phases.seconds),
        }

    @property
    def _rows_for_first_fit(self) -> int:
        """A later target has no initial phase. It waits for as many rows, up to the default phase's."""
        longest = self.config_class.model_fields["initial_steps"].default
        return min(self._initial_rows, longest) if self._earlier_rows else self._initial_rows

    def _target_rows_at(self, online_step: int) -> int:
        return self._initial_rows + online_step - self._earlier_rows

    def _fits_at(self, online_step: int) -> bool:
        """Whether long work, such as a fit, follows that step."""
        return False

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
        horizon = max(budget - self.config.initial_steps, 1)
        if self._steps and horizon != self._horizon:
            self._validator.extend(max(self._online_step, 0))
        self._horizon = horizon
        self._warn_of_surprises(budget)
        if reset_num_timesteps or self._last_obs is None:
            self._violations.start_episode()
            self._stepper.forget_failure()
        if reset_num_timesteps:
            self._violations.recent = []
        self._phases.show_bars = progress_bar
        name = tb_log_name or type(self).__name__
        # SB3 takes None for "never", though its annotation does not say so.
        interval = cast(int, log_interval)
        try:
            super().learn(int(total_timesteps), callback, interval, name, reset_num_timesteps, progress_bar)
        finally:
            self._keep_steady_traits()
        if self._online_step % self.config.log_every or self.logger.name_to_value:
            self.dump_logs()
        self._violations.warn_if_unseen(self.config.violation_key)
        return self

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        """Also does the work that the last step was owed when it was saved, or when training stopped."""
        setup = super()._setup_learn(*args, **kwargs)
        if self._owes_work:
            self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
            if self._owes_after_step:
                self._on_step()
            if self._untrained_steps >= self.config.train_freq:
                self.train(self._gradient_steps, self.batch_size)
            elif self._owes_validation and self._validate_if_due():
                self.dump_logs()
        return setup

    @property
    def _owes_work(self) -> bool:
        return (
            self._owes_after_step or self._owes_validation or self._untrained_steps >= self.config.train_freq
        )

    def _warn_of_surprises(self, budget: int) -> None:
        if not self._learns_at(budget - self.config.initial_steps):
            warnings.warn(
                f"the policy will not be trained: {budget:,} steps end before "
                f"initial_steps + learning_starts ({self.config.initial_steps:,} + {self.learning_starts:,})",
                stacklevel=3,
            )
        elif self.config.validation is not None and self._eval_env is None:
            lacking = "validation" + " or restoration" * (self.config.restoration is not None)
            warnings.warn(f"no {lacking}: pass `eval_env`, or `validation=None`", stacklevel=3)
        if emulates(self._dtype, self.device):
            warnings.warn("this CPU emulates bfloat16, so precision='float32' is faster", stacklevel=3)

    def _random_simulator_rows(self, simulator: gym.Env, count: int) -> Transitions:
        """In the environment's units."""
        steps, seed = (
            self._phases.track(range(count), "Stepping the simulator"),
            self._streams.seed("simulator"),
        )
        return episodes.collect_random(simulator, steps, seed, self.device, self._units.dtype)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Whatever is due after a rollout: updates, validation and logs."""
        # A new target's first few rows would be learned by heart.
        if self._learns_at(self._online_step) and (not self._earlier_rows or self._target_rows >= batch_size):
            self._fit_units()
            self._validator.restored_from = 0
            with self._phases.timed("updates"):
                self._update_learning_rate([self._learner.actor_optimiser, self._learner.critic_optimiser])
                for _ in range(gradient_steps):
                    self._update(self._draw_real(batch_size))
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            reward_scale = self._units.reward_size * math.sqrt(self._learner.reward_scale.variance)
            self.logger.record("train/reward_scale", reward_scale)
        self._untrained_steps = 0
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
        validator, env = self._validator, self._eval_env
        self._owes_validation = env is not None and validator.due(self._online_step, self._horizon)
        if not self._owes_validation:
            return False
        assert env is not None and self.env is not None
        if self._companions.update_validation(self.env):
            validator.doubt()

        def play() -> dict[str, Any]:
            with naming_step(self._steps):
                return validator.play(
                    self.policy.act, env, self._violated, self._violations.longest, self._phases
                )

        validator.record(
            play(), self.actor, self._online_step, self.access["target_train"] + self._logged_rows
        )
        self._owes_validation = False
        log_measured(self.logger, "validation", validator.curve[-1])
        if self._online_step >= self._horizon and self.num_timesteps >= self._total_timesteps:
            validator.restore(self.actor, play)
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
