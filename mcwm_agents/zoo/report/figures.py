"""A study's figures, with a column a task."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mcwm_agents.zoo.report.collect import Record, Study
from mcwm_agents.zoo.report.statistics import Contrast

TASKS_A_FIGURE = 3
LINES_A_PANEL = 5
# For the methods that have their own panel elsewhere.
BACKGROUND: dict[str, Any] = {"color": "#d0d0d0", "linewidth": 0.7, "zorder": 1}
STYLE: dict[Any, Any] = {
    # A name with dollar signs is no formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
ROUND_STEPS = [1, 2, 5, 10]
MARKERS = "osD^vP*X<>"
VERDICTS = {"favourable": ("#0072b2", "o"), "unfavourable": ("#d55e00", "s"), "unresolved": ("#777777", "D")}


@dataclass(frozen=True)
class Picture:
    key: str
    title: str
    caption: str
    figure: Figure


def pictures(study: Study, contrasts: Sequence[Contrast]) -> Iterator[Picture]:
    """Draw and save these under `STYLE`."""
    kinds: list[tuple[str, str, str, Callable[[Sequence[str]], Figure | None]]] = [
        (
            "contrasts",
            "Contrasts",
            "Mean paired differences with their 95% bootstrap intervals. A colour is the verdict for the "
            "first method, which comes from a stricter test than the interval.",
            lambda tasks: _forest(contrasts, tasks),
        ),
        (
            "tradeoff",
            "Return against violations",
            "Small marks are seeds, and large ones their means. Up and to the left is better.",
            lambda tasks: _tradeoff(study, tasks),
        ),
        (
            "risks",
            "The two risks",
            "One mark a seed. The direct model wins above the diagonal, and the residual below it.",
            lambda tasks: _risks(study, tasks),
        ),
    ]
    for key, title, caption, draw in kinds:
        yield from paged(study, key, title, caption, draw)


def paged(
    study: Study, key: str, title: str, caption: str, draw: Callable[[Sequence[str]], Figure | None]
) -> Iterator[Picture]:
    """A figure for each few of the tasks that have runs."""
    tasks = [task for task in study.tasks if study.on(task)]
    for page, start in enumerate(range(0, len(tasks), TASKS_A_FIGURE), 1):
        if (figure := draw(tasks[start : start + TASKS_A_FIGURE])) is not None:
            yield Picture(key if page == 1 else f"{key}-{page}", title, caption, figure)


def panels(tasks: Sequence[str], rows: int, height: float, extra_width: float = 1.0) -> tuple[Figure, Any]:
    figure = Figure(figsize=(extra_width + 3.1 * len(tasks), height), layout="constrained")
    grid = figure.subplots(rows, len(tasks), squeeze=False)
    for axes, task in zip(grid[0], tasks, strict=True):
        axes.set_title(textwrap.fill(task, 36))
    for axes in grid.flat:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=ROUND_STEPS))
    return figure, grid


def look_of(study: Study, method: str) -> dict[str, Any]:
    index = study.methods.index(method)
    return {"color": colormaps["tab10"](index % 10), "marker": MARKERS[(index + index // 10) % len(MARKERS)]}


def in_groups(methods: Sequence[str]) -> list[Sequence[str]]:
    """As few groups as keep a panel readable, of nearly equal size."""
    places = np.array_split(range(len(methods)), math.ceil(len(methods) / LINES_A_PANEL))
    return [[methods[place] for place in group] for group in places]


def legend_beside(axes: Axes, study: Study, methods: Sequence[str]) -> None:
    handles = [Line2D([], [], markersize=4, **look_of(study, method)) for method in methods]
    legend = axes.legend(
        handles, ["."] * len(methods), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
    )
    for text, name in zip(legend.get_texts(), methods, strict=True):
        text.set_text(textwrap.fill(name, 20))


def add_legend(figure: Figure, looks: dict[str, dict[str, Any]]) -> None:
    handles = [Line2D([], [], linestyle="none", **look) for look in looks.values()]
    widest = min(max(map(len, looks)), 40)
    columns = max(1, min(len(looks), int(figure.get_figwidth() / (0.55 + 0.075 * widest))))
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(looks) // columns))
    legend = figure.legend(
        handles, ["."] * len(looks), loc="outside lower center", ncols=columns, frameon=False
    )
    # Set afterwards, since Matplotlib hides a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), looks, strict=True):
        text.set_text(textwrap.fill(name, 40))


def _runs(study: Study, tasks: Sequence[str], having: str) -> Iterator[tuple[int, str, list[Record]]]:
    for column, task in enumerate(tasks):
        for method in study.methods:
            if runs := [r for r in study.runs[task, method].values() if r.get(having) not in (None, [])]:
                yield column, method, runs


def _forest(contrasts: Sequence[Contrast], tasks: Sequence[str]) -> Figure | None:
    shown = [contrast for contrast in contrasts if contrast.task in tasks and contrast.pairs]
    if not shown:
        return None
    labels, measures = (list(dict.fromkeys(getattr(c, name) for c in shown)) for name in ("label", "measure"))
    wrapped = [textwrap.fill(label, 36) for label in labels]
    lines = max(label.count("\n") + 1 for label in wrapped)
    height = 0.3 + len(measures) * (0.8 + (0.1 + 0.14 * lines) * len(labels))
    figure, grid = panels(tasks, len(measures), height, extra_width=2.2)
    for (row, column), axes in np.ndenumerate(grid):
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(labels)) if column == 0 else [], wrapped if column == 0 else [])
        axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"difference in {measures[row]}")
        for verdict, (colour, marker) in VERDICTS.items():
            some = [
                c for c in shown if (c.task, c.measure, c.verdict) == (tasks[column], measures[row], verdict)
            ]
            axes.plot(
                [c.mean for c in some], [labels.index(c.label) for c in some], marker, color=colour, ms=4
            )
            if bars := [(labels.index(c.label), *c.interval) for c in some if c.interval]:
                axes.hlines(*np.transpose(bars), color=colour)
    add_legend(
        figure, {name: {"color": colour, "marker": marker} for name, (colour, marker) in VERDICTS.items()}
    )
    return figure


def _scatter(axes: Axes, runs: Sequence[Record], x: str, y: str, **look: Any) -> np.ndarray:
    points = np.array([(record.get(x), record.get(y)) for record in runs], dtype=float)
    axes.plot(*points.T, linestyle="none", **look)
    return points


def _tradeoff(study: Study, tasks: Sequence[str]) -> Figure | None:
    groups = list(_runs(study, tasks, "test.violations_mean"))
    if not groups:
        return None
    figure, (row,) = panels(tasks, 1, 3.0)
    for column, method, runs in groups:
        axes, look = row[column], look_of(study, method)
        points = _scatter(axes, runs, "test.violations_mean", "test.return_mean", ms=3, alpha=0.45, **look)
        axes.plot(*points.mean(0), ms=8, markeredgecolor="black", markeredgewidth=0.7, zorder=3, **look)
        axes.set_xlabel("violations an episode")
    row[0].set_ylabel("test return")
    add_legend(figure, {method: look_of(study, method) for _, method, _ in groups})
    return figure


def _risks(study: Study, tasks: Sequence[str]) -> Figure | None:
    # Methods that fit the same models would hide each other, so a point goes to the first that has it.
    seen: set[tuple[int, float, float]] = set()
    groups = []
    for column, method, runs in _runs(study, tasks, "route"):
        # The diagonal says nothing of a choice among three.
        points = {
            (column, r.get("route.direct_risk"), r.get("route.residual_risk")): r
            for r in runs
            if r.get("route.tuned_risk") is None
        }
        if new := [record for point, record in points.items() if point not in seen]:
            groups.append((column, method, new))
        seen |= points.keys()
    if not groups:
        return None
    figure, (row,) = panels(tasks, 1, 3.2)
    for column, method, runs in groups:
        _scatter(
            row[column],
            runs,
            "route.direct_risk",
            "route.residual_risk",
            ms=4.5,
            alpha=0.8,
            **look_of(study, method),
        )
    for column, axes in enumerate(row):
        risks = [risk for where, *both in seen if where == column for risk in both if np.isfinite(risk)]
        top = 1.1 * max(risks, default=1) or 1
        axes.plot([0, top], [0, top], color="black", linewidth=0.8)
        axes.set(xlim=(0, top), ylim=(0, top), xlabel="direct risk")
    row[0].set_ylabel("residual risk")
    add_legend(figure, {method: look_of(study, method) for _, method, _ in groups})
    return figure
