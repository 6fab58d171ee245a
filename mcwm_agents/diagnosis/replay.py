"""Sets a simulator to observed states, and steps it from there."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from mcwm_agents.data.observations import flatten
from mcwm_agents.diagnosis.sensors import Sensors
from mcwm_agents.diagnosis.steps import Steps, random_steps
from mcwm_agents.interaction.step_api import five_values

# Larger arrays among an env's attributes are taken for buffers, and not for its state.
MAX_ATTRIBUTE_SIZE = 200


class MujocoState:
    def __init__(self, core: MujocoEnv) -> None:
        self.core = core

    def read(self) -> np.ndarray:
        data = self.core.data
        return np.concatenate([data.qpos, data.qvel, data.act])

    def write(self, state: np.ndarray) -> None:
        model = self.core.model
        qpos, qvel, self.core.data.act[:] = np.split(state, [model.nq, model.nq + model.nv])
        self.core.set_state(qpos, qvel)


class AttributeState:
    """The floating-point attributes of an env that has been reset."""

    def __init__(self, core: gym.Env) -> None:
        self.core, self._size = core, 0
        self._places: dict[str, slice] = {}
        for name, value in vars(core).items():
            if _is_numbers(value):
                self._places[name] = slice(self._size, self._size + np.size(value))
                self._size += np.size(value)

    def read(self) -> np.ndarray:
        state = np.zeros(self._size)
        for name, place in self._places.items():
            # An attribute that has become something else is no state.
            with suppress(TypeError, ValueError):
                state[place] = np.ravel(getattr(self.core, name, 0.0))
        return np.where(np.isfinite(state), state, 0.0)

    def write(self, state: np.ndarray) -> None:
        changed = state != self.read()
        for name, place in self._places.items():
            if changed[place].any():
                old = getattr(self.core, name)
                new = state[place].reshape(np.shape(old))
                setattr(
                    self.core,
                    name,
                    new.astype(old.dtype) if isinstance(old, np.ndarray) else type(old)(new.tolist()),
                )


def _is_numbers(value: Any) -> bool:
    if type(value) in (list, tuple) and all(isinstance(item, float | np.floating) for item in value):
        value = np.array(value, float)
    is_float = isinstance(value, float | np.floating) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
    return is_float and 0 < np.size(value) <= MAX_ATTRIBUTE_SIZE


class EnvReplay:
    """Watches a simulator take random steps, to learn which of its state each observation shows.

    Nothing here checks that the state is the whole one. An `Examination` does.
    """

    def __init__(self, env: gym.Env, count: int, seed: int) -> None:
        self.env, core = env, env.unwrapped
        env.reset(seed=seed)
        self._state = MujocoState(core) if isinstance(core, MujocoEnv) else AttributeState(core)
        states, controls = [], []

        def watch(stepped: bool) -> None:
            states.append(self._state.read())
            if stepped and isinstance(core, MujocoEnv):
                controls.append(core.data.ctrl.copy())

        self.own = Steps.of(*zip(*random_steps(env, count, seed, "simulator", watch), strict=True))
        # Before and after each of its own steps, and MuJoCo's controls in it.
        self.states, self.next_states = np.array(states[::2]), np.array(states[1::2])
        self.controls = np.array(controls)
        self.sensors = Sensors.find(self.next_states, self.own.next_obs)
        # Steps taken in the simulator so far.
        self.steps = count

    def __call__(self, steps: Steps) -> np.ndarray:
        """The simulator's [s'; r] from each row's observation and action, without its sensors' noise."""
        env, space = self.env, self.env.action_space
        observed, states, outcomes = (
            self.sensors.states(steps.obs, np.full(self.states.shape[1], np.nan)),
            [],
            [],
        )
        for state, action in zip(observed, steps.action, strict=True):
            env.reset()
            self._state.write(np.where(np.isnan(state), self._state.read(), state))
            obs, reward, *_ = five_values(env.step(action.astype(space.dtype).reshape(space.shape)))
            states.append(self._state.read())
            outcomes.append(np.append(flatten(env.observation_space, obs), reward))
        self.steps += len(steps)
        return self.sensors.observe(np.array(states), np.array(outcomes, float))
