"""Domain randomisation: a shift that is drawn anew for each episode."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import mujoco
import numpy as np

from mcwm_envs.arguments import choice, mapping
from mcwm_envs.physics import apply_shift
from mcwm_envs.shifts import GEOMETRY, SHIFTS, Shift

FIXED = {
    **dict.fromkeys(GEOMETRY, "that would build a new model at each reset"),
    "total_mass": "give mass a range",
    "broken": "give actuator_strength a range from 0",
}
# All that a shift changes in place.
SHIFTED = ("geom_friction", "body_mass", "body_inertia", "actuator_gear", "dof_damping", "jnt_range")


class Randomizer:
    """`ranges` is laid out as a shift is, with [low, high] for each level."""

    def __init__(self, ranges: Any, joints: Sequence[str], model: mujoco.MjModel) -> None:
        self.ranges, self._joints = mapping("randomize", ranges, "{'mass': [0.7, 1.3]}"), joints
        # The model before any draw.
        self.nominal = copy(model)
        self.levels: dict[str, Any] = {}
        for name in self.ranges:
            if choice("shift", name, SHIFTS) in FIXED:
                raise ValueError(f"{name} cannot be randomized: {FIXED[name]}")
        for end in (0, 1):
            Shift.parse(self._each(lambda name, ends, end=end: _checked(name, ends)[end]), joints)
        self._each(_require_ordered)

    def _each(self, pick: Any) -> dict[str, Any]:
        return {
            name: {part: pick(name, ends) for part, ends in own.items()}
            if isinstance(own, Mapping)
            else pick(name, own)
            for name, own in self.ranges.items()
        }

    def draw(self, generator: np.random.Generator) -> dict[str, Any]:
        def pick(name: str, ends: Sequence[float]) -> float:
            low, high = ends
            return (
                int(generator.integers(int(low), int(high) + 1))
                if name == "action_delay"
                else generator.uniform(low, high)
            )

        return self._each(pick)

    def apply(self, levels: Mapping[str, Any], model: mujoco.MjModel) -> Shift:
        self.levels, shift = dict(levels), Shift.parse(levels, self._joints)
        for name in SHIFTED:
            getattr(model, name)[:] = getattr(self.nominal, name)
        model.opt.gravity[:] = self.nominal.opt.gravity
        apply_shift(model, shift)
        return shift


def _checked(name: str, ends: Any) -> Any:
    if not (isinstance(ends, list | tuple | np.ndarray) and len(ends) == 2):
        raise ValueError(f"randomize: {name} must be a range such as [0.7, 1.3], got {ends!r}")
    return ends


def _require_ordered(name: str, ends: Any) -> None:
    if ends[0] > ends[1]:
        raise ValueError(f"randomize: {name} must run from low to high, got {ends!r}")
