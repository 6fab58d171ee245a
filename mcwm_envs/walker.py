"""Walker2d whose simulator is slippery, under a height ceiling."""

from typing import ClassVar

from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv

from mcwm_envs.rules import Limit, Plausibility, Range, TaskRules
from mcwm_envs.shifts import Shift
from mcwm_envs.task import Task, planar_names

JOINTS = ("thigh", "leg", "foot", "thigh_left", "leg_left", "foot_left")


class WalkerFriction(Task, Walker2dEnv):
    shifts: ClassVar = {"simulator": Shift(friction=0.3), "target": Shift()}
    observation_names = planar_names(JOINTS)
    action_names = JOINTS
    rules = TaskRules(
        limit=Limit("height", coordinate=0, bound=1.25, weight=10.0),
        healthy=(Range(slice(0, 1), 0.8, 2.0, strict=True), Range(slice(1, 2), -1.0, 1.0, strict=True)),
        plausibility=Plausibility(
            ranges=(
                Range(slice(0, 1), 0, 2.5),  # height
                Range(slice(1, 2), -2, 2),  # pitch
                Range(slice(2, 8), -3.2, 3.2),  # joint angles
                # Observed velocities are clipped to ±10, and a model's noise carries it past the clip.
                Range(slice(8, 17), -20, 20),
            ),
            max_change=30,
            max_reward=15,
        ),
    )
