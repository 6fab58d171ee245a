"""The report's statistics within a task. The unit is always a training seed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit
from scipy.stats import bootstrap, permutation_test

from mcwm_agents.zoo.report.collect import Record, Study

RESAMPLES = 20_000
LEVEL = 0.05
# Two equal methods that each succeed half the time give two clean wins for one of them in 1 study of 8.
LEAST_SEEDS = 3
# With fewer, even pairs that all fall on one side happen more often than LEVEL.
SIGN_FLIP_SEEDS = 6
# Each measure, and the sign of a change for the better.
MEASURES = {"return": 1, "violations": -1}
UNSELECTED = "its unselected route"
# What an automatic run shares with its selected forced run.
MATCHED = (
    *("test", "access", "updates", "validation", "restored_from", "residual", "trust", "curves_checksum"),
    *("route.selected", "route.direct_risk", "route.residual_risk", "route.rmse_ratio"),
)


def mean_and_sd(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The sample SD. What was not measured is left out, and is never taken for 0."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None, stdev(known) if len(known) > 1 else None


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile bootstrap of the mean. It is seeded, so a report repeats."""
    if len(differences) < 2:
        return None
    result = bootstrap(
        (np.array(differences, dtype=float),),
        np.mean,
        n_resamples=RESAMPLES,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    # Differences that cancel leave a rounding error, which must not pass for an end clear of zero.
    rounding = 1e-12 * max(map(abs, differences))
    low, high = (0.0 if abs(end) < rounding else float(end) for end in result.confidence_interval)
    return low, high


def t_interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval of the mean. Unlike the bootstrap's, it is wide enough for a few seeds."""
    if len(differences) < LEAST_SEEDS:
        return None
    count, mean = len(differences), fmean(differences)
    half = float(stdtrit(count - 1, 1 - LEVEL / 2)) * stdev(differences) / count**0.5
    return mean - half, mean + half


def direction(differences: Sequence[float]) -> int:
    """The sign of the mean if the paired differences resolve it at the 5% level, and otherwise 0."""
    low, high = t_interval(differences) or (0, 0)
    if low <= 0 <= high:
        return 0
    if len(differences) >= SIGN_FLIP_SEEDS:
        # This test is exact for any distribution, where the t-test runs a little over on counts.
        flips = permutation_test(
            (np.array(differences, dtype=float),),
            np.mean,
            permutation_type="samples",
            rng=np.random.default_rng(0),
        )
        if flips.pvalue > LEVEL:
            return 0
    return 1 if low > 0 else -1


@dataclass(frozen=True)
class Contrast:
    task: str
    first: str
    second: str
    measure: str
    pairs: int
    mean: float | None
    interval: tuple[float, float] | None
    t_interval: tuple[float, float] | None
    direction: int

    @property
    def label(self) -> str:
        return f"{self.first} − {self.second}"

    @property
    def verdict(self) -> str:
        """For the first of the two methods."""
        if not self.direction:
            return "unresolved"
        return "favourable" if self.direction * MEASURES[self.measure] > 0 else "unfavourable"


def compared(study: Study) -> Iterator[tuple[str, str]]:
    """Each reference with each other method, in the order that the study asks for."""
    manifest = study.manifest
    for index, reference in enumerate(manifest.references):
        for method in study.methods:
            if method not in manifest.references[: index + 1]:
                yield (
                    (reference, method) if manifest.contrast.startswith("reference") else (method, reference)
                )


def contrasts(study: Study) -> list[Contrast]:
    found: list[Contrast] = []
    for task in study.tasks:
        for names in compared(study):
            found += _paired(task, names, *(study.runs[task, name] for name in names))
        for method, forced in forced_arms(study, task).items():
            runs = study.runs[task, method]
            other = {"direct": "residual", "residual": "direct"}
            unselected = {
                seed: twin
                for seed, record in runs.items()
                if (twin := forced.get(other.get(record.get("route.selected"), ""), {}).get(seed))
            }
            # With one forced arm, the pairs would be only the seeds that chose against it.
            if other.keys() <= forced.keys():
                found += _paired(task, (method, UNSELECTED), runs, unselected)
    return found


def _paired(
    task: str, names: tuple[str, str], first: Mapping[int, Record], second: Mapping[int, Record]
) -> Iterator[Contrast]:
    for measure in MEASURES:
        key = f"test.{measure}_mean"
        pairs = [
            (first[seed].get(key), second[seed].get(key)) for seed in sorted(first.keys() & second.keys())
        ]
        differences = [a - b for a, b in pairs if a is not None and b is not None]
        mean = fmean(differences) if differences else None
        intervals = interval(differences), t_interval(differences)
        yield Contrast(task, *names, measure, len(differences), mean, *intervals, direction(differences))


def forced_arms(study: Study, task: str) -> dict[str, dict[str, dict[int, Record]]]:
    """For each method that routes once, by itself: by route, the runs that differ only in forcing it."""
    groups = [
        group
        for group in study.manifest.groups
        if group.task == task and group.config["hyperparams"].keys() & {"route", "rerouting"} == {"route"}
    ]

    def settings(config: dict) -> dict:
        return config | {
            "seed": 0,
            "format_version": 0,
            "hyperparams": config["hyperparams"] | {"route": None},
        }

    arms = {
        automatic.method: {
            route: study.runs[task, group.method]
            for group in groups
            if (route := group.config["hyperparams"]["route"]) != "auto"
            and settings(group.settings) == settings(automatic.settings)
        }
        for automatic in groups
        if automatic.config["hyperparams"]["route"] == "auto"
    }
    return {method: forced for method, forced in arms.items() if forced}


def mismatches(automatic: Record, forced: Record) -> list[str]:
    return [name for name in MATCHED if automatic.get(name) != forced.get(name)]


def jaccard(supports: Sequence[Iterable[str]]) -> float | None:
    """The mean over pairs of seeds of |A ∩ B| / |A ∪ B|. Two empty supports agree."""
    pairs = list(combinations(map(set, supports), 2))
    return fmean(len(a & b) / len(a | b) if a | b else 1.0 for a, b in pairs) if pairs else None
