"""Simulator/target MuJoCo tasks with violation diagnostics. Importing this package registers them."""

import gymnasium as gym

__all__: list[str] = []

TASKS = {
    "MCWM/HalfCheetahGravity-v5": "mcwm_envs.half_cheetah:HalfCheetahGravity",
    "MCWM/WalkerFriction-v5": "mcwm_envs.walker:WalkerFriction",
    "MCWM/AntBroken-v5": "mcwm_envs.ant:AntBroken",
}

for _id, _entry_point in TASKS.items():
    gym.register(_id, entry_point=_entry_point, max_episode_steps=1000)
