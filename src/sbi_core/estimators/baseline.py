"""The linear part of a conditional density, which least squares finds better than a network."""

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

        def errors(filters: np.ndarray, gram: np.ndarray) -> np.ndarray:
            return np.sum(filters * (gram @ filters), axis=0)

        scores = [
            errors(_filters(whole - held_out, first, p, chained), held_out) for p in PENALTIES
        ]
        chosen = np.argmin(scores, axis=0)
        filters: Any = sum(
            _filters(whole, first, PENALTIES[i], chained) * (chosen == i) for i in set(chosen)
        )
        inflation: Any = 1.0
        if first > WIDE:
            leverage = sum(
                _leverage(joint, whole, first, PENALTIES[i], chained) * (chosen == i)
                for i in set(chosen)
            )
            inflation = 1 / np.maximum(1 - leverage, 0.01)
        scale = np.sqrt(((joint @ filters * inflation) ** 2).sum(0).clip(1e-12))
        mixing = filters[first:]
        earlier = np.eye(len(scale)) - mixing
        unmixing = np.linalg.inv(mixing)
        return Baseline(-filters[:first], earlier, mean @ filters, scale, unmixing), inflation

    def residual(self, x: Any, context: Any) -> Any:
        return (x - x @ self.on_earlier - context @ self.on_context - self.intercept) / self.scale

    def restore(self, residual: Any, context: Any) -> Any:
        """The inverse of `residual`."""
        return (residual * self.scale + context @ self.on_context + self.intercept) @ self.unmixing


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
