"""Rewrites the marked parts of README.md and docs/results.md, and their pictures, from the reference records.

python -m results.publish
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.report import build, curves, figures, statistics, tables
from mcwm_agents.zoo.report.collect import Study
from mcwm_agents.zoo.report.formats import Image, markdown_table
from mcwm_agents.zoo.study.runner import own_cells
from results import authors, paper, scarce, third_party
from results.headline import IN_TEST, IN_TRAINING, headline

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "results/reference"
README, PAGE = "README.md", "docs/results.md"
CURVES, SCARCE = "docs/pictures/curves.png", "docs/pictures/scarce.png"
STUDIES = ("reference", "scarce", "finetune", "odrl_hopper", "routes", "match", "updates")
START, END = "<!-- Written by python -m results.publish -->", "<!-- End of the written part -->"


def _section(title: str, table: tables.Table, count: str = "seeds") -> Iterator[str]:
    """The rows that have a finished run, and nothing if none has."""
    if rows := [row for row in table.rows if row[count]]:
        yield from (f"### {title}", markdown_table(replace(table, rows=rows)), table.caption)


def _contrasts(title: str, contrasts: Iterable[statistics.Contrast]) -> Iterator[str]:
    return _section(title, tables.contrasts(list(contrasts)), "return_pairs")


def _shown(images: Mapping[str, Image], path: str, page: str) -> Iterator[str]:
    if image := images.get(path):
        yield from (
            f"![{image.title}]({Path(path).relative_to(Path(page).parent).as_posix()})",
            image.caption,
        )


def _own_results(study: Study) -> tables.Table:
    """Without the rows that it borrows from the reference study."""
    table = tables.results(study)
    own = {cell.group.method for cell in own_cells(study.manifest)}
    return replace(table, rows=[row for row in table.rows if row["method"] in own])


def _sections(studies: Sequence[Study], images: Mapping[str, Image]) -> Iterator[str]:
    main, few_steps, finetune, odrl, routes, match, updates = studies
    results, of_main = tables.results(main), statistics.contrasts(main)
    forced = [*statistics.contrasts(routes), *statistics.contrasts(match)]
    yield from _section("Scarce steps", scarce.table(few_steps))
    yield from _shown(images, SCARCE, PAGE)
    yield from _contrasts("Calibration against the others", statistics.contrasts(few_steps))
    yield from _section("The reference study", results)
    yield from _shown(images, CURVES, PAGE)
    yield from _section("Beside the authors' figures", authors.comparison(results))
    yield from _section("Beside the paper's contrasts", paper.comparison([*of_main, *forced]), "Seeds")
    yield from _contrasts("MCWMPlus against the others", (c for c in of_main if c.first == "mcwm_plus"))
    yield from _section("Fine-tuning at the paper's budget", _own_results(finetune))
    yield from _contrasts("MCWMPlus against fine-tuning", statistics.contrasts(finetune))
    yield from _section("One of ODRL's tasks", third_party.comparison(tables.results(odrl)))
    # This pair already stands beside the paper's.
    new = (c for c in statistics.contrasts(updates) if (c.first, c.second) != ("mcwm", "target_sac"))
    yield from _contrasts("The second update", new)
    yield from _section("Routes", tables.routing(main))
    yield from _contrasts("Forced routes", forced)
    on_ant, on_walker = tables.exact_match(routes), tables.exact_match(match)
    yield from _section("The exact-match check", replace(on_ant, rows=[*on_ant.rows, *on_walker.rows]))


def _status(studies: Sequence[Study]) -> str:
    lines = [f"{study.manifest.title}: {build.progress(study)}" for study in studies]
    conditions = [build.conditions(study) for study in studies]
    if len(set(conditions)) > 1:
        lines = [f"{line} {own or ''}".strip() for line, own in zip(lines, conditions, strict=True)]
    elif conditions[0]:
        lines.append(conditions[0])
    return _bullets(lines)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _front(studies: Sequence[Study], images: Mapping[str, Image]) -> Iterator[str]:
    main, few_steps, finetune, *_ = studies
    yield from _shown(images, SCARCE, README)
    at_full_budget = [*tables.results(main).rows, *_own_results(finetune).rows]
    for table, shown in (
        (headline(scarce.table(few_steps).rows, IN_TRAINING), [few_steps]),
        (headline(at_full_budget, IN_TEST), [main, finetune]),
    ):
        if table.rows:
            steps = max(record.get("access.target_train") for study in shown for record in study.records())
            yield from (
                f"### After {steps:,} training steps on the target",
                markdown_table(table),
                table.caption,
            )
            yield from (line for study in shown for line in _unfinished(study))


def _unfinished(study: Study) -> Iterator[str]:
    if len(list(study.records())) < len(list(study.manifest.cells())):
        yield f"**{study.manifest.title}: {build.progress(study)}**"


def _images(main: Study, few_steps: Study) -> dict[str, Image]:
    with matplotlib.rc_context(figures.STYLE):
        pictures = {
            CURVES: next((p for p in curves.pictures(main) if p.key == "curves"), None),
            SCARCE: scarce.picture(few_steps),
        }
        return {path: build.drawn(p, p.key)[0] for path, p in pictures.items() if p is not None}


def _filled(page: Path, blocks: Iterable[str]) -> str:
    text = page.read_text(encoding="utf-8")
    if not 0 <= text.find(START) < text.find(END):
        raise InputError(f"{page} has lost its marks, {START} and {END}")
    return text[: text.index(START)] + "\n\n".join([START, *blocks, ""]) + text[text.index(END) :]


def written(records: Path = RECORDS, root: Path = ROOT) -> tuple[dict[str, str], dict[str, bytes]]:
    """The pages and the pictures, by path. Records that a report would refuse are refused."""
    studies, notes = build.checked_studies(records, STUDIES)
    images = _images(*studies[:2])
    page = [
        *("## The figures", _status(studies)),
        *(("Across all the records on this page:", _bullets(notes)) if notes else ()),
        *_sections(studies, images),
    ]
    # A caption that several tables share is said under the first.
    blocks: dict[str, Iterable[str]] = {README: _front(studies, images), PAGE: dict.fromkeys(page)}
    pages = {name: _filled(root / name, blocks[name]) for name in blocks}
    return pages, {path: image.png for path, image in images.items()}


def publish(records: Path = RECORDS, root: Path = ROOT) -> None:
    pages, pictures = written(records, root)
    for name, text in pages.items():
        (root / name).write_text(text, encoding="utf-8")
    for name, png in pictures.items():
        (root / name).write_bytes(png)


if __name__ == "__main__":
    try:
        publish()
    except InputError as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
