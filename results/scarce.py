"""The table and the picture of the study with scarce steps: what each method earned, broke and used."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from mcwm_agents.zoo.report import figures, tables
from mcwm_agents.zoo.report.collect import Study
from mcwm_agents.zoo.report.tables import NAMES, Table, figure, spread

STEPS = {
    "target_train": "Target steps",
    "target_validation": "Validation steps",
    "simulator": "Simulator steps",
    "simulator_fit": "Steps of the fit",
}
DRAWN = {"test return": "test.return_mean", "violations during training": "train_violations"}


def table(study: Study) -> Table:
    paths = {
        "return": "test.return_mean",
        "violations": "test.violations_mean",
        "training": "train_violations",
    }
    rows = [
        row for row, _ in tables.summaries(study, None, **paths, **{name: f"access.{name}" for name in STEPS})
    ]
    columns = [
        *NAMES,
        spread("Return", "return", ",.0f"),
        spread("Violations", "violations", ".2f"),
        spread("Training violations", "training", ",.0f"),
        *(figure(header, f"{name}_mean", ",.0f") for name, header in STEPS.items()),
    ]
    caption = (
        "The test return and the violations in a test episode, then the total violations during training "
        "on the target, each as the mean ± SD over training seeds. The steps are means over seeds. Both "
        "sides are MuJoCo, which flatters calibration."
    )
    return Table("scarce", "Scarce steps", caption, columns, rows)


def picture(study: Study) -> figures.Picture | None:
    """Draw and save it under `figures.STYLE`."""
    tasks, methods = [task for task in study.tasks if study.on(task)], study.methods
    if not tasks:
        return None
    canvas, grid = figures.panels(tasks, len(DRAWN), 3.8)
    canvas.set_figwidth(1.2 + 2.1 * len(tasks))
    for (label, path), row in zip(DRAWN.items(), grid, strict=True):
        for task, axes in zip(tasks, row, strict=True):
            for place, method in enumerate(methods):
                if values := [record.get(path) for record in study.runs[task, method].values()]:
                    colour = figures.look_of(study, method)["color"]
                    axes.barh(place, np.mean(values), height=0.7, color=colour, alpha=0.6)
                    # Spread out, so that equal seeds do not hide each other.
                    places = place + np.linspace(-0.35, 0.35, len(values) + 2)[1:-1]
                    axes.plot(values, places, "ko", ms=2.5, clip_on=False)
            # A panel of zeros would get an axis of fractions around zero.
            if axes.dataLim.x1 < 1 and axes.dataLim.x0 >= 0:
                axes.set_xlim(0, 1)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=figures.ROUND_STEPS, integer=True))
            axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=label, yticks=[])
        row[0].set_yticks(range(len(methods)), methods)
        row[0].grid(False, axis="y")
    title = "Return and training violations with scarce steps"
    return figures.Picture("scarce", title, "Dots are training seeds, and bars are their means.", canvas)
