"""Refuses networks, batches and tables of transitions that this process could never hold."""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import psutil

from mcwm_agents.errors import InputError

# For one network, all its members included. They hold on any machine.
MAX_WEIGHTS = 250_000_000
MAX_ACTIVATIONS = 1_000_000_000
# A weight, its gradient, Adam's two moments, and a target or best copy.
WEIGHT_BYTES = 20
# An activation, its value before the nonlinearity, and its gradient.
ACTIVATION_BYTES = 12


def memory_limit() -> int:
    """The machine's memory in bytes, or less under a limit such as `ulimit -v`."""
    total: int = psutil.virtual_memory().total
    if sys.platform == "win32":
        return total
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([total, *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def require_bytes(what: str, needed: int, advice: str = "") -> None:
    if needed > (memory := memory_limit()):
        raise InputError(
            f"{what} needs {needed // 10**9:,} GB, and this machine has {memory / 1e9:,.1f} GB{advice}"
        )


def require_memory(what: str, rows: int, obs_size: int, action_size: int, extra_columns: int = 0) -> None:
    row_bytes = 4 * (2 * obs_size + action_size + 4 + extra_columns)
    require_bytes(what, rows * row_bytes, f": at most {memory_limit() // row_bytes:,} rows fit")


def require_network(name: str, sizes: Sequence[int], members: int, batch_size: int) -> None:
    """`sizes` are the widths of all the layers, from the input to the output."""
    weights = members * sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
    activations = members * batch_size * sum(sizes)
    if weights > MAX_WEIGHTS:
        raise InputError(f"{name} makes a network of {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
    batch = f"{name} with a batch of {batch_size:,} rows"
    if activations > MAX_ACTIVATIONS:
        raise InputError(f"{batch} has {activations:,} activations, and the limit is {MAX_ACTIVATIONS:,}")
    require_bytes(batch, WEIGHT_BYTES * weights + ACTIVATION_BYTES * activations)


def require_networks(settings: dict[str, Any], obs_size: int, action_size: int) -> None:
    """Checks every network in the settings of an agent or a world model, before any is built."""
    for name, hidden, members, batch_size in _networks(settings):
        require_network(name, (2 * obs_size + action_size, *hidden, 2 * obs_size), members, batch_size)
    if imagination := settings.get("imagination"):
        rows = imagination["rows"] * imagination.get("rounds", 1)
        require_memory(f"imagining {rows:,} rows", rows, obs_size, action_size)
        actor = (obs_size, *settings["policy_kwargs"]["net_arch"]["pi"])
        require_network("imagination.rows", actor, 1, imagination["rows"])


def _networks(settings: dict[str, Any]) -> Iterator[tuple[str, Sequence[int], int, int]]:
    if policy := settings.get("policy_kwargs"):
        for part, members in (("pi", 1), ("qf", policy["n_critics"])):
            yield "policy_kwargs.net_arch", policy["net_arch"][part], members, settings["batch_size"]
    for name, section in settings.items():
        for key, hidden in section.items() if isinstance(section, dict) else ():
            if key.endswith("hidden"):
                batch_size = section.get("batch_size") or section.get("rows") or settings["batch_size"]
                yield f"{name}.{key}", hidden, section.get("members", 1), batch_size
