"""Adapters around SB3's VecEnv, whose automatic reset hides the end of an episode."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


class WholeSteps(VecEnvWrapper):
    """Steps a one-env VecEnv so that an episode's last step survives the reset that follows it.

    In SB3's own step, that reset overwrites the last observation of an env that reuses its array, and an
    error in it discards the step. Here the error is raised at the next step.
    """

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.failed_reset: Exception | None = None

    def reset(self) -> VecEnvObs:
        self.failed_reset = None
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        error, self.failed_reset = self.failed_reset, None
        if error is not None:
            raise error
        self._action = actions[0]

    def step_wait(self) -> VecEnvStepReturn:
        obs, reward, terminated, truncated, info = self.venv.env_method("step", self._action)[0]
        obs, info = np.array(obs), deepcopy(info)
        rewards = np.array(reward, dtype=np.float32).reshape(1)
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            info["terminal_observation"] = obs
            try:
                obs, reset_info = self.venv.env_method("reset")[0]
                self.venv.reset_infos = [reset_info]
            except Exception as error:
                self.failed_reset = error
        space = self.observation_space
        batch = np.array(obs, dtype=space.dtype).reshape(1, *space.shape or ())
        return batch, rewards, np.array([terminated or truncated], dtype=bool), [info]


class Stepper:
    """Inserts `WholeSteps` under a user's VecEnv wrappers, only while the agent is stepping it."""

    def __init__(self, env: VecEnv) -> None:
        self._env, base = env, env
        self._last_wrapper: VecEnvWrapper | None = None
        while isinstance(base, VecEnvWrapper):
            self._last_wrapper, base = base, base.venv
        # Any other kind steps in its own way.
        self._whole = WholeSteps(base) if type(base) in (DummyVecEnv, SubprocVecEnv) else None

    def __reduce__(self) -> tuple[type, tuple[VecEnv]]:
        # A VecEnvWrapper cannot be copied, and an agent can.
        return Stepper, (self._env,)

    def forget_failure(self) -> None:
        if self._whole is not None:
            self._whole.failed_reset = None

    @contextmanager
    def stepping(self) -> Iterator[VecEnv]:
        if self._whole is None or self._last_wrapper is None:
            yield self._whole or self._env
            return
        self._last_wrapper.venv = self._whole
        try:
            yield self._env
        finally:
            self._last_wrapper.venv = self._whole.venv


class SingleEnv(gym.Env):
    """A one-env VecEnv as a Gymnasium env, for a simulator or a validation env that has VecEnv wrappers."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv, self._stepper = venv, Stepper(venv)
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.venv.seed(seed)
        self._stepper.forget_failure()
        return np.asarray(self.venv.reset())[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with self._stepper.stepping() as venv:
            obs, (reward,), (done,), (info,) = venv.step(np.asarray(action)[None])
        truncated = bool(info.get("TimeLimit.truncated"))
        last = info.get("terminal_observation", np.asarray(obs)[0])
        return last, float(reward), bool(done) and not truncated, truncated, info

    def close(self) -> None:
        self.venv.close()
