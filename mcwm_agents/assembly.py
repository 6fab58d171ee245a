"""Puts an agent together: its settings, networks, environments, rules and logged data."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents import pair
from mcwm_agents.config import BackboneConfig, Precision, SACConfig, without_fixed_options
from mcwm_agents.datasets import DataSource, load_transitions
from mcwm_agents.errors import InputError
from mcwm_agents.learner import Learner
from mcwm_agents.memory import require_networks
from mcwm_agents.persistence import PersistentAlgorithm
from mcwm_agents.phases import Phases
from mcwm_agents.policy import EnsembleSACPolicy
from mcwm_agents.precision import resolve_precision
from mcwm_agents.replay import Replay
from mcwm_agents.rules import Rules
from mcwm_agents.settings import parse
from mcwm_agents.streams import Streams
from mcwm_agents.transitions import Transitions
from mcwm_agents.validation import Validator
from mcwm_agents.violations import ViolationLog, ViolationSignal

_DEFAULT = BackboneConfig()


class AssembledAgent(PersistentAlgorithm):
    """Everything up to the first step. `EnsembleSAC` adds the loop, and documents the arguments."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": EnsembleSACPolicy}
    config_class: ClassVar[type[BackboneConfig]] = SACConfig
    saved: ClassVar[tuple[str, ...]] = (
        *("_streams", "_phases", "_learner", "_validator", "_violations", "replay_buffer"),
    )
    _rebuilt: ClassVar[tuple[str, ...]] = (
        *("config", "actor", "critic", "critic_target", "_dtype", "_eval_env", "_rules", "_violated"),
    )
    _kind = "EnsembleSAC"
    _learner_class: ClassVar[type[Learner]] = Learner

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
        own_policy = self.policy_aliases["MlpPolicy"]
        if policy != "MlpPolicy" and not (isinstance(policy, type) and issubclass(policy, own_policy)):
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
        require_networks(self.config.model_dump(), *self._sizes)
        self._setup_lr_schedule()
        self._convert_train_freq()
        self._streams = Streams(self._root_seed)
        self.set_random_seed(self.seed)
        self._phases = Phases()
        self._dtype = resolve_precision(self.config.precision, self.device)

        self.replay_buffer = self._make_replay()
        self._build_learner()
        validation = self.config.validation
        self._validator = None if validation is None else Validator(validation, self.config.restoration)
        self._violations = ViolationLog(self._stats_window_size)
        self._eval_env: gym.Env | None = None
        if self.env is None:
            self._use_rules(self.rules)
        else:
            self._attach(self.env)

    def _make_replay(self) -> Replay:
        return Replay(self.buffer_size, self.observation_space, self.action_space, self.device)

    def _build_learner(self) -> None:
        spaces = self.observation_space, self.action_space
        policy = self.policy_class(*spaces, self._streams, self._dtype, **self.policy_kwargs)
        assert isinstance(policy, EnsembleSACPolicy)
        self.policy = policy.to(self.device)
        self.actor, self.critic, self.critic_target = policy.actor, policy.critic, policy.critic_target
        self._learner = self._learner_class(
            policy.actor, policy.critic, policy.critic_target, self.config, self._streams["learner"]
        )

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
        rule = self._rules.violation if self.config.violation_key is None else None
        if rule is not None and not rows.violation.any():
            rows.violation.copy_(torch.as_tensor(rule(rows.next_obs.cpu().numpy())).bool())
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
        super().set_env(pair.guarded(env), force_reset)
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
