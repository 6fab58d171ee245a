"""The README's tables: a row a method, and a column a task."""

from collections.abc import Sequence
from typing import NamedTuple

from mcwm_agents.zoo.report.tables import NONE, Column, Row, Table, number


class Bracketed(NamedTuple):
    """The figure that follows a cell's return."""

    key: str
    form: str
    meaning: str


IN_TEST = Bracketed("violations_mean", ".2f", "the violations in a test episode")
IN_TRAINING = Bracketed("training_mean", ",.0f", "the total violations during training on the target")


def _cell(row: Row, bracketed: Bracketed) -> str:
    spread = "" if row["return_sd"] is None else f" ± {number(row['return_sd'], ',.0f')}"
    return f"{number(row['return_mean'], ',.0f')}{spread} ({number(row[bracketed.key], bracketed.form)})"


def _column(task: str, rows: Sequence[Row]) -> Column:
    counts = sorted({row["seeds"] for row in rows if row["task"] == task})
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    return Column(f"{task}, {span} seed{'s' * (counts[-1] > 1)}", lambda row: row.get(task, NONE))


def headline(results: Sequence[Row], bracketed: Bracketed) -> Table:
    """Of the tasks and methods in `results` that have a finished run."""
    finished = [row for row in results if row["seeds"]]
    by_method: dict[str, Row] = {row["method"]: {} for row in results}
    for row in finished:
        by_method[row["method"]][row["task"]] = _cell(row, bracketed)
    tasks = dict.fromkeys(row["task"] for row in finished)
    columns = [Column("Method", lambda row: row["method"], False), *(_column(t, finished) for t in tasks)]
    rows = [{"method": method, **cells} for method, cells in by_method.items() if cells]
    spread = " ± its SD over training seeds" * any(row["seeds"] > 1 for row in finished)
    caption = f"Mean test return{spread}, with {bracketed.meaning} in brackets."
    return Table("headline", "Results", caption, columns, rows)
