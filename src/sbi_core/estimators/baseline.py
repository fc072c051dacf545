"""The linear part of a conditional density, which least squares finds better than a network."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

PENALTIES = (1e-9, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 1e6)
WIDE = 20


class Baseline(NamedTuple):
    """Each column of `x` regressed on the context and, if `chained`, on the earlier columns.

    The map from `x` to its scaled residual is triangular, so it takes cells to cells.
    """

    on_context: Any
    on_earlier: Any
    intercept: Any
    scale: Any
    unmixing: Any

    @staticmethod
    def fit(x: np.ndarray, context: np.ndarray, chained: bool = True) -> tuple["Baseline", Any]:
        """Ridge regressions, each with the penalty that best predicts a fifth of the rows.

        A wide regression fits its own rows better than it will fit new ones. The second result
        is the factor that makes each residual what it would be had its row been left out.
        """
        joint, first = np.hstack([context, x]), context.shape[1]
        mean = joint.mean(0)
        joint = (joint - mean) / np.sqrt(len(joint))
        whole, held_out = joint.T @ joint, joint[::5].T @ joint[::5]
        filters, chosen = _ridge(whole, held_out, first, chained)
        inflation: Any = 1.0
        if first > WIDE:
            inflation = 1 / np.maximum(1 - _leverages(joint, whole, first, chosen, chained), 0.01)
        variance = ((joint @ filters * inflation) ** 2).sum(0)
        return _baseline(filters, mean, variance), inflation

    @staticmethod
    def fit_blocks(
        blocks: Iterable[tuple[np.ndarray, np.ndarray]], chained: bool = True
    ) -> tuple["Baseline", Any]:
        """`fit` in one pass over blocks of `x` and context. All rows share the factor."""
        sums: Any = 0
        for x, context in blocks:
            rows, first = np.hstack([context, x, np.ones((len(x), 1))]), context.shape[1]
            sums += np.array([part.T @ part for part in (rows, rows[::5].copy())])
        count, total = sums[0, -1, -1], sums[0, -1, :-1]
        centring = np.vstack([np.eye(len(total)), -total / count]) / np.sqrt(count)
        whole, held_out = (centring.T @ gram @ centring for gram in sums)
        filters, chosen = _ridge(whole, held_out, first, chained)
        # Any rows with the same Gram matrix have the same total leverage.
        leverage = _leverages(_root(whole, PENALTIES[0]), whole, first, chosen, chained).sum(0)
        inflation = 1 / np.maximum(1 - leverage / count, 0.01)
        return _baseline(filters, total / count, _errors(filters, whole) * inflation**2), inflation

    def residual(self, x: Any, context: Any) -> Any:
        return (x - x @ self.on_earlier - context @ self.on_context - self.intercept) / self.scale

    def restore(self, residual: Any, context: Any) -> Any:
        """The inverse of `residual`."""
        return (residual * self.scale + context @ self.on_context + self.intercept) @ self.unmixing


def _baseline(filters: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Baseline:
    on_context, mixing = np.split(filters, [len(filters) - len(variance)])
    earlier, scale = np.eye(len(variance)) - mixing, np.sqrt(variance.clip(1e-12))
    return Baseline(-on_context, earlier, mean @ filters, scale, np.linalg.inv(mixing))


def _ridge(whole: np.ndarray, held_out: np.ndarray, first: int, chained: bool) -> tuple[Any, Any]:
    """The filters, and the index of each one's penalty, from two Gram matrices."""
    scores = [_errors(_filters(whole - held_out, first, p, chained), held_out) for p in PENALTIES]
    chosen = np.argmin(scores, axis=0)
    parts = (_filters(whole, first, PENALTIES[i], chained) * (chosen == i) for i in set(chosen))
    return sum(parts), chosen


def _errors(filters: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return np.sum(filters * (gram @ filters), axis=0)


def _leverages(joint: np.ndarray, gram: np.ndarray, first: int, chosen: Any, chained: bool) -> Any:
    return sum(
        _leverage(joint, gram, first, PENALTIES[i], chained) * (chosen == i) for i in set(chosen)
    )


def _filters(gram: np.ndarray, first: int, penalty: float, chained: bool) -> Any:
    """For each column from `first` on, the combination of columns that is its residual."""
    root = _root(gram, penalty)
    if not chained:
        slopes = scipy.linalg.solve_triangular(root[:first, :first], root[:first, first:])
        return np.vstack([-slopes, np.eye(len(gram) - first)])
    return scipy.linalg.solve_triangular(root, np.diag(root.diagonal())[:, first:])


def _leverage(
    joint: np.ndarray, gram: np.ndarray, first: int, penalty: float, chained: bool
) -> Any:
    """Each row's weight in its own prediction, for each column from `first` on."""
    squares = scipy.linalg.solve_triangular(_root(gram, penalty), joint.T, trans="T").T ** 2
    earlier = squares[:, first:].cumsum(1) - squares[:, first:]
    return squares[:, :first].sum(1, keepdims=True) + chained * earlier


def _root(gram: np.ndarray, penalty: float) -> Any:
    return scipy.linalg.cholesky(gram + penalty * np.eye(len(gram)))
