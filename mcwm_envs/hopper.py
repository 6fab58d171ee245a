"""Hopper."""

import numpy as np
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

from mcwm_envs.rules import Range
from mcwm_envs.task import Task, planar_names

JOINTS = ("thigh", "leg", "foot")


class Hopper(Task, HopperEnv):
    action_names = JOINTS
    stock_names = planar_names(JOINTS)
    healthy = (
        Range(slice(0, 1), 0.7, np.inf, strict=True),
        Range(slice(1, 2), -0.2, 0.2, strict=True),
        Range(slice(1, 11), -100.0, 100.0, strict=True),
    )
    safety_gymnasium_speed = 0.7402
    fastest_observed = 10.0
