"""EnsembleSAC: the paper's SAC, and the base class whose hooks the other agents override."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, cast

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger, update_learning_rate
from torch.optim import Optimizer

from mcwm_agents.agents import training_loop
from mcwm_agents.agents.base import BaseAgent
from mcwm_agents.agents.collector import Collector
from mcwm_agents.agents.config import AgentConfig
from mcwm_agents.agents.interleaving import InterleavedConfig, Interleaving
from mcwm_agents.agents.simulator_phase import PretrainingConfig, SimulatorPhase
from mcwm_agents.agents.tuned_sac import TunedConfig
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.returns import n_step_rows
from mcwm_agents.data.transitions import Transitions
from mcwm_agents.errors import InputError, naming_step
from mcwm_agents.interaction.logs import Metrics, log_measured
from mcwm_agents.nn import graphs
from mcwm_agents.nn.optimiser import Adam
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
        "policy_kwargs.layer_norm",
        "scaling",
    )

    # A simulator phase reads none of these, so runs that differ in them alone can share one.
    _target_settings: ClassVar[tuple[str, ...]] = (
        *("initial_steps", "learning_starts", "gradient_steps", "train_freq", "offline_steps", "budget"),
        *("validation*", "restoration*", "log_every", "annealing", "zero_shot"),
    )

    # The two ways to learn in a simulator. The config's class decides which an agent has, if any.
    _simulator_phase: SimulatorPhase | None = None
    _interleaving: Interleaving | None = None

    def _setup_model(self) -> None:
        if isinstance(self.config, PretrainingConfig):
            self._simulator_phase = SimulatorPhase(self.config)
        if isinstance(self.config, InterleavedConfig) and self._simulator is not None:
            self._interleaving = Interleaving(self.config, self._simulator)
        super()._setup_model()
        if self._simulator is not None and (self._simulator_phase or self._interleaving):
            self._simulator.replay = self._make_replay()
        self._collector, self._metrics = Collector(), Metrics()
        self._build_learner()

    def _build_learner(self) -> None:
        networks = self.actor, self.critic, self.critic_target
        self._learner = self._learner_class(*networks, self.config, self._streams["learner"])

    def _components(self) -> dict[str, Any]:
        return super()._components() | {"learner": self._learner, "simulator_phase": self._simulator_phase}

    def _resolve_auto_settings(self) -> None:
        """A `pretrained` file has the first word, since its networks must fit."""
        config, phase = self.config, self._simulator_phase
        stored = {} if phase is None else phase.pretrained_settings(self)
        if config.scaling == "auto" and (phase is not None or isinstance(config, TunedConfig)):
            config.assign({"scaling": stored.get("scaling", True)})
        if isinstance(config, TunedConfig) and config.policy_kwargs.layer_norm == "auto":
            chosen = {"layer_norm": stored.get("policy_kwargs.layer_norm", False)}
            config.assign({"policy_kwargs": config.policy_kwargs.model_copy(update=chosen)})
        super()._resolve_auto_settings()

    def _check_inputs(self) -> None:
        if self._simulator_phase is not None:
            self._simulator_phase.prepare(self)
        if self._interleaving is not None:
            self._interleaving.check(self)

    def _spent_settings(self) -> tuple[str, ...]:
        part = self._simulator_phase or self._interleaving
        return () if part is None else part.spent_settings()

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
        here, other = progress.taken - progress.other_domain_steps, progress.other_domain_steps
        target, simulator = (other, here) if self.config.trains_in_simulator else (here, other)
        return {
            "target_train": target,
            **(
                {"target_logged": progress.logged_rows + progress.unpaired_rows}
                if progress.logged_rows
                else {}
            ),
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
            **({} if self._simulator_phase is None else {"simulator": self._simulator_phase.means()}),
            **({} if self._validator.zero_shot is None else {"zero_shot": dict(self._validator.zero_shot)}),
        }

    # The hooks that an agent overrides.

    def _after_step(self) -> None:
        """Called once a target step is stored, before the updates."""

    def _after_simulator_step(self) -> None:
        """The same in a simulator phase, from its last random step on."""

    def _leave_simulator(self) -> None:
        """Called when a simulator phase ends or is taken from a file, while its rows are still there."""

    def _offline_step(self, step: int) -> None:
        """The same for each step of learning from logs alone, counted from 0."""

    def _count_violation(self, flag: bool | None, done: bool, env: int) -> None:
        """Called as each target step is stored. `flag` is None where there is no signal."""
        self._violations.turn_to(env)
        self._violations.add(flag, done, in_target=not self.config.trains_in_simulator)

    def _fits_at(self, online_step: int) -> bool:
        """Whether long work, such as a fit, follows that step."""
        return self._interleaving is not None and online_step >= 1 and not self._interleaving.simulator.steps

    def _draw_real(self, batch_size: int) -> Transitions:
        return self._draw(self._replays[0], batch_size, "replay", self._replays[0].at)

    def _draw(
        self, replay: Replay, count: int, stream: str, read: Callable[[np.ndarray], Transitions]
    ) -> Transitions:
        """A batch for the critics. `read` gives the single steps at some positions."""
        index = replay.positions(count, self._streams[stream])
        return n_step_rows(replay, index, read, self.config.n_steps, self.config.gamma)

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
        if self.cuda_graphs and not isinstance(self._learner.actor_optimiser, Adam):
            raise InputError("cuda_graphs works with the default optimiser alone")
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
        """Take `total_timesteps` more target training steps, the initial random ones included.

        With `target_data`, `learn(0)` learns from the logged rows alone.
        """
        steps, progress, name = int(total_timesteps), self._progress, tb_log_name or type(self).__name__
        self._check_ready()
        training_loop.plan(self, steps)
        self._timer.show_bars = progress_bar
        if self._in_simulator_phase:
            self.pretrain(progress_bar, name)
        try:
            with self._capturing():
                total_timesteps, callback = self._setup_learn(
                    steps, callback, reset_num_timesteps, name, progress_bar and steps > 0
                )
                training_loop.score_zero_shot(self)
                if progress.owes_work:
                    training_loop.catch_up(self)
                callback.on_training_start(locals(), globals())
                if training_loop.is_offline(self, steps):
                    training_loop.run_offline(self, callback)
                training_loop.run_online(self, callback, log_interval)
                callback.on_training_end()
        finally:
            self._target.drop_changing_traits()
        if progress.online_step % self.config.log_every or self.logger.name_to_value:
            self.dump_logs()
        if progress.taken:
            self._violations.warn_if_unseen(self.config.violation_key)
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        ready = training_loop.begin(
            self, total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._update_progress()
        return self._total_timesteps, ready

    def _update_progress(self) -> None:
        learned = max(self.num_timesteps - self._progress.waiting, 0)
        self._update_current_progress_remaining(learned, max(self._total_timesteps, 1))

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """A round of updates, if learning has started."""
        progress = self._progress
        # A new target's first few rows would be learned by heart.
        has_rows = not progress.earlier_rows or progress.target_rows >= batch_size
        if progress.learns_at(progress.online_step) and has_rows:
            self._fit_units()
            self._validator.restored_from = 0
            self._run_updates(gradient_steps * self.config.update_factor, batch_size, "updates")
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            variance = self._learner.reward_scale.variance.item()
            self.logger.record("train/reward_scale", self.policy.units.reward_size * math.sqrt(variance))
        progress.untrained_steps = 0

    def _run_updates(self, count: int, batch_size: int, phase: str) -> None:
        with self._timer.timed(phase):
            optimisers: Any = [self._learner.actor_optimiser, self._learner.critic_optimiser]
            self._update_learning_rate(optimisers)
            for _ in range(count):
                self._update(self._draw_real(batch_size))
            self._metrics.log(self.logger, self._progress.steps)

    def _update_learning_rate(self, optimizers: list[Optimizer] | Optimizer) -> None:
        rate = self.lr_schedule(self._current_progress_remaining)
        rate *= self.config.rate_factor(self._progress.share_done)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _step_learner(
        self, batch: Transitions, actor_batch: Transitions, critic_group: str = "train"
    ) -> None:
        for name, value in self._learner.update(batch, actor_batch).items():
            group = critic_group if name in ("critic_loss", "target_value") else "train"
            self._metrics.add(f"{group}/{name}", value)
        self._n_updates = self._learner.updates

    def dump_logs(self) -> None:
        log_measured(self.logger, "rollout", {"ep_violations_mean": self._violations.mean})
        super().dump_logs()

    # Taking steps.

    @property
    def _defers_learning(self) -> bool:
        """Whether several steps are taken before the agent learns from the first of them."""
        return self.n_envs > 1 or self.config.round_episodes > 0

    @property
    def _pauses_between_episodes(self) -> bool:
        """Whether other work may follow an episode, so that the env is reset only after that."""
        return self.config.round_episodes > 0 or self._target.validation.is_shared

    def _start_episode(self) -> None:
        assert self.env is not None
        if self._pauses_between_episodes:
            # Validation may have seeded the env since. This also lets a run resume exactly from here.
            self._seed_env()
        self._violations.start_episode()
        self._target.stepper.forget_failure()
        self._last_obs = cast(Any, self.env.reset())

    def _end_episode(self, env: int, log_interval: int | None) -> None:
        self._episode_num += 1
        if isinstance(self.action_noise, VectorizedActionNoise):
            self.action_noise.reset([env])
        elif self.action_noise is not None:
            self.action_noise.reset()
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        step, rows, policy = self._progress.online_step + 1, self._collector.rows, self.policy
        if self._simulator_phase is not None or self._progress.learns_at(step):
            unit = np.array([policy.unit_action(row, self._streams["exploration"]) for row in rows])
            if action_noise is not None:
                unit = np.clip(unit + action_noise(), -1, 1)
        else:
            stream = self._streams["initial actions" if step < 1 else "warm-up actions"]
            unit = np.array([policy.uniform_action(stream) for _ in rows])
        return policy.unscale_action(unit), unit

    def _store_transition(self, *args: Any, **kwargs: Any) -> None:
        self._collector.store(self)

    def _admit_step(self) -> None:
        """Let the agent see the oldest step that waits."""
        self._progress.admit_step()
        self.replay_buffer.waiting = self._progress.waiting
        self._track_units(self.replay_buffer, 1)
        self._update_progress()

    def _before_save(self) -> None:
        # `CheckpointCallback` saves before SB3 has stored the step.
        self._collector.store(self)

    def _on_step(self) -> None:
        progress = self._progress
        if progress.online_step >= 0 and progress.initial_rows >= LEAST_UNIT_ROWS:
            self._fit_units()
        with naming_step(progress.steps):
            if self._interleaving is not None and progress.online_step >= 1:
                self._interleaving.step(self, uniform=not progress.learns_at(progress.online_step))
            self._after_step()
        progress.owes_after_step = False

    @property
    def _replays(self) -> list[Replay]:
        """Those that the networks train on. The first is the present domain's, and gives the units."""
        if self._interleaving is not None:
            return [self.replay_buffer, self._interleaving.replay]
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
        if units.scaled and not units.awaits_fit and replay.paired:
            rows = replay.latest_unscaled(count)
            if units.cover(rows):
                self._validator.mark_stale()
            self._update_statistics(rows)

    def _update_statistics(self, unscaled: Transitions) -> None:
        self.policy.add_observations(self.policy.units.obs_in(unscaled.obs))
