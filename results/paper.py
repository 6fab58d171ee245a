"""The contrasts that Zhang and Zheng report, MC-WM minus a control over ten seeds, and ours beside them."""

from collections.abc import Sequence
from math import inf, isfinite
from typing import NamedTuple

from mcwm_agents.zoo.report.statistics import UNSELECTED, Contrast
from mcwm_agents.zoo.report.tables import Column, Row, Table, estimate

Interval = tuple[float, float]
TASKS = ("Ant", "HalfCheetah", "Walker")
HEADERS = ("Task", "mcwm minus", "Measure", "The paper", "Ours", "Seeds", "Verdict")


class Reported(NamedTuple):
    mean: float | None
    low: float
    high: float


# Where the paper's text gives a direction and no figures.
ABOVE_ZERO, UNRESOLVED = Reported(None, 1e-9, inf), Reported(None, -inf, inf)
# By control and measure, in the order of TASKS.
PAPER: dict[tuple[str, str], tuple[Reported | None, ...]] = {
    ("target_sac", "return"): (
        Reported(1925.7, 715.6, 3322.3),
        Reported(1184.5, 724.5, 1752.7),
        Reported(133.4, 67.6, 197.9),
    ),
    ("target_sac", "violations"): (
        Reported(-2.56, -3.74, -1.45),
        Reported(-9.32, -15.79, -3.71),
        Reported(-6.85, -11.84, -2.25),
    ),
    ("mbpo", "return"): (
        Reported(73.4, -1947.6, 1569.0),
        Reported(127.3, -398.3, 731.5),
        Reported(43.9, -32.2, 120.4),
    ),
    ("mbpo", "violations"): (None, None, Reported(-23.29, -36.18, -11.21)),
    ("residual_core", "return"): (Reported(2723.2, 1502.9, 4056.3), UNRESOLVED, UNRESOLVED),
    ("darc", "return"): (ABOVE_ZERO, ABOVE_ZERO, ABOVE_ZERO),
    ("sim_sac", "return"): (ABOVE_ZERO, ABOVE_ZERO, UNRESOLVED),
    (UNSELECTED, "return"): (
        Reported(1529.9, 426.9, 2833.1),
        Reported(188.0, -178.7, 591.7),
        Reported(-21.2, -56.0, 8.7),
    ),
}


def _side(low: float, high: float) -> int:
    return (low > 0) - (high < 0)


def agreement(direction: int, ours: Interval | None, theirs: Interval) -> str:
    """On the direction where both have one. Otherwise only a gap between the intervals decides.

    `direction` is our verdict's, and `ours` is Student's interval.
    """
    if ours is None:
        return "unresolved"
    if direction == _side(*theirs) != 0:
        return "agrees"
    return "disagrees" if ours[1] < theirs[0] or theirs[1] < ours[0] else "unresolved"


def _estimate(measure: str, mean: float | None, interval: Interval | None) -> str:
    if interval is not None and not all(map(isfinite, interval)):
        return "above 0" if _side(*interval) else "unresolved"
    low, high = interval or (None, None)
    return estimate(mean, low, high, ",.1f" if measure == "return" else ".2f")


def comparison(contrasts: Sequence[Contrast]) -> Table:
    measured = {(c.task, c.second, c.measure): c for c in contrasts if c.first == "mcwm" and c.pairs}
    rows: list[Row] = []
    for index, task in enumerate(TASKS):
        for (control, measure), by_task in PAPER.items():
            ours, theirs = measured.get((task, control, measure)), by_task[index]
            if ours is None or theirs is None:
                continue
            interval = theirs.low, theirs.high
            figures = _estimate(measure, theirs.mean, interval), _estimate(measure, ours.mean, ours.interval)
            cells = (
                task,
                control,
                measure,
                *figures,
                ours.pairs,
                agreement(ours.direction, ours.t_interval, interval),
            )
            rows.append(dict(zip(HEADERS, cells, strict=True)))

    def column(header: str) -> Column:
        return Column(header, lambda row: str(row[header]), numeric=header in ("The paper", "Ours", "Seeds"))

    caption = (
        "Paired differences with their 95% bootstrap intervals; the paper has ten seeds. A contrast agrees "
        "if our verdict names the direction that the paper finds. Otherwise it disagrees if Student's 95% "
        "interval of ours, which is wider than the one shown, misses the paper's. The rest are unresolved."
    )
    return Table("paper", "Beside the paper", caption, [column(header) for header in HEADERS], rows)
