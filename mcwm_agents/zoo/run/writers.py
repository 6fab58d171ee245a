"""Outputs for SB3's logger."""

import csv
import io
from pathlib import Path
from typing import Any, TextIO

from stable_baselines3.common.logger import KVWriter, TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.run import console

SIMULATOR_LINE_EVERY = 5_000


class Events(TensorBoardOutputFormat):
    """Tells TensorBoard to forget what an earlier process logged after the checkpoint."""

    def __init__(self, folder: Path, after_step: int) -> None:
        resumed = any(folder.glob("events.out.*"))
        self.writer = SummaryWriter(str(folder), purge_step=after_step + 1 if resumed else None)
        self._is_closed = False


class MetricsFile(KVWriter):
    """A CSV file with the step first and sorted columns. SB3's orders them anew in every process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: set[str] = set()
        self._last_step = -1

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        if step > self._last_step and key_values.keys() <= self._columns and self._columns:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                self._writer(file).writerow({"step": step} | key_values)
        else:
            # A new column, or more for the last row. Both are rare.
            rows = self._read()
            rows.setdefault(step, {"step": step}).update(key_values)
            self._rewrite(rows)
        self._last_step = step

    def _read(self) -> dict[int, dict[str, Any]]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return {int(row["step"]): row for row in csv.DictReader(lines)}

    def _rewrite(self, rows: dict[int, dict[str, Any]]) -> None:
        self._columns = {name for row in rows.values() for name in row} - {"step"}
        text = io.StringIO()
        writer = self._writer(text)
        writer.writeheader()
        writer.writerows(rows.values())
        write_atomically(self.path, text.getvalue())

    def _writer(self, file: TextIO) -> csv.DictWriter:
        return csv.DictWriter(file, ["step", *sorted(self._columns)], lineterminator="\n")

    def close(self) -> None:
        """Nothing stays open between writes."""


class Milestones(KVWriter):
    """Prints the main decisions and returns, which are all that a redirected run shows."""

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        def group(name: str) -> dict[str, Any]:
            prefix = f"{name}/"
            return {
                key.removeprefix(prefix): value for key, value in key_values.items() if key.startswith(prefix)
            }

        if (simulator := group("simulator")) and step % SIMULATOR_LINE_EVERY == 0:
            console.print_milestone(step, "simulator", console.describe_means(simulator))
        if guard := group("guard"):
            console.print_milestone(step, "guard", console.describe_guard(guard))
        if route := group("route"):
            selected = route.get("selected") or ("direct" if route["direct"] else "residual")
            console.print_milestone(step, "route", console.describe_route(route | {"selected": selected}))
        if validation := group("validation"):
            console.print_milestone(step, "validation", console.describe_means(validation))

    def close(self) -> None:
        """Nothing stays open between writes."""
