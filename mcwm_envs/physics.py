"""Builds a stock body's MuJoCo model with a shift in it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from mcwm_envs.geometry import reshaped
from mcwm_envs.limbs import TORSO_ID, joint_name, limb, scale_mass
from mcwm_envs.shifts import Shift


def build_model(path: str, shift: Shift) -> mujoco.MjModel:
    with without_total_mass_warning():
        model = mujoco.MjModel.from_xml_path(path)
        stock_mass = model.body_mass.sum()
        if shift.geometry:
            model = reshaped(mujoco.MjSpec.from_file(path), model, shift)
    apply_shift(model, shift)
    if shift.total_mass is not None:
        scale_mass(model, slice(None), shift.total_mass * stock_mass / model.body_mass.sum())
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def apply_shift(model: mujoco.MjModel, shift: Shift) -> None:
    """In place. The limbs' shapes and the total mass are not among what can change there."""
    model.opt.gravity[:] *= shift.gravity
    # A contact takes the larger friction of its two geoms, so scaling the floor alone does nothing.
    model.geom_friction[:] *= shift.friction
    for body in range(TORSO_ID, model.nbody):
        scale_mass(model, body, shift.mass.get(limb(model, body), 1.0))
    for actuator, joint in enumerate(model.actuator_trnid[:, 0]):
        name = joint_name(model, joint)
        model.actuator_gear[actuator] *= shift.actuator_strength.get(name, 1.0)
        model.dof_damping[model.jnt_dofadr[joint]] *= shift.damping.get(name, 1.0)
        if name in shift.joint_range:
            # Toward the angle nearest the starting pose, so that the pose stays as reachable as it was.
            rest = np.clip(0, *model.jnt_range[joint])
            model.jnt_range[joint] = rest + shift.joint_range[name] * (model.jnt_range[joint] - rest)
    if shift.mass or shift.geometry:
        # The solver's constants depend on mass. This overwrites `qpos`, hence the spare data.
        mujoco.mj_setConst(model, mujoco.MjData(model))


# MuJoCo has one warning handler for the whole process.
_HANDLER_LOCK = threading.RLock()


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Collects MuJoCo's warnings, which it would print and write to a log file."""
    messages: list[str] = []
    with _HANDLER_LOCK:
        previous = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(messages.append)
        try:
            yield messages
        finally:
            mujoco.set_mju_user_warning(previous)


@contextmanager
def without_total_mass_warning() -> Iterator[None]:
    """Gymnasium's HalfCheetah XML makes MuJoCo warn of a deprecation at every load."""
    with caught_warnings() as messages:
        yield
    for message in messages:
        if "settotalmass" not in message:
            (mujoco.get_mju_user_warning() or warnings.warn)(message)
