"""Refuses tables of transitions that this machine could never hold."""

import psutil

from mcwm_agents.errors import InputError


def require_memory(what: str, rows: int, obs_size: int, action_size: int, extra_columns: int = 0) -> None:
    row_bytes = 4 * (2 * obs_size + action_size + 4 + extra_columns)
    memory = psutil.virtual_memory().total
    if rows * row_bytes > memory:
        raise InputError(
            f"{what} needs {rows * row_bytes / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB: "
            f"at most {memory // row_bytes:,} rows fit"
        )
