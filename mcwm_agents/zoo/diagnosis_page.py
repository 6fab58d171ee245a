"""Writes a diagnosis as a page with pictures, as JSON, and as the calibrated model's XML."""

import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mcwm_agents.diagnosis.gap import TOLERANCE, rms
from mcwm_agents.diagnosis.result import SHOWN_COORDINATES, Diagnosis, describe_level
from mcwm_agents.errors import InputError
from mcwm_agents.files import write_atomically
from mcwm_agents.zoo.report import figures, formats
from mcwm_agents.zoo.report.build import drawn
from mcwm_agents.zoo.report.tables import Column, Row, Table, estimate, number

PAGE, DATA, XML = "index.html", "diagnosis.json", "calibrated.xml"
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"
DRAWN_COORDINATES, DRAWN_STEPS = 30, 200


def require_free(out: Path) -> None:
    """An earlier diagnosis is replaced, and nothing else is."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is not a folder")
    taken = [name for name in (PAGE, XML, "errors.png", "steps.png") if (out / name).exists()]
    if taken and not (out / DATA).exists():
        raise InputError(f"{out / taken[0]} is not from an earlier diagnosis: choose another --out")


def write_steps(found: Diagnosis, out: Path) -> Path:
    """Under a new name, since the real steps of an earlier diagnosis must not be lost."""
    out.mkdir(parents=True, exist_ok=True)
    path = next(path for n in itertools.count(1) if not (path := out / f"target-{n}.npz").exists())
    np.savez(file := io.BytesIO(), allow_pickle=False, **found.target_data)
    write_atomically(path, file.getvalue())
    return path


def write_page(found: Diagnosis, title: str, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / DATA, json.dumps(found.to_dict(), indent=2) + "\n")
    with matplotlib.rc_context(figures.STYLE):
        sizes, steps = (drawn(picture, picture.key)[0] for picture in (_sizes(found), _steps(found)))
    for image in (sizes, steps):
        write_atomically(out / f"{image.stem}.png", image.png)
    parts: list[Table | formats.Image] = [*_parameters(found), sizes, steps, *_tables(found)]
    chapter = formats.Chapter("verdict", "The verdict", found.verdict, parts)
    write_atomically(out / PAGE, formats.as_html(title, found.notes, [chapter]))
    (out / XML).unlink(missing_ok=True)
    if found.parameters:
        write_atomically(out / XML, found.calibrated_xml())


def _text(header: str, key: str) -> Column:
    return Column(header, lambda row: str(row[key]), numeric=False)


def _size(header: str, key: str) -> Column:
    return Column(header, lambda row: number(row[key], ".3g"))


def _parameters(found: Diagnosis) -> Iterator[Table]:
    if rows := [{"name": n, "level": describe_level(n, level)} for n, level in found.parameters.items()]:
        caption = (
            f"They remove {found.explained:.0%} of the held-out error. {XML} has them, apart from a delay."
        )
        columns = _text("Parameter", "name"), _text("The target, relative to the simulator", "level")
        yield Table("parameters", "Physical parameters", caption, columns, rows)


def _tables(found: Diagnosis) -> Iterator[Table]:
    yield Table(
        "coordinates",
        "Coordinates",
        "Root mean squares of one step, in the env's units.",
        (
            *(_text("Coordinate", "name"), _size("Error", "error"), _size("Without a gap", "no_gap_level")),
            _size("Typical step", "typical_step"),
            Column("Gap", lambda row: "yes" if row["gap"] else "no", numeric=False),
            _text("Compared with", "compared_with"),
        ),
        [{"name": name, **found.coordinates[name]._asdict()} for name in found.ranked()],
    )
    rows: list[Row] = [
        {"coordinate": name, "share": found.terms[name].explained, **term._asdict()}
        for name in found.ranked()[:SHOWN_COORDINATES]
        if name in found.terms
        for term in found.terms[name].terms
    ]
    if rows:
        yield Table(
            "terms",
            "Terms",
            "Add these to the simulator's next values. The share is of a coordinate's squared error, for all "
            "its terms together. Where that is low, the terms only point toward the cause.",
            (
                *(_text("Coordinate", "coordinate"), _text("Term", "name")),
                Column(
                    "Coefficient [95% interval]",
                    lambda r: estimate(r["coefficient"], r["low"], r["high"], ".4g"),
                ),
                Column("Share explained", lambda row: f"{row['share']:.0%}"),
            ),
            rows,
        )


def _sizes(found: Diagnosis) -> figures.Picture:
    names = found.ranked()[:DRAWN_COORDINATES]
    rows = [found.coordinates[name] for name in names]
    figure = Figure((7, 1.3 + 0.2 * len(names)), layout="constrained")
    axes, steps = figure.subplots(), np.array([row.typical_step for row in rows])
    places = np.arange(len(names))
    for gap, colour, label in ((True, ORANGE, "error, with a gap"), (False, "#bbbbbb", "error, with no gap")):
        if (own := np.array([row.gap == gap for row in rows])).any():
            axes.barh(places[own], ([row.error for row in rows] / steps)[own], 0.7, color=colour, label=label)
    levels = [row.no_gap_level for row in rows] / steps
    axes.plot(levels, places, "k|", markersize=11, mew=2, clip_on=False, label="level without a gap")
    if found.calibrated_errors:
        left = [rms(found.calibrated_errors.get(name, np.full(1, np.nan))) for name in names]
        axes.plot(
            left / steps, places, "o", color=BLUE, markersize=4, clip_on=False, label="after calibration"
        )
    axes.set(
        yticks=places, yticklabels=names, ylim=(len(names) - 0.4, -0.6), xlabel="share of a typical step"
    )
    axes.set_xlim(0, max(axes.get_xlim()[1], 100 * TOLERANCE))
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    caption = "The simulator's one-step error on the target's steps, by coordinate."
    return figures.Picture("errors", "Where the simulator is wrong", caption, figure)


def _steps(found: Diagnosis) -> figures.Picture:
    names = found.ranked()[:3]
    figure = Figure((7, 0.8 + 1.3 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        own = found.coordinates[name]
        axes.plot(
            found.errors[name][:DRAWN_STEPS], lw=1, color=ORANGE if own.gap else GREY, label="the simulator"
        )
        if name in found.calibrated_errors:
            axes.plot(
                found.calibrated_errors[name][:DRAWN_STEPS], lw=1, color=BLUE, label="after calibration"
            )
        axes.axhspan(
            -own.no_gap_level, own.no_gap_level, color="k", alpha=0.12, lw=0, label="level without a gap"
        )
        # Rounding should look like nothing.
        reach = max(*map(abs, axes.get_ylim()), 100 * TOLERANCE * own.typical_step)
        axes.set(ylabel=name, ylim=(-reach, reach))
    panels[-1].set_xlabel("compared step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    caption = "The target's next value minus the simulator's, in the env's units, for the worst coordinates."
    return figures.Picture("steps", "The error, step by step", caption, figure)
