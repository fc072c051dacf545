"""Numbers as people write them: with a decimal point or comma, and with grouped thousands."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from sbi_core.errors import SbiError

WORDS = {"true": 1, "false": 0}
GAPS = dict.fromkeys(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none"], math.nan)
GAPS |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
"""What programs write for a failed run."""
SIGNS = str.maketrans("−－＋．，\u00a0\u202f\u2009’", "--+.,   '")
NUMERALS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class Cell(NamedTuple):
    """The text of one cell, and where it stands."""

    text: str
    line: int
    column: str

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column!r}"


def number(text: str, mark: str) -> int | float | None:
    """The finite value of `text` if `mark` is the decimal mark, or else `None`.

    >>> number("1.234,5", ","), number("1,234", "."), number("1,23", ".")
    (1234.5, 1234, None)
    """
    text = text.translate(SIGNS).lower()
    if not NUMERALS[mark].fullmatch(text):
        return WORDS.get(text)
    plain = re.sub(rf"[^\de+{mark}-]", "", text).replace(",", ".")
    if not math.isfinite(value := float(plain)):
        return None
    return int(plain) if abs(value) < 2**63 and plain.lstrip("+-").isdigit() else value


def is_number(text: str) -> bool:
    return any(number(text, mark) is not None for mark in NUMERALS)


def numbers(cells: Sequence[Cell], points_may_group: bool, gaps: bool = False) -> list[int | float]:
    """The values of cells that share one decimal mark, which they must settle between them.

    `points_may_group` says that the file's origin leaves open whether 1.234 is above a thousand.
    With `gaps`, a cell may be empty, NaN or infinite.
    """
    spelt = GAPS if gaps else {}
    point, comma = (
        [spelt.get(cell.text.lower()) or number(cell.text, mark) for cell in cells] for mark in ".,"
    )
    for cell in (c for c, *both in zip(cells, point, comma, strict=True) if both == [None, None]):
        if not cell.text:
            raise SbiError(
                f"{cell} is empty. Fill it in; for columns of unequal length, use an .npz file."
            )
        advice = "a number. Write NaN for a failed run" if gaps else "a finite number"
        raise SbiError(f"{cell} holds {cell.text!r}, which is not {advice}.")
    if None in point and None in comma:
        first, second = cells[point.index(None)], cells[comma.index(None)]
        raise SbiError(
            f"{first} has a decimal comma ({first.text!r}), but {second} has a decimal point "
            f"({second.text!r}). Use one of them throughout."
        )
    if None not in point and None not in comma:
        for cell, one, other in zip(cells, point, comma, strict=True):
            if one is not other and one != other and (points_may_group or "," in cell.text):
                raise SbiError(
                    f"{cell} holds {cell.text!r}, which may mean {one} or {other}. Write it "
                    "without grouping the thousands, or with one more decimal."
                )
    return [value for value in (comma if None in point else point) if value is not None]
