"""Builds a stock body's MuJoCo model with a shift in it."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import mujoco
import numpy as np

from mcwm_envs.shifts import TORSO, Shift

TORSO_ID = 1


def build_model(path: str, shift: Shift) -> mujoco.MjModel:
    with without_total_mass_warning():
        model = mujoco.MjModel.from_xml_path(path)
        if shift.limb_size:
            model = _resized(mujoco.MjSpec.from_file(path), model, shift.limb_size)
    apply_shift(model, shift)
    return model


def apply_shift(model: mujoco.MjModel, shift: Shift) -> None:
    """In place. The limbs' sizes are not among what can change there."""
    model.opt.gravity[:] *= shift.gravity
    # A contact takes the larger friction of its two geoms, so scaling the floor alone does nothing.
    model.geom_friction[:] *= shift.friction
    for body in range(TORSO_ID, model.nbody):
        _scale_mass(model, body, shift.mass.get(limb(model, body), 1.0))
    for actuator, joint in enumerate(model.actuator_trnid[:, 0]):
        name = joint_name(model, joint)
        model.actuator_gear[actuator] *= shift.actuator_strength.get(name, 1.0)
        model.dof_damping[model.jnt_dofadr[joint]] *= shift.damping.get(name, 1.0)
        if name in shift.joint_range:
            # Toward the angle nearest the starting pose, so that the pose stays as reachable as it was.
            rest = np.clip(0, *model.jnt_range[joint])
            model.jnt_range[joint] = rest + shift.joint_range[name] * (model.jnt_range[joint] - rest)
    if shift.mass or shift.limb_size:
        # The solver's constants depend on mass. This overwrites `qpos`, hence the spare data.
        mujoco.mj_setConst(model, mujoco.MjData(model))


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    return str(model.joint(joint).name).removesuffix("_joint")


def limb(model: mujoco.MjModel, body: int) -> str:
    """Bodies without a joint, like Ant's hips, belong to the one that they are welded to."""
    root = model.body_weldid[body]
    return TORSO if root == TORSO_ID else joint_name(model, model.body_jntadr[root])


def _scale_mass(model: mujoco.MjModel, body: int | slice, factor: float) -> None:
    model.body_mass[body] *= factor
    model.body_inertia[body] *= factor


def _resized(spec: mujoco.MjSpec, stock: mujoco.MjModel, sizes: Mapping[str, float]) -> mujoco.MjModel:
    # HalfCheetah's XML fixes the total mass, which would make one limb's loss another's gain.
    spec.compiler.settotalmass = -1
    density = stock.body_mass.sum() / spec.compile().body_mass.sum()

    for body in spec.bodies[TORSO_ID:]:
        factor = sizes.get(limb(stock, body.id), 1.0)
        pivot = _pivot(body)
        for geom in body.geoms:
            geom.size = factor * geom.size
            if np.isnan(geom.fromto[0]):
                geom.pos = pivot + factor * (geom.pos - pivot)
            else:
                geom.fromto = (pivot + factor * (geom.fromto.reshape(2, 3) - pivot)).ravel()
        for child in body.bodies:
            child.pos = child.pos + (factor - 1) * (child.pos + _pivot(child) - pivot)
    try:
        model = spec.compile()
    except ValueError as error:
        raise ValueError(f"limb_size is too extreme to build: {str(error).splitlines()[0]}") from error
    _scale_mass(model, slice(None), density)

    if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        # The feet start where they did. The root's joint keeps its reading, so height limits move with it.
        model.body_pos[TORSO_ID, 2] += _clearance(stock) - _clearance(model)
    elif _clearance(model) < 0:
        largest = model.qpos0[2] / (stock.qpos0[2] - _clearance(stock))
        raise ValueError(f"limb_size starts the body in the floor: keep the torso's below {largest:.3g}")
    return model


def _pivot(body: mujoco.MjsBody) -> np.ndarray:
    """Where a body is attached, in its own frame. None of these bodies is rotated in its parent's."""
    return np.array(body.joints[0].pos) if body.id != TORSO_ID and body.joints else np.zeros(3)


def _clearance(model: mujoco.MjModel) -> float:
    """The height of the lowest capsule or sphere in the starting pose."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    radius, half_length = model.geom_size[:, 0], model.geom_size[:, 1]
    lowest = data.geom_xpos[:, 2] - np.abs(data.geom_xmat[:, 8]) * half_length - radius
    return float(lowest[model.geom_bodyid >= TORSO_ID].min())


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
