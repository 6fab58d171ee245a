"""Opens a run's envs, and notes the user's files that went into them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from mcwm_agents.errors import InputError
from mcwm_agents.interaction import twins, wrappers
from mcwm_agents.interaction.companions import may_be_unique, second_instance
from mcwm_agents.interaction.envs import is_task_id, make_env, make_simulator, monitored
from mcwm_agents.registry import constructor_parameters
from mcwm_agents.schema import merge
from mcwm_agents.zoo import inputs
from mcwm_agents.zoo.run import rl_zoo_format
from mcwm_agents.zoo.run.config import DATA_KEYS, RunConfig
from mcwm_envs import ALL_IDS
from mcwm_envs.task import Task


def make_target(config: RunConfig, **kwargs: object) -> gym.Env:
    return _wrapped(config, make_env(config.env, **config.env_kwargs | kwargs))


def has_left_simulator(hyperparams: Mapping[str, Any]) -> bool:
    """Whether a `pretrained` file does all that the simulator would."""
    return bool(hyperparams.get("pretrained") and not hyperparams.get("calibrate"))


def _wrapped(config: RunConfig, env: gym.Env) -> gym.Env:
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        env = rl_zoo_format.wrapped(env, config.env_wrapper, config.frame_stack)
        on_failure.pop_all()
    return env


class RunEnvs:
    """Each env is opened when it is first used, and all are closed together."""

    def __init__(self, config: RunConfig) -> None:
        self._config, self._opened = config, ExitStack()
        self.files: dict[str, set[Path]] = {}

    @cached_property
    def target(self) -> gym.Env:
        return self._open("env", self._config.env, partial(make_target, self._config))

    @cached_property
    def validation(self) -> gym.Env:
        """A second target, or the training one if there can be no other."""
        second = second_instance(partial(make_target, self._config), self.target, self._by_episode)
        return self.target if second is None else self._opened.enter_context(second)

    @property
    def _by_episode(self) -> bool:
        frequency = self._config.hyperparams.get("train_freq")
        return isinstance(frequency, list | tuple) and "episode" in frequency

    def for_test(self) -> gym.Env:
        """A new target, once all the others are closed. One that is unique stays open, and serves again."""
        if vars(self).get("validation") is self.target or may_be_unique(self.target, self._by_episode):
            return self.target
        self.close()
        return self._opened.enter_context(make_target(self._config))

    def for_training(self, in_simulator: bool = False) -> gym.Env | VecEnv | None:
        """The env that the algorithm steps, or `n_envs` of them."""
        first, count = self.simulator if in_simulator else self.target, self._config.n_envs
        if first is None or count == 1:
            return first
        if may_be_unique(first, by_episode=False):
            raise InputError("the env can have one instance, so it cannot take n_envs")
        make = (
            self._open_simulator
            if in_simulator
            else lambda: self._opened.enter_context(make_target(self._config))
        )
        members = [first, *(make() for _ in range(count - 1))]
        return DummyVecEnv([partial(monitored, env) for env in members if env is not None])

    @cached_property
    def simulator(self) -> gym.Env | None:
        """The env of `--sim-env`, or else the simulator that the target's id and arguments give, if any."""
        return self._open_simulator()

    def _open_simulator(self) -> gym.Env | None:
        config = self._config
        if config.sim_env is not None:
            name, kwargs = config.sim_env, config.sim_env_kwargs
        elif config.sim_env_kwargs or is_task_id(config.env):
            inherited = {
                name: value
                for name, value in config.env_kwargs.items()
                if name not in ("domain", "randomize")
            }
            name, kwargs = config.env, merge(inherited, config.sim_env_kwargs)
        else:
            has_twin = isinstance(self.target.unwrapped, Task) and twins.brings_simulator(
                task := DummyVecEnv([lambda: self.target])
            )
            return self._opened.enter_context(twins.twin(task, "simulator")) if has_twin else None
        return self._open("sim_env", name, lambda: _wrapped(config, make_simulator(name, **kwargs)))

    def inputs_for(self, cls: type) -> dict[str, Any]:
        """The simulator and the logged data, for an algorithm whose constructor names them."""
        config = self._config
        given = {name: getattr(config, name) for name in DATA_KEYS if name in constructor_parameters(cls)}
        named = config.sim_env is not None or config.sim_env_kwargs
        if "sim_env" in constructor_parameters(cls) and (
            named or not (config.sim_data or has_left_simulator(config.hyperparams))
        ):
            given["sim_env"] = self.simulator
        return {name: value for name, value in given.items() if value is not None}

    def close(self) -> None:
        self._opened.close()

    def _open(self, role: str, env_id: str, make: Callable[[], gym.Env]) -> gym.Env:
        # Behind a module of the user's, even a task of the suite may have been changed.
        if env_id in ALL_IDS and not self._config.env_wrapper:
            return self._opened.enter_context(make())
        with inputs.recording() as read:
            env = self._opened.enter_context(make())
        self.files[role] = read | inputs.files_of(_modules(env_id, env))
        for statistics in wrappers.running_statistics(env):
            if not statistics.frozen:
                raise InputError(
                    f"{env_id} is wrapped in {statistics.wrapper}, whose running statistics would differ "
                    "between training, validation and the test: remove it. Our agents scale by themselves, "
                    "and others take `normalize: true`"
                )
        return env


def _modules(env_id: str, env: gym.Env) -> Iterator[str]:
    """Name the modules that register the env, make it, and define its classes."""
    if ":" in env_id:
        yield env_id.partition(":")[0]
    if entry_point := env.unwrapped.spec and env.unwrapped.spec.entry_point:
        factory = getattr(entry_point, "func", entry_point)
        yield factory.partition(":")[0] if isinstance(factory, str) else factory.__module__
    yield from (owner.__module__ for layer in wrappers.layers(env) for owner in type(layer).__mro__)
