"""The reading of `constraints={...}`."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcwm_envs.arguments import choice, mapping, number
from mcwm_envs.rules import Limit, Wall

CONSTRAINTS = {
    "height": "a ceiling on the observed height",
    "speed": "a cap on the speed over the ground, or 'safety_gymnasium' for that suite's",
    "wall": "an x position, behind if negative and else ahead, at which the episode ends",
}
PRESET = "safety_gymnasium"


def parse_constraints(
    constraints: Any, names: Sequence[str], preset_speed: float, fastest: float
) -> tuple[tuple[Limit, ...], Wall | None]:
    """`names` are the observation's, and `fastest` is the speed at which it is clipped."""
    given = mapping("constraints", constraints, "{'speed': 2}")
    for name in given:
        choice("constraint", name, CONSTRAINTS)
    limits = []
    if "height" in given:
        bound, weight = _bound_and_weight("height", given["height"])
        limits.append(Limit("height", (names.index("height"),), number("height", bound), weight))
    if "speed" in given:
        bound, weight = _bound_and_weight("speed", given["speed"])
        if isinstance(bound, str):
            bound = choice("speed preset", bound, [PRESET]) and preset_speed
        if number("speed", bound, 0, or_equal=False) >= fastest:
            raise ValueError(f"speed must be below {fastest:g}, where this body's observation is clipped")
        coordinates = tuple(names.index(name) for name in ("x_vel", "y_vel") if name in names)
        limits.append(Limit("speed", coordinates, float(bound), weight, magnitude=True))
    if "wall" not in given:
        return tuple(limits), None
    if (x := number("wall", given["wall"])) == 0:
        raise ValueError("wall must be above or below 0, where the body starts")
    return tuple(limits), Wall(x, names.index("x") if "x" in names else None)


def _bound_and_weight(name: str, value: Any) -> tuple[Any, float]:
    if not isinstance(value, Mapping):
        return value, 0.0
    for key in value:
        choice(f"setting of {name}", key, ("limit", "penalty"))
    return value.get("limit"), number(f"{name}.penalty", value.get("penalty", 0), 0)
