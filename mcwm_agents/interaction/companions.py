"""The envs that an agent uses beside its target. Each is the user's own, or a twin of a task of the suite."""

import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from mcwm_agents.errors import InputError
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
        found = make_simulator(str(source)) if by_id else open_env(source, self.role)
        if wrappers.layers(found)[-1] is wrappers.layers(target)[-1]:
            raise InputError(f"{self.role} is the training environment itself: pass a separate instance")
        env = found if isinstance(found, gym.Env) else _single(found)
        if is_recipe(source):
            self._close = weakref.finalize(self, env.close)
        if isinstance(found, VecEnv):
            check_target(found)
        check_companion(env, self.role, target)
        self.env = env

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
    def __init__(self, source: EnvSource | None) -> None:
        super().__init__("eval_env", source)

    @property
    def is_copy(self) -> bool:
        """Whether it was opened from the training env's own id or factory."""
        return self.env is not None and self.source is None and not self.is_twin

    def find(self, target: VecEnv, recipe: EnvSource | None, in_simulator: bool) -> None:
        """`recipe` is the id or the factory that the training env came from, if it came from one."""
        self.close()
        if self.source is not None:
            self.open(self.source, target)
        elif twins.is_task(target) and twins.obstacle(target) is None:
            if not in_simulator or twins.brings_simulator(target):
                self.open_twin(target, "target" if in_simulator else target.get_attr("domain")[0])
        # A copy of a simulator would be no target to validate on.
        elif recipe is not None and not in_simulator:
            self.open(recipe, target)

    def follow_edits(self, target: VecEnv) -> bool:
        """Gives a twin the latest edits to the task's model, and says whether there were any."""
        return self.env is not None and self.is_twin and twins.copy_physics(target, self.env)


def _single(venv: VecEnv) -> gym.Env:
    return venv.envs[0] if type(venv) is DummyVecEnv and venv.num_envs == 1 else SingleEnv(venv)
