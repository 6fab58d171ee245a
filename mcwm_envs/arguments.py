"""Checks on what a user passes to a task. An error gives the valid choices."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any


def choice(kind: str, name: Any, choices: Collection[str]) -> str:
    if isinstance(name, str) and name in choices:
        return name
    close = get_close_matches(str(name), list(choices), n=1)
    hint = f"did you mean {close[0]!r}? Choose" if close else "choose"
    raise ValueError(f"unknown {kind} {name!r}: {hint} from {', '.join(choices)}")


def mapping(name: str, value: Any, example: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{name} must be a mapping such as {example}, got {value!r}")
    return value or {}


def number(name: str, value: Any, least: float = -math.inf, or_equal: bool = True) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and (result > least or (or_equal and result == least)):
            return result
    bound = "" if least == -math.inf else f" of {least:g} or more" if or_equal else f" above {least:g}"
    raise ValueError(f"{name} must be a finite number{bound}, got {value!r}")
