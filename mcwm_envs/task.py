"""What turns a stock Gymnasium body into a task: a shift by domain, a constraint and its diagnostics."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils import EzPickle

from mcwm_envs.rules import TaskRules
from mcwm_envs.shifts import Shift

# Other stock arguments would change the observation or the termination behind the rules' back.
STOCK_ARGUMENTS = (
    "render_mode",
    "width",
    "height",
    "camera_id",
    "camera_name",
    "default_camera_config",
    "max_geom",
    "visual_options",
    "reset_noise_scale",
)
WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Task(MujocoEnv, EzPickle):
    """List this before the stock class among a task's bases."""

    shifts: ClassVar[dict[str, Shift]]
    rules: ClassVar[TaskRules]
    observation_names: ClassVar[tuple[str, ...]]
    action_names: ClassVar[tuple[str, ...]]
    stock_kwargs: ClassVar[dict[str, Any]] = {}

    def __init__(self, domain: str = "target", **kwargs: Any) -> None:
        if not isinstance(domain, str) or domain not in self.shifts:
            raise ValueError(f"unknown domain {domain!r}: choose 'target' or 'simulator'")
        for name in kwargs:
            if name not in STOCK_ARGUMENTS:
                choices = ", ".join(("domain", *STOCK_ARGUMENTS))
                raise ValueError(f"{type(self).__name__} takes no argument {name!r}: choose from {choices}")
        with _without_total_mass_warning():
            super().__init__(**self.stock_kwargs, **kwargs)
        # After the stock constructor, which records its own arguments: copies are rebuilt from these.
        EzPickle.__init__(self, domain, **kwargs)
        self.domain = domain
        self.shifts[domain].apply(self.model)
        self._working = self.shifts[domain].working(self.action_names)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        action = np.asarray(action)
        if action.shape != self._working.shape:
            raise ValueError(f"expected an action of shape {self._working.shape}, got {action.shape}")
        obs, stock_reward, _, _, info = super().step(np.where(self._working, action, 0))
        reward, penalty = float(stock_reward), float(self.rules.penalty(obs))
        cause = self.rules.limit.cause if self.rules.violation(obs) else ""
        terminated = bool(self.rules.terminated(obs))
        if self._hit_wall():
            reward, cause, terminated = 0.0, "wall", True
        return obs, reward - penalty, terminated, False, info | _diagnostics(cause, penalty)

    def _snapshot(self) -> dict[str, Any]:
        """The episode in progress, as plain data. `qpos` and `qvel` alone would not repeat it exactly."""
        physics = np.empty(mujoco.mj_stateSize(self.model, WHOLE_STATE))
        mujoco.mj_getState(self.model, self.data, physics, WHOLE_STATE)
        # Ant's next reward reads `xpos`, which lags `qpos` and so cannot be computed again.
        generator = self.np_random.bit_generator.state
        return {"physics": physics.tolist(), "xpos": self.data.xpos.tolist(), "generator": generator}

    def _restore(self, snapshot: dict[str, Any]) -> None:
        mujoco.mj_setState(self.model, self.data, np.array(snapshot["physics"]), WHOLE_STATE)
        self.data.xpos[:] = snapshot["xpos"]
        self.np_random.bit_generator.state = snapshot["generator"]

    def _hit_wall(self) -> bool:
        return False

    def _get_reset_info(self) -> dict[str, Any]:
        # A vector env returns this in place of a step's info when it resets itself.
        return super()._get_reset_info() | _diagnostics("", 0.0)


def _diagnostics(cause: str, penalty: float) -> dict[str, Any]:
    return {
        "violation": bool(cause),
        "cost": float(bool(cause)),
        "violation_cause": cause,
        "violation_penalty": penalty,
    }


@contextmanager
def _without_total_mass_warning() -> Iterator[None]:
    """Gymnasium's HalfCheetah XML makes MuJoCo print a deprecation and write a log file at every load."""
    previous = mujoco.get_mju_user_warning()
    messages: list[str] = []
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
    for message in messages:
        if "settotalmass" not in message:
            (previous or warnings.warn)(message)


def planar_names(joints: tuple[str, ...]) -> tuple[str, ...]:
    """The observation of a body that moves in the x-z plane."""
    return ("height", "pitch", *joints, "x_vel", "z_vel", "pitch_vel", *(f"{j}_vel" for j in joints))
