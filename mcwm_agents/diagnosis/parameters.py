"""The family of physical parameters that is fitted, named as the suite's shifts are."""

from collections.abc import Mapping
from copy import copy

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from mcwm_agents.errors import InputError, unknown
from mcwm_envs import physics
from mcwm_envs.task import Task

DELAY = "action_delay"
# Those that can be given for all parts at once, or by name.
BY_PART = ("mass", "damping", "actuator_strength")


class Family:
    """Factors on a model's gravity, friction, masses, damping and motors."""

    def __init__(self, core: MujocoEnv) -> None:
        model = self.model = copy(core.model)
        # For each parameter, the bodies, degrees of freedom or actuators that it scales.
        self.parts: dict[str, list[int]] = {"gravity": []} if model.opt.gravity.any() else {}
        if (model.geom_contype.any() and model.geom_conaffinity.any()) or model.npair:
            self.parts["friction"] = []
        for body in np.flatnonzero((model.body_weldid > 0) & (model.body_mass > 0)).tolist():
            name = physics.limb(model, body) if isinstance(core, Task) else _body_name(model, body)
            self._add(f"mass.{name}", body)
        for dof in np.flatnonzero(model.dof_damping).tolist():
            self._add(f"damping.{_joint_name(model, model.dof_jntid[dof])}", dof)
        joints = np.where(
            model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value, model.actuator_trnid[:, 0], -1
        )
        for actuator, joint in enumerate(joints):
            by_joint = joint >= 0 and (joints == joint).sum() == 1
            name = _joint_name(model, joint) if by_joint else model.actuator(actuator).name or str(actuator)
            self._add(f"actuator_strength.{name}", actuator)

    def _add(self, name: str, part: int) -> None:
        self.parts.setdefault(name, []).append(int(part))

    def members(self, name: str) -> list[str]:
        """The parameters that a name stands for: `mass` is every `mass.` one."""
        return [own for own in self.parts if name in (own, own.partition(".")[0])]

    def scaled(self, parameters: Mapping[str, float]) -> mujoco.MjModel:
        """A delay is no part of a model, so it is left to the caller."""
        factors = {name: value for name, value in parameters.items() if name != DELAY}
        model = copy(self.model)
        for given, factor in factors.items():
            if not self.members(given):
                raise InputError(unknown("parameter", given, self.parts))
            for name in self.members(given):
                _scale(model, name.partition(".")[0], self.parts[name], factor)
        if any(name.startswith("mass") for name in factors):
            mujoco.mj_setConst(model, mujoco.MjData(model))
        return model


def _scale(model: mujoco.MjModel, kind: str, parts: list[int], factor: float) -> None:
    match kind:
        case "gravity":
            model.opt.gravity[:] *= factor
        case "friction":
            model.geom_friction[:] *= factor
            model.pair_friction[:] *= factor
        case "mass":
            model.body_mass[parts] *= factor
            model.body_inertia[parts] *= factor
        case "damping":
            model.dof_damping[parts] *= factor
        case _ if model.actuator_biasprm[parts].any():
            # A servo's gear would move its set point too.
            model.actuator_gainprm[parts, :3] *= factor
            model.actuator_biasprm[parts, :3] *= factor
        case _:
            model.actuator_gear[parts] *= factor


def _joint_name(model: mujoco.MjModel, joint: int) -> str:
    return physics.joint_name(model, joint) or str(joint)


def _body_name(model: mujoco.MjModel, body: int) -> str:
    """A body without a joint moves as one with the body that it is welded to."""
    root = model.body_weldid[body]
    return str(model.body(root).name) or _joint_name(model, model.body_jntadr[root])
