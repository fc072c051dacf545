"""The evidence of a thin, curved posterior, by importance sampling from three proposals.

    python examples/evidence.py [FOLDER]

By quadrature, the log evidence is -6.46292.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

EXACT = -6.46292


def valley(t):
    a, b = 10 * t
    return sc.Factor(-2 * (100 * (b - a**2) ** 2 + (1 - a) ** 2))


def peak(t):
    """A narrow normal density well inside the prior, so the log evidence is 0."""
    return sc.Factor(sc.Normal(0.1, 0.05).log_prob(t))


def describe(posterior):
    return (
        f"log evidence {posterior.log_evidence:.3f} ± {posterior.log_evidence_error:.3f} from "
        f"{posterior.details.evaluations:,} evaluations; {posterior.weights}"
    )


model = sc.Model(t=sc.Uniform(-0.5, 0.5, shape=2), fit=valley)
samplers = {
    "prior": sc.importance(model),
    "normal": sc.importance(sc.Model(t=sc.Normal(0.1, 0.1, shape=2))),
    "adapted": sc.importance(),
}
posteriors = {title: sc.sample(0, model, sampler, 4000) for title, sampler in samplers.items()}
for title, posterior in posteriors.items():
    print(f"{title}: {describe(posterior)}", *posterior.problems, sep="\n  ")
adapted = posteriors["adapted"]
print(f"\n{adapted}\nShortest 90% intervals:\n{np.transpose(adapted.interval('t', 0.9))}\n")

by_dimension = {}
for size in (2, 5, 10):
    cube = sc.Model(t=sc.Uniform(-0.5, 0.5, shape=size), fit=peak)
    by_dimension[size] = sc.sample(0, cube, sc.importance())
    print(f"{size} dimensions: {describe(by_dimension[size])}")

figure = Figure(figsize=(13, 4), layout="constrained")
histogram, regions, errors = figure.subplots(1, 3)
for title, posterior in posteriors.items():
    values, weights = posterior.weighted
    histogram.hist(
        values["t"][:, 0], 30, range=(-0.1, 0.25), weights=weights, histtype="step", label=title
    )
    runs = [sc.sample(1, model, samplers[title], draws) for draws in (1000, 10_000, 100_000)]
    errors.errorbar(
        [run.details.evaluations for run in runs],
        [run.log_evidence - EXACT for run in runs],
        [2 * run.log_evidence_error for run in runs],
        fmt="o-",
        capsize=3,
    )
for mass, colour in {0.99: "lightblue", 0.9: "steelblue", 0.5: "navy"}.items():
    inside = adapted.region(mass).contains(t=adapted["t"])
    regions.plot(*adapted["t"][inside].T, ".", color=colour, label=f"{mass:.0%}")
histogram.set(title="Weighted draws", xlabel="t[0]", ylabel="probability")
regions.set(title="Resampled draws by credible region", xlabel="t[0]", ylabel="t[1]")
errors.set(title="Error of the log evidence, with 2 sd", xlabel="evaluations", xscale="log")
errors.minorticks_off()
histogram.legend()
regions.legend()

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "evidence.png")
