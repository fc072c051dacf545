"""How draws are judged, in the same way whichever toolkit made them."""

from itertools import islice

import numpy as np
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier


def c2st(reference, draws, folds=5):
    """sbibm's classifier two-sample test, on the first `folds` of its five. 0.5 is perfect."""
    if reference.shape != draws.shape:
        raise ValueError(f"C2ST needs equal shapes, not {reference.shape} and {draws.shape}.")
    points = (np.concatenate([reference, draws]) - reference.mean(0)) / reference.std(0, ddof=1)
    points = points.astype(np.float32)  # as in sbibm
    labels = np.repeat([0, 1], len(draws))
    width = 10 * points.shape[1]

    def accuracy(train, test):
        classifier = MLPClassifier((width, width), max_iter=10_000, random_state=1)
        return classifier.fit(points[train], labels[train]).score(points[test], labels[test])

    splits = KFold(5, shuffle=True, random_state=1).split(points)
    return float(np.mean([accuracy(*split) for split in islice(splits, folds)]))


def convergence(chains):
    """The smallest bulk ESS and the largest R-hat of (chains, draws, dimension)."""
    from blackjax.diagnostics import ess_bulk, rhat  # late, to keep JAX out of scoring workers

    return {"ess": float(ess_bulk(chains).min()), "rhat": float(rhat(chains).max())}


def moment_errors(draws, mean, sd, weights=None):
    """By parameter: the error of the mean in true sds, and the relative error of the sd."""
    centre = np.average(draws, axis=0, weights=weights)
    spread = np.sqrt(np.average((draws - centre) ** 2, axis=0, weights=weights))
    return {"mean_error": ((centre - mean) / sd).tolist(), "sd_error": (spread / sd - 1).tolist()}
