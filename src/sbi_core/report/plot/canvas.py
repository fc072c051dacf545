"""The figure, its panels and its look. Style is set on each artist, never in `rcParams`."""

import io
import math
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From Okabe and Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7A5195", "#000000")
BLUE, RED, GREY = COLOURS[0], COLOURS[5], "#808080"
PALE, MEDIUM, BAND = "#CCE3F0", "#80B9D9", "#E6E6E6"
TEXT: dict[str, Any] = {"fontsize": 9, "parse_math": False, "usetex": False}
"""Names are the user's, so a `$` in one starts no formula."""


class Plot(Figure):
    """A figure that a notebook shows as a cell's value, with or without pyplot."""

    def png(self) -> bytes:
        """The figure as a PNG file."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=150)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def blank(width: float, height: float) -> Plot:
    """An empty figure, with its size in inches."""
    return Plot(figsize=(width, height), layout="constrained")


def panel(figure: Plot, rows: int, columns: int, index: int) -> Axes:
    """The axes at one place of a grid, counted from 0."""
    axes = figure.add_subplot(rows, columns, index + 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, length=3)
    return axes


def grid(count: int, most: int, width: float, height: float) -> tuple[Plot, list[Axes]]:
    """`count` panels of one size in even rows of up to `most`, with room for a legend."""
    rows = math.ceil(count / most)
    columns = math.ceil(count / rows)
    figure = blank(max(columns * width, 4.2), rows * height + 0.4)
    return figure, [panel(figure, rows, columns, index) for index in range(count)]


def add_legend(figure: Plot, handles: Mapping[str, Any] | None = None) -> Plot:
    """One legend below all panels: of `handles`, or else of each label that the panels use."""
    if handles is None:
        found = (axes.get_legend_handles_labels() for axes in figure.axes)
        handles = {label: h for pair in found for h, label in zip(*pair, strict=True)}
    fitting = figure.get_figwidth() / (0.5 + 0.07 * sum(map(len, handles)) / len(handles))
    legend = figure.legend(
        handles.values(),
        handles.keys(),
        loc="outside lower center",
        ncols=max(1, int(fitting)),
        frameon=False,
        columnspacing=1.2,
        handlelength=1.5,
        fontsize=8,
    )
    for text in legend.get_texts():
        text.set(**TEXT | {"fontsize": 8})
    return figure


def remark(figure: Plot, text: str) -> None:
    """Say above the panels what they leave out."""
    figure.suptitle(text, color=GREY, **TEXT)
