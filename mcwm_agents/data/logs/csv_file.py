"""Reads a CSV file with a row a step, as programs and spreadsheets save one."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NoReturn, TextIO

import numpy as np
from charset_normalizer import from_bytes

from mcwm_agents.data.logs import csv_columns, episodes
from mcwm_agents.data.logs.arrays import Log
from mcwm_agents.data.logs.expected import Expected
from mcwm_agents.errors import InputError, one_line

SEPARATORS = ",;\t| "
HEADER_LINES = 100
# Rows are converted this many at a time, so that their text is never all in memory.
CHUNK_ROWS = 2_000
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

Row = tuple[int, list[str]]


def read(path: Path, label: str, expected: Expected) -> Log:
    with path.open("rb") as raw:
        guess = from_bytes(raw.read(1 << 16)).best()
    with path.open(encoding=guess.encoding if guess else "utf-8", errors="replace", newline="") as file:
        header, separator, skipped = _header(file, label)
        columns = csv_columns.match(header, label, expected)
        if not columns.keys() & {"terminals", "timeouts", "episodes", "next_observations"}:
            raise InputError(
                f"{label} does not say where episodes end: add a column 'episode' or 'terminated'"
            )
        table = _Table(header, columns, label)
        rows = _rows(file, separator, skipped, label)
        chunks = [table.convert(chunk) for chunk in iter(lambda: list(islice(rows, CHUNK_ROWS)), [])]
    if not chunks:
        raise InputError(f"{label} has no rows below its header")
    arrays = {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}
    lines = arrays.pop("")
    if "terminals" not in arrays:
        arrays["terminals"] = np.zeros(len(lines))
    elif csv_columns.plain(header[columns["terminals"][0]]) in ("done", "dones"):
        episodes.split_dones(arrays, expected.time_limit)
    return Log(arrays, lambda name, row, column: table.place(lines[row], columns[name][column]))


def _header(file: TextIO, label: str) -> tuple[list[str], str, int]:
    """The first line that names the reward, its separator, and its number."""
    for number, line in enumerate(islice(file, HEADER_LINES), 1):
        for separator in SEPARATORS:
            try:
                cells = next(
                    csv.reader([line.lstrip("\ufeff# ")], delimiter=separator, skipinitialspace=True), []
                )
            except csv.Error:
                continue
            # A title may speak of rewards too, and only its words are set apart by spaces alone.
            if csv_columns.is_header(cells) and (separator != " " or "_" in line):
                return [cell.strip() for cell in cells], separator, number
    raise InputError(f"{label} has no header: none of its first {HEADER_LINES} lines has a column 'reward'")


def _rows(file: TextIO, separator: str, skipped: int, label: str) -> Iterator[Row]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("#"):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{label}, line {skipped + reader.line_num:,}: {error}") from error


class _Table:
    """Turns cells into numbers, and holds a file to one decimal mark."""

    def __init__(self, header: list[str], columns: dict[str, list[int]], label: str) -> None:
        self._header, self._columns, self._label = header, columns, label
        self._width = max(i for i, name in enumerate(header) if name) + 1
        # The first cell with each decimal mark.
        self._marks: dict[str, str] = {}
        self._episode_numbers: dict[str, int] = {}

    def place(self, line: int, column: int) -> str:
        return f"line {line:,}, column {self._header[column]!r}"

    def _refuse(self, line: int, column: int, problem: str) -> NoReturn:
        raise InputError(f"{self._label}, {self.place(line, column)}: {problem}")

    def convert(self, rows: Sequence[Row]) -> dict[str, np.ndarray]:
        """The arrays of these rows, with their line numbers under the empty name."""
        for line, cells in rows:
            if len(cells) != self._width:
                if any(map(str.strip, cells[self._width :])):
                    raise InputError(
                        f"{self._label}, line {line:,} has {len(cells)} cells, and the header {self._width}"
                    )
                cells[:] = [*cells, *[""] * self._width][: self._width]
        lines, table = [line for line, _ in rows], list(zip(*(cells for _, cells in rows), strict=True))
        arrays = {"": np.array(lines)}
        for name, columns in self._columns.items():
            convert = self._labels if name == "episodes" else self._numbers
            arrays[name] = np.stack([convert(table[column], lines, column) for column in columns], axis=1)
        return arrays

    def _labels(self, cells: Sequence[str], lines: Sequence[int], column: int) -> np.ndarray:
        names, numbers = [cell.strip() for cell in cells], self._episode_numbers
        if "" in names:
            self._refuse(lines[names.index("")], column, "the cell is empty")
        return np.array([numbers.setdefault(name, len(numbers)) for name in names])

    def _numbers(self, cells: Sequence[str], lines: Sequence[int], column: int) -> np.ndarray:
        text = "".join(cells)
        for mark in {",", "."} - self._marks.keys():
            if mark in text:
                row = next(row for row, cell in enumerate(cells) if mark in cell)
                self._marks[mark] = f"{one_line(cells[row], 30)!r} in {self.place(lines[row], column)}"
        plain = [cell.replace(",", ".") for cell in cells] if "," in text else cells
        try:
            values = np.fromiter(map(float, plain), float, len(cells))
        except ValueError:
            values = np.array([self._number(*cell, column) for cell in zip(cells, lines, strict=True)])
        if len(self._marks) > 1:
            raise InputError(
                f"{self._label} has both {' and '.join(self._marks.values())}: write numbers with one "
                "decimal mark, and without separators of thousands"
            )
        return values

    def _number(self, cell: str, line: int, column: int) -> float:
        text = cell.strip().lower()
        try:
            return (
                WORDS[text] if text in WORDS else float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            )
        except ValueError:
            self._refuse(
                line, column, f"{one_line(cell, 30)!r} is not a number" if text else "the cell is empty"
            )
