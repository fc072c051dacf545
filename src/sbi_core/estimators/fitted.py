"""Fitting an estimator to simulations, and conditioning the result on data."""

import html
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError, ObservationError, SimulationError, quoted, suggestion
from sbi_core.estimators.course import Course
from sbi_core.estimators.encoding import Encoding
from sbi_core.estimators.estimator import Estimator, Examples, Surrogate
from sbi_core.estimators.training import Losses
from sbi_core.joint import Model
from sbi_core.model.bindings import require_shape
from sbi_core.model.columns import column_names, table
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.simulation.dataset import Dataset

FEWEST_RUNS = 20
MOST_PARAMETERS = 500
MOST_OUTPUTS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A model whose outputs have a learned density. Bind them with `given`, then `sc.sample`.

    Attributes:
        observed: the names that `given` must bind.
        made_for: the outputs that the simulations were steered to, if they came in rounds.
        notes: what was chosen on the user's behalf, and why.
    """

    model: Model
    data: Dataset
    observed: tuple[str, ...]
    estimator: Estimator
    examples: Examples
    surrogate: Surrogate
    made_for: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @property
    def losses(self) -> Losses:
        """The history of the loss; for an ensemble, that of its first member."""
        return self.surrogate.losses[0]

    @property
    def space(self) -> LatentSpace:
        return self.examples.space

    @cached_property
    def columns(self) -> list[str]:
        """The name of each output entry."""
        return column_names(self.data.values, self.observed)

    def given(self, /, **values: Any) -> "Fitted":
        """This fit with its outputs bound."""
        flat: dict[str, Any] = {}
        for name, value in values.items():
            flat |= value if isinstance(value, Mapping) else {name: value}
        for name in flat:
            if name not in self.observed:
                raise ObservationError(
                    f"This fit can be given its outputs only, and {name!r} is not one of them. "
                    f"{suggestion(name, self.observed)}"
                )
        model = self.model.observing(flat)
        for name in flat:
            require_shape(
                name, model.bound[name], self.data[name].shape[1:], "the simulator returns"
            )
        return replace(self, model=model)

    def separate(self) -> "list[Fitted] | None":
        """One fit per row of the values bound by `sc.each`, if there are any."""
        models = self.model.separate()
        return models and [replace(self, model=model) for model in models]  # type: ignore[return-value]

    def observation(self) -> np.ndarray:
        """The bound outputs as one flat vector."""
        if missing := [name for name in self.observed if name not in self.model.bound]:
            raise ObservationError(f"{quoted(missing)} has no value: bind it with given(...).")
        return np.concatenate(
            [np.ravel(self.model.bound[name]) for name in self.observed], dtype=float
        )

    def target(self) -> Target:
        """The learned posterior at the bound outputs."""
        x = self.observation()
        if self.made_for is not None and not np.array_equal(x, self.made_for):
            raise ObservationError(
                f"This fit was made in rounds for another value of {quoted(self.observed)}, and is "
                "accurate only there. Run the rounds again, or fit once on draws from the prior."
            )
        return self.surrogate.target(x)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file for `sc.load`. An earlier save is kept beside it, unless `overwrite`."""
        from sbi_core.archive import save

        save(self, path, overwrite)

    def __repr__(self) -> str:
        lines = [
            f"Fitted {self.estimator!r} for {', '.join(self.space.names)} given "
            f"{', '.join(self.observed)}",
            f"  {len(self.data):,} simulations in {len(self.data.sources)} round(s), "
            f"{np.sum(~self.examples.succeeded):,} failed",
            *(
                f"  network {index + 1}: held-out loss {np.nanmin(losses.validation):.3f} at step "
                f"{losses.steps[np.nanargmin(losses.validation)]:,} of {losses.steps[-1]:,}"
                for index, losses in enumerate(self.surrogate.losses)
            ),
            *(f"  {note}" for note in self.notes),
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def prepare(
    model: Model,
    data: Dataset,
    observed: Iterable[str] | None = None,
    parameters: Iterable[str] | None = None,
    encoding: Encoding | None = None,
) -> tuple[tuple[str, ...], Examples]:
    """The names of the outputs, and the tables that an estimator learns from."""
    names = _names(observed) or model.roles.outputs
    if not names:
        raise ModelError("The model has no output: add a Simulator or a node with parents.")
    outputs = data.expand(names)
    for name in outputs:
        if name not in data.values:
            raise ModelError(f"The data have no {name!r}. {suggestion(name, data.values)}")
    space = model.roles.parameter_space(names, _names(parameters))
    _require_same_inputs(model, data)
    _require_same_prior(space, data)
    succeeded = ~data.failed_in(outputs)
    if succeeded.sum() < FEWEST_RUNS:
        raise SimulationError(
            f"Only {succeeded.sum()} of {len(data):,} runs gave a finite {quoted(outputs)}, but a "
            f"fit needs at least {FEWEST_RUNS}. Simulate more."
        )
    width = sum(data[name][0].size for name in outputs)
    if space.size > MOST_PARAMETERS or width > MOST_OUTPUTS:
        raise ModelError(
            f"A fit takes up to {MOST_PARAMETERS} parameters and {MOST_OUTPUTS:,} outputs, but "
            f"there are {space.size:,} and {width:,}. Name fewer, or summarise the outputs."
        )
    examples = tabulate(space, data, outputs, encoding)
    if succeeded.all() and not np.ptp(examples.outputs, axis=0).any():
        raise SimulationError(
            f"{quoted(outputs)} is the same in every run: there is nothing to learn."
        )
    return outputs, examples


def tabulate(
    space: LatentSpace, data: Dataset, outputs: tuple[str, ...], encoding: Encoding | None = None
) -> Examples:
    """The runs as tables. Without an `encoding`, one is fitted to them."""

    def log_ratio(z: np.ndarray) -> np.ndarray:
        return data.log_ratio(z, space.log_prior_rows(z)) if data.proposal else np.zeros(len(z))

    z, values = data.z(space.names), table(data.values, space.names)
    from_prior = np.concatenate([np.full(count, source is None) for count, source in data.sources])
    succeeded = ~data.failed_in(outputs)
    x = table(data.values, outputs)[succeeded]
    encoding = encoding or Encoding.fit(x, from_prior[succeeded])
    return Examples(space, z, values, log_ratio, from_prior, succeeded, x, encoding, len(z))


def fit_examples(
    rng: Generator,
    model: Model,
    data: Dataset,
    estimator: Estimator,
    observed: tuple[str, ...],
    examples: Examples,
) -> Fitted:
    """Train on the result of `prepare`."""
    if not callable(estimator):
        raise ModelError(f"An estimator is a value such as sc.nle(), but got {estimator!r}.")
    if ignored := [name for name in model.roles.observed if name not in observed]:
        raise ModelError(f"{quoted(ignored)} is bound, but not among the outputs of this fit.")
    surrogate = estimator(rng, examples)
    fitted = Fitted(model, data, observed, estimator, replace(examples, course=Course()), surrogate)
    fitted = fitted.given(**{name: model.bound[name] for name in observed if name in model.bound})
    return replace(fitted, made_for=fitted.observation()) if data.proposal else fitted


def _names(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else (names,) if isinstance(names, str) else tuple(names)


def _require_same_inputs(model: Model, data: Dataset) -> None:
    fixed = model.unobserved().bound
    for name in fixed.keys() | data.fixed.keys():
        ours, theirs = fixed.get(name), data.fixed.get(name)
        numeric = isinstance(ours, np.ndarray | float | int | None)
        if numeric and ours is not theirs and not np.array_equal(ours, theirs):  # type: ignore[arg-type]
            raise ModelError(f"The data were simulated with another value of {name!r}.")


def _require_same_prior(space: LatentSpace, data: Dataset) -> None:
    shapes = {name: z.shape[1:] for name, z in data.latents.items()}
    if data.proposal and tuple(shapes) != space.names:
        raise ModelError("Simulations from a proposal must be fitted with all their parameters.")
    wrong = [slot.name for slot in space.slots if shapes.get(slot.name) != slot.shape]
    if not wrong:
        values = space.value_rows(data.z(space.names)[:100])
        wrong = [
            name
            for name in space.names
            if np.abs(values[name] - data[name][:100]).max() > 1e-6 * np.ptp(data[name])
        ]
    if wrong:
        raise ModelError(f"The data were simulated with another prior for {quoted(wrong)}.")
