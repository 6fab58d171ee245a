"""Outputs for SB3's logger."""

import csv
import io
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter

from mcwm_agents.files import write_atomically
from mcwm_agents.zoo import console


class MetricsFile(KVWriter):
    """A CSV file with the step first and sorted columns. SB3's orders them anew in every process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[int, dict[str, Any]] = {}

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        self.rows.setdefault(step, {"step": step}).update(key_values)
        columns = sorted({name for row in self.rows.values() for name in row} - {"step"})
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", *columns], lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows.values())
        write_atomically(self.path, text.getvalue())

    def close(self) -> None:
        """Nothing stays open between writes."""


class Milestones(KVWriter):
    """Prints the routing decision and each validation, which is all that a redirected run shows."""

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        def group(name: str) -> dict[str, Any]:
            prefix = f"{name}/"
            return {
                key.removeprefix(prefix): value for key, value in key_values.items() if key.startswith(prefix)
            }

        if route := group("route"):
            selected = "direct" if route["direct"] else "residual"
            console.print_milestone(step, "route", console.describe_route(route | {"selected": selected}))
        if validation := group("validation"):
            console.print_milestone(step, "validation", console.describe_means(validation))

    def close(self) -> None:
        """Nothing stays open between writes."""
