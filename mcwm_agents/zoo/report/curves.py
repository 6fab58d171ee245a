"""Learning curves, with a column a task and a row for each few methods."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, NullLocator

from mcwm_agents.zoo.report import figures
from mcwm_agents.zoo.report.collect import Record, Study
from mcwm_agents.zoo.report.real_cost import curve
from mcwm_agents.zoo.report.statistics import mean_and_sd

# A method whose curve reaches this many times as far as the middle one's would flatten the others.
FLATTENING = 4


def pictures(study: Study) -> Iterator[figures.Picture]:
    """Draw and save these under `STYLE`."""
    for key, measure in (("curves", "return"), ("curves-violations", "violations")):
        caption = (
            f"The {measure} of validation episodes against target access: the training plus validation steps "
            "on the target. Lines are means over seeds, and bands are ± one SD. Grey lines are those of "
            "other rows. An axis that is marked as a log scale is linear near 0."
        )
        yield from figures.paged(
            study, key, f"Learning curves: {measure}", caption, partial(_draw, study, measure)
        )


def _line(runs: Sequence[Record], measure: str) -> np.ndarray:
    """Rows of the target access, the mean and the SD."""
    points = [
        (
            np.mean([point["target_access"] for point in seeds]),
            *mean_and_sd(p[f"{measure}_mean"] for p in seeds),
        )
        for seeds in zip(*filter(None, map(curve, runs)), strict=False)
    ]
    return np.array(points, dtype=float).reshape(-1, 3).T


def _draw(study: Study, measure: str, tasks: Sequence[str]) -> Figure | None:
    every = {key: _line(list(runs.values()), measure) for key, runs in study.runs.items() if key[0] in tasks}
    lines = {key: line for key, line in every.items() if np.isfinite(line[1]).any()}
    if not lines:
        return None
    groups = figures.in_groups([m for m in study.methods if any((task, m) in lines for task in tasks)])
    figure, grid = figures.panels(tasks, len(groups), 0.6 + 2.1 * len(groups), extra_width=2.0)
    for task, column in zip(tasks, grid.T, strict=True):
        own = {method: line for (where, method), line in lines.items() if where == task}
        for axes, group in zip(column, groups, strict=True):
            for method, (x, mean, sd) in own.items():
                if method not in group:
                    axes.plot(x, mean, **figures.BACKGROUND)
                    continue
                look = figures.look_of(study, method)
                axes.plot(x, mean, markersize=3.5, markevery=max(len(x) // 10, 1), linewidth=1.3, **look)
                low = np.maximum(mean - sd, 0) if measure == "violations" else mean - sd
                axes.fill_between(x, low, mean + sd, color=look["color"], alpha=0.15, linewidth=0)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_ylabel(f"{measure} an episode" + " (log scale)" * _scale(axes, list(own.values())))
        bottoms, tops = zip(*(axes.get_ylim() for axes in column), strict=True)
        for axes in column:
            axes.set_ylim(min(bottoms), max(tops))
        column[-1].set_xlabel("target steps")
    for axes, group in zip(grid[:, -1], groups, strict=True):
        figures.legend_beside(axes, study, group)
    return figure


def _scale(axes: Axes, lines: Sequence[np.ndarray]) -> bool:
    """Compress the axis if one line would flatten the others, and say whether it did."""
    reaches = sorted(reach for _, mean, _ in lines if (reach := np.nanmax(np.abs(mean))) > 0)
    middle = reaches[(len(reaches) - 1) // 2] if reaches else 0
    if not reaches or reaches[-1] <= FLATTENING * middle:
        return False
    # Linear up to a power of ten at or below the middle line's reach.
    width = 10.0 ** np.floor(np.log10(middle / 2))
    means = np.concatenate([mean for _, mean, _ in lines])
    axes.set_yscale("asinh", linear_width=width)
    axes.set_ylim(min(1.3 * np.nanmin(means), 0) - 0.1 * width, max(1.3 * np.nanmax(means), 0) + 0.1 * width)
    steps = (1, 3) if reaches[-1] < 1_000 * width else (1,)
    ticks = [width * step * 10**power for power in range(12) for step in steps]
    axes.yaxis.set_major_locator(FixedLocator([0, *ticks, *(-tick for tick in ticks)]))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))
    return True
