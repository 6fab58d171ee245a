"""EnsembleSAC: the paper's SAC backbone and step protocol, wired into SB3's off-policy loop."""

import math
import secrets
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self, cast

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, Schedule
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents import episodes, pair
from mcwm_agents.config import BackboneConfig, Precision, SACConfig, without_fixed_options
from mcwm_agents.datasets import DataSource, load_transitions
from mcwm_agents.errors import InputError, TrainingError, naming_step
from mcwm_agents.learner import Learner
from mcwm_agents.persistence import PersistentAlgorithm
from mcwm_agents.phases import Phases
from mcwm_agents.policy import EnsembleSACPolicy
from mcwm_agents.precision import emulates, resolve_precision
from mcwm_agents.replay import Replay
from mcwm_agents.rules import Rules
from mcwm_agents.settings import parse
from mcwm_agents.streams import Streams
from mcwm_agents.transitions import Transitions
from mcwm_agents.validation import Validator
from mcwm_agents.violations import ViolationLog, ViolationSignal

_DEFAULT = BackboneConfig()


class EnsembleSAC(PersistentAlgorithm):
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

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": EnsembleSACPolicy}
    config_class: ClassVar[type[BackboneConfig]] = SACConfig
    saved: ClassVar[tuple[str, ...]] = (
        *("_streams", "_phases", "_learner", "_validator", "_violations", "replay_buffer"),
    )
    _rebuilt: ClassVar[tuple[str, ...]] = (
        *("config", "actor", "critic", "critic_target", "_dtype", "_eval_env", "_rules", "_violated"),
    )
    _kind = "EnsembleSAC"

    policy: EnsembleSACPolicy
    replay_buffer: Replay
    observation_space: gym.spaces.Box
    action_space: gym.spaces.Box

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: pair.EnvSource | None,
        learning_rate: float | Schedule = _DEFAULT.learning_rate,
        buffer_size: int = _DEFAULT.buffer_size,
        learning_starts: int = _DEFAULT.learning_starts,
        batch_size: int = _DEFAULT.batch_size,
        tau: float = _DEFAULT.tau,
        gamma: float = _DEFAULT.gamma,
        train_freq: int | tuple[int, str] = _DEFAULT.train_freq,
        gradient_steps: int = _DEFAULT.gradient_steps,
        action_noise: ActionNoise | None = None,
        *,
        initial_steps: int = _DEFAULT.initial_steps,
        eval_env: pair.EnvSource | None = None,
        target_data: DataSource | None = None,
        rules: Rules | None = None,
        budget: int | None = _DEFAULT.budget,
        precision: Precision = _DEFAULT.precision,
        policy_kwargs: Mapping[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        config = parse(
            self.config_class,
            {
                "learning_rate": learning_rate,
                "buffer_size": buffer_size,
                "learning_starts": learning_starts,
                "batch_size": batch_size,
                "tau": tau,
                "gamma": gamma,
                "train_freq": train_freq,
                "gradient_steps": gradient_steps,
                "initial_steps": initial_steps if target_data is None else 0,
                "budget": budget,
                "precision": precision,
                "policy_kwargs": policy_kwargs or {},
                **without_fixed_options(self._without_simulator(settings)),
            },
        )
        if policy != "MlpPolicy" and not (isinstance(policy, type) and issubclass(policy, EnsembleSACPolicy)):
            raise InputError(f"policy {policy!r} is not supported: use 'MlpPolicy'")
        if seed is not None and not isinstance(seed, int | np.integer):
            raise InputError(f"seed: expected an integer, got {seed!r}")
        given_eval_env = eval_env
        env, eval_env = pair.open_target(env, eval_env)
        if env is None and _init_setup_model:
            raise InputError(f"{type(self).__name__} needs an env")
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            action_noise=action_noise,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=None if seed is None else int(seed),
            sde_support=False,
        )
        # Settings live as plain attributes, where SB3 saves them and `load` overrides them.
        self.__dict__.update(config.model_dump())
        self.eval_env = given_eval_env if self._env_is_simulator else eval_env
        self.rules = rules
        self._root_seed = secrets.randbits(32)
        # Unlike `num_timesteps`, this is never reset, so a second `learn` has no second random phase.
        self._steps = 0
        self._horizon = 1
        self._logged_rows = self._simulator_steps = 0
        if _init_setup_model:
            self._setup_model()
            if target_data is not None:
                self._add_logged(self._load_rows(target_data, "target_data"))
            self._check_ready()

    @classmethod
    def _without_simulator(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """An agent that has a simulator takes these arguments before they get here."""
        unused = {"sim_env", "sim_data", "sim_steps"} - cls.config_class.model_fields.keys()
        for name in sorted(unused):
            if settings.get(name) is not None and settings[name] != 0:
                raise InputError(f"{cls.__name__} does not use {name}: leave it out")
        return {name: value for name, value in settings.items() if name not in unused}

    def _setup_model(self) -> None:
        settings = {name: getattr(self, name) for name in self.config_class.model_fields}
        self.config = parse(self.config_class, settings)
        self.__dict__.update(self.config.model_dump())
        self._setup_lr_schedule()
        self._convert_train_freq()
        self._streams = Streams(self._root_seed)
        self.set_random_seed(self.seed)
        self._phases = Phases()
        self._dtype = resolve_precision(self.config.precision, self.device)

        spaces = self.observation_space, self.action_space
        self.replay_buffer = Replay(self.buffer_size, *spaces, self.device)
        policy = self.policy_class(*spaces, self._streams, self._dtype, **self.policy_kwargs)
        assert isinstance(policy, EnsembleSACPolicy)
        self.policy = policy.to(self.device)
        self.actor, self.critic, self.critic_target = policy.actor, policy.critic, policy.critic_target
        self._learner = Learner(
            policy.actor, policy.critic, policy.critic_target, self.config, self._streams["learner"]
        )
        validation = self.config.validation
        self._validator = None if validation is None else Validator(validation, self.config.restoration)
        self._violations = ViolationLog(self._stats_window_size)
        self._eval_env: gym.Env | None = None
        self._use_rules(self.rules)
        if self.env is not None:
            self._attach(self.env)

    def _attach(self, env: VecEnv) -> None:
        """Find whatever belongs with the training environment."""
        self._use_rules(pair.env_rules(env) if self.rules is None else self.rules)
        if self._validator is not None and self.eval_env is not None:
            self._eval_env = pair.open_companion(self.eval_env, "eval_env", env)
        elif self._validator is not None:
            self._eval_env = pair.target_twin(env, **({"domain": "target"} if self._env_is_simulator else {}))

    def _use_rules(self, source: object) -> None:
        self._rules = Rules._checked(source, *self._sizes)
        self._violated = ViolationSignal(self.config.violation_key, self._rules.violation)

    @property
    def _sizes(self) -> tuple[int, int]:
        return gym.spaces.flatdim(self.observation_space), gym.spaces.flatdim(self.action_space)

    def _load_rows(self, source: DataSource, role: str) -> Transitions:
        return load_transitions(source, role, self.device, self.observation_space, self.action_space)

    def _add_logged(self, rows: Transitions) -> None:
        if len(rows) >= self.buffer_size:
            raise InputError(f"target_data has {len(rows):,} rows: raise buffer_size above that")
        if self._env_is_simulator:
            raise InputError("an agent that trains in the simulator takes no target_data")
        if (
            self._rules.violation is not None
            and self.config.violation_key is None
            and not rows.violation.any()
        ):
            flags = self._rules.violation(rows.next_obs.cpu().numpy())
            rows.violation.copy_(torch.as_tensor(flags).bool())
        self.replay_buffer.add_rows(rows)
        self._logged_rows = len(rows)

    def _check_ready(self) -> None:
        """Refuse to start what could not be finished, before a real step is spent."""
        if self.env is None:
            raise InputError("learning needs an environment: pass `env` to `load`, or call `set_env`")
        if not isinstance(self.replay_buffer, Replay):
            raise InputError("the loaded replay buffer was not saved by an MC-WM agent")
        if self._steps and not self.replay_buffer.size():
            raise InputError(
                "this model was saved without its replay buffer: call `load_replay_buffer` first"
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        pair.check_target(env)
        super().set_env(env if isinstance(env, VecEnv) else pair.guarded(env), force_reset)
        assert self.env is not None
        # The old validation env stood for the old target.
        self.eval_env = None
        self._attach(self.env)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's own streams and its environment. The global generators are left alone."""
        if seed is not None:
            self.seed = self._root_seed = int(seed)
            self._streams.reseed(self._root_seed)
            self.action_space.seed(self._streams.seed("action space"))
            if self.env is not None:
                self.env.seed(self._streams.seed(f"target from step {self._steps}"))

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
        if self._learns_at(step):
            obs = torch.as_tensor(self._last_obs, dtype=torch.float32, device=self.device).reshape(1, -1)
            unit = self.policy.actor.act(obs, self._streams["exploration"]).cpu().numpy()
            unit = unit.reshape(1, *self.action_space.shape)
            if action_noise is not None:
                unit = np.clip(unit + action_noise(), -1, 1)
        else:
            stream = self._streams["initial actions" if step < 1 else "warm-up actions"]
            unit = (2 * torch.rand(1, *self.action_space.shape, generator=stream) - 1).numpy()
        return self.policy.unscale_action(unit), unit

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
        self._violations.add(flag, bool(dones[0]))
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
                    self._update(self.replay_buffer.draw(batch_size, self._streams["replay"]))
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/reward_scale", math.sqrt(self._learner.reward_scale.variance))
        validated = self._validate_if_due()
        if validated or self._online_step % self.config.log_every < self.config.train_freq:
            self.dump_logs()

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
        self._record("validation", validator.curve[-1])
        if self._online_step >= self._horizon and self.num_timesteps >= self._total_timesteps:
            validator.restore(self.actor)
        return True

    def _record_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise TrainingError(f"training diverged at step {self._steps:,}: {name} is {value}")
        self.logger.record_mean(name, value)

    def _record(self, group: str, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                self.logger.record(f"{group}/{name}", value)

    def dump_logs(self) -> None:
        self._record("rollout", {"ep_violations_mean": self._violations.mean})
        super().dump_logs()
