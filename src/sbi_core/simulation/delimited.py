"""A table in a text file, as people save one. Its header is found by the names that we expect."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sbi_core.errors import SbiError
from sbi_core.model.columns import entry_name
from sbi_core.simulation.numerals import Cell, is_number, numbers

SEPARATORS = ",\t;| "
ENTRY = re.compile(r"(.+?) ?\[(\d+(?:/\d+)*)\]")
"""A title such as `field[2,0]`, once its commas have become slashes."""
COMMENT = re.compile(r"```|#(?![A-Z/]+[0!?]*$)")
"""The start of a line to skip. A spreadsheet's `#N/A` is a cell, and no comment."""
TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|mean|average)\b")
MOST_ABOVE_HEADER = 200
LARGE = 200_000
"""The characters from which a table of plain numbers is left to Arrow."""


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
        return self._folded.get(_fold(title))

    @cached_property
    def _folded(self) -> dict[str, str]:
        loose = {name: _fold(name) for name in self.known if name not in self.strict}
        counts = Counter(loose.values())
        return {folded: name for name, folded in loose.items() if counts[folded] == 1}


@dataclass(frozen=True)
class Delimited:
    """A header and the rows below it. `columns` gives each name's positions, by entry.

    >>> sheet = Delimited.find("Counts\\nday;Y\\n1;0,5\\n2;1,5", Names(["y"]))
    >>> sheet.arrays(), sheet.ignored
    ({'y': array([0.5, 1.5])}, ['day'])
    """

    text: str
    header: Row
    separator: str
    columns: Mapping[str, Mapping[tuple[int, ...], int]]

    @staticmethod
    def read(path: Path, names: Names) -> "Delimited":
        """The table in a file."""
        try:
            return Delimited.find(path.read_text(encoding="utf-8-sig"), names)
        except UnicodeDecodeError:
            raise SbiError("this is not UTF-8 text. Save it as 'CSV UTF-8'.") from None

    @staticmethod
    def find(text: str, names: Names) -> "Delimited":
        """The table under the row that has the most of `names`, and numbers below it."""
        tables: dict[str, list[Row]] = {separator: [] for separator in SEPARATORS}
        for separator, rows in tables.items():
            with suppress(SbiError):  # By the wrong separator, a wide row is too long a cell.
                rows.extend(islice(_rows(text, separator), MOST_ABOVE_HEADER))
        if not any(tables.values()):
            raise SbiError("the file is empty.")

        def merit(place: tuple[str, int]) -> tuple[int, bool, int]:
            header, *below = tables[place[0]][place[1] : place[1] + 2]
            found = sum(names.match(_split(title)[0]) is not None for title in header.cells)
            fits = any(
                len(row.cells) == len(header.cells) and any(map(is_number, row.cells))
                for row in below
            )
            return found, fits, -header.line

        places = ((s, i) for s, rows in tables.items() for i in range(len(rows)))
        separator, start = max(places, key=merit)
        header = tables[separator][start]
        return Delimited(text, header, separator, _columns(header, names))

    @cached_property
    def rows(self) -> list[Row]:
        return [row for row in _rows(self.text, self.separator) if row.line > self.header.line]

    @property
    def ignored(self) -> list[str]:
        """The titles of the other columns."""
        used = {position for entries in self.columns.values() for position in entries.values()}
        titles = (t for i, t in enumerate(self.header.cells) if t and i not in used)
        return [entry_name(*_split(title)) for title in titles]

    def arrays(self, gaps: bool = False) -> dict[str, np.ndarray]:
        """Each name's values, with the rows as their leading axis. Whole numbers stay integers.

        With `gaps`, a cell may be empty, NaN or infinite, as that of a failed run is.
        """
        titles = {
            position: entry_name(name, index)
            for name, entries in self.columns.items()
            for index, position in entries.items()
        }
        if not titles:
            return {}
        large = gaps and len(self.text) > LARGE
        values = (large and self._in_bulk(titles)) or self._cell_by_cell(titles, gaps)
        return {
            name: np.stack([values[p] for p in entries.values()], 1).reshape(-1, *_shape(entries))
            for name, entries in self.columns.items()
        }

    def _cell_by_cell(self, titles: Mapping[int, str], gaps: bool) -> dict[int, np.ndarray]:
        self._require_even_rows()
        cells = [Cell(row.cells[p], row.line, titles[p]) for row in self.rows for p in titles]
        values = numbers(cells, self.separator == ";", gaps)
        return {p: np.array(values[i :: len(titles)]) for i, p in enumerate(titles)}

    def _in_bulk(self, positions: Collection[int]) -> dict[int, np.ndarray] | None:
        """The same columns, much faster, or `None` if anything in the table needs a closer look."""
        import pyarrow as pa
        import pyarrow.csv as arrow

        names = list(map(str, range(len(self.header.cells))))
        try:
            table = arrow.read_csv(
                pa.BufferReader(self.text.split("\n", self.header.line)[-1].encode()),
                arrow.ReadOptions(column_names=names, block_size=2**24),
                arrow.ParseOptions(delimiter=self.separator),
            )
        except pa.ArrowInvalid:
            return None
        if any(table[p].type not in (pa.int64(), pa.float64()) for p in positions):
            return None
        columns = {position: table[position].to_numpy() for position in positions}
        labels = [str(label).strip() for label in table[0].to_pylist()]
        remarks = any(map(COMMENT.match, labels)) or TOTAL.match(labels[-1])
        blank = np.all([np.isnan(column) for column in columns.values()], 0).any()
        grouped = self.separator == ";" and all(
            np.array_equal(column, column.round(3), equal_nan=True) for column in columns.values()
        )
        return None if remarks or blank or grouped or len(names) == 1 else columns

    def _require_even_rows(self) -> None:
        titles = self.header.cells
        if not self.rows:
            raise SbiError(f"there is no row below the header on line {self.header.line}.")
        width = max(position for position, title in enumerate(titles) if title) + 1
        for row in self.rows:
            if any(row.cells[len(titles) :]):
                raise SbiError(
                    f"line {row.line} has {len(row.cells)} cells, {row.cells}, but the header has "
                    f"{len(titles)}. Is a title missing, or does a number hold the separator?"
                )
            if len(row.cells) < width:
                raise SbiError(
                    f"line {row.line} has only {row.cells}, but the header has {width} columns. "
                    "Fill it in or, if it is a remark, delete it."
                )
        first = self.rows[0]
        if len(titles) > 1 and not any(map(is_number, first.cells)):
            raise SbiError(
                f"line {first.line}, {first.cells}, has no numbers. If those are units, delete it."
            )
        *body, last = self.rows
        if body and TOTAL.match(last.cells[0]):
            raise SbiError(f"line {last.line}, {last.cells[0]!r}, is no data. Delete it.")
        # In a lone column, a blank line cannot be told from an empty cell.
        for above, below in pairwise([self.header, *self.rows] if len(titles) == 1 else []):
            if below.line > above.line + 1:
                raise SbiError(
                    f"line {above.line + 1}, column {titles[0]!r} is empty. Fill it in or, if no "
                    "value is missing, delete the line."
                )


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold something other than a comment."""
    lines = (match[0] for match in re.finditer(r".*\n?", text))
    lines = (re.sub(r"\[\d+(, ?\d+)+\]", lambda i: re.sub(", ?", "/", i[0]), s) for s in lines)
    if separator == " ":
        lines = (line.rstrip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and not COMMENT.match(cells[0]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise SbiError(f"line {reader.line_num} cannot be read: {error}.") from None


def _columns(header: Row, names: Names) -> dict[str, dict[tuple[int, ...], int]]:
    titles = [_split(title) for title in header.cells]
    exact = {stem for stem, _ in titles if stem in names.known}
    found: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for position, (stem, index) in enumerate(titles):
        name = names.match(stem)
        if name is None or (name in exact and name != stem):
            continue
        if any(index == other or len(index) != len(other) for other in found[name]):
            raise SbiError(f"line {header.line} names {entry_name(name, index)!r} twice.")
        found[name][index] = position
    for name, entries in found.items():
        if lost := next((i for i in np.ndindex(_shape(entries)) if i not in entries), None):
            raise SbiError(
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
