"""`mcwm report`: checks the records, and writes every format."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.report import drift, figures, formats, statistics, tables
from mcwm_agents.zoo.report.collect import Study, find_records, find_studies
from mcwm_agents.zoo.report.formats import Chapter, Image

FAULTS_SHOWN = 20
# What the last report wrote, so that its leftovers and nothing else are removed.
INDEX = ".files"


class Report(NamedTuple):
    page: Path
    notes: list[str]
    chapters: list[Chapter]
    studies: list[Study]


def write_report(root: Path, out: Path | None = None, only: Sequence[str] = ()) -> Report:
    found = find_records(root)
    studies = find_studies(root, found, only)
    if faults := drift.faults(studies, found):
        error = InputError(faults[0])
        for fault in faults[1:FAULTS_SHOWN]:
            error.add_note(f"error: {fault}")
        if len(faults) > FAULTS_SHOWN:
            error.add_note(f"and {len(faults) - FAULTS_SHOWN} more")
        raise error

    files: dict[str, str | bytes] = {}
    chapters: list[Chapter] = []
    notes = drift.cautions(studies, found)
    for study in studies:
        key = re.sub(r"[^a-z0-9]+", "-", study.manifest.name.lower()).strip("-")[:60] or "study"
        key += f"-{len(chapters) + 1}" * any(chapter.key == key for chapter in chapters)
        chapters.append(_chapter(study, key, files))
        if any(row["identical"] < row["seeds"] for row in tables.exact_match(study).rows):
            notes.append(f"The exact-match check fails in {study.manifest.title}.")
    for suffix, write in (("html", formats.as_html), ("md", formats.as_markdown), ("tex", formats.as_latex)):
        files[f"report.{suffix}"] = write("Report", notes, chapters)
    out = root / "report" if out is None else out
    _replace(out, files)
    return Report(out / "report.html", notes, chapters, studies)


def _chapter(study: Study, key: str, files: dict[str, str | bytes]) -> Chapter:
    contrasts = statistics.contrasts(study)
    images: dict[str, list[Image]] = {}
    with matplotlib.rc_context(figures.STYLE):
        for picture in figures.pictures(study, contrasts):
            stem, png, pdf = f"{key}-{picture.key}", io.BytesIO(), io.BytesIO()
            # Laid out once for both files. Without a date, the same records give the same bytes.
            engine = picture.figure.get_layout_engine()
            assert engine is not None
            engine.execute(picture.figure)
            picture.figure.set_layout_engine(None)
            picture.figure.savefig(png, format="png", dpi=150)
            picture.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            files |= {f"figures/{stem}.png": png.getvalue(), f"figures/{stem}.pdf": pdf.getvalue()}
            image = Image(stem, picture.title, picture.caption, png.getvalue(), picture.figure.get_figwidth())
            images.setdefault(picture.key.partition("-")[0], []).append(image)

    parts: list[tables.Table | Image] = []
    figures_after = {"results": ("curves", "tradeoff"), "contrasts": ("contrasts",), "routing": ("risks",)}
    diagnostics = (tables.routing, tables.exact_match, tables.residual, tables.trust, tables.access)
    for table in (tables.results(study), tables.contrasts(contrasts), *(make(study) for make in diagnostics)):
        if table.rows:
            files[f"tables/{key}-{table.key}.csv"] = formats.as_csv(table.rows)
            files[f"tables/{key}-{table.key}.tex"] = formats.latex_table(table)
            parts.append(table)
            for kind in figures_after.get(table.key, ()):
                parts += images.get(kind, ())
    files[f"tables/{key}-runs.csv"] = formats.as_csv(tables.every_run(study))
    return Chapter(key, study.manifest.title, _describe(study), parts)


def _describe(study: Study) -> str:
    runs = list(study.records())
    cells = len(study.runs) * len(study.manifest.seeds)
    text = f"{len(runs):,} of {cells:,} runs are finished"
    text += f", and {cells - len(runs):,} missing." if len(runs) < cells else "."
    if runs:
        facts = {name: read(runs[0]) for name, read in drift.ALIKE.items()}
        text += (
            f" Each has {facts['budget']:,} training steps, and test seeds {facts['evaluation seeds']}."
            f" Training code {facts['code fingerprint']}; {facts['physics version']}."
        )
    return text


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
