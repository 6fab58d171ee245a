"""An agent outside its training loop: how it is built, changed, saved and loaded."""

import secrets
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from mcwm_agents.agents import persistence
from mcwm_agents.agents.config import FIXED_OPTIONS, AgentConfig, parse_arguments
from mcwm_agents.agents.progress import Progress
from mcwm_agents.agents.settings import FixedOption, Input, Setting, refuse_changes
from mcwm_agents.agents.signature import by_name, document
from mcwm_agents.data.flags import ViolationKey
from mcwm_agents.data.logs.arrays import Logged
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.data.logs.sources import DataSource, load_transitions
from mcwm_agents.data.replay import COLUMNS, Replay
from mcwm_agents.errors import InputError
from mcwm_agents.interaction.envs import EnvSource, is_recipe, observation_space, open_target, require_spaces
from mcwm_agents.interaction.rules import Rules
from mcwm_agents.interaction.simulator import Simulator
from mcwm_agents.interaction.target import Target
from mcwm_agents.interaction.validation import Validator
from mcwm_agents.interaction.violations import DEFAULT_KEYS, ViolationLog
from mcwm_agents.interaction.wrappers import time_limit
from mcwm_agents.memory import require_networks
from mcwm_agents.nn.precision import require_supported, resolve_precision
from mcwm_agents.sac.policy import EnsembleSACPolicy
from mcwm_agents.saving import archive, replay_file
from mcwm_agents.saving.state import restore
from mcwm_agents.streams import Streams
from mcwm_agents.timing import PhaseTimer


class BaseAgent(OffPolicyAlgorithm):
    """SB3's off-policy algorithm, with a strict config and a file that holds only data.

    :param policy: "MlpPolicy" or "MultiInputPolicy", which are the same, or a subclass of that policy.
    :param env: the target, as an env, a VecEnv, an id or a factory.
    :param action_noise: one of SB3's, added to the policy's actions.
    :param eval_env: the target to validate on, which may be `env`. Found for an id, a factory or a task.
    :param sim_env: the simulator, as an env, an id or a factory. A task of the suite brings its own.
    :param target_data: logged target transitions, which take the place of the initial steps.
    :param trusted: let logged transitions be a pickle, which runs the code in it.
    :param rules: what is known of the task. By default the env's own `rules`, if it has any.
    :param stats_window_size: the number of training episodes that logged means are taken over.
    :param tensorboard_log: the folder for TensorBoard's files.
    :param verbose: 1 prints the logs.
    :param seed: of the agent's own random streams and its env.
    :param device: "cpu", "cuda" or "auto".
    :param cuda_graphs: on a CUDA device, keep the replay there and capture updates and fits in graphs.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": EnsembleSACPolicy}
    config_class: ClassVar[type[AgentConfig]]
    # Raised by hand whenever the agent's numbers are meant to change. See docs/contributing.md.
    results_version: ClassVar[int] = 1

    config: AgentConfig
    policy: EnsembleSACPolicy
    replay_buffer: Replay
    action_space: gym.spaces.Box

    # An agent that takes `sim_env` sets this before it calls this constructor.
    _simulator: Simulator | None = None
    # The names of the user's code that was missing from the file that this agent came from.
    _left_out: Sequence[str] = ()
    _is_built = False
    # Like the device, these are not saved.
    cuda_graphs = _trusts_logs = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in cls.config_class.model_fields:
            setattr(cls, name, Setting(name))
        for name in FIXED_OPTIONS:
            setattr(cls, name, FixedOption(name))
        document(cls, BaseAgent)

    def __init__(
        self,
        policy: str | type[EnsembleSACPolicy],
        env: EnvSource | None,
        *args: Any,
        eval_env: EnvSource | None = None,
        target_data: DataSource | None = None,
        trusted: bool = False,
        rules: Rules | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        cuda_graphs: bool = False,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        require_supported(device)
        settings = by_name(args, settings) | ({} if target_data is None else {"initial_steps": 0})
        action_noise = settings.pop("action_noise", None)
        config = parse_arguments(type(self).__name__, self.config_class, settings)
        own_policy = self.policy_aliases["MlpPolicy"]
        chosen = own_policy if policy in ("MlpPolicy", "MultiInputPolicy") else policy
        if not (isinstance(chosen, type) and issubclass(chosen, own_policy)):
            raise InputError(f"policy {policy!r} is not supported: use 'MlpPolicy'")
        if seed is not None and not isinstance(seed, int | np.integer):
            raise InputError(f"seed: expected an integer, got {seed!r}")
        if env is None and _init_setup_model:
            raise InputError(f"{type(self).__name__} needs an env")
        self._streams = Streams(secrets.randbits(32) if seed is None else int(seed))
        self._timer, self._progress = PhaseTimer(), Progress(config)
        self._target = Target(config, eval_env, rules)
        super().__init__(
            chosen,
            None if env is None else self._open_env(env),  # type: ignore[arg-type]
            config.learning_rate,
            action_noise=action_noise,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=None if seed is None else int(seed),
            sde_support=False,
            support_multi_env=True,
        )
        self.config, self.cuda_graphs, self._trusts_logs = config, cuda_graphs, trusted
        self.n_envs = 1
        if self.env is not None:
            self.n_envs, self.observation_space = self.env.num_envs, observation_space(self.env)
        self._target.recipe = env if is_recipe(env) else None
        if _init_setup_model:
            try:
                self._setup_model()
                if target_data is not None:
                    self._add_logged(target_data)
                self._check_ready()
            except BaseException:
                self.close()
                raise

    def _open_env(self, source: EnvSource) -> VecEnv:
        return open_target(source)

    def _setup_model(self) -> None:
        """Build the components. `load` calls this too, and then restores those in `_components`."""
        config = self.config
        self._resolve_auto_settings()
        require_networks(config.model_dump(), *self._sizes)
        self._seed_env()
        self.policy = self._make_policy()
        self.replay_buffer = self._make_replay()
        self._validator, self._violations = Validator(config), ViolationLog(self._stats_window_size)
        self._attach()
        self._is_built = True

    def _components(self) -> dict[str, Any]:
        """Everything that training changes besides the policy, by its key in the model file."""
        return {
            "streams": self._streams,
            "timer": self._timer,
            "progress": self._progress,
            "target": self._target,
            "simulator": self._simulator,
            "replay_buffer": self.replay_buffer,
            "validator": self._validator,
            "violations": self._violations,
            "env_normalisation": self.policy.env_normalisation,
        }

    def _resolve_auto_settings(self) -> None:
        """Decide those that shape the networks, so that a saved agent keeps them."""
        if self.config.scaling == "auto":
            self.config.assign({"scaling": self.env is None or not self.config.keeps_units_of(self.env)})

    def _make_policy(self) -> EnsembleSACPolicy:
        dtype, spaces = (
            resolve_precision(self.config.precision, self.device),
            (self.observation_space, self.action_space),
        )
        policy = self.policy_class(
            *spaces, self._streams, dtype, scaling=self.config.scaling, **self.policy_kwargs
        )
        cast(EnsembleSACPolicy, policy).env_normalisation.follow(self._vec_normalize_env)
        return cast(EnsembleSACPolicy, policy).to(self.device)

    def _make_replay(self) -> Replay:
        return Replay(
            self.buffer_size, self.observation_space, self.action_space, self.policy.units, self.device
        )

    @property
    def _sizes(self) -> tuple[int, int]:
        return gym.spaces.flatdim(self.observation_space), gym.spaces.flatdim(self.action_space)

    def _attach(self) -> None:
        self._target.attach(*self._sizes)
        if self._simulator is not None and self.env is not None:
            self._simulator.find(self.env)

    def _load_rows(self, source: DataSource, role: str, violation_key: ViolationKey = False) -> Logged:
        spaces = self.observation_space, self.action_space
        wanted = Expected(
            *spaces,
            self._target.names,
            None if self.env is None else time_limit(self.env),
            violation_key,
            self._trusts_logs,
        )
        return load_transitions(source, role, self.device, self.policy.units.dtype, wanted)

    def _add_logged(self, source: DataSource) -> None:
        rows, unpaired, has_signal = self._load_rows(source, "target_data", self.config.violation_key)
        if (count := len(rows) + len(unpaired)) >= self.buffer_size:
            raise InputError(f"target_data has {count:,} rows: raise buffer_size above that")
        if self.config.trains_in_simulator:
            raise InputError("an agent that trains in the simulator takes no target_data")
        rule = None if self.config.violation_key else self._target.rules.violation
        if rule is not None and not has_signal:
            rows.violation.copy_(torch.as_tensor(rule(rows.next_obs.cpu().numpy())).bool())
        # In front, so that the rows which a model may learn from lie together.
        self.replay_buffer.add_rows(unpaired)
        self.replay_buffer.add_rows(rows)
        self._progress.logged_rows, self._progress.unpaired_rows = len(rows), len(unpaired)
        self._mark_replay()

    def _mark_replay(self) -> None:
        """Tell the replay which of its rows are which."""
        progress, replay = self._progress, self.replay_buffer
        replay.current_rows = progress.target_rows + progress.waiting if progress.earlier_rows else None
        replay.paired_rows = progress.logged_rows + progress.taken if progress.unpaired_rows else None
        replay.waiting, replay.stride = progress.waiting, self.n_envs

    def _check_ready(self) -> None:
        """Refuse to start what could not be finished, before a real step is spent."""
        progress = self._progress
        if self.env is None:
            raise InputError("learning needs an environment: pass `env` to `load`, or call `set_env`")
        if missing := persistence.missing_code(self):
            raise InputError(
                f"this agent was saved with its own {' and '.join(missing)}, and a model file holds no code: "
                f"pass {' and '.join(f'{name}=...' for name in missing)} to `load`"
            )
        if self.config.round_episodes and self.n_envs > 1:
            raise InputError(
                f"train_freq in episodes needs one env, since {self.n_envs} do not end theirs together"
            )
        if (progress.taken or progress.logged_rows) and not self.replay_buffer.size():
            raise InputError(
                "this model was saved without its replay buffer: call `load_replay_buffer` first"
            )
        if self._simulator is not None and self._simulator.is_outdated(self.env):
            self._simulator.find(self.env)
        self._check_inputs()
        self._target.require_validation()
        if self._target.was_edited():
            self._validator.mark_stale()
        self._compare_targets(same_target=True)
        self._mark_replay()

    def _check_inputs(self) -> None:
        """An agent's own part of `_check_ready`."""

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's own streams and its environment. The global generators are left alone."""
        if seed is not None:
            vars(self)["seed"] = int(seed)
            self._streams.reseed(int(seed))
            self._seed_env()

    def _seed_env(self) -> None:
        if self.seed is not None:
            self.action_space.seed(self._streams.seed("action space"))
            if self.env is not None:
                self.env.seed(self._streams.seed(f"target from step {self._progress.taken}"))

    def close(self) -> None:
        """Close the envs that the agent opened: twins, and those given as an id or a factory."""
        try:
            self._target.close()
        finally:
            if self._simulator is not None:
                self._simulator.close()

    # Changing an agent that exists.

    eval_env = Input("_target.validation", "source")
    rules = Input("_target", "given_rules")
    sim_env = Input("_simulator", "source")

    @property
    def env(self) -> VecEnv | None:
        return self._target.env

    @env.setter
    def env(self, env: VecEnv | None) -> None:
        self._target.use(env)

    @property
    def seed(self) -> int | None:
        return vars(self)["seed"]

    @seed.setter
    def seed(self, seed: int | None) -> None:
        vars(self)["seed"] = seed
        if self._is_built:
            self.set_random_seed(seed)

    @property
    def lr_schedule(self) -> Schedule:
        return FloatSchedule(self.config.learning_rate)

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.learning_rate = schedule

    def _setup_lr_schedule(self) -> None:
        """`lr_schedule` follows `learning_rate` by itself."""

    def _settings_changed(self, old: AgentConfig) -> None:
        """Bring up to date whatever was measured or sized under the old settings."""
        new, progress = self.config, self._progress
        if self.replay_buffer.buffer_size != new.buffer_size:
            self.replay_buffer = self.replay_buffer.resized(new.buffer_size)
            if self._simulator is not None and self._simulator.replay is not None:
                self._simulator.replay = self._simulator.replay.resized(new.buffer_size)
        if (new.validation, new.violation_key) != (old.validation, old.violation_key):
            self._validator.mark_stale()
        # Naming one of the default keys changes no flag.
        if new.violation_key != old.violation_key and (
            old.violation_key is not None or new.violation_key not in DEFAULT_KEYS
        ):
            if progress.taken:
                self._violations.forget_flags()
            self.replay_buffer.flag_by(None if new.violation_key else self._target.rules.violation)
        if new.trains_in_simulator != old.trains_in_simulator:
            progress.other_domain_steps = progress.taken - progress.other_domain_steps

    def _spent_settings(self) -> tuple[str, ...]:
        """Patterns for the settings that the agent will never read again."""
        return ()

    def set_env(
        self,
        env: EnvSource,
        force_reset: bool = True,
        *,
        eval_env: EnvSource | None = None,
        same_target: bool | None = None,
    ) -> None:
        """Go on in `env`. `eval_env` and `same_target` are as for `load`."""
        venv = self._open_env(env)
        require_spaces(venv, self.observation_space, self.action_space)
        if force_reset or venv.num_envs != self.n_envs:
            self._last_obs = None
        self.env, self.n_envs, self._vec_normalize_env = venv, venv.num_envs, unwrap_vec_normalize(venv)
        self.policy.env_normalisation.follow(self._vec_normalize_env)
        # The old validation env stood for the old target.
        self._target.validation.source, self._target.recipe = eval_env, env if is_recipe(env) else None
        self._attach()
        self._compare_targets(same_target)

    def _compare_targets(self, same_target: bool | None) -> None:
        """Nothing that was measured on one target may judge another."""
        differs = self._target.update_traits()
        if not self._progress.taken:
            return
        if same_target is None and differs.get("env"):
            warnings.warn(
                f"this env differs in its {differs['env']} from the one trained on, so the old target's rows "
                "and validation are set aside: if it is the same target, pass same_target=True",
                stacklevel=3,
            )
        if same_target is False or (same_target is None and differs.get("env")):
            self._begin_target()
        elif differs.get("eval_env") and not differs.get("env"):
            self._validator.forget(self._progress.online_step)

    def _begin_target(self) -> None:
        """Keep what was learned, and drop what was measured. The old rows stay stored, and are not drawn."""
        progress = self._progress
        progress.earlier_rows = progress.logged_rows + progress.taken
        progress.forget_owed_work()
        self._validator.forget(progress.online_step)
        self._violations = ViolationLog(self._stats_window_size, self._violations.count)
        self._last_obs = self.ep_info_buffer = None

    # Saving and loading.

    def save(
        self,
        path: archive.Location,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write the agent with its replay, atomically. `exclude=["replay_buffer"]` makes the file smaller."""
        self._before_save()
        self._target.drop_changing_traits()
        persistence.save(self, path, set(exclude or ()) - set(include or ()))

    def _before_save(self) -> None:
        """Bring the state up to date, since `save` may be called in the middle of a step."""

    @classmethod
    def load(
        cls,
        path: archive.Location,
        env: EnvSource | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        same_target: bool | None = None,
        trusted: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Open a saved agent, and run no code from the file. Each of `kwargs` works, or is refused.

        :param same_target: whether `env` is the target that the agent was trained on. By default that is
            judged from the env's class, its arguments and its MuJoCo model.
        :param trusted: run the code in a file of format 1, in place of passing it again, or in `sim_data`.
        :param kwargs: settings to change, and inputs such as `rules`, `candidates` and `sim_env`.
        """
        require_supported(device)
        if print_system_info:
            persistence.print_systems(cls, path)
        agent = persistence.load(
            cls, path, env, get_device(device), custom_objects or {}, kwargs, same_target, trusted
        )
        # Only a normalised observation is saved, and it cannot be gone on from.
        if env is not None and (force_reset or agent._vec_normalize_env is not None or agent.n_envs > 1):
            agent._last_obs = None
        return agent

    def _finish_loading(self, stored: AgentConfig, same_target: bool | None) -> None:
        self._seed_env()
        if self.env is not None:
            self.policy.env_normalisation.follow(self._vec_normalize_env)
        self._mark_replay()
        self._settings_changed(stored)
        self._compare_targets(same_target)
        if 0 < self._progress.taken >= min(stored.initial_steps, self.config.initial_steps):
            refuse_changes(stored, self.config, ["initial_steps"], "the initial phase is over")
        refuse_changes(stored, self.config, self._spent_settings(), "the work that it governs is done")

    def save_replay_buffer(self, path: archive.Location) -> None:
        replay_file.write(path, self.replay_buffer.state_dict())

    def load_replay_buffer(self, path: archive.Location, truncate_last_traj: bool = True) -> None:
        """Read a file from `save_replay_buffer`, without running code from it."""
        state = replay_file.read(path, COLUMNS)
        self.buffer_size = max(self.buffer_size, len(state["rewards"]))
        restore(self.replay_buffer, state, "replay buffer")
