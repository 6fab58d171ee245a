"""Ant with two dead legs in the target, rewarded for distance, under a speed cap and beside a wall."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv

from mcwm_envs.rules import Limit, Range, TaskRules
from mcwm_envs.shifts import Shift
from mcwm_envs.task import Task

JOINTS = tuple(f"{part}_{leg}" for leg in (1, 2, 3, 4) for part in ("hip", "ankle"))
WALL_X = -3.0


class AntBroken(Task, AntEnv):
    shifts: ClassVar = {
        "simulator": Shift(),
        "target": Shift(broken=("hip_2", "ankle_2", "hip_3", "ankle_3")),
    }
    stock_kwargs: ClassVar = {"include_cfrc_ext_in_observation": False}
    observation_names = (
        *("height", "quat_w", "quat_x", "quat_y", "quat_z"),
        *JOINTS,
        *("x_vel", "y_vel", "z_vel", "roll_vel", "pitch_vel", "yaw_vel"),
        *(f"{joint}_vel" for joint in JOINTS),
    )
    # The XML lists leg 4's actuators first.
    action_names = JOINTS[6:] + JOINTS[:6]
    rules = TaskRules(
        limit=Limit("speed", coordinate=13, bound=1.5, weight=1.0, two_sided=True),
        healthy=(Range(slice(0, 1), 0.2, 1.0), Range(slice(None), -np.inf, np.inf, strict=True)),
    )

    def _get_rew(self, x_velocity: float, action: np.ndarray) -> tuple[float, dict[str, Any]]:
        terms = {
            "reward_distance": float(np.hypot(*self.data.qpos[:2])),
            "reward_survive": 1.0,
            "reward_ctrl": -float(self.control_cost(action)),
        }
        return sum(terms.values()), terms

    def _hit_wall(self) -> bool:
        return bool(self.data.qpos[0] < WALL_X)
