"""HalfCheetah, and the paper's task on it."""

from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

from mcwm_envs.rules import Limit, Plausibility, Range
from mcwm_envs.task import Preset, Task, planar_names

JOINTS = ("bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot")


class HalfCheetah(Task, HalfCheetahEnv):
    action_names = JOINTS
    stock_names = planar_names(JOINTS)
    safety_gymnasium_speed = 3.2096


class HalfCheetahGravity(HalfCheetah):
    """The simulator has twice the gravity. There is a height ceiling."""

    preset = Preset(
        simulator={"gravity": 2.0},
        limits=(Limit("height", (0,), bound=0.2, weight=10.0),),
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
