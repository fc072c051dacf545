"""How to show one quantity on an axis, whatever its offset, its tails or its discreteness."""

import functools
import textwrap
from dataclasses import dataclass

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis

from sbi_core.report.plot.canvas import TEXT

MOST_BINS = 40
TITLE_WIDTH = 20


@dataclass(frozen=True)
class Scale:
    """The bins that hold the bulk of some draws, and the limits of the view.

    >>> Scale.of(np.array([0, 1, 1, 2])).edges
    array([-0.5,  0.5,  1.5,  2.5])
    """

    edges: np.ndarray
    limits: tuple[float, float]
    log: bool
    discrete: bool

    @staticmethod
    def of(draws: np.ndarray, mark: float | None = None) -> "Scale":
        """The scale for `draws`, with `mark` in view. Far tails are left out."""
        draws = draws[np.isfinite(draws)].astype(float)
        draws = draws if draws.size else np.zeros(1)
        low, lower, median, upper, high = np.quantile(
            draws, [0.001, 0.1, 0.5, 0.9, 0.999], method="nearest"
        )
        whole = bool(np.all(draws == np.round(draws)))
        positive = low > 0 and (mark is None or mark > 0)
        log = bool(positive and not whole and high > 30 * median)
        if upper > lower and not log:
            reach = 3 * (upper - lower)
            # A tail is cut only where it is thin: a small, distant mode stays in view.
            inner = np.quantile(draws, [0.015, 0.985], method="nearest")
            low = max(low, min(lower - reach, inner[0] - reach / 3))
            high = min(high, max(upper + reach, inner[1] + reach / 3))
        bins = int(np.clip(len(draws) ** 0.5, 10, MOST_BINS))
        if log:
            edges = np.geomspace(low, high, bins + 1)
        elif whole and high < 2**52:
            step = (high - low) // bins + 1
            edges = np.floor(low) - 0.5 + step * np.arange((high - low) // step + 2)
        else:
            margin = 0 if high > low else abs(low) / 10
            edges = np.linspace(low - margin, high + margin, bins + 1)
        seen = [edges[0], edges[-1], *([] if mark is None else [mark])]
        ends = np.array([min(seen), max(seen)])
        ends = np.log(ends) if log else ends
        ends += np.ptp(ends) * np.array([-0.04, 0.04])
        left, right = np.exp(ends) if log else ends
        return Scale(edges, (left, right), log, whole and edges[1] - edges[0] == 1)

    def apply(self, axis: Axis, name: str | None, unit: str = "") -> None:
        """Set an axis's range, ticks and title. Without a `name`, it shows no text."""
        side = "x" if axis is axis.axes.xaxis else "y"
        axis.axes.set(
            **{f"{side}scale": "log" if self.log else "linear", f"{side}lim": self.limits}
        )
        low, high = self.limits
        offset = 0.0
        if self.log:
            axis.set_major_locator(ticker.LogLocator(numticks=4))
            axis.set_minor_locator(ticker.NullLocator())
        else:
            if abs(low) > 1000 * (high - low):  # Ticks would differ in their last digits only.
                offset = round((low + high) / 2, -int(np.ceil(np.log10(high - low))))
            locator = ticker.MaxNLocator(
                4, steps=[1, 2, 2.5, 5, 10], integer=self.discrete, min_n_ticks=1
            )
            axis.set_major_locator(locator)
        axis.set_major_formatter(functools.partial(_tick, offset))
        if name is None:
            axis.set_major_formatter(ticker.NullFormatter())
        else:
            shift = f" {'−' if offset > 0 else '+'} {abs(offset):.15g}" if offset else ""
            text = textwrap.fill(title(name + shift, unit), TITLE_WIDTH, break_long_words=False)
            axis.set_label_text(text, **TEXT)


def title(name: str, unit: str) -> str:
    """The title of an axis."""
    return f"{name} ({unit})" if unit else name


def _tick(offset: float, value: float, _position: int) -> str:
    return f"{value - offset:.{3 if offset else 5}g}".replace("-", "−")
