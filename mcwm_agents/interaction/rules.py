"""What a user knows of their task, as functions of observations."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mcwm_agents.errors import InputError

ARGUMENTS = {
    "violation": ("next_obs",),
    "terminated": ("next_obs",),
    "plausible": ("obs", "action", "reward", "next_obs"),
}


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Each takes NumPy batches in the environment's units, and returns one bool a row. Any may be left out.

    :param violation: `f(next_obs)`, whether the step breaks a constraint.
    :param terminated: `f(next_obs)`, whether it ends the episode. For MCWMPlus, or `termination="rule"`.
    :param plausible: `f(obs, action, reward, next_obs)`, whether an imagined step can be believed.
    """

    violation: Callable[[np.ndarray], np.ndarray] | None = None
    terminated: Callable[[np.ndarray], np.ndarray] | None = None
    plausible: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None

    @classmethod
    def _checked(cls, source: Any, obs_size: int, action_size: int) -> Self:
        """The rules of any object that has some, tried now so that a mistake costs no real step."""
        found = {field.name: getattr(source, field.name, None) for field in fields(cls)}
        if source is not None and not isinstance(source, cls) and not any(found.values()):
            raise InputError(f"rules must be a Rules, or have one of {', '.join(found)}: got {source!r}")
        # A row count unlike either width shows up a rule that indexes the wrong axis.
        rows = obs_size + action_size + 1
        shapes = {"obs": (obs_size,), "action": (action_size,), "reward": (), "next_obs": (obs_size,)}
        for name, rule in found.items():
            if rule is None:
                continue
            call = f"rules.{name}({', '.join(ARGUMENTS[name])})"
            try:
                with np.errstate(all="ignore"):
                    verdict = rule(*(np.zeros((rows, *shapes[a]), np.float32) for a in ARGUMENTS[name]))
            except Exception as error:
                raise InputError(f"{call} fails on a batch of rows: {error}") from error
            if np.shape(verdict) != (rows,):
                raise InputError(
                    f"{call} must return one bool a row: {rows} rows gave shape {np.shape(verdict)}"
                )
        return cls(**found)

    def _check_termination(self, setting: str | None) -> None:
        if setting == "rule" and self.terminated is None:
            raise InputError(
                "termination='rule' needs a task of the suite, or `rules` that have `terminated`"
            )
