"""Changes the shape of a stock body. Each limb keeps its density, so its mass follows its shape."""

import mujoco
import numpy as np

from mcwm_envs.limbs import TORSO_ID, limb, scale_mass
from mcwm_envs.shifts import Shift


def reshaped(spec: mujoco.MjSpec, stock: mujoco.MjModel, shift: Shift) -> mujoco.MjModel:
    # HalfCheetah's XML fixes the total mass, which would make one limb's loss another's gain.
    spec.compiler.settotalmass = -1
    density = stock.body_mass.sum() / spec.compile().body_mass.sum()
    names = " with ".join(shift.geometry)
    for body in spec.bodies[TORSO_ID:]:
        name = limb(stock, body.id)
        if name in shift.limb_vector:
            _point(body, np.array(shift.limb_vector[name]))
        if name in shift.limb_length:
            _lengthen(body, stock, shift.limb_length[name])
        for geom in body.geoms:
            geom.size[0] *= shift.limb_thickness.get(name, 1.0)
        _resize(body, shift.limb_size.get(name, 1.0))
    try:
        model = spec.compile()
    except ValueError as error:
        raise ValueError(f"{names} is too extreme to build: {str(error).splitlines()[0]}") from error
    scale_mass(model, slice(None), density)

    if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        if shift.limb_size or _clearance(model) < 0:
            # The feet start where they did. The root keeps its reading, so height limits move with it.
            model.body_pos[TORSO_ID, 2] += _clearance(stock) - _clearance(model)
    elif _clearance(model) < 0:
        largest = model.qpos0[2] / (stock.qpos0[2] - _clearance(stock))
        advice = "" if shift.limb_vector else f": keep the torso's below {largest:.3g}"
        raise ValueError(f"{names} starts the body in the floor{advice}")
    return model


def _resize(body: mujoco.MjsBody, factor: float) -> None:
    pivot = _pivot(body)
    for geom in body.geoms:
        geom.size = factor * geom.size
        if np.isnan(geom.fromto[0]):
            geom.pos = pivot + factor * (geom.pos - pivot)
        else:
            geom.fromto = (pivot + factor * (geom.fromto.reshape(2, 3) - pivot)).ravel()
    _move_children(body, pivot, factor)


def _lengthen(body: mujoco.MjsBody, stock: mujoco.MjModel, factor: float) -> None:
    """A torso grows away from the middle of its hips. A head keeps its size, and moves with its end."""
    pivot = _pivot(body)
    if body.id == TORSO_ID:
        pivot = np.mean([child.pos + _pivot(child) for child in body.bodies], axis=0)
    main, *others = body.geoms
    if main.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
        ends = _ends(main, stock)
        _set_ends(main, pivot + factor * (ends - pivot))
        for geom in others:
            nearest = ends[np.linalg.norm(ends - geom.pos, axis=1).argmin()]
            geom.pos = geom.pos + (factor - 1) * (nearest - pivot)
    _move_children(body, pivot, factor)


def _point(body: mujoco.MjsBody, vector: np.ndarray) -> None:
    pivot = _pivot(body)
    _set_ends(body.geoms[0], np.array([pivot, pivot + vector]))
    for child in body.bodies:
        child.pos = pivot + vector - _pivot(child)


def _move_children(body: mujoco.MjsBody, pivot: np.ndarray, factor: float) -> None:
    for child in body.bodies:
        child.pos = child.pos + (factor - 1) * (child.pos + _pivot(child) - pivot)


def _ends(capsule: mujoco.MjsGeom, stock: mujoco.MjModel) -> np.ndarray:
    if not np.isnan(capsule.fromto[0]):
        return np.array(capsule.fromto).reshape(2, 3)
    half = np.empty(3)
    mujoco.mju_rotVecQuat(half, np.array([0, 0, capsule.size[1]]), stock.geom_quat[capsule.id])
    return np.array([capsule.pos - half, capsule.pos + half])


def _set_ends(capsule: mujoco.MjsGeom, ends: np.ndarray) -> None:
    # MuJoCo refuses a position beside `fromto`.
    capsule.fromto, capsule.pos = ends.ravel(), np.zeros(3)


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
