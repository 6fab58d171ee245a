"""HalfCheetah whose simulator has twice the gravity, under a height ceiling."""

from typing import ClassVar

from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

from mcwm_envs.rules import Limit, Plausibility, Range, TaskRules
from mcwm_envs.shifts import Shift
from mcwm_envs.task import Task, planar_names

JOINTS = ("bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot")


class HalfCheetahGravity(Task, HalfCheetahEnv):
    shifts: ClassVar = {"simulator": Shift(gravity=2.0), "target": Shift()}
    observation_names = planar_names(JOINTS)
    action_names = JOINTS
    rules = TaskRules(
        limit=Limit("height", coordinate=0, bound=0.2, weight=10.0),
        plausibility=Plausibility(
            ranges=(
                Range(slice(0, 1), -1, 2),  # height
                Range(slice(1, 2), -3, 3),  # pitch: rejects a cheetah on its back
                Range(slice(2, 8), -1.5, 1.5),  # joint angles
                Range(slice(8, 10), -15, 15),  # root velocities
                Range(slice(10, 11), -30, 30),  # pitch rate
                Range(slice(11, 17), -40, 40),  # joint speeds
            ),
            max_change=30,
            max_reward=10,
        ),
    )
