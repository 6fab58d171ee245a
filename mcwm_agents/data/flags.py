"""What marks a violation, in an env's info and in logged data alike."""

import warnings
from typing import Any, Literal

import numpy as np

from mcwm_agents.errors import InputError

# A name, None for the default names, or False where the env's info and the logs hold no signal.
ViolationKey = str | Literal[False] | None


def is_indicator(values: Any) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def ambiguous_cost(finding: str, name: str, indicator: bool) -> None:
    """Refuse or warn of a cost that is always positive, which may be a control cost and no violation."""
    message = (
        f"{finding}, which is ambiguous: it may be a control cost and not a violation. Set violation_key to "
        f"{name.removesuffix('s')!r} if each is a violation, to the name of the true signal, or to false if "
        "there is none"
    )
    if not indicator:
        raise InputError(message)
    # A cost of exactly 1 is how a violation is flagged, so it is counted.
    warnings.warn(message, stacklevel=2)
