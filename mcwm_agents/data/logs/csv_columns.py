"""Matches the header of a CSV file to an env's coordinates."""

import re
from collections.abc import Sequence
from itertools import count, takewhile

from mcwm_agents.data.logs.arrays import OTHER_NAMES, signal_name
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.errors import InputError
from mcwm_envs.arguments import near_miss

OBS_PREFIXES = ("obs", "observation", "observations", "state")
ACTION_PREFIXES = ("action", "act", "actions")
# A unit after a name, as in "height (m)". An index, as in "obs[0]", is not one.
UNIT = re.compile(r"\s*[(\[](?!\d+[)\]]).*[)\]]\s*$")


def plain(name: str) -> str:
    """A column's name without its letter case, its punctuation and its unit."""
    return re.sub(r"[\W_]+", "_", UNIT.sub("", name)).strip("_").lower()


def is_header(cells: Sequence[str]) -> bool:
    names = set(map(plain, cells))
    return len(names - {""}) > 2 and bool(names & {"rewards", *OTHER_NAMES["rewards"]})


def match(header: Sequence[str], label: str, expected: Expected) -> dict[str, list[int]]:
    """The numbers of the columns that make up each array."""
    names = list(map(plain, header))

    def find(choices: Sequence[str], needed: bool = True) -> int | None:
        for choice in choices:
            if names.count(choice) > 1:
                raise InputError(f"{label} has the column {choice!r} twice")
            if choice in names:
                return names.index(choice)
        if not needed:
            return None
        close = near_miss(choices[0], [name for name in names if name not in known])
        hint = (
            f"is it {header[names.index(close)]!r}?" if close else f"it has {', '.join(filter(None, header))}"
        )
        raise InputError(f"{label} has no column {' or '.join(map(repr, choices[:2]))}: {hint}")

    obs, actions = _coordinates(names, expected)
    after = [[form.format(name) for form in ("next_{}", "{}_next") for name in choices] for choices in obs]
    known = {name for choices in (*obs, *actions, *after) for name in choices}
    wanted = {"observations": obs, "actions": actions}
    if any(find(choices, needed=False) is not None for choices in after):
        wanted["next_observations"] = after
    found = {name: [find(choices) for choices in group] for name, group in wanted.items()}
    for name in ("rewards", "terminals", "timeouts", "episodes"):
        found[name] = [find([name, *OTHER_NAMES[name]], needed=False)]
    _refuse_extra(names, known, label)
    key = expected.violation_key
    if signal := signal_name(names, plain(key) if key else key, label):
        # Under the name that the check of the arrays will look for.
        found[key or signal] = [find([signal])]
    return {
        name: [n for n in columns if n is not None] for name, columns in found.items() if None not in columns
    }


def _coordinates(names: Sequence[str], expected: Expected) -> tuple[list[list[str]], list[list[str]]]:
    """The names that each coordinate's column may have, the env's own first."""
    own_obs, own_actions = ([plain(name) for name in group] for group in expected.names)
    own_obs = own_obs or _numbered(names, OBS_PREFIXES)
    own_actions = [name.removeprefix("act_") for name in own_actions or _numbered(names, ACTION_PREFIXES)]
    obs = [
        [name, *(f"{p}_{part}" for part in (i, name) for p in OBS_PREFIXES)] for i, name in enumerate(own_obs)
    ]
    actions = [
        # A joint's angle and its motor often have one name, which then means the angle.
        [*(f"{p}_{part}" for part in (name, i) for p in ACTION_PREFIXES), *[name] * (name not in own_obs)]
        for i, name in enumerate(own_actions)
    ]
    for group, prefixes in ((obs, OBS_PREFIXES), (actions, ACTION_PREFIXES)):
        for i, choices in enumerate(group):
            choices += [f"{prefix}{i}" for prefix in prefixes] + [*prefixes] * (len(group) == 1)
            choices[:] = [name for name in dict.fromkeys(choices) if not name.isdecimal()]
    return obs, actions


def _numbered(names: Sequence[str], prefixes: Sequence[str]) -> list[str]:
    """Without an env, there are as many coordinates as numbered columns, and at least one."""
    present = takewhile(
        lambda i: any(f"{p}{gap}{i}" in names for p in prefixes for gap in ("_", "")), count()
    )
    return [f"{prefixes[0]}_{i}" for i in list(present) or [0]]


def _refuse_extra(names: Sequence[str], known: set[str], label: str) -> None:
    """A numbered column too many means that the file is another env's, or that its numbers start at 1."""
    numbered = re.compile(rf"({'|'.join((*OBS_PREFIXES, *ACTION_PREFIXES))})_?\d+")
    if extra := next((name for name in names if numbered.fullmatch(name) and name not in known), None):
        raise InputError(f"{label} has the column {extra!r}, and the env has no such coordinate")
