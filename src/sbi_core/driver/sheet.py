"""A table in a text file, as people save one. Its header is found by the names that we expect."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sbi_core.driver.numerals import Cell, is_number, numbers
from sbi_core.errors import ObservationError
from sbi_core.model.columns import entry_name

SEPARATORS = ",\t;| "
ENTRY = re.compile(r"(.+?) ?\[(\d+(?:/\d+)*)\]")
"""A title such as `field[2,0]`, once its commas have become slashes."""
COMMENT = re.compile(r"```|#(?![A-Z/]+[0!?]*$)")
"""The start of a line to skip. A spreadsheet's `#N/A` is a cell, and no comment."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Names:
    """The names to look for. Those in `strict` must have the right letter case too."""

    known: Collection[str]
    strict: Collection[str] = ()

    def match(self, title: str) -> str | None:
        """The name that a title stands for, if there is exactly one.

        >>> Names(["in_bed"]).match("In bed")
        'in_bed'
        """
        if title in self.known:
            return title
        alike = [n for n in self.known if n not in self.strict and _fold(n) == _fold(title)]
        return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class Sheet:
    """A header and the rows below it. `columns` gives each name's positions, by entry.

    >>> sheet = Sheet.find("Counts\\nday;Y\\n1;0,5\\n2;1,5", Names(["y"]))
    >>> sheet.arrays(), sheet.ignored
    ({'y': array([0.5, 1.5])}, ['day'])
    """

    header: Row
    rows: list[Row]
    separator: str
    columns: Mapping[str, Mapping[tuple[int, ...], int]]

    @staticmethod
    def find(text: str, names: Names) -> "Sheet":
        """The table under the row that has the most of `names`, and numbers below it."""
        text = re.sub(r"\[\d+(, ?\d+)+\]", lambda index: re.sub(", ?", "/", index[0]), text)
        tables = {separator: list(_rows(text, separator)) for separator in SEPARATORS}
        if not tables[","]:
            raise ObservationError("the file is empty.")

        def merit(place: tuple[str, int]) -> tuple[int, bool, int]:
            header, *below = tables[place[0]][place[1] : place[1] + 2]
            found = sum(names.match(_split(title)[0]) is not None for title in header.cells)
            fits = any(
                len(row.cells) == len(header.cells) and any(map(is_number, row.cells))
                for row in below
            )
            return found, fits, -header.line

        places = ((s, i) for s, rows in tables.items() for i in range(min(len(rows), 200)))
        separator, start = max(places, key=merit)
        header, *rows = tables[separator][start:]
        return Sheet(header, rows, separator, _columns(header, names))

    @property
    def ignored(self) -> list[str]:
        """The titles of the other columns."""
        used = {position for entries in self.columns.values() for position in entries.values()}
        titles = (t for i, t in enumerate(self.header.cells) if t and i not in used)
        return [entry_name(*_split(title)) for title in titles]

    def arrays(self) -> dict[str, np.ndarray]:
        """Each name's values, with the rows as their leading axis. Whole numbers stay integers."""
        if not self.columns:
            return {}
        self._require_even_rows()
        cells = [
            Cell(row.cells[position], row.line, entry_name(name, index))
            for name, entries in self.columns.items()
            for row in self.rows
            for index, position in entries.items()
        ]
        values = iter(numbers(cells, points_may_group=self.separator == ";"))
        return {
            name: np.reshape(
                [next(values) for _ in range(len(self.rows) * len(entries))],
                (len(self.rows), *_shape(entries)),
            )
            for name, entries in self.columns.items()
        }

    def _require_even_rows(self) -> None:
        titles = self.header.cells
        if not self.rows:
            raise ObservationError(f"there is no row below the header on line {self.header.line}.")
        width = max(position for position, title in enumerate(titles) if title) + 1
        for row in self.rows:
            if any(row.cells[len(titles) :]):
                raise ObservationError(
                    f"line {row.line} has {len(row.cells)} cells, {row.cells}, but the header has "
                    f"{len(titles)}. Is a title missing, or does a number hold the separator?"
                )
            if len(row.cells) < width:
                raise ObservationError(
                    f"line {row.line} has only {row.cells}, but the header has {width} columns. "
                    "Fill it in or, if it is a remark, delete it."
                )
        *body, last = self.rows
        if body and re.match(r"(?i)(grand |sub)?(totals?|sum|mean|average)\b", last.cells[0]):
            raise ObservationError(f"line {last.line}, {last.cells[0]!r}, is no data. Delete it.")
        # In a lone column, a blank line cannot be told from an empty cell.
        for above, below in pairwise([self.header, *self.rows] if len(titles) == 1 else []):
            if below.line > above.line + 1:
                raise ObservationError(
                    f"line {above.line + 1}, column {titles[0]!r} is empty. Fill it in or, if no "
                    "value is missing, delete the line."
                )


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold something other than a comment."""
    if separator == " ":
        text = re.sub(r"(?m)[ \t]+$", "", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and not COMMENT.match(cells[0]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise ObservationError(f"line {reader.line_num} cannot be read: {error}.") from None


def _columns(header: Row, names: Names) -> dict[str, dict[tuple[int, ...], int]]:
    titles = [_split(title) for title in header.cells]
    exact = {stem for stem, _ in titles if stem in names.known}
    found: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for position, (stem, index) in enumerate(titles):
        name = names.match(stem)
        if name is None or (name in exact and name != stem):
            continue
        if any(index == other or len(index) != len(other) for other in found[name]):
            raise ObservationError(f"line {header.line} names {entry_name(name, index)!r} twice.")
        found[name][index] = position
    for name, entries in found.items():
        if lost := next((i for i in np.ndindex(_shape(entries)) if i not in entries), None):
            raise ObservationError(
                f"line {header.line} has no column {entry_name(name, lost)!r}. Every entry needs "
                "one, and entries count from 0."
            )
    return {name: dict(sorted(entries.items())) for name, entries in found.items()}


def _split(title: str) -> tuple[str, tuple[int, ...]]:
    entry = ENTRY.fullmatch(title)
    return (entry[1], tuple(map(int, entry[2].split("/")))) if entry else (title, ())


def _shape(indices: Collection[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(max(axis) + 1 for axis in zip(*indices, strict=True))


def _fold(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title).casefold()
