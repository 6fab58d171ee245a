"""A study's tables. A row holds raw values, which the CSV keeps and the columns put into words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcwm_agents.zoo.report import statistics
from mcwm_agents.zoo.report.collect import Record, Study
from mcwm_agents.zoo.report.statistics import RESAMPLES, Contrast, mean_and_sd

Row = dict[str, Any]
NOT_MEASURED = "not measured"
NONE = "–"


class Column(NamedTuple):
    header: str
    show: Callable[[Row], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]

    def text(self) -> list[list[str]]:
        return [[column.show(row) for column in self.columns] for row in self.rows]


def number(value: float | None, form: str) -> str:
    return NONE if value is None else format(value, f"z{form}").replace("-", "−")


def estimate(mean: float | None, low: float | None, high: float | None, form: str) -> str:
    return number(mean, form) + ("" if low is None else f" [{number(low, form)}, {number(high, form)}]")


def words(header: str, key: str) -> Column:
    return Column(header, lambda row: str(row[key] or NONE), numeric=False)


def figure(header: str, key: str, form: str) -> Column:
    return Column(header, lambda row: number(row[key], form))


def spread(header: str, key: str, form: str, absent: str = NONE) -> Column:
    def show(row: Row) -> str:
        mean, sd = row[f"{key}_mean"], row[f"{key}_sd"]
        if mean is None:
            return absent if row["seeds"] else "missing"
        return number(mean, form) + ("" if sd is None else f" ± {number(sd, form)}")

    return Column(header, show)


NAMES = (words("Task", "task"), words("Method", "method"), figure("Seeds", "seeds", ",.0f"))


def summaries(study: Study, having: str | None, **paths: str) -> Iterator[tuple[Row, list[Record]]]:
    """For each task and method whose records have `having`: the mean and SD of each of `paths`."""
    for (task, method), by_seed in study.runs.items():
        runs = [record for record in by_seed.values() if having is None or record.get(having) is not None]
        row: Row = {"task": task, "method": method, "seeds": len(runs)}
        for name, path in paths.items():
            row[f"{name}_mean"], row[f"{name}_sd"] = mean_and_sd(record.get(path) for record in runs)
        if runs or having is None:
            yield row, runs


def results(study: Study) -> Table:
    rows = []
    for row, runs in summaries(
        study, None, **{m: f"test.{m}_mean" for m in ("return", "violations", "length")}
    ):
        missing = sorted(set(study.manifest.seeds) - {record.summary["seed"] for record in runs})
        rows.append(row | {"missing_seeds": _spans(missing)})
    columns = [
        *NAMES,
        spread("Return", "return", ",.1f"),
        spread("Violations", "violations", ",.2f", NOT_MEASURED),
        spread("Episode length", "length", ",.0f"),
        *([words("Missing seeds", "missing_seeds")] if any(row["missing_seeds"] for row in rows) else []),
    ]
    caption = "Mean ± sample SD, over training seeds, of each seed's mean test episode."
    return Table("results", "Results", caption, columns, rows)


def _spans(seeds: Sequence[int]) -> str:
    spans: list[list[int]] = []
    for seed in seeds:
        if spans and seed == spans[-1][-1] + 1:
            spans[-1].append(seed)
        else:
            spans.append([seed])
    return ", ".join(f"{s[0]} to {s[-1]}" if len(s) > 2 else ", ".join(map(str, s)) for s in spans)


def contrasts(found: Sequence[Contrast]) -> Table:
    rows: dict[tuple[str, str, str], Row] = {}
    for contrast in found:
        names = {"task": contrast.task, "first": contrast.first, "second": contrast.second}
        row = rows.setdefault((contrast.task, contrast.first, contrast.second), dict(names))
        low, high = contrast.interval or (None, None)
        verdict = (
            contrast.verdict if contrast.pairs else NOT_MEASURED if row.get("return_pairs") else "missing"
        )
        values = {
            "pairs": contrast.pairs,
            "mean": contrast.mean,
            "low": low,
            "high": high,
            "verdict": verdict,
        }
        row |= {f"{contrast.measure}_{name}": value for name, value in values.items()}

    def estimate_of(key: str, form: str) -> Callable[[Row], str]:
        return lambda row: estimate(row[f"{key}_mean"], row[f"{key}_low"], row[f"{key}_high"], form)

    columns = [
        NAMES[0],
        Column("Contrast", lambda row: f"{row['first']} − {row['second']}", numeric=False),
        figure("Seeds", "return_pairs", ",.0f"),
        *(Column("Return", estimate_of("return", ",.1f")), words("Verdict", "return_verdict")),
        *(Column("Violations", estimate_of("violations", ".2f")), words("Verdict", "violations_verdict")),
    ]
    caption = (
        f"The mean difference, paired by seed, with its 95% percentile-bootstrap interval ({RESAMPLES:,} "
        "resamples). That interval is too narrow with few seeds, so the verdict does not go by it. A verdict "
        "is for the first method. It needs three seeds and a paired t-test at the 5% level, and from six "
        "seeds on a sign-flip test as well. Verdicts are not corrected for their number."
    )
    return Table("contrasts", "Contrasts", caption, columns, list(rows.values()))


def routing(study: Study) -> Table:
    models = ["direct", "residual"]
    models += [
        m
        for m in ("tuned", "calibrated")
        if any(f"{m}_risk" in (r.get("route") or ()) for r in study.records())
    ]
    paths = {name: f"route.{name}" for name in (*(f"{model}_risk" for model in models), "rmse_ratio")}
    rows = []
    for row, runs in summaries(study, "route", **paths):
        counts = Counter(record.get("route.selected") for record in runs)
        forced = any(record.get("route.forced") for record in runs)
        rows.append(row | {"forced": forced} | {model: counts[model] for model in models})
    columns = [
        *NAMES,
        Column("Choice", lambda row: "forced" if row["forced"] else "by risk", numeric=False),
        *(figure(model.capitalize(), model, ",.0f") for model in models),
        *(spread(f"{model.capitalize()} risk", f"{model}_risk", ".4f") for model in models),
        spread("RMSE ratio", "rmse_ratio", ".2f"),
    ]
    caption = (
        "How many seeds deployed each model, and the models' calibration risks, at a run's last routing."
    )
    return Table("routing", "Routing", caption, columns, rows)


def exact_match(study: Study) -> Table:
    rows = []
    for task in study.tasks:
        for method, forced in statistics.forced_arms(study, task).items():
            checks = {
                seed: statistics.mismatches(record, twin)
                for seed, record in study.runs[task, method].items()
                if (twin := forced.get(record.get("route.selected"), {}).get(seed))
            }
            faults = [f"seed {seed} ({', '.join(names)})" for seed, names in checks.items() if names]
            verdict = f"DIFFERS: {'; '.join(faults)}" if faults else "exact" if checks else "no pair to check"
            counts = {"seeds": len(checks), "identical": len(checks) - len(faults)}
            rows.append({"task": task, "method": method, **counts, "verdict": verdict})
    columns = [*NAMES, figure("Identical", "identical", ",.0f"), words("Verdict", "verdict")]
    caption = (
        "An automatic run must equal the run forced onto the route that it chose, in its test, its curves "
        "and its diagnostics. This holds only between runs on the same kind of machine."
    )
    return Table("exact-match", "Exact-match check", caption, columns, rows)


def residual(study: Study) -> Table:
    names = ("calibration_rmse", "state_parameters", "active_features", "deployed_features")
    rows = []
    for row, runs in summaries(study, "residual", **{name: f"residual.{name}" for name in names}):
        supports = [support for record in runs if (support := record.get("residual.support")) is not None]
        rows.append(
            row | {"backend": runs[0].get("residual.backend"), "jaccard": statistics.jaccard(supports)}
        )
    columns = [
        *NAMES,
        words("Back end", "backend"),
        spread("Calibration RMSE", "calibration_rmse", ".3f"),
        spread("Parameters", "state_parameters", ",.0f"),
        spread("Active", "active_features", ",.0f"),
        spread("Deployed", "deployed_features", ",.0f"),
        figure("Support overlap", "jaccard", ".2f"),
    ]
    caption = (
        "The state correction's error, its trainable parameters, and its active and deployed features. "
        "Overlap is the mean Jaccard index of two seeds' active features."
    )
    return Table("residual", "Residual back end and support", caption, columns, rows)


def trust(study: Study) -> Table:
    paths = {f"{name}_weight": f"trust.replay_weights.{name}" for name in ("mean", "min", "max")}
    paths |= {name: f"trust.{name}_rate" for name in ("rejection", "low_weight", "non_finite")}
    columns = [
        *NAMES,
        spread("Mean weight", "mean_weight", ".3f"),
        figure("Least", "min_weight_mean", ".3f"),
        figure("Greatest", "max_weight_mean", ".3f"),
        spread("Rejected", "rejection", ".1%"),
        figure("Too light", "low_weight_mean", ".1%"),
        figure("Not finite", "non_finite_mean", ".1%"),
    ]
    caption = (
        "Confidence weights on the first replay rows at the last fit, and the shares of imagined rows that "
        "failed a predicate, weighed too little or were not finite."
    )
    return Table("trust", "Trust", caption, columns, [row for row, _ in summaries(study, "trust", **paths)])


def access(study: Study) -> Table:
    headers = {
        "target_logged": "Target, logged",
        "target_train": "Target, training",
        "target_validation": "Target, validation",
        "target_test": "Target, test",
        "simulator": "Simulator",
        "simulator_fit": "Simulator, fitting",
    }
    paths = {name: f"access.{name}" for name in headers} | {"updates": "updates", "seconds": "timing.total"}
    rows = [row for row, _ in summaries(study, "access", **paths)]
    columns = [
        *NAMES,
        *(
            figure(header, f"{name}_mean", ",.0f")
            for name, header in (headers | {"updates": "Updates", "seconds": "Seconds"}).items()
            if any(row[f"{name}_mean"] is not None for row in rows)
        ),
    ]
    return Table(
        "access", "Access", "The steps and the compute of a run, as means over seeds.", columns, rows
    )


def every_run(study: Study) -> list[Row]:
    """One row a cell, for the reader's own statistics."""
    paths = [f"test.{name}_mean" for name in ("return", "violations", "length")]
    paths += ["route.selected", "route.direct_risk", "route.residual_risk", "provenance.code_fingerprint"]
    paths += ["train_violations"]
    return [
        {"task": task, "method": method, "seed": seed, "status": "finished" if seed in runs else "missing"}
        | {path.rpartition(".")[2]: runs[seed].get(path) if seed in runs else None for path in paths}
        | {"results_version": runs[seed].results_version("agent") if seed in runs else None}
        for (task, method), runs in study.runs.items()
        for seed in study.manifest.seeds
    ]
