"""The envs that an agent uses beside its target. Each is the user's own, or a twin of a task of the suite."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.interaction import twins, wrappers
from mcwm_agents.interaction.envs import (
    EnvSource,
    check_companion,
    check_target,
    is_recipe,
    make_simulator,
    open_env,
)
from mcwm_agents.interaction.vec_envs import SingleEnv

Env = TypeVar("Env", bound=gym.Env | VecEnv)


class Companion:
    """An env with the target's spaces and none of its state. One that is opened here is closed here."""

    def __init__(self, role: str, source: EnvSource | None) -> None:
        # The name of the argument, and what the user gave for it.
        self.role, self.source = role, source
        self.env: gym.Env | None = None
        self.is_twin = False
        self._close: Callable[[], Any] | None = None

    def open(self, source: EnvSource, target: VecEnv) -> None:
        by_id = self.role == "sim_env" and isinstance(source, str)
        self._use(
            make_simulator(str(source)) if by_id else open_env(source, self.role), target, is_recipe(source)
        )

    def _use(self, found: gym.Env | VecEnv, target: VecEnv, opened: bool) -> None:
        if _is_target(found, target):
            raise InputError(f"{self.role} is the training environment itself: pass a separate instance")
        if opened:
            self._close = weakref.finalize(self, found.close)
        self.env = self._checked(found, target)

    def _checked(self, found: gym.Env | VecEnv, target: VecEnv, resets: bool = True) -> gym.Env:
        if isinstance(found, VecEnv):
            if found.num_envs != 1:
                raise InputError(f"{self.role} must hold one env, and has n_envs={found.num_envs}")
            check_target(found)
            found = found.envs[0] if type(found) is DummyVecEnv else SingleEnv(found, resets)
        check_companion(found, self.role, target)
        return found

    def open_twin(self, target: VecEnv, domain: str) -> None:
        self.env, self.is_twin = twins.twin(target, domain), True
        self._close = weakref.finalize(self, self.env.close)

    def is_outdated(self, target: VecEnv) -> bool:
        """Whether it is a twin, and the task has been edited since in a way that a twin cannot follow."""
        # A subclass of a task may change its own attributes as it runs.
        checked = self.is_twin and type(wrappers.unwrapped(target)).__module__.startswith("mcwm_envs.")
        return checked and twins.obstacle(target, for_simulator=self.role == "sim_env") is not None

    def close(self) -> None:
        close, self._close, self.env, self.is_twin = self._close, None, None, False
        if close is not None:
            close()


class ValidationEnv(Companion):
    """Unlike a simulator, this may be the training env itself."""

    is_shared = False

    def __init__(self, source: EnvSource | None) -> None:
        super().__init__("eval_env", source)

    @property
    def is_copy(self) -> bool:
        """Whether it was opened from the training env's own id or factory."""
        return self.env is not None and self.source is None and not (self.is_twin or self.is_shared)

    def _use(self, found: gym.Env | VecEnv, target: VecEnv, opened: bool) -> None:
        if not _is_target(found, target):
            super()._use(found, target, opened)
        elif target.num_envs > 1:
            raise InputError(
                "eval_env is one of the training envs, which step together: pass a separate instance"
            )
        else:
            self.env, self.is_shared = self._checked(found, target, resets=False), True

    def close(self) -> None:
        self.is_shared = False
        super().close()

    def find(self, target: VecEnv, recipe: EnvSource | None, in_simulator: bool, by_episode: bool) -> None:
        """`recipe` is the id or the factory that the training env came from, if it came from one."""
        self.close()
        if self.source is not None:
            self.open(self.source, target)
        elif twins.is_task(target) and twins.obstacle(target) is None:
            if not in_simulator or twins.brings_simulator(target):
                self.open_twin(target, "target" if in_simulator else target.get_attr("domain")[0])
        # A copy of a simulator would be no target to validate on.
        elif recipe is not None and not in_simulator:
            second = second_instance(lambda: open_env(recipe, self.role), target, by_episode)
            self._use(target if second is None else second, target, opened=True)

    def follow_edits(self, target: VecEnv) -> bool:
        """Gives a twin the latest edits to the task's model, and says whether there were any."""
        return self.env is not None and self.is_twin and twins.copy_physics(target, self.env)


def _is_target(env: gym.Env | VecEnv, target: VecEnv) -> bool:
    core, inner = wrappers.layers(env)[-1], target.unwrapped
    members = inner.envs if isinstance(inner, DummyVecEnv) else [target]
    return any(core is wrappers.layers(member)[-1] for member in members)


def may_be_unique(env: gym.Env | VecEnv, by_episode: bool) -> bool:
    """Whether no second instance should be tried. Training `by_episode` suggests hardware."""
    core = wrappers.layers(env)[-1]
    declared = bool(getattr(core, "metadata", {}).get("single_instance"))
    return declared or (by_episode and not wrappers.is_known_simulation(core))


def second_instance(make: Callable[[], Env], first: gym.Env | VecEnv, by_episode: bool) -> Env | None:
    """Another env like `first`, or None if there can be only one."""
    if may_be_unique(first, by_episode):
        return None
    if wrappers.is_known_simulation(first):
        return make()
    try:
        return make()
    except Exception as error:
        warnings.warn(
            f"a second env cannot be opened ({one_line(error)}), so validation uses the training env. "
            "Set metadata['single_instance'] on the env, and none is tried",
            stacklevel=2,
        )
        return None
