"""Adapters around SB3's VecEnv, whose automatic reset and normalisation hide what an env returned."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from mcwm_agents.data.observations import flatten
from mcwm_agents.interaction.step_api import five_values


class WholeSteps(VecEnvWrapper):
    """Steps a VecEnv so that an episode's last step survives the reset that follows it.

    In SB3's own step, that reset overwrites the last observation of an env that reuses its array, and an
    error in it discards the step. Here the error is raised at the next step.
    """

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.failed_reset: Exception | None = None
        # If False, an episode's last step returns its last observation, and the caller resets.
        self.resets = True

    def reset(self) -> VecEnvObs:
        self.failed_reset = None
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        error, self.failed_reset = self.failed_reset, None
        if error is not None:
            raise error
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        steps = [self._finish(index, result) for index, result in enumerate(self._results())]
        observations, rewards, dones, infos = zip(*steps, strict=True)
        batch = _stacked(self.observation_space, observations)
        return batch, np.concatenate(rewards), np.array(dones, dtype=bool), list(infos)

    def _results(self) -> list[Any]:
        venv = self.venv
        if not isinstance(venv, SubprocVecEnv):
            return [venv.env_method("step", action, indices=i)[0] for i, action in enumerate(self._actions)]
        # `env_method` with an action for each env would step them one after another.
        for remote, action in zip(venv.remotes, self._actions, strict=True):
            remote.send(("env_method", ("step", (action,), {})))
        return [remote.recv() for remote in venv.remotes]

    def _finish(self, index: int, result: Any) -> tuple[Any, np.ndarray, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = five_values(result)
        obs, info = _copied(obs), {key: _copied(value) for key, value in info.items()}
        rewards = np.array(reward, dtype=np.float32).reshape(1)
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            is_box = isinstance(self.observation_space, gym.spaces.Box)
            info["terminal_observation"] = np.array(obs) if is_box else obs
            try:
                if self.resets:
                    obs, reset_info = self.venv.env_method("reset", indices=index)[0]
                    infos = self.venv.reset_infos
                    self.venv.reset_infos = [*infos[:index], reset_info, *infos[index + 1 :]]
            except Exception as error:
                self.failed_reset = error
        return obs, rewards, terminated or truncated, info


def _copied(value: Any) -> Any:
    """As `deepcopy`, which would take a tenth of the time between a robot's observation and its action."""
    if isinstance(value, int | float | str | np.number | np.bool_):
        return value
    return value.copy() if isinstance(value, np.ndarray) and value.dtype != object else deepcopy(value)


def _stacked(space: gym.Space, observations: Sequence[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [obs[key] for obs in observations]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [obs[i] for obs in observations]) for i, part in enumerate(space))
    return np.array(observations, dtype=space.dtype).reshape(len(observations), *space.shape or ())


class Outcome(NamedTuple):
    """A step of each env, as flat rows in the env's own units."""

    # What the next action is chosen from. After an episode's end, that is the next one's start.
    obs: np.ndarray
    next_obs: np.ndarray
    rewards: np.ndarray


def _outcome(space: gym.Space, obs: Any, rewards: np.ndarray, _: Any, infos: Sequence[Any]) -> Outcome:
    rows = flatten(space, obs)
    ends = [info.get("terminal_observation") for info in infos]
    after = [row if end is None else flatten(space, end)[0] for row, end in zip(rows, ends, strict=True)]
    return Outcome(rows, np.array(after, dtype=rows.dtype), rewards)


class Tap(VecEnvWrapper):
    """Notes each step before VecNormalize scales and clips it."""

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self.outcome = _outcome(self.observation_space, *result)
        return result


class Stepper:
    """Inserts its adapters under a user's VecEnv wrappers, only while the agent is stepping it."""

    def __init__(self, env: VecEnv) -> None:
        self._env, base = env, env
        self._last_wrapper: VecEnvWrapper | None = None
        while isinstance(base, VecEnvWrapper):
            self._last_wrapper, base = base, base.venv
        # Any other kind steps in its own way.
        self._whole = WholeSteps(base) if type(base) in (DummyVecEnv, SubprocVecEnv) else None
        self._normaliser = unwrap_vec_normalize(env)
        self._tap = None if self._normaliser is None else Tap(self._normaliser.venv)

    def __reduce__(self) -> tuple[type, tuple[VecEnv]]:
        # A VecEnvWrapper cannot be copied, and an agent can.
        return Stepper, (self._env,)

    def forget_failure(self) -> None:
        if self._whole is not None:
            self._whole.failed_reset = None

    @contextmanager
    def stepping(self, resets: bool = True) -> Iterator[VecEnv]:
        """Without `resets`, the caller resets after an episode's end."""
        with ExitStack() as undo:
            for outer, inner in ((self._last_wrapper, self._whole), (self._normaliser, self._tap)):
                if outer is not None and inner is not None:
                    undo.callback(setattr, outer, "venv", outer.venv)
                    inner.venv, outer.venv = outer.venv, inner
            if self._whole is not None:
                self._whole.resets = resets
            yield self._whole if self._whole is not None and self._last_wrapper is None else self._env

    def rows(self, obs: Any) -> np.ndarray:
        """The observation that the env last returned, flat and before any normalisation."""
        raw = obs if self._normaliser is None else self._normaliser.get_original_obs()
        return flatten(self._env.observation_space, raw)

    def outcome(self, *result: Any) -> Outcome:
        """Of the step that has just returned `result`."""
        return _outcome(self._env.observation_space, *result) if self._tap is None else self._tap.outcome


class SingleEnv(gym.Env):
    """A one-env VecEnv as a Gymnasium env, for a simulator or a validation env that has VecEnv wrappers.

    Its observations are flat, and are not normalised.
    """

    def __init__(self, venv: VecEnv, resets: bool = True) -> None:
        self.venv, self._stepper, self._resets = venv, Stepper(venv), resets
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.venv.seed(seed)
        self._stepper.forget_failure()
        return self._stepper.rows(self.venv.reset())[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with self._stepper.stepping(self._resets) as venv:
            _, _, (done,), (info,) = result = venv.step(np.asarray(action)[None])
        _, (next_obs,), (reward,) = self._stepper.outcome(*result)
        truncated = bool(info.get("TimeLimit.truncated"))
        return next_obs, float(reward), bool(done) and not truncated, truncated, info

    def close(self) -> None:
        self.venv.close()
