"""Draws the pictures of the tasks page: `MUJOCO_GL=egl python docs/pictures/bodies.py`."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np

import mcwm_envs  # noqa: F401  (registers the tasks)

SIZES = {
    "HalfCheetah": {"bthigh": 1.5, "bshin": 1.5},
    "Walker2d": {"leg": 0.5, "leg_left": 0.5},
    "Hopper": {"torso": 1.6, "foot": 0.6},
    "Ant": {"ankle_3": 0.5, "ankle_4": 0.5},
}


def picture(body: str, shift: dict[str, Any]) -> np.ndarray:
    camera = {"distance": 3.2, "lookat": np.array([0, 0, 0.7]), "elevation": -15}
    view: dict[str, Any] = {"width": 320, "height": 280, "camera_id": -1, "default_camera_config": camera}
    with gym.make(f"MCWM/{body}-v5", shift=shift, render_mode="rgb_array", **view) as env:
        env.reset(seed=0)
        for _ in range(15):
            env.step(0 * env.action_space.sample())
        frame = np.asarray(env.render())
    return frame


for body, sizes in SIZES.items():
    pair = np.hstack([picture(body, {}), picture(body, {"limb_size": sizes})])
    imageio.imwrite(Path(__file__).with_name(f"{body}.jpg"), pair, quality=85)
