"""Rewrites the marked parts of README.md and docs/results.md, and their picture, from the reference records.

python -m results.publish
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib

from mcwm_agents.errors import InputError
from mcwm_agents.zoo.report import build, curves, figures, statistics, tables
from mcwm_agents.zoo.report.collect import Study
from mcwm_agents.zoo.report.formats import Image, markdown_table
from results import authors, paper, scarce, third_party
from results.headline import headline

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "results/reference"
README, PAGE, CURVES = "README.md", "docs/results.md", "docs/pictures/curves.png"
STUDIES = ("reference", "scarce", "finetune", "odrl_hopper", "routes", "match", "updates")
START, END = "<!-- Written by python -m results.publish -->", "<!-- End of the written part -->"


def _section(title: str, table: tables.Table, count: str = "seeds") -> Iterator[str]:
    """The rows that have a finished run, and nothing if none has."""
    if rows := [row for row in table.rows if row[count]]:
        yield from (f"### {title}", markdown_table(replace(table, rows=rows)), table.caption)


def _contrasts(title: str, contrasts: Iterable[statistics.Contrast]) -> Iterator[str]:
    return _section(title, tables.contrasts(list(contrasts)), "return_pairs")


def _sections(studies: Sequence[Study], curves: Image | None) -> Iterator[str]:
    main, few_steps, finetune, odrl, routes, match, updates = studies
    results, of_main = tables.results(main), statistics.contrasts(main)
    forced = [*statistics.contrasts(routes), *statistics.contrasts(match)]
    yield from _section("Scarce steps", scarce.table(few_steps))
    yield from _section("The reference study", results)
    if curves is not None:
        yield from (f"![{curves.title}]({CURVES.removeprefix('docs/')})", curves.caption)
    yield from _section("Beside the authors' figures", authors.comparison(results))
    yield from _section("Beside the paper's contrasts", paper.comparison([*of_main, *forced]), "Seeds")
    yield from _contrasts("MCWMPlus against the others", (c for c in of_main if c.first == "mcwm_plus"))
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


def _front(main: Study, curves: Image | None) -> Iterator[str]:
    if curves is not None:
        table = headline(tables.results(main))
        yield from (f"![{curves.title}]({CURVES})", markdown_table(table), table.caption)
    done, planned = len(list(main.records())), len(list(main.manifest.cells()))
    if done < planned:
        yield f"**The study is unfinished: {done} of its {planned} runs are recorded.**"


def _curves(main: Study) -> Image | None:
    with matplotlib.rc_context(figures.STYLE):
        picture = next((p for p in curves.pictures(main) if p.key == "curves"), None)
        return None if picture is None else build.drawn(picture, picture.key)[0]


def _filled(page: Path, blocks: Iterable[str]) -> str:
    text = page.read_text(encoding="utf-8")
    if not 0 <= text.find(START) < text.find(END):
        raise InputError(f"{page} has lost its marks, {START} and {END}")
    return text[: text.index(START)] + "\n\n".join([START, *blocks, ""]) + text[text.index(END) :]


def written(records: Path = RECORDS, root: Path = ROOT) -> tuple[dict[str, str], bytes | None]:
    """The pages as the records have them, and the picture. Records that a report would refuse are refused."""
    studies, notes = build.checked_studies(records, STUDIES)
    curves = _curves(studies[0])
    page = [
        *("## The figures", _status(studies)),
        *(("Across all the records on this page:", _bullets(notes)) if notes else ()),
        *_sections(studies, curves),
    ]
    # A caption that several tables share is said under the first.
    blocks: dict[str, Iterable[str]] = {README: _front(studies[0], curves), PAGE: dict.fromkeys(page)}
    return {name: _filled(root / name, blocks[name]) for name in blocks}, curves and curves.png


def publish(records: Path = RECORDS, root: Path = ROOT) -> None:
    pages, curves = written(records, root)
    for name, text in pages.items():
        (root / name).write_text(text, encoding="utf-8")
    if curves is not None:
        (root / CURVES).write_bytes(curves)


if __name__ == "__main__":
    try:
        publish()
    except InputError as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
