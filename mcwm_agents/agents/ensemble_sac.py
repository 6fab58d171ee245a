"""EnsembleSAC: the training loop that every agent shares, and on its own the paper's SAC."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, cast

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.base import BaseAgent
from mcwm_agents.agents.collector import Collector
from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.simulator_phase import PretrainingConfig, SimulatorPhase
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, naming_step
from mcwm_agents.interaction.logs import Metrics, log_measured
from mcwm_agents.nn import graphs
from mcwm_agents.nn.precision import emulates
from mcwm_agents.sac.learner import Learner
from mcwm_agents.sac.networks import Actor, Critics
from mcwm_agents.world_models.base import ModelSpec

# The units are taken from the initial rows if there are enough, and otherwise at the first update.
LEAST_UNIT_ROWS, UNIT_ROWS = 20, 100_000


class EnsembleSACConfig(AgentConfig):
    """
    :param env_is_simulator: count the training steps as the simulator's.
    """

    env_is_simulator: bool = False


class EnsembleSAC(BaseAgent):
    """SAC with three critics, a pessimistic actor and scaled rewards. On its own, the paper's target SAC.

    SB3's arguments keep their meaning, except `learning_starts`. A section takes a mapping, in which anything
    left out keeps its default. `docs/configuration.md` lists the keys.
    """

    results_version = 2
    config_class: ClassVar[type[AgentConfig]] = EnsembleSACConfig
    _learner_class: ClassVar[type[Learner]] = Learner
    # What `pretrained` takes from a file, and the settings that must equal the file's for that.
    _pretrained_components: ClassVar[tuple[str, ...]] = ("learner", "simulator", "simulator_phase")
    _pretrained_settings: ClassVar[tuple[str, ...]] = (
        "policy_kwargs.net_arch.*",
        "policy_kwargs.n_critics",
        "policy_kwargs.activation_fn",
        "scaling",
    )

    _simulator_phase: SimulatorPhase | None = None

    def _setup_model(self) -> None:
        if isinstance(self.config, PretrainingConfig):
            self._simulator_phase = SimulatorPhase(self.config)
        super()._setup_model()
        if self._simulator is not None and self._simulator_phase is not None:
            self._simulator.replay = self._make_replay()
        self._collector, self._metrics = Collector(), Metrics()
        self._build_learner()

    def _build_learner(self) -> None:
        networks = self.actor, self.critic, self.critic_target
        self._learner = self._learner_class(*networks, self.config, self._streams["learner"])

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"learner": self._learner, "simulator_phase": self._simulator_phase}

    def _scales_by_default(self) -> bool:
        """An agent with a simulator phase scales on every task, unless its `pretrained` file did not."""
        phase = self._simulator_phase
        return (
            super()._scales_by_default()
            if phase is None
            else phase.pretrained_settings(self).get("scaling", True)
        )

    def _check_inputs(self) -> None:
        if self._simulator_phase is not None:
            self._simulator_phase.prepare(self)

    def _spent_settings(self) -> tuple[str, ...]:
        return () if self._simulator_phase is None else self._simulator_phase.spent_settings()

    def _settings_changed(self, old: AgentConfig) -> None:
        super()._settings_changed(old)
        self._learner.reset_alpha(old.ent_coef)
        self._learner.step.forget()

    @property
    def actor(self) -> Actor:  # type: ignore[override]
        return self.policy.actor

    @property
    def critic(self) -> Critics:
        return self.policy.critic

    @property
    def critic_target(self) -> Critics:
        return self.policy.critic_target

    @property
    def _model_spec(self) -> ModelSpec:
        return ModelSpec(
            *self._sizes, self.policy.units, self._streams, self._timer, self.device, self.actor.net.dtype
        )

    @property
    def access(self) -> dict[str, int]:
        """Environment steps taken so far, by purpose."""
        progress = self._progress
        here, other = progress.steps - progress.other_domain_steps, progress.other_domain_steps
        target, simulator = (other, here) if self.config.trains_in_simulator else (here, other)
        return {
            "target_train": target,
            **({"target_logged": progress.logged_rows} if progress.logged_rows else {}),
            "target_validation": self._validator.steps,
            "simulator": simulator + (self._simulator.steps if self._simulator else 0),
        }

    def diagnostics(self) -> dict[str, Any]:
        """What the run has done so far, as plain data in the layout of `summary.json`."""
        return {
            "access": self.access,
            "route": None,
            "updates": self._learner.updates,
            "train_violations": self._violations.total,
            "validation": [dict(point) for point in self._validator.curve],
            "restored_from": self._validator.restored_from or None,
            "precision": str(self.actor.net.dtype).removeprefix("torch."),
            "timing": dict(self._timer.seconds),
        } | ({} if self._simulator_phase is None else {"simulator": self._simulator_phase.means()})

    # The hooks that an agent overrides.

    def _after_step(self) -> None:
        """Called once a target step is stored, before the updates."""

    def _after_simulator_step(self) -> None:
        """The same in a simulator phase, from its last random step on."""

    def _leave_simulator(self) -> None:
        """Called when a simulator phase ends or is taken from a file, while its rows are still there."""

    def _count_violation(self, flag: bool | None, done: bool) -> None:
        """Called as each target step is stored. `flag` is None where there is no signal."""
        self._violations.add(flag, done, in_target=not self.config.trains_in_simulator)

    def _fits_at(self, online_step: int) -> bool:
        """Whether long work, such as a fit, follows that step."""
        return False

    def _draw_real(self, batch_size: int) -> Transitions:
        return self._replays[0].draw(batch_size, self._streams["replay"])

    def _update(self, real: Transitions) -> None:
        """One gradient step, given a batch of the present domain's rows."""
        self._step_learner(real, real)

    # Learning.

    @property
    def _in_simulator_phase(self) -> bool:
        return self._simulator_phase is not None and not self._simulator_phase.finished

    def pretrain(
        self,
        progress_bar: bool = False,
        tb_log_name: str | None = None,
        *,
        before_episode: Callable[[], None] | None = None,
    ) -> Self:
        """Train in the simulator, unless that is done. It takes no target step, and `learn` calls it itself.

        A file saved now can be given to other agents as `pretrained`. Logs count steps up to 0.

        :param before_episode: called whenever a saved agent would resume exactly.
        """
        if self._simulator_phase is None:
            raise InputError(f"{type(self).__name__} has no simulator phase")
        self._check_ready()
        if self._in_simulator_phase:
            if not self._custom_logger:
                name = f"{tb_log_name or type(self).__name__}_simulator"
                self._logger = configure_logger(self.verbose, self.tensorboard_log, name)
            self._timer.show_bars = progress_bar
            with self._capturing():
                self._simulator_phase.run(self, before_episode)
        return self

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        """No graph or copy of the replay outlives this, so that edits between calls of `learn` count."""
        try:
            with graphs.capturing(self.device, self.cuda_graphs):
                yield
        finally:
            self._learner.step.forget()
            for replay in self._replays:
                replay.drop_mirror()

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
        config, progress = self.config, self._progress
        budget = config.budget or progress.steps + int(total_timesteps)
        if budget < config.initial_steps:
            raise InputError(
                f"{budget:,} steps end within the initial phase of {config.initial_steps:,}: take more, "
                "lower initial_steps, or pass the total as `budget` to learn in pieces"
            )
        horizon = max(budget - config.initial_steps, 1)
        if progress.steps and horizon != progress.horizon:
            self._validator.extend(max(progress.online_step, 0))
        progress.horizon = horizon
        self._warn_of_surprises(budget)
        if reset_num_timesteps or self._last_obs is None:
            self._violations.start_episode()
            self._target.stepper.forget_failure()
        if reset_num_timesteps:
            self._violations.recent = []
        self._timer.show_bars = progress_bar
        # SB3 takes None for "never", though its annotation does not say so.
        name, interval = tb_log_name or type(self).__name__, cast(int, log_interval)
        if self._in_simulator_phase:
            self.pretrain(progress_bar, name)
        try:
            with self._capturing():
                super().learn(
                    int(total_timesteps), callback, interval, name, reset_num_timesteps, progress_bar
                )
        finally:
            self._target.drop_changing_traits()
        if progress.online_step % config.log_every or self.logger.name_to_value:
            self.dump_logs()
        self._violations.warn_if_unseen(config.violation_key)
        return self

    def _warn_of_surprises(self, budget: int) -> None:
        config = self.config
        if not self._progress.learns_at(budget - config.initial_steps):
            warnings.warn(
                f"the policy will not be trained: {budget:,} steps end before "
                f"initial_steps + learning_starts ({config.initial_steps:,} + {config.learning_starts:,})",
                stacklevel=3,
            )
        elif config.validation is not None and self._target.validation.env is None:
            lacking = "validation" + " or restoration" * (config.restoration is not None)
            warnings.warn(f"no {lacking}: pass `eval_env`, or `validation=None`", stacklevel=3)
        if emulates(self.actor.net.dtype, self.device):
            warnings.warn("this CPU emulates bfloat16, so precision='float32' is faster", stacklevel=3)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        """Also does the work that the last step was owed when it was saved, or when training stopped."""
        setup, progress = super()._setup_learn(*args, **kwargs), self._progress
        if progress.owes_work:
            self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
            if progress.owes_after_step:
                self._on_step()
            if progress.untrained_steps >= self.config.train_freq:
                self.train(progress.gradient_steps, self.batch_size)
            elif progress.owes_validation and self._validate_if_due():
                self.dump_logs()
        return setup

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Whatever is due after a rollout: updates, validation and logs."""
        progress = self._progress
        # A new target's first few rows would be learned by heart.
        has_rows = not progress.earlier_rows or progress.target_rows >= batch_size
        if progress.learns_at(progress.online_step) and has_rows:
            self._fit_units()
            self._validator.restored_from = 0
            self._run_updates(gradient_steps, batch_size, "updates")
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            variance = self._learner.reward_scale.variance.item()
            self.logger.record("train/reward_scale", self.policy.units.reward_size * math.sqrt(variance))
        progress.untrained_steps = 0
        validated = self._validate_if_due()
        if validated or progress.online_step % self.config.log_every < self.config.train_freq:
            self.dump_logs()

    def _run_updates(self, count: int, batch_size: int, phase: str) -> None:
        with self._timer.timed(phase):
            self._update_learning_rate([self._learner.actor_optimiser, self._learner.critic_optimiser])
            for _ in range(count):
                self._update(self._draw_real(batch_size))
            self._metrics.log(self.logger, self._progress.steps)

    def _step_learner(
        self, batch: Transitions, actor_batch: Transitions, critic_group: str = "train"
    ) -> None:
        for name, value in self._learner.update(batch, actor_batch).items():
            group = critic_group if name in ("critic_loss", "target_value") else "train"
            self._metrics.add(f"{group}/{name}", value)
        self._n_updates = self._learner.updates

    def _validate_if_due(self) -> bool:
        validator, target, progress = self._validator, self._target, self._progress
        env, rule = target.validation.env, self.config.restoration
        progress.owes_validation = env is not None and validator.due(progress.online_step, progress.horizon)
        if not progress.owes_validation:
            return False
        assert env is not None and target.env is not None
        if target.validation.follow_edits(target.env):
            validator.mark_stale()

        def play() -> dict[str, Any]:
            with naming_step(progress.steps):
                return validator.play(
                    self.policy.act, env, target.violated, self._violations.longest, self._timer
                )

        train_steps = self.access["target_train"] + progress.logged_rows
        actor = None if rule is None else self.actor
        validator.record(play(), progress.online_step, train_steps, self._violations.total, actor)
        progress.owes_validation = False
        log_measured(self.logger, "validation", validator.curve[-1])
        if progress.online_step >= progress.horizon and self.num_timesteps >= self._total_timesteps:
            validator.restore(self.actor, rule, play)
        return True

    def dump_logs(self) -> None:
        log_measured(self.logger, "rollout", {"ep_violations_mean": self._violations.mean})
        super().dump_logs()

    # SB3's collection of steps.

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        step = self._progress.online_step + 1
        if self._simulator_phase is not None or self._progress.learns_at(step):
            unit = self.policy.unit_action(self._last_obs, self._streams["exploration"])[None]
            if action_noise is not None:
                unit = np.clip(unit + action_noise(), -1, 1)
        else:
            unit = self.policy.uniform_action(
                self._streams["initial actions" if step < 1 else "warm-up actions"]
            )[None]
        return self.policy.unscale_action(unit), unit

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:
        rollout, progress = (
            self._collector.collect(self, callback, train_freq, *args, **kwargs),
            self._progress,
        )
        if rollout.continue_training and self.num_timesteps <= self.learning_starts:
            # SB3 skips `train` here by its own counter. Ours decides, inside `train`.
            self.train(progress.gradient_steps, self.batch_size)
        return rollout._replace(episode_timesteps=progress.untrained_steps or rollout.episode_timesteps)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        """Left to the collector, which may store the step sooner."""

    def _store_transition(self, *args: Any, **kwargs: Any) -> None:
        self._collector.store(self)

    def _before_save(self) -> None:
        # `CheckpointCallback` saves before SB3 has stored the step.
        self._collector.store(self)

    def _on_step(self) -> None:
        progress = self._progress
        if progress.online_step >= 0 and progress.initial_rows >= LEAST_UNIT_ROWS:
            self._fit_units()
        with naming_step(progress.steps):
            self._after_step()
        progress.owes_after_step = False

    @property
    def _replays(self) -> list[Replay]:
        """Those that the networks train on. The first is the present domain's, and gives the units."""
        replay = self._simulator.replay if self._simulator and self._in_simulator_phase else None
        return [replay or self.replay_buffer]

    def _fit_units(self) -> None:
        """Called before anything is learned from the rows."""
        if self.policy.units.awaits_fit:
            self._validator.mark_stale()
            self.policy.units.fit(self._replays[0].latest_unscaled(UNIT_ROWS))
            for replay in self._replays:
                self._track_units(replay, UNIT_ROWS)

    def _track_units(self, replay: Replay, count: int) -> None:
        """Widen the units and update the running statistics for the newest rows of a replay."""
        units = self.policy.units
        if units.scaled and not units.awaits_fit and replay.usable:
            rows = replay.latest_unscaled(count)
            if units.cover(rows):
                self._validator.mark_stale()
            self._update_statistics(rows)

    def _update_statistics(self, unscaled: Transitions) -> None:
        self.policy.add_observations(self.policy.units.obs_in(unscaled.obs))
