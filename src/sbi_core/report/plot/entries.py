"""The scalar entries of named draws, and how one of them, or a row of them, is drawn."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sbi_core.errors import SbiError, suggestion
from sbi_core.joint import Model
from sbi_core.model.columns import entry_name
from sbi_core.report.plot.canvas import BLUE, GREY, MEDIUM, PALE, RED, TEXT, Plot, remark
from sbi_core.report.plot.scale import Scale, title

Names = str | Iterable[str] | None
Pick = tuple[str, tuple[int, ...]]
"""A variable and an index into it. The empty index stands for all of it."""


@dataclass(frozen=True)
class Quantity:
    """Draws of a variable, or of one entry, with the value to mark and the prior's draws."""

    name: str
    unit: str
    draws: np.ndarray
    coords: Mapping[str, np.ndarray]
    mark: np.ndarray | None
    prior: np.ndarray | None

    @cached_property
    def scale(self) -> Scale:
        return Scale.of(self.draws, None if self.mark is None else float(self.mark))


@dataclass(frozen=True)
class Source:
    """Named draws of a model's variables, with the values to mark and draws from the prior."""

    model: Model
    draws: Mapping[str, np.ndarray]
    marks: Mapping[str, Any] = field(default_factory=dict)
    prior: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in self.marks.items():
            if name not in self.draws:
                raise SbiError(f"There is no {name!r} to mark. {suggestion(name, self.draws)}")
            if np.shape(value) != (shape := self.draws[name].shape[1:]):
                raise SbiError(f"{name!r} has shape {shape}, but its mark has {np.shape(value)}.")

    def picks(self, names: Names, default: Iterable[str], split: float = np.inf) -> list[Pick]:
        """What `names` of variables or entries ask for. Up to `split` entries are taken apart."""
        picks: list[Pick] = []
        for name in default if names is None else [names] if isinstance(names, str) else names:
            variable = name if name in self.draws else name.rpartition("[")[0]
            indices = list(np.ndindex(self.draws.get(variable, np.empty((0, 0))).shape[1:]))
            if name == variable and name in self.draws:
                picks += [(name, i) for i in (indices if len(indices) <= split else [()])]
            elif found := [i for i in indices if entry_name(variable, i) == name]:
                picks.append((variable, found[0]))
            else:
                raise SbiError(f"There is no {name!r} to plot. {suggestion(name, self.draws)}")
        if not picks:
            raise SbiError("There is nothing to plot: name at least one variable.")
        return picks

    def __getitem__(self, pick: Pick) -> Quantity:
        name, index = pick
        rows: tuple[Any, ...] = (slice(None), *index)
        coords = self.model.coords(name, self.draws[name].shape[1:])
        labels = ", ".join(
            f"{axis}={values[i]:.6g}" if values.dtype.kind == "f" else f"{axis}={values[i]}"
            for (axis, values), i in zip(coords.items(), index, strict=False)
        )
        return Quantity(
            f"{name}[{labels}]" if labels else entry_name(name, index),
            self.model.unit(name),
            self.draws[name][rows].astype(float),
            coords,
            np.asarray(self.marks[name], float)[index] if name in self.marks else None,
            self.prior[name][rows].astype(float) if name in self.prior else None,
        )


def admit_rest(figure: Plot, shown: int, picks: list[Pick]) -> None:
    """Say so if a figure has no room for everything."""
    if shown < len(picks):
        remark(figure, f"The first {shown} of {len(picks):,}. Choose others with names=[...].")


def histogram(axes: Axes, quantity: Quantity, label: str, mark: str, titled: bool = True) -> None:
    """The distribution of one entry, with its prior on the same scale."""
    edges = quantity.scale.edges
    shares = np.histogram(quantity.draws, edges)[0] / len(quantity.draws)
    axes.stairs(shares, edges, fill=True, facecolor=PALE, edgecolor=BLUE, lw=1, label=label)
    top = shares.max()
    if quantity.prior is not None:
        # Few draws from a broad prior fall where the posterior is, so they get wider bins.
        plenty = np.histogram(quantity.prior, edges)[0].max() > 2500
        width = 1 if plenty or quantity.scale.discrete else 3
        coarse = edges[::width]
        prior = np.histogram(quantity.prior, coarse)[0] / len(quantity.prior) / width
        middles = (edges[:-width:width] + edges[width::width]) / 2
        marker = "." if quantity.scale.discrete else ""
        axes.plot(middles, prior, color=GREY, ls="--", lw=1.1, marker=marker, label="prior")
        top = max(top, prior.max())
    if quantity.mark is not None:
        axes.axvline(float(quantity.mark), color=RED, lw=1.3, label=mark)
    if (beyond := 1 - shares.sum()) >= 0.005:
        note = f"{beyond:.1%} off\nthe axis"
        axes.text(1, 1, note, transform=axes.transAxes, ha="right", va="top", size=7, color=GREY)
    axes.set(yticks=[], ylim=(0, 1.08 * top or 1))
    axes.spines["left"].set_visible(False)
    quantity.scale.apply(axes.xaxis, quantity.name if titled else None, quantity.unit)


def ribbon(axes: Axes, x: np.ndarray, quantiles: np.ndarray, **line: Any) -> None:
    """The median and two central intervals along `x`, from the result of `levels`."""
    axes.fill_between(x, quantiles[0], quantiles[4], color=PALE, lw=0, label="90%")
    axes.fill_between(x, quantiles[1], quantiles[3], color=MEDIUM, lw=0, label="50%")
    axes.plot(x, quantiles[2], color=BLUE, lw=1.3, label="median", **line)


def levels(draws: np.ndarray) -> np.ndarray:
    """The quantiles of a `ribbon`, along a new first axis."""
    return np.quantile(draws, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)


def series(axes: Axes, quantity: Quantity, mark: str) -> None:
    """All entries of an array, along its coordinate if it has just one."""
    quantiles = levels(quantity.draws.reshape(len(quantity.draws), -1))
    x: np.ndarray = np.arange(quantiles.shape[1])
    axis = "entry" if quantity.draws.ndim == 2 else f"entry of {quantity.draws.shape[1:]}, by rows"
    axes.locator_params("x", steps=[1, 2, 5, 10], integer=True)
    if len(quantity.coords) == 1:
        ((axis, labels),) = quantity.coords.items()
        if labels.dtype.kind in "iuf":
            x = labels
        else:
            ticks = x[:: 1 + len(x) // 13]
            axes.set_xticks(ticks, map(str, labels[ticks]), rotation=30, ha="right", **TEXT)
    order = np.argsort(x)
    ribbon(axes, x[order], quantiles[:, order])
    if quantity.mark is not None:
        size = 4 if len(x) < 30 else 2
        axes.plot(x, quantity.mark.ravel(), "o", color=RED, ms=size, label=mark)
    axes.set_xlabel(axis, **TEXT)
    axes.set_ylabel(title(quantity.name, quantity.unit), **TEXT)


def distribution(axes: Axes, quantity: Quantity, label: str, mark: str) -> None:
    """A histogram for a scalar, and a series for an array."""
    if quantity.draws.ndim == 1:
        histogram(axes, quantity, label, mark)
    else:
        series(axes, quantity, mark)
