"""A hierarchical inverse problem: a blurred signal whose size and noise level are both unknown.

    python examples/hierarchical.py [FOLDER]

d, l ~ Gamma(1, rate 1e-4), x ~ N(0, I / d) and y ~ N(A x, I / l), with a 128 × 128 blur A.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.linalg import circulant

import sbi_core as sc

SIZE = 128
distance = np.minimum(np.arange(SIZE), SIZE - np.arange(SIZE))
kernel = np.exp(-((distance / 10) ** 2) / 2)
A = circulant(kernel / kernel.sum())

signal = np.sinc(np.linspace(-5, 5, SIZE))
y = A @ signal + np.random.default_rng(0).normal(0, 0.01, SIZE)

model = sc.Model(
    d=sc.Gamma(1, rate=1e-4),
    l=sc.Gamma(1, rate=1e-4),
    x=lambda d: sc.Normal(0, d**-0.5, shape=SIZE),
    y=lambda x, l: sc.Normal(A @ x, l**-0.5),  # noqa: E741
)
print(model, model.shapes, sep="\n")
print("log density:", model.log_prob(d=100, l=400, x=np.ones(SIZE), y=np.ones(SIZE)))

bound = model.given(y=y)
posterior = sc.sample(0, bound, sc.gibbs())
print(f"\n{bound}\n", *posterior.notes, sep="\n")
for name in "dl":
    print(f"{name} = {posterior[name].mean():.4g} ± {posterior[name].std():.4g}")
print(f"log evidence = {posterior.log_evidence:.3f} ± {posterior.log_evidence_error:.3f}")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
sc.plot.marginals(posterior, truth={"x": signal}, prior=False).savefig(folder / "hierarchical.png")
