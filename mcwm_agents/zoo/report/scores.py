"""Normalised scores, and the tables that pool them across tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcwm_agents.zoo.report import aggregates
from mcwm_agents.zoo.report.aggregates import RESAMPLES, Estimate, stratified_bootstrap
from mcwm_agents.zoo.report.collect import Record, Study
from mcwm_agents.zoo.report.statistics import compared, mean_and_sd
from mcwm_agents.zoo.report.tables import NAMES, Column, Row, Table, estimate, figure, spread, words
from mcwm_envs import odrl

AGGREGATES = {"iqm": aggregates.iqm, "median": aggregates.median, "mean": aggregates.mean}
FROM_RUNS = "worst and best run"
BOOTSTRAP = f"Intervals are 95% stratified bootstraps over each task's seeds ({RESAMPLES:,} resamples)"


@dataclass(frozen=True)
class Scale:
    """The returns that score 0 and 100, and where they come from."""

    low: float
    high: float
    source: str

    def __call__(self, record: Record) -> float:
        # Runs that all tie give no scale.
        return float(100 * (record.get("test.return_mean") - self.low) / (self.high - self.low or np.inf))


def _scale(study: Study, task: str, runs: list[Record]) -> Scale:
    if task in study.manifest.reference_returns:
        return Scale(*study.manifest.reference_returns[task], "the study file")
    config = runs[0].config
    changed = (config.get("env_kwargs") or {}).keys() & {"shift", "randomize", "constraints", "domain"}
    if config["env"] in odrl.TASKS and not (changed or config.get("env_wrapper")):
        return Scale(*odrl.TASKS[config["env"]].reference_returns, "ODRL")
    returns = [record.get("test.return_mean") for record in runs]
    return Scale(min(returns), max(returns), FROM_RUNS)


class Scores:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.scales = {task: _scale(study, task, runs) for task in study.tasks if (runs := study.on(task))}
        methods = [m for m in study.methods if any(study.runs[task, m] for task in study.tasks)]
        # Only the tasks that every method has run on, and a method's seeds that are finished on all of
        # them, so that each task weighs the same for each method.
        self.tasks = [task for task in self.scales if all(study.runs[task, m] for m in methods)]
        self.by_method: dict[str, np.ndarray] = {}
        for method in methods if self.tasks else ():
            if seeds := sorted(set.intersection(*(set(study.runs[task, method]) for task in self.tasks))):
                self.by_method[method] = np.array(
                    [[self.scales[t](study.runs[t, method][seed]) for t in self.tasks] for seed in seeds]
                )

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {
            method: {name: stratified_bootstrap(statistic, scores) for name, statistic in AGGREGATES.items()}
            for method, scores in self.by_method.items()
        }

    def by_task(self) -> Table:
        rows = []
        for (task, method), runs in self.study.runs.items():
            if runs:
                scale = self.scales[task]
                mean, sd = mean_and_sd(map(scale, runs.values()))
                row = {"task": task, "method": method, "seeds": len(runs), "score_mean": mean, "score_sd": sd}
                rows.append(row | vars(scale))
        columns = [
            *NAMES,
            spread("Score", "score", ",.1f"),
            *(figure(f"Return at {score}", end, ",.1f") for score, end in ((0, "low"), (100, "high"))),
            words("Scale from", "source"),
        ]
        caption = "The test return on a scale from 0 to 100, as the mean ± sample SD over training seeds."
        sources = {scale.source for scale in self.scales.values()}
        if "ODRL" in sources:
            caption += " ODRL's references come from older bodies, so its scores compare only roughly."
        if FROM_RUNS in sources:
            caption += " A scale from the runs holds within this study alone."
        return Table("scores", "Normalised scores", caption, columns, rows)

    def pooled(self) -> Table:
        rows = []
        for method, estimates in self.estimates.items():
            row: Row = {"method": method, "seeds": len(self.by_method[method]), "tasks": len(self.tasks)}
            for name, found in estimates.items():
                row |= _cells(name, found)
            rows.append(row)
        columns = [
            *NAMES[1:],
            figure("Tasks", "tasks", ",.0f"),
            *(_interval(header, header.lower(), ",.1f") for header in ("IQM", "Median", "Mean")),
        ]
        caption = (
            "Normalised scores, pooled over the tasks that every method has run on, and over the seeds that "
            "are finished on all of those. The interquartile mean (IQM) is that of the middle half of the "
            f"runs, and the median is that of the tasks' means. {BOOTSTRAP}. "
            "They are too narrow with few seeds."
        )
        return Table("aggregates", "Across tasks", caption, columns, rows)

    def improvements(self) -> Table:
        rows = [
            {"first": first, "second": second}
            | _cells(
                "probability",
                stratified_bootstrap(aggregates.improvement, self.by_method[first], self.by_method[second]),
            )
            for first, second in compared(self.study)
            if {first, second} <= self.by_method.keys()
        ]
        columns = [
            words("Method", "first"),
            words("Against", "second"),
            _interval("Probability", "probability", ".2f"),
        ]
        caption = (
            "The chance that a run of the method has a higher return than a run of the other, on one of "
            f"those tasks drawn at random. It says nothing of by how much. {BOOTSTRAP}."
        )
        return Table("improvement", "Probability of improvement", caption, columns, rows)


def _cells(name: str, found: Estimate) -> Row:
    keys = name, f"{name}_low", f"{name}_high"
    return {key: None if value is None else float(value) for key, value in zip(keys, found, strict=True)}


def _interval(header: str, key: str, form: str) -> Column:
    return Column(header, lambda row: estimate(row[key], row[f"{key}_low"], row[f"{key}_high"], form))
