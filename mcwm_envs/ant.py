"""Ant, and the paper's task on it."""

from typing import Any

import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv

from mcwm_envs.rules import Limit, Range
from mcwm_envs.task import STOCK_ARGUMENTS, Preset, Task

JOINTS = tuple(f"{part}_{leg}" for leg in (1, 2, 3, 4) for part in ("hip", "ankle"))
STATE = (
    *("height", "quat_w", "quat_x", "quat_y", "quat_z"),
    *JOINTS,
    *("x_vel", "y_vel", "z_vel", "roll_vel", "pitch_vel", "yaw_vel"),
    *(f"{joint}_vel" for joint in JOINTS),
)
BODIES = ("torso", *(f"{part}_{leg}" for leg in (1, 2, 3, 4) for part in ("mount", "hip", "ankle")))
CONTACTS = tuple(f"{body}_{kind}_{axis}" for body in BODIES for kind in ("torque", "force") for axis in "xyz")


class Ant(Task, AntEnv):
    # The XML lists leg 4's actuators first.
    action_names = JOINTS[6:] + JOINTS[:6]
    stock_names = STATE + CONTACTS
    position_names = ("x", "y")
    healthy = (Range(slice(0, 1), 0.2, 1.0), Range(slice(0, len(STATE)), -np.inf, np.inf, strict=True))
    safety_gymnasium_speed = 2.6222
    stock_arguments = (*STOCK_ARGUMENTS, "include_cfrc_ext_in_observation")


class AntBroken(Ant):
    """Two of the target's legs are dead. The reward is distance, under a speed cap and beside a wall."""

    stock_arguments = STOCK_ARGUMENTS
    preset = Preset(
        target={"broken": ("hip_2", "ankle_2", "hip_3", "ankle_3")},
        limits=(Limit("speed", (STATE.index("x_vel"),), bound=1.5, weight=1.0, magnitude=True),),
        wall=-3.0,
        stock_kwargs={"include_cfrc_ext_in_observation": False},
    )

    def _get_rew(self, x_velocity: float, action: np.ndarray) -> tuple[float, dict[str, Any]]:
        terms = {
            "reward_distance": float(np.hypot(*self.data.qpos[:2])),
            "reward_survive": 1.0,
            "reward_ctrl": -float(self.control_cost(action)),
        }
        return sum(terms.values()), terms
