"""The figure of normalised scores across tasks."""

import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from mcwm_agents.zoo.report import aggregates, figures
from mcwm_agents.zoo.report.scores import Scores

THRESHOLDS = 101


def pictures(scores: Scores) -> Iterator[figures.Picture]:
    """Draw and save these under `STYLE`. One task's runs are all in its own figures already."""
    if len(scores.tasks) > 1 and scores.by_method:
        caption = (
            "On the left are the IQMs. On the right are the performance profiles: the share of a method's "
            "runs that score above each value. Bars and bands are 95% stratified bootstrap intervals."
        )
        yield figures.Picture("profiles", "Performance profiles", caption, _draw(scores))


def _draw(scores: Scores) -> Figure:
    groups = figures.in_groups(list(scores.by_method))
    figure = Figure(figsize=(9, 0.6 + 2.1 * len(groups)), layout="constrained")
    grid = figure.subplots(len(groups), 2, squeeze=False, sharex="col", width_ratios=(2, 3))
    values = np.concatenate(list(scores.by_method.values()))
    thresholds = np.linspace(min(values.min(), 0) - 2, max(values.max(), 100) + 2, THRESHOLDS)
    profile = partial(aggregates.profile, thresholds=thresholds)
    profiles = {name: aggregates.stratified_bootstrap(profile, own) for name, own in scores.by_method.items()}
    for (left, right), group in zip(grid, groups, strict=True):
        for method, (shares, low, high) in profiles.items():
            if method not in group:
                right.plot(thresholds, shares, **figures.BACKGROUND)
                continue
            look, place = figures.look_of(scores.study, method), group.index(method)
            iqm = scores.estimates[method]["iqm"]
            left.plot(iqm.value, place, markersize=5, **look)
            right.plot(thresholds, shares, markersize=3.5, markevery=(2 * place, 12), linewidth=1.3, **look)
            if low is not None:
                left.hlines(place, iqm.low, iqm.high, color=look["color"])
                right.fill_between(thresholds, low, high, color=look["color"], alpha=0.15, linewidth=0)
        left.set_yticks(range(len(group)), [textwrap.fill(method, 20) for method in group])
        left.set_ylim(len(group) - 0.5, -0.5)
        right.set(ylim=(-0.03, 1.03), ylabel="share of runs above")
        figures.legend_beside(right, scores.study, group)
    grid[-1, 0].set_xlabel("IQM of the normalised score")
    grid[-1, 1].set_xlabel("normalised score")
    return figure
