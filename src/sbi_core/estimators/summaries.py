"""Ways to reduce many outputs to a few, whose likelihood can then be learned.

A summary may lose information, which widens the posterior, but it cannot bias it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import fdtrc, ndtri

from sbi_core.estimators.encoding import Encoding
from sbi_core.estimators.estimator import Estimator, Examples, Surrogate
from sbi_core.model.target import Target

FALSE_DISCOVERIES = 0.02
"""The expected number of columns of pure noise that pass for responsive."""
FOLDS = 10


class Summary(NamedTuple):
    """The summaries of the successful runs, and the function from rows of outputs to theirs."""

    rows: np.ndarray
    of: Callable[[np.ndarray], np.ndarray]


class Reduction(Protocol):
    """A way to learn a `Summary`. As text, it completes "nle() on ..."."""

    def __call__(self, examples: Examples) -> Summary: ...


@dataclass(frozen=True)
class Responsive:
    """Keeps the outputs whose level or spread changes with the parameters."""

    def __call__(self, examples: Examples) -> Summary:
        z = _normal_scores(examples.z[examples.succeeded])
        columns = examples.encoding.informative
        x = _normal_scores(examples.outputs[:, columns])
        tests = [_p_values(cause, effect) for cause in (z, abs(z)) for effect in (x, abs(x))]
        passed = np.min(tests, axis=0) * len(tests) * len(columns) < FALSE_DISCOVERIES
        selection = Selection(columns[passed])
        return Summary(selection(examples.outputs), selection)

    def __str__(self) -> str:
        return "the outputs that respond to the parameters"


@dataclass(frozen=True)
class Linear:
    """One weighted sum of the outputs for each parameter: its least-squares estimate.

    It is sufficient where the outputs are linear in the parameters (Heavens, Jimenez and Lahav
    2000, arXiv:astro-ph/9911102), so it is fitted to the runs on which the rounds have focused.
    Unless `correlated`, the noise of the outputs is taken as independent, which needs fewer runs.
    """

    correlated: bool

    def __call__(self, examples: Examples) -> Summary:
        z, x = examples.z[examples.succeeded], examples.encoding(examples.outputs).x
        near = examples.log_ratio(z) >= 0
        near |= near.sum() < 10 * z.shape[1]
        design = np.column_stack([(z - z[near].mean(0)) / z[near].std(0), np.ones(len(z))])
        folds = [np.arange(fold, len(z), FOLDS) for fold in range(FOLDS)]
        parts = [self._moments(design[f[near[f]]], x[f[near[f]]]) for f in folds]
        whole = [sum(moment) for moment in zip(*parts, strict=True)]
        # No run is summarised by weights fitted to it, or it would look more telling than new data.
        rows = np.empty(z.shape)
        for fold, part in zip(folds, parts, strict=True):
            centre, weights = self._estimator(*map(np.subtract, whole, part))
            rows[fold] = (x[fold] - centre) @ weights
        return Summary(rows, Projection(examples.encoding, *self._estimator(*whole)))

    def __str__(self) -> str:
        return f"linear summaries for {'correlated' if self.correlated else 'independent'} noise"

    def _moments(self, design: np.ndarray, x: np.ndarray) -> tuple[Any, Any, Any]:
        return design.T @ design, design.T @ x, x.T @ x if self.correlated else (x**2).sum(0)

    def _estimator(self, gram: Any, cross: Any, squares: Any) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' centre, and the weights of the posterior mean under a linear model."""
        fit, count = np.linalg.lstsq(gram, cross)[0], gram[-1, -1]
        slopes = fit[:-1].T
        # Adding one run of unit noise keeps an output that happens not to vary from counting.
        if self.correlated:
            noise = (squares - cross.T @ fit) / count
            noise += np.diag((1 + noise.diagonal() * len(noise)) / count)
            weights = np.linalg.solve(noise, slopes)
        else:
            weights = slopes * count / (1 + squares - (cross * fit).sum(0))[:, None]
        return fit[-1], weights @ np.linalg.inv(slopes.T @ weights + np.eye(len(gram) - 1))


@dataclass(frozen=True, eq=False)
class Selection:
    columns: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.columns]


@dataclass(frozen=True, eq=False)
class Projection:
    encoding: Encoding
    centre: np.ndarray
    weights: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self.encoding(x).x - self.centre) @ self.weights


@dataclass(frozen=True, repr=False)
class Summarised:
    """An estimator that sees only a summary of the outputs."""

    estimator: Estimator
    reduction: Reduction

    def __call__(self, rng: Generator, examples: Examples) -> Surrogate:
        earlier = examples.course.earlier(AtSummary)
        if earlier and isinstance(earlier.summary, Selection):  # The network expects those columns.
            summary = Summary(earlier.summary(examples.outputs), earlier.summary)
        else:
            summary = self.reduction(examples)
        start: Any = earlier and earlier.target
        reduced = summarised(examples, summary, start and start.encoding)

        def reduce(runs: Examples) -> Examples:
            return replace(runs, outputs=summary.of(runs.outputs), encoding=reduced.encoding)

        course = replace(examples.course.through(reduce), start=start)
        learned = self.estimator(rng, replace(reduced, course=course))
        return learned._replace(target=AtSummary(learned.target, summary.of))

    def __repr__(self) -> str:
        return f"{self.estimator!r} on {self.reduction}"


@dataclass(frozen=True, eq=False)
class AtSummary:
    target: Callable[[np.ndarray], Target]
    summary: Callable[[np.ndarray], np.ndarray]

    def __call__(self, x: np.ndarray) -> Target:
        return self.target(self.summary(x[None])[0])


def summarised(examples: Examples, summary: Summary, encoding: Encoding | None = None) -> Examples:
    """The same runs with their summaries as the outputs."""
    encoding = encoding or Encoding.fit(summary.rows, examples.from_prior[examples.succeeded])
    return replace(examples, outputs=summary.rows, encoding=encoding)


def _normal_scores(x: np.ndarray) -> np.ndarray:
    """Ranks on a normal scale. Ties are broken at random, so that none leaks the order of rows."""
    shuffled = np.random.default_rng(0).permutation(len(x))[:20_000]
    return ndtri((x[shuffled].argsort(0, kind="stable").argsort(0) + 0.5) / len(shuffled))


def _p_values(causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """The F test of each column of `effects` regressed on all `causes`."""
    basis = np.linalg.qr(causes - causes.mean(0))[0]
    effects = effects - effects.mean(0)
    explained, used = ((basis.T @ effects) ** 2).sum(0), basis.shape[1]
    left = max(len(causes) - used - 1, 1)
    return fdtrc(used, left, explained / used / (((effects**2).sum(0) - explained + 1e-9) / left))
