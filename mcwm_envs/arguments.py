"""Checks on what a user passes to a task. An error gives the valid choices."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher
from numbers import Real
from typing import Any


def near_miss(name: object, choices: Iterable[str]) -> str | None:
    """The choice that `name` misspells by at most two letters, and at most one letter in four."""

    def core(text: str) -> str:
        # A shared section, namespace or version would make any two names look alike.
        return re.split(r"[./]", re.sub(r"-v\d+$", "", text.lower()))[-1].strip("-")

    def is_near(other: str) -> bool:
        matcher, longer = SequenceMatcher(None, typed, core(other)), max(len(typed), len(core(other)))
        wrong = longer - sum(block.size for block in matcher.get_matching_blocks())
        return wrong <= min(2, longer // 4)

    text = str(name)[:200]
    typed = core(text)
    near = [other for other in choices if is_near(other)]
    return max(near, key=lambda other: SequenceMatcher(None, text, other).ratio(), default=None)


def choice(kind: str, name: Any, choices: Collection[str]) -> str:
    if isinstance(name, str) and name in choices:
        return name
    close = near_miss(name, choices)
    hint = f"did you mean {close!r}? Choose" if close else "choose"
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
