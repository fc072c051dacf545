"""Deconvolving a signal with steps, under a smoothness prior and under one that preserves edges.

python examples/deconvolution.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

SIZE = 64
t = np.linspace(0, 1, SIZE)
A = np.exp(-(((t[:, None] - t) / 0.025) ** 2) / 2)
A /= A.sum(1).max()

signal = 1.0 * (abs(t - 0.3) < 0.12) + 0.5 * (abs(t - 0.7) < 0.15)
y = A @ signal + np.random.default_rng(0).normal(0, 0.02, SIZE)

priors = {
    "Smooth": lambda d: sc.Smooth(precision=d, shape=SIZE),
    "Edge-preserving": lambda d: sc.EdgePreserving(rate=d, shape=SIZE),
}
figure, posteriors = Figure((10, 3.5), layout="constrained"), {}
for axes, (title, prior) in zip(figure.subplots(1, 2, sharey=True), priors.items(), strict=True):
    model = sc.Model(
        d=sc.Gamma(1, rate=1e-4),
        precision=sc.Gamma(1, rate=1e-4),
        x=prior,
        y=lambda x, precision: sc.Normal(A @ x, precision**-0.5),
    )
    posterior = posteriors[title] = sc.sample(0, model.given(y=y), sc.gibbs())
    print(f"\n{title}", *posterior.notes, sep="\n")
    print(f"noise = {(posterior['precision'] ** -0.5).mean():.3f}")

    low, median, high = np.quantile(posterior["x"], [0.025, 0.5, 0.975], axis=0)
    axes.fill_between(t, low, high, alpha=0.3, label="95% band")
    axes.plot(t, median, label="median")
    axes.plot(t, signal, "k--", lw=1, label="truth")
    axes.plot(t, y, ".", color="grey", ms=3, label="data")
    axes.set(title=title, xlabel="t")
axes.legend()

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "deconvolution.png")
