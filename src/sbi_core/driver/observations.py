"""Binding a file of observations and inputs to a model."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sbi_core.errors import ObservationError, SbiError, SimulationError, quoted
from sbi_core.joint import Model
from sbi_core.simulation.delimited import Delimited, Names
from sbi_core.simulation.executors import Workers
from sbi_core.simulation.forward import simulate
from sbi_core.simulation.offline import offline_outputs

MOST_PROBES = 50
Shapes = Mapping[str, tuple[int, ...]]


class Contents(NamedTuple):
    """The arrays of a file that have known names, and the names of the rest."""

    arrays: dict[str, np.ndarray]
    ignored: list[str]
    one_row: bool = False


class Observed(NamedTuple):
    """A model with a file bound, what to tell the user, and the runs spent on finding shapes."""

    model: Model
    notices: list[str]
    runs: int


def bind(
    model: Model,
    path: Path | None,
    shapes: Shapes | None = None,
    workers: Workers | None = None,
    data_needed: bool = True,
) -> Observed:
    """Bind the columns of a table, or the arrays of an `.npz` file, that the model has names for.

    The simulator is run only to learn the keys of a dict, or whether one row is a scalar, and
    not if `shapes` say so already. Unless `data_needed`, the file may hold only inputs.
    """
    if path is None:
        return Observed(model, [], 0)
    graph = model.graph
    known = [*graph.vertices, *graph.inputs]
    # A column of times `t` must not fix a parameter `T`, nor replace an argument's default.
    strict = (graph.vertices.keys() & graph.above(graph.vertices)) - set(graph.simulators)
    strict |= {name for vertex in graph.vertices.values() for name in vertex.optional}
    contents = _read(path, Names(known, strict))
    inputs = {
        name: _as_input(array[0] if contents.one_row else array)
        for name, array in contents.arrays.items()
        if name in graph.inputs
    }
    model = model.given(**inputs)
    _require_inputs(model, path, contents)

    unmatched = contents.ignored and set(graph.simulators) - contents.arrays.keys()
    runs = 0
    if shapes is None:
        shapes, runs = _shapes(model, workers) if unmatched or contents.one_row else ({}, 0)
    if keys := [name for name in shapes if name not in known]:
        contents = _read(path, Names([*known, *keys], strict))
    outputs = {
        name: array[0] if contents.one_row and shapes.get(name) != array.shape else array
        for name, array in contents.arrays.items()
        if name not in inputs
    }
    bound = model.observing(outputs)
    expected = keys or model.roles.outputs
    if (data_needed or not inputs) and not bound.roles.observed and not bound.roles.factors:
        raise ObservationError(
            f"{path} has no column for {quoted(expected)}. Its header must name what was "
            f"observed, but has {quoted([*contents.arrays, *contents.ignored])}."
        )
    read = ", ".join(f"{name} {np.shape(value)}" for name, value in (outputs | inputs).items())
    notices = [f"Read {read.replace(' ()', '')} from {path}."] if read else []
    if contents.ignored:
        notices.append(f"Ignored {quoted(contents.ignored)}: the model has no such name.")
    if absent := [name for name in expected if name not in bound.bound]:
        notices.append(f"The file has no {quoted(absent)}, which stays unobserved.")
    return Observed(bound, notices, runs)


def _read(path: Path, names: Names) -> Contents:
    try:
        if path.suffix.lower() == ".npz":
            return _read_archive(path, names)
        sheet = Delimited.read(path, names)
        return Contents(sheet.arrays(), sheet.ignored, len(sheet.rows) == 1)
    except SbiError as error:
        raise ObservationError(f"{path}: {error}") from None


def _read_archive(path: Path, names: Names) -> Contents:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive if name in names.known}
            return Contents(arrays, [name for name in archive if name not in arrays])
    except (ValueError, zipfile.BadZipFile) as error:
        raise ObservationError(f"it must hold plain arrays from numpy.savez ({error}).") from None


def _as_input(value: np.ndarray) -> Any:
    """A lone number becomes a Python one, which can serve as a size."""
    return value if value.ndim else value.item()


def _require_inputs(model: Model, path: Path, contents: Contents) -> None:
    if missing := model.graph.missing(model.bound):
        node, name = missing[0]
        raise ObservationError(
            f"{node!r} takes {name!r}, which is neither a node nor a column of "
            f"{path}. The columns are {quoted([*contents.arrays, *contents.ignored])}."
        )


def _shapes(model: Model, workers: Workers | None) -> tuple[Shapes, int]:
    """`model.shapes`, and how many runs of the budget it took: one that fails shows none."""
    if not model.graph.simulators:
        return model.shapes, 0
    if offline := offline_outputs(model.graph):  # It cannot be run, so one row is a scalar.
        return {key: () for keys in offline.values() for key in keys}, 0
    once = workers and replace(workers, retries=0)
    for runs in range(1, MOST_PROBES + 1):
        try:
            data = simulate(runs, model, 1, workers=once)
            return {name: data[name].shape[1:] for name in data}, runs
        except SimulationError as error:
            failure = error
    raise failure
