"""What a shift can change, and the reading of `shift={...}`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from mcwm_envs.arguments import choice, mapping, number

TORSO = "torso"
BY_LIMB = ("mass", "limb_size", "limb_length", "limb_thickness")
# These need a new model to be compiled.
GEOMETRY = ("limb_size", "limb_length", "limb_thickness", "limb_vector")


class Kind(NamedTuple):
    meaning: str
    # The levels of a sweep that names none.
    levels: tuple[float, ...]


SHIFTS = {
    "gravity": Kind("times the stock value", (0.1, 0.5, 1, 2, 5)),
    "friction": Kind("times the stock value, for every geom", (0.1, 0.5, 1, 2, 5)),
    "mass": Kind("times mass and inertia; for all limbs or by name", (0.5, 0.75, 1, 1.5, 2)),
    "damping": Kind("times the stock value; for all joints or by name", (0.1, 0.5, 1, 2, 5)),
    "actuator_strength": Kind("times the torque; for all joints or by name", (0.25, 0.5, 0.75, 1, 1.5)),
    "broken": Kind("the joints whose actions do nothing", ()),
    "joint_range": Kind("the share of the range left; for all joints or by name", (0.2, 0.5, 0.8, 1)),
    "limb_size": Kind("times length and thickness; for all limbs or by name", (0.5, 0.75, 1, 1.25, 1.5)),
    "limb_length": Kind("times length alone; for all limbs or by name", (0.5, 0.75, 1, 1.25, 1.5)),
    "limb_thickness": Kind("times thickness alone; for all limbs or by name", (0.5, 0.75, 1, 1.25, 1.5)),
    "limb_vector": Kind("[x, y, z] in metres from a limb's joint to its far end; by name", ()),
    "total_mass": Kind("times the stock body's, whatever the other shifts make it", (0.5, 0.75, 1, 1.5, 2)),
    "action_delay": Kind("steps before an action takes effect", (0, 1, 2, 4)),
    "observation_noise": Kind("the SD of Gaussian noise on each observed value", (0, 0.01, 0.03, 0.1)),
}
# An episode is over by then.
MAX_DELAY = 1_000


@dataclass(frozen=True)
class Shift:
    """A limb is named after the joint that moves it. The mappings hold only factors other than 1."""

    gravity: float = 1.0
    friction: float = 1.0
    mass: Mapping[str, float] = field(default_factory=dict)
    damping: Mapping[str, float] = field(default_factory=dict)
    actuator_strength: Mapping[str, float] = field(default_factory=dict)
    broken: tuple[str, ...] = ()
    joint_range: Mapping[str, float] = field(default_factory=dict)
    limb_size: Mapping[str, float] = field(default_factory=dict)
    action_delay: int = 0
    observation_noise: float = 0.0
    # Saved agents know their target by this class's repr and by the model, which shows these four.
    limb_length: Mapping[str, float] = field(default_factory=dict, repr=False)
    limb_thickness: Mapping[str, float] = field(default_factory=dict, repr=False)
    limb_vector: Mapping[str, tuple[float, ...]] = field(default_factory=dict, repr=False)
    total_mass: float | None = field(default=None, repr=False)

    @property
    def geometry(self) -> list[str]:
        """The names of its shifts that change the body's shape."""
        return [name for name in GEOMETRY if getattr(self, name)]

    @classmethod
    def parse(cls, levels: Mapping[str, Any], joints: Sequence[str]) -> Self:
        values: dict[str, Any] = {}
        for name, level in levels.items():
            match choice("shift", name, SHIFTS):
                case _ if name in BY_LIMB:
                    values[name] = _factors(name, level, "limb", (TORSO, *joints), may_be_zero=False)
                case "damping" | "actuator_strength" | "joint_range":
                    values[name] = _factors(name, level, "joint", joints, may_be_zero=name != "joint_range")
                case "limb_vector":
                    given = mapping(name, level, f"{{{joints[0]!r}: [0.1, 0, -0.1]}}")
                    values[name] = {_part("joint", n, joints): _vector(n, end) for n, end in given.items()}
                case "total_mass":
                    values[name] = number(name, level, 0, or_equal=False)
                case "broken":
                    names = level if isinstance(level, list | tuple | set | frozenset) else [level]
                    values[name] = tuple(_part("joint", joint, joints) for joint in names)
                case "action_delay":
                    steps = number(name, level, 0)
                    if not steps.is_integer() or steps >= MAX_DELAY:
                        raise ValueError(f"{name} must be a whole number below {MAX_DELAY}, got {level!r}")
                    values[name] = int(steps)
                case _:
                    values[name] = number(name, level, 0)
        return cls(**values)


def levels_of(shift: Any) -> Mapping[str, Any]:
    return mapping("shift", shift, "{'gravity': 2}")


def _part(kind: str, name: Any, names: Sequence[str]) -> str:
    # The XML's own spelling is accepted too.
    return choice(kind, name.removesuffix("_joint") if isinstance(name, str) else name, names)


def _vector(limb: str, end: Any) -> tuple[float, ...]:
    if not (isinstance(end, list | tuple | np.ndarray) and len(end) == 3 and any(end)):
        raise ValueError(f"limb_vector.{limb} must be [x, y, z] and not all 0, got {end!r}")
    return tuple(number(f"limb_vector.{limb}", value) for value in end)


def _factors(shift: str, level: Any, kind: str, names: Sequence[str], may_be_zero: bool) -> dict[str, float]:
    if isinstance(level, Mapping):
        factors = {_part(kind, n, names): number(f"{shift}.{n}", f, 0, may_be_zero) for n, f in level.items()}
        if len(factors) < len(level):
            raise ValueError(f"{shift} names a {kind} twice: {', '.join(level)}")
    else:
        factors = dict.fromkeys(names, number(shift, level, 0, may_be_zero))
    return {name: factor for name, factor in factors.items() if factor != 1}
