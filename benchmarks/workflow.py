"""A whole NLE analysis of a funnel, from the first import to R-hat, beside sbijax.

mean ~ N(0, I), scale ~ HalfNormal(1), y ~ N(mean, scale² I), observed at y = (-1, 1).
"""

import numpy as np

from benchmarks import records
from benchmarks.metrics import convergence, moment_errors
from benchmarks.process import launch

OBSERVATION = np.array([-1.0, 1.0])
SIZES = {"simulations": 10_000, "chains": 4, "draws": 10_000, "warmup": 5_000}
METHODS = {"sbijax": ("sbijax", "maf"), "ours-maf": ("ours", "maf"), "ours-default": ("ours", None)}


def exact_moments():
    """The posterior mean and sd of (mean, scale): given the scale, the mean is Gaussian."""
    scale = np.arange(0.0005, 10, 0.001)[:, None]
    total = 1 + scale**2
    weights = (np.exp(-(scale**2 + OBSERVATION @ OBSERVATION / total) / 2) / total).ravel()
    first = np.hstack([OBSERVATION / total, scale])
    second = first**2 + scale**2 / total * [1, 1, 0]
    mean, square = (np.average(moment, axis=0, weights=weights) for moment in (first, second))
    return mean, np.sqrt(square - mean**2)


def run(methods, repeats, results, cache):
    """Add the missing repeats. Methods take turns, so that a drifting machine slows all alike."""
    path = results / "workflow.jsonl"
    done = {(row["method"], row["seed"]) for row in records.read(path)}
    for seed in range(repeats):
        for method in (method for method in methods if (method, seed) not in done):
            row = {"method": method, "seed": seed, **SIZES, **records.provenance()}
            toolkit, network = METHODS[method]
            inputs = {"seed": seed, "network": network, "observation": OBSERVATION, **SIZES}
            report, (chains,) = launch(toolkit, "workflow", cache, **inputs)
            row |= report.pop("posteriors")[0] | report | convergence(chains)
            records.append(path, row | moment_errors(np.concatenate(chains), *exact_moments()))
            print(f"{method}, seed {seed}: {row['wall']:.1f} s", flush=True)
