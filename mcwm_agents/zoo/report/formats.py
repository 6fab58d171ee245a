"""A report as HTML, Markdown, LaTeX and CSV. Every piece of text is escaped where it is written."""

import base64
import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from mcwm_agents.zoo.report.tables import Row, Table


class Image(NamedTuple):
    # Under `figures/`, without a suffix.
    stem: str
    title: str
    caption: str
    png: bytes
    inches: float


@dataclass(frozen=True)
class Chapter:
    key: str
    title: str
    text: str
    parts: Sequence[Table | Image]


def as_html(title: str, notes: Sequence[str], chapters: Sequence[Chapter]) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{html.escape(title)}</title>\n<style>\n{style}</style>\n<h1>{html.escape(title)}</h1>",
        *(f'<p class="note">{html.escape(note)}</p>' for note in notes),
    ]
    if len(chapters) > 1:
        links = (f'<a href="#{html.escape(c.key)}">{html.escape(c.title)}</a>' for c in chapters)
        lines.append(f"<nav>{' '.join(links)}</nav>")
    for chapter in chapters:
        lines.append(f'<h2 id="{html.escape(chapter.key)}">{html.escape(chapter.title)}</h2>')
        lines.append(f"<p>{html.escape(chapter.text)}</p>")
        for part in chapter.parts:
            if isinstance(part, Table):
                lines += [f"<h3>{html.escape(part.title)}</h3>", _html_table(part)]
            else:
                source = f"data:image/png;base64,{base64.b64encode(part.png).decode()}"
                lines.append(
                    f'<img alt="{html.escape(part.title)}" width="{part.inches * 104:.0f}" src="{source}">'
                )
            lines.append(f'<p class="caption">{html.escape(part.caption)}</p>')
    return "\n".join([*lines, "</html>\n"])


def _html_table(table: Table) -> str:
    def row(tag: str, texts: Sequence[str], attributes: str = "") -> str:
        cells = []
        for column, text in zip(table.columns, texts, strict=True):
            verdict = (
                re.match("favourable|unfavourable|DIFFERS", text) if column.header == "Verdict" else None
            )
            kind = "number" if column.numeric else verdict[0].lower() if verdict else "words"
            cells.append(f'<{tag} class="{kind}">{html.escape(text)}</{tag}>')
        return f"<tr{attributes}>{''.join(cells)}</tr>"

    body = [row("td", texts, ' class="first"' if first else "") for first, texts in _by_task(table)]
    head = row("th", [column.header for column in table.columns])
    return "\n".join(
        [f'<div class="wide"><table><thead>{head}</thead><tbody>', *body, "</tbody></table></div>"]
    )


def _by_task(table: Table) -> list[tuple[bool, list[str]]]:
    """Each row, and whether it is its task's first. Only that one names the task."""
    rows, previous = [], None
    for task, *rest in table.text():
        rows.append((task != previous, [task if task != previous else "", *rest]))
        previous = task
    return rows


def _markdown(text: str) -> str:
    # Colons and at signs make links and emoji in some dialects.
    return re.sub(r"[\\`*_\[\]<>|#&~$!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    rows = [[_markdown(text) for text in row] for row in ([c.header for c in table.columns], *table.text())]
    rows.insert(1, ["--:" if column.numeric else "---" for column in table.columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_markdown(title: str, notes: Sequence[str], chapters: Sequence[Chapter]) -> str:
    blocks = [f"# {_markdown(title)}", *map(_markdown, notes)]
    for chapter in chapters:
        blocks += [f"## {_markdown(chapter.title)}", _markdown(chapter.text)]
        for part in chapter.parts:
            if isinstance(part, Table):
                blocks += [f"### {part.title}", markdown_table(part)]
            else:
                blocks.append(f"![{part.title}](figures/{part.stem}.png)")
            blocks.append(_markdown(part.caption))
    return "\n\n".join(blocks) + "\n"


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's end these would be read as its options.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"-": "-{}", "`": r"\textasciigrave{}", "'": r"\textquotesingle{}", '"': r"\textquotedbl{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "−": "$-$", "–": "--"}
)


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def latex_table(table: Table, long: bool = False) -> str:
    """A `tabular` for a paper, which needs booktabs, or with `long` one that may break across pages."""
    kind, alignment = "longtable" if long else "tabular", "".join("lr"[c.numeric] for c in table.columns)
    lines = [rf"\begin{{{kind}}}{{{alignment}}}", r"\toprule"]
    lines.append(" & ".join(_latex(column.header) for column in table.columns) + r" \\" + r" \endhead" * long)
    for first, texts in _by_task(table):
        lines += [r"\midrule"] * first + [" & ".join(map(_latex, texts)) + r" \\"]
    return "\n".join([*lines, r"\bottomrule", rf"\end{{{kind}}}", ""])


def as_latex(title: str, notes: Sequence[str], chapters: Sequence[Chapter]) -> str:
    packages = (
        "[T1]{fontenc}",
        "{lmodern}",
        "[landscape,margin=15mm]{geometry}",
        "{booktabs,graphicx,longtable}",
    )
    blocks = ["\n".join([r"\documentclass{article}", *(rf"\usepackage{package}" for package in packages)])]
    blocks.append(r"\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\tabcolsep}{4pt}")
    blocks += [r"\begin{document}", rf"\section*{{{_latex(title)}}}", *map(_latex, notes)]
    for chapter in chapters:
        blocks += [rf"\section*{{{_latex(chapter.title)}}}", _latex(chapter.text)]
        for part in chapter.parts:
            if isinstance(part, Table):
                blocks += [
                    rf"\subsection*{{{part.title}}}",
                    f"{{\\footnotesize\n{latex_table(part, long=True)}}}",
                ]
            else:
                size = rf"width={min(part.inches, 9.5):.1f}in,height=0.85\textheight,keepaspectratio"
                blocks.append(rf"\includegraphics[{size}]{{figures/{part.stem}.pdf}}\nopagebreak")
            blocks.append(_latex(part.caption))
    return "\n\n".join([*blocks, "\\end{document}\n"])


def as_csv(rows: Sequence[Row]) -> str:
    """Unrounded, and empty where nothing was measured."""

    def cell(value: object) -> object:
        # A spreadsheet would run such a name as a formula.
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
            else value
        )

    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()
