"""What a reader is told of the env that the logs should fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from gymnasium import spaces

from mcwm_agents.data.flags import ViolationKey


@dataclass(frozen=True)
class Expected:
    """Without spaces, the logged columns need only agree with each other."""

    observation_space: spaces.Space | None = None
    action_space: spaces.Box | None = None
    # Of the observation's and the action's coordinates.
    names: tuple[Sequence[str], Sequence[str]] = ((), ())
    time_limit: int | None = None
    violation_key: ViolationKey = False
    # Whether a pickle may run its code.
    trusted: bool = False
