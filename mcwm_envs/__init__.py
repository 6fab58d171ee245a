"""Simulator/target MuJoCo tasks with violation diagnostics. Importing this package registers them."""

import gymnasium as gym

from mcwm_envs import odrl

__all__: list[str] = []

# The paper's tasks, and the bodies that take any shift and constraint.
TASKS = {
    "MCWM/HalfCheetahGravity-v5": "mcwm_envs.half_cheetah:HalfCheetahGravity",
    "MCWM/WalkerFriction-v5": "mcwm_envs.walker:WalkerFriction",
    "MCWM/AntBroken-v5": "mcwm_envs.ant:AntBroken",
}
BODIES = {
    "MCWM/HalfCheetah-v5": "mcwm_envs.half_cheetah:HalfCheetah",
    "MCWM/Walker2d-v5": "mcwm_envs.walker:Walker2d",
    "MCWM/Hopper-v5": "mcwm_envs.hopper:Hopper",
    "MCWM/Ant-v5": "mcwm_envs.ant:Ant",
}
SUITE = TASKS | BODIES
ALL_IDS = SUITE | {env_id: f"mcwm_envs.odrl:{odrl.class_name(env_id)}" for env_id in odrl.TASKS}

for _id, _entry_point in ALL_IDS.items():
    gym.register(_id, entry_point=_entry_point, max_episode_steps=1000)
