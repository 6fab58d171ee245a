"""The 80 MuJoCo tasks of ODRL (Lyu et al., 2024), as shifts of the v5 bodies.

The levels and the reference returns are those of OffDynamicsRL/off-dynamics-rl (MIT), at commit 34bba73.
"""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

Shift = Mapping[str, Any]
FACTORS = (0.1, 0.5, 2.0, 5.0)
LEVELS = ("easy", "medium", "hard")
RANGE_SHARES = (0.8, 0.5, 0.2)
LEGS = (1, 2, 3, 4)


class Body(NamedTuple):
    entry_point: str
    # The joints of each kinematic task, and the three shifts of each morphology task.
    kinematic: Mapping[str, tuple[str, ...]]
    morph: Mapping[str, list[Shift]]
    random_return: float
    # For each of the factors of friction and of gravity, and for all the other tasks.
    friction_experts: tuple[float, ...]
    gravity_experts: tuple[float, ...]
    expert: float


class ODRLTask(NamedTuple):
    body: str
    shift: Shift
    # The returns that normalise to 0 and to 100.
    reference_returns: tuple[float, float]


def _cheetah_thighs(back: float, front_x: float, front_z: float) -> Shift:
    thighs = {"bthigh": (back, 0, -back), "fthigh": (front_x, 0, front_z)}
    return {"limb_vector": thighs | {"bshin": (-0.13, 0, -0.15), "fshin": (0.11, 0, -0.13)}, "total_mass": 1}


def _walker_knees(height: float) -> Shift:
    """The hips stay at a height of 1.05 and the ankles at 0.1. The stock knees are at 0.6."""
    thigh, leg = (1.05 - height) / 0.45, (height - 0.1) / 0.5
    return {"limb_length": {"thigh": thigh, "leg": leg, "thigh_left": thigh, "leg_left": leg}}


def _ant_feet(legs: tuple[int, ...]) -> list[Shift]:
    return [{"limb_length": {f"ankle_{leg}": share for leg in legs}} for share in (0.8, 0.5, 0.2)]


def _both(limb: str, length: float, thickness: float) -> Shift:
    return {"limb_length": {limb: length}, "limb_thickness": {limb: thickness}}


_TORSOS = [_both("torso", 1.2, 1.5), _both("torso", 1.6, 2.0), _both("torso", 2.0, 2.5)]
BODIES = {
    "HalfCheetah": Body(
        "mcwm_envs.half_cheetah:HalfCheetah",
        {"footjnt": ("bfoot", "ffoot"), "thighjnt": ("bthigh", "fthigh")},
        {
            "torso": [{"limb_length": {"torso": share}, "total_mass": 1} for share in (0.8, 0.5, 0.2)],
            "thigh": [
                _cheetah_thighs(0.11, -0.09, -0.1),
                _cheetah_thighs(0.08, -0.07, -0.08),
                _cheetah_thighs(0.02, -0.04, -0.05),
            ],
        },
        -280.18,
        (41696.5, 7357.1, 11256.0, 10199.3),
        (2466.85, 9509.15, 9509.15, 3756.24),
        12135.0,
    ),
    "Hopper": Body(
        "mcwm_envs.hopper:Hopper",
        {"footjnt": ("foot",), "legjnt": ("leg",)},
        {"foot": [_both("foot", share, share) for share in (0.8, 0.6, 0.4)], "torso": _TORSOS},
        -26.34,
        (3234.3,) * 4,
        (3234.3,) * 4,
        3234.3,
    ),
    "Walker2d": Body(
        "mcwm_envs.walker:Walker2d",
        {"footjnt": ("foot", "foot_left"), "thighjnt": ("thigh", "thigh_left")},
        {"torso": _TORSOS, "leg": [_walker_knees(height) for height in (0.5, 0.35, 0.2)]},
        10.08,
        (3360.2, 4229.3, 5180.0, 4988.8),
        (2074.9, 5194.7, 5056.4, 3665.4),
        4592.3,
    ),
    "Ant": Body(
        "mcwm_envs.ant:Ant",
        {f"{joint}jnt": tuple(f"{joint}_{leg}" for leg in LEGS) for joint in ("hip", "ankle")},
        {"alllegs": _ant_feet(LEGS), "halflegs": _ant_feet((1, 2))},
        -325.6,
        (7939.0, 8301.3, 5167.4, 4545.0),
        (2782.1, 4317.1, 6705.1, 6226.9),
        5139.8,
    ),
}


def _shifts(body: Body) -> Iterator[tuple[str, Shift, float]]:
    for kind, experts in (("friction", body.friction_experts), ("gravity", body.gravity_experts)):
        for factor, expert in zip(FACTORS, experts, strict=True):
            yield f"{kind}-{factor}", {kind: factor}, expert
    for part, joints in body.kinematic.items():
        for level, share in zip(LEVELS, RANGE_SHARES, strict=True):
            yield f"kinematic-{part}-{level}", {"joint_range": dict.fromkeys(joints, share)}, body.expert
    for part, shifts in body.morph.items():
        for level, shift in zip(LEVELS, shifts, strict=True):
            yield f"morph-{part}-{level}", shift, body.expert


TASKS = {
    f"MCWM/ODRL-{name}-{label}-v5": ODRLTask(name, shift, (body.random_return, expert))
    for name, body in BODIES.items()
    for label, shift, expert in _shifts(body)
}


def class_name(env_id: str) -> str:
    return env_id.removeprefix("MCWM/ODRL-").removesuffix("-v5").replace("-", "_").replace(".", "_")


def __getattr__(name: str) -> type:
    """Each task's class is made on first use, so that registering the ids does not load MuJoCo."""
    task = next((task for env_id, task in TASKS.items() if class_name(env_id) == name), None)
    if task is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mcwm_envs.task import Preset

    body = resolve_name(BODIES[task.body].entry_point)
    made = type(name, (body,), {"preset": Preset(target=task.shift), "__module__": __name__})
    # If two threads get here at once, both must return the same class.
    kept: type = globals().setdefault(name, made)
    return kept
