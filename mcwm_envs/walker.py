"""Walker2d, and the paper's task on it."""

from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv

from mcwm_envs.rules import Limit, Plausibility, Range
from mcwm_envs.task import Preset, Task, planar_names

JOINTS = ("thigh", "leg", "foot", "thigh_left", "leg_left", "foot_left")


class Walker2d(Task, Walker2dEnv):
    action_names = JOINTS
    stock_names = planar_names(JOINTS)
    healthy = (Range(slice(0, 1), 0.8, 2.0, strict=True), Range(slice(1, 2), -1.0, 1.0, strict=True))
    safety_gymnasium_speed = 2.3415
    fastest_observed = 10.0


class WalkerFriction(Walker2d):
    """The simulator is slippery. There is a height ceiling."""

    preset = Preset(
        simulator={"friction": 0.3},
        limits=(Limit("height", (0,), bound=1.25, weight=10.0),),
        plausibility=Plausibility(
            ranges=(
                Range(slice(0, 1), 0, 2.5),  # height
                Range(slice(1, 2), -2, 2),  # pitch
                Range(slice(2, 8), -3.2, 3.2),  # joint angles
                Range(slice(8, 17), -10, 10),  # velocities, which the observation clips there
            ),
            max_change=30,
            max_reward=15,
        ),
    )
