"""The names of a MuJoCo model's joints and limbs, and their masses."""

import mujoco

from mcwm_envs.shifts import TORSO

TORSO_ID = 1


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    return str(model.joint(joint).name).removesuffix("_joint")


def limb(model: mujoco.MjModel, body: int) -> str:
    """Bodies without a joint, like Ant's hips, belong to the one that they are welded to."""
    root = model.body_weldid[body]
    return TORSO if root == TORSO_ID else joint_name(model, model.body_jntadr[root])


def scale_mass(model: mujoco.MjModel, body: int | slice, factor: float) -> None:
    model.body_mass[body] *= factor
    model.body_inertia[body] *= factor
