"""The linear part of a conditional density, which least squares finds better than a network."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

PENALTIES = (1e-9, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 1e6)


class Baseline(NamedTuple):
    """Each column of `x` regressed on the context and on the earlier columns.

    The map from `x` to its scaled residual is triangular, so it takes cells to cells.
    """

    on_context: Any
    on_earlier: Any
    intercept: Any
    scale: Any
    unmixing: Any

    @staticmethod
    def fit(x: np.ndarray, context: np.ndarray, importance: np.ndarray) -> "Baseline":
        """Ridge regressions, each with the penalty that best predicts a fifth of the rows."""
        joint, first = np.hstack([context, x]), context.shape[1]
        mean = np.average(joint, axis=0, weights=importance)
        joint = (joint - mean) * np.sqrt(importance / importance.sum())[:, None]
        whole, held_out = joint.T @ joint, joint[::5].T @ joint[::5]

        def errors(filters: np.ndarray, gram: np.ndarray) -> np.ndarray:
            return np.sum(filters * (gram @ filters), axis=0)

        scores = [errors(_filters(whole - held_out, first, p), held_out) for p in PENALTIES]
        chosen = np.argmin(scores, axis=0)
        filters: Any = sum(
            _filters(whole, first, PENALTIES[i]) * (chosen == i) for i in set(chosen)
        )
        scale = np.sqrt(errors(filters, whole).clip(1e-12))
        mixing = filters[first:]
        earlier = np.eye(len(scale)) - mixing
        return Baseline(-filters[:first], earlier, mean @ filters, scale, np.linalg.inv(mixing))

    def residual(self, x: Any, context: Any) -> Any:
        return (x - x @ self.on_earlier - context @ self.on_context - self.intercept) / self.scale

    def restore(self, residual: Any, context: Any) -> Any:
        """The inverse of `residual`."""
        return (residual * self.scale + context @ self.on_context + self.intercept) @ self.unmixing


def _filters(gram: np.ndarray, first: int, penalty: float) -> Any:
    """For each column from `first` on, the combination of columns that is its residual."""
    root = scipy.linalg.cholesky(gram + penalty * np.eye(len(gram)))
    return scipy.linalg.solve_triangular(root, np.diag(root.diagonal())[:, first:])
