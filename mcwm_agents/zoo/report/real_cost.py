"""What training costs on the target: the steps until a return is reached, and the violations on the way."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from mcwm_agents.errors import InputError, unknown
from mcwm_agents.zoo.report.collect import Record, Study
from mcwm_agents.zoo.report.statistics import mean_and_sd
from mcwm_agents.zoo.report.tables import NAMES, NOT_MEASURED, Column, Row, Table, figure, number, spread


def parse_goals(texts: Sequence[str], tasks: Sequence[str]) -> dict[str, float]:
    """Each is a return for every task, or TASK=RETURN for one."""
    goals: dict[str, float] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        task, _, value = text.rpartition("=")
        if task and task not in tasks:
            raise InputError(f"--goal: {unknown('task', task, tasks)}")
        try:
            goal = float(value)
        except ValueError:
            goal = math.nan
        if not math.isfinite(goal):
            raise InputError(f"--goal: expected a return such as 3000, or TASK=3000, got {text!r}")
        goals |= dict.fromkeys([task] if task else tasks, goal)
    return goals


def curve(record: Record) -> list[dict[str, Any]]:
    """Its validation rounds, from the zero-shot one on."""
    return [*filter(None, [record.get("zero_shot")]), *record.get("validation", [])]


def steps_to(goal: float, record: Record) -> float:
    return next((point["target_access"] for point in curve(record) if point["return_mean"] >= goal), math.inf)


def table(study: Study, goals: Mapping[str, float]) -> Table:
    rows = []
    for task in study.tasks:
        runs = {
            method: list(seeds.values()) for method in study.methods if (seeds := study.runs[task, method])
        }
        means = [fmean(record.get("test.return_mean") for record in records) for records in runs.values()]
        for method, records in runs.items():
            goal = goals.get(task, study.manifest.goal_returns.get(task, (min(means) + max(means)) / 2))
            steps = [steps_to(goal, record) for record in records if curve(record)]
            row: Row = {"task": task, "method": method, "seeds": len(records), "goal": goal}
            row["reached"] = sum(map(math.isfinite, steps)) if steps else None
            row["steps"] = median(steps) if steps and math.isfinite(median(steps)) else None
            for name, path in (
                ("zero_shot", "zero_shot.return_mean"),
                ("train_violations", "train_violations"),
            ):
                row[f"{name}_mean"], row[f"{name}_sd"] = mean_and_sd(record.get(path) for record in records)
            rows.append(row)

    def show_steps(row: Row) -> str:
        absent = NOT_MEASURED if row["reached"] is None else "not reached"
        return absent if row["steps"] is None else number(row["steps"], ",.0f")

    zero_shot = any(row["zero_shot_mean"] is not None for row in rows)
    columns = [
        *NAMES,
        *[spread("Zero-shot return", "zero_shot", ",.1f")] * zero_shot,
        figure("Goal", "goal", ",.1f"),
        figure("Seeds that reach it", "reached", ",.0f"),
        Column("Target steps to it", show_steps),
        spread("Training violations", "train_violations", ",.0f", NOT_MEASURED),
    ]
    caption = (
        "The steps are the training and validation steps on the target, up to the first validation round "
        "that reaches the goal. They are the median over all seeds, so more than half must reach it. "
        "Unless one is given, the goal lies midway between the worst and the best method's test return. "
        "Violations are the total over a run's training steps on the target, as the mean ± sample SD."
    )
    return Table("cost", "The cost on the target", caption, columns, rows)
