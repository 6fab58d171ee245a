"""`mcwm report`: checks the records, and writes every format."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.report import (
    curves,
    drift,
    figures,
    formats,
    real_cost,
    score_figures,
    statistics,
    tables,
)
from mcwm_agents.zoo.report.collect import Study, find_records, find_studies
from mcwm_agents.zoo.report.formats import Chapter, Image
from mcwm_agents.zoo.report.scores import Scores

FAULTS_SHOWN = 20
# What the last report wrote, so that its leftovers and nothing else are removed.
INDEX = ".files"


class Report(NamedTuple):
    page: Path
    notes: list[str]
    chapters: list[Chapter]


def checked_studies(root: Path, only: Sequence[str] = ()) -> tuple[list[Study], list[str]]:
    """The studies under `root`, and the notes that their reader needs. Records that drift are refused."""
    found = find_records(root)
    studies = find_studies(root, found, only)
    if faults := drift.faults(studies, found):
        error = InputError(faults[0])
        for fault in faults[1:FAULTS_SHOWN]:
            error.add_note(f"error: {fault}")
        if len(faults) > FAULTS_SHOWN:
            error.add_note(f"and {len(faults) - FAULTS_SHOWN} more")
        raise error
    notes = drift.cautions(studies, found)
    for study in studies:
        if any(row["identical"] < row["seeds"] for row in tables.exact_match(study).rows):
            notes.append(f"The exact-match check fails in {study.manifest.title}.")
    return studies, notes


def write_report(
    root: Path, out: Path | None = None, only: Sequence[str] = (), goals: Sequence[str] = ()
) -> Report:
    studies, notes = checked_studies(root, only)
    by_task = real_cost.parse_goals(goals, [task for study in studies for task in study.tasks])
    files: dict[str, str | bytes] = {}
    chapters: list[Chapter] = []
    for study in studies:
        key = re.sub(r"[^a-z0-9]+", "-", study.manifest.name.lower()).strip("-")[:60] or "study"
        key += f"-{len(chapters) + 1}" * any(chapter.key == key for chapter in chapters)
        chapters.append(_chapter(study, key, by_task, files))
    for suffix, write in (("html", formats.as_html), ("md", formats.as_markdown), ("tex", formats.as_latex)):
        files[f"report.{suffix}"] = write("Report", notes, chapters)
    out = root / "report" if out is None else out
    _replace(out, files)
    return Report(out / "report.html", notes, chapters)


def drawn(picture: figures.Picture, stem: str) -> tuple[Image, bytes]:
    """The picture as a PNG image and as a PDF. Call it under `figures.STYLE`."""
    figure, png, pdf = picture.figure, io.BytesIO(), io.BytesIO()
    # Laid out once for both files. Without a date, the same records give the same bytes.
    engine = figure.get_layout_engine()
    assert engine is not None
    engine.execute(figure)
    figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=150)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Image(stem, picture.title, picture.caption, png.getvalue(), figure.get_figwidth()), pdf.getvalue()


def _chapter(study: Study, key: str, goals: dict[str, float], files: dict[str, str | bytes]) -> Chapter:
    contrasts, scores = statistics.contrasts(study), Scores(study)
    images: dict[str, list[Image]] = {}
    with matplotlib.rc_context(figures.STYLE):
        for picture in (
            *curves.pictures(study),
            *figures.pictures(study, contrasts),
            *score_figures.pictures(scores),
        ):
            stem = f"{key}-{picture.key}"
            image, pdf = drawn(picture, stem)
            files |= {f"figures/{stem}.png": image.png, f"figures/{stem}.pdf": pdf}
            images.setdefault(picture.key.partition("-")[0], []).append(image)

    parts: list[tables.Table | Image] = []
    figures_after = {"results": ("curves", "tradeoff"), "contrasts": ("contrasts",), "routing": ("risks",)}
    figures_after["aggregates"] = ("profiles",)
    diagnostics = (tables.routing, tables.exact_match, tables.residual, tables.trust, tables.access)
    for table in (
        *(tables.results(study), tables.contrasts(contrasts), real_cost.table(study, goals)),
        *(scores.by_task(), scores.pooled(), scores.improvements()),
        *(make(study) for make in diagnostics),
    ):
        if table.rows:
            files[f"tables/{key}-{table.key}.csv"] = formats.as_csv(table.rows)
            files[f"tables/{key}-{table.key}.tex"] = formats.latex_table(table)
            parts.append(table)
            for kind in figures_after.get(table.key, ()):
                parts += images.get(kind, ())
    files[f"tables/{key}-runs.csv"] = formats.as_csv(tables.every_run(study))
    return Chapter(key, study.manifest.title, f"{progress(study)} {conditions(study)}".strip(), parts)


def progress(study: Study) -> str:
    done, cells = len(list(study.records())), len(study.runs) * len(study.manifest.seeds)
    text = f"{done:,} of {cells:,} runs are finished"
    return text + (f", and {cells - done:,} missing." if done < cells else ".")


def conditions(study: Study) -> str:
    """What the finished runs have in common, or nothing if there are none."""
    runs = list(study.records())
    if not runs:
        return ""
    facts = {name: read(runs[0]) for name, read in drift.ALIKE.items()}
    budgets = {run.config["n_timesteps"] for run in runs}
    budget = f"Each run has {max(budgets):,} training steps, and test"
    if len(budgets) > 1:
        most = max(run.get("access.target_train") for run in runs)
        budget = f"Each run has at most {most:,} training steps on the target, and test"
    agents: dict[str, list[str]] = {}
    for algo, version in dict.fromkeys((run.config["algo"], run.results_version("agent")) for run in runs):
        agents.setdefault(version, []).append(algo)
    versions = "; ".join(f"{version} for {', '.join(algos)}" for version, algos in agents.items())
    if len(agents) == 1:
        versions = next(iter(agents))
    return (
        f"{budget} seeds {facts['evaluation seeds']}."
        f" Results version: {versions}. Physics: {facts['physics version']}."
    )


def _replace(out: Path, files: dict[str, str | bytes]) -> None:
    index = out / INDEX
    earlier = set(index.read_text(encoding="utf-8").splitlines()) if index.exists() else set()
    if foreign := [name for name in files if name not in earlier and (out / name).exists()]:
        raise InputError(f"{out / foreign[0]} is not from an earlier report: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    index.write_text("\n".join(sorted(earlier | files.keys())), encoding="utf-8")
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for path in list(out.glob("*/*")):
        if path.relative_to(out).as_posix() in earlier - files.keys():
            path.unlink()
    index.write_text("\n".join(sorted(files)), encoding="utf-8")
