"""Puts an agent together: its settings, networks, environments, rules and logged data."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.agents.config import AgentConfig, EnsembleSACConfig, without_fixed_options
from mcwm_agents.agents.persistence import PersistentAlgorithm
from mcwm_agents.agents.settings import BUILT_IN, as_attributes, overridden, refuse_changes
from mcwm_agents.data.datasets import DataSource, Logged, load_transitions
from mcwm_agents.data.flags import ViolationKey
from mcwm_agents.data.replay import Replay
from mcwm_agents.data.units import Units
from mcwm_agents.errors import InputError
from mcwm_agents.interaction import envs, traits, twins
from mcwm_agents.interaction.companions import Companions
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.interaction.validation import Validator
from mcwm_agents.interaction.vec_envs import Stepper
from mcwm_agents.interaction.violations import ViolationLog, ViolationSignal
from mcwm_agents.memory import require_networks
from mcwm_agents.nn.precision import Precision, resolve_precision
from mcwm_agents.sac.learner import Learner
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.schema import parse
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer

_DEFAULT = AgentConfig()


class AssembledAgent(PersistentAlgorithm):
    """Everything up to the first step. `EnsembleSAC` adds the loop, and documents the arguments."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": EnsembleSACPolicy}
    config_class: ClassVar[type[AgentConfig]] = EnsembleSACConfig
    saved: ClassVar[tuple[str, ...]] = (
        *("_streams", "_phases", "_learner", "_validator", "_violations", "replay_buffer"),
    )
    _rebuilt: ClassVar[tuple[str, ...]] = (
        *("config", "actor", "critic", "critic_target", "_dtype", "_rules", "_violated"),
        *("_companions", "_recipe", "_stepper", "_callback_locals"),
    )
    _kind = "EnsembleSAC"
    _learner_class: ClassVar[type[Learner]] = Learner

    config: AgentConfig
    policy: EnsembleSACPolicy
    replay_buffer: Replay
    observation_space: gym.spaces.Box
    action_space: gym.spaces.Box

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: envs.EnvSource | None,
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
        eval_env: envs.EnvSource | None = None,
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
        if env is None and _init_setup_model:
            raise InputError(f"{type(self).__name__} needs an env")
        self._companions = Companions()
        self._recipe = env if envs.is_recipe(env) else None
        super().__init__(
            policy,
            None if env is None else envs.open_target(env),  # type: ignore[arg-type]
            learning_rate,
            action_noise=action_noise,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=None if seed is None else int(seed),
            sde_support=False,
        )
        # Settings live as plain attributes too, where SB3 reads and saves them.
        self.__dict__.update(config.model_dump())
        self.eval_env, self.rules = eval_env, rules
        self._root_seed = secrets.randbits(32)
        # Unlike `num_timesteps`, this is never reset, so a second `learn` has no second random phase.
        self._steps = 0
        self._horizon = 1
        self._logged_rows = self._simulator_steps = 0
        # The steps taken before `env_is_simulator` was last changed that belong to the other domain.
        self._other_domain_steps = 0
        # The rows that came from earlier targets, and what the present target and validation env are like.
        self._earlier_rows = 0
        self._traits: dict[str, traits.Traits] = {}
        if _init_setup_model:
            try:
                self._setup_model()
                if target_data is not None:
                    self._add_logged(target_data)
                self._check_ready()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Close the envs that the agent opened: twins, and those given as an id or a factory."""
        try:
            self._companions.close()
        finally:
            if self.env is not None and self._recipe is not None:
                self.env.close()
            self.env = None

    @classmethod
    def _without_simulator(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """An agent that has a simulator takes these arguments before they get here."""
        unused = {"sim_env", "sim_data", "sim_steps"} - cls.config_class.model_fields.keys()
        for name in sorted(unused):
            if settings.get(name) is not None and settings[name] != 0:
                raise InputError(f"{cls.__name__} does not use {name}: leave it out")
        return {name: value for name, value in settings.items() if name not in unused}

    def _setup_model(self) -> None:
        attributes = vars(self)
        # Until `config` is back, an assignment is a plain one.
        attributes.pop("config", None)
        if attributes["scaling"] == "auto":
            attributes["scaling"] = self._scales_by_default()
        config = parse(self.config_class, {name: attributes[name] for name in self.config_class.model_fields})
        if (changes := attributes.pop("_changes", None)) is not None:
            self._stored_config = config
            config = overridden(config, {k: v for k, v in changes.items() if (k, v) != ("scaling", "auto")})
            refuse_changes(self._stored_config, config, BUILT_IN, "the saved networks were built with it")
        require_networks(config.model_dump(), *self._sizes)
        self._publish(config)
        self._setup_lr_schedule()
        self._streams = Streams(self._root_seed)
        self.set_random_seed(self.seed)
        self._phases = PhaseTimer()
        self._dtype = resolve_precision(config.precision, self.device)

        self._build_learner()
        self.replay_buffer = self._make_replay()
        self._validator = Validator(config.validation, config.restoration)
        self._violations = ViolationLog(self._stats_window_size)
        if self.env is None:
            self._use_rules(self.rules)
        else:
            self._stepper = Stepper(self.env)
            self._attach(self.env)

    def _scales_by_default(self) -> bool:
        """The paper's methods keep to the paper on its own tasks."""
        return self.env is None or not twins.is_paper_task(self.env)

    def _publish(self, config: AgentConfig) -> None:
        frequency = TrainFreq(config.train_freq, TrainFrequencyUnit.STEP)
        vars(self).update(as_attributes(config.model_dump()), config=config, train_freq=frequency)

    @property
    def _env_is_simulator(self) -> bool:
        return getattr(self.config, "env_is_simulator", False)

    def _make_replay(self) -> Replay:
        return Replay(self.buffer_size, self.observation_space, self.action_space, self._units, self.device)

    @property
    def _units(self) -> Units:
        return self.policy.units

    def _build_learner(self) -> None:
        spaces, scaling = (self.observation_space, self.action_space), self.config.scaling
        policy = self.policy_class(*spaces, self._streams, self._dtype, scaling=scaling, **self.policy_kwargs)
        assert isinstance(policy, EnsembleSACPolicy)
        if "policy" in vars(self):
            # The replay and the world models go on in the units that they have.
            policy.units = self._units
        self.policy = policy.to(self.device)
        self.actor, self.critic, self.critic_target = policy.actor, policy.critic, policy.critic_target
        self._learner = self._learner_class(
            policy.actor, policy.critic, policy.critic_target, self.config, self._streams["learner"]
        )

    def _attach(self, env: VecEnv) -> None:
        """Find whatever belongs with the training environment."""
        self._use_rules(envs.env_rules(env) if self.rules is None else self.rules)
        self._find_validation_env(env)

    def _find_validation_env(self, env: VecEnv) -> None:
        if self.config.validation is None:
            self._companions.drop_validation()
        else:
            self._companions.find_validation(env, self.eval_env, self._recipe, self._env_is_simulator)

    @property
    def _eval_env(self) -> gym.Env | None:
        return self._companions.validation

    @property
    def _simulator(self) -> gym.Env | None:
        return self._companions.simulator

    @property
    def _target_rows(self) -> int:
        """How many rows the present target has given, logged ones included."""
        return self._logged_rows + self._steps - self._earlier_rows

    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        super().load_replay_buffer(*args, **kwargs)
        if isinstance(loaded := self.replay_buffer, Replay):
            self.replay_buffer = self._make_replay().resized(loaded.buffer_size)
            self.replay_buffer.load_state_dict(loaded.state_dict())

    def _use_rules(self, source: object) -> None:
        self._rules = Rules._checked(source, *self._sizes)
        self._violated = ViolationSignal(self.config.violation_key, self._rules.violation)

    @property
    def _sizes(self) -> tuple[int, int]:
        return gym.spaces.flatdim(self.observation_space), gym.spaces.flatdim(self.action_space)

    def _load_rows(self, source: DataSource, role: str, violation_key: ViolationKey = False) -> Logged:
        spaces = self.observation_space, self.action_space
        return load_transitions(source, role, self.device, self._units.dtype, *spaces, violation_key)

    def _add_logged(self, source: DataSource) -> None:
        rows, has_signal = self._load_rows(source, "target_data", self.config.violation_key)
        if len(rows) >= self.buffer_size:
            raise InputError(f"target_data has {len(rows):,} rows: raise buffer_size above that")
        if self._env_is_simulator:
            raise InputError("an agent that trains in the simulator takes no target_data")
        rule = None if self.config.violation_key else self._rules.violation
        if rule is not None and not has_signal:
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
        self._companions.recheck(self.env)
        self._check_inputs()
        if self.config.validation is not None and self._eval_env is None:
            # An edit that stood in the way may have been undone.
            self._find_validation_env(self.env)
            self._companions.require_validation(self.env)

    def _check_inputs(self) -> None:
        """An agent's own part of `_check_ready`."""

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's own streams and its environment. The global generators are left alone."""
        if seed is not None:
            vars(self)["seed"] = self._root_seed = int(seed)
            self._streams.reseed(self._root_seed)
            self.action_space.seed(self._streams.seed("action space"))
            if self.env is not None:
                self.env.seed(self._streams.seed(f"target from step {self._steps}"))
