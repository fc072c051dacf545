"""Neural likelihood estimation of a mean and a scale from one noisy point in the plane.

    python examples/neural_likelihood.py [FOLDER]

The posterior is a funnel. By quadrature, mean = (-0.708, 0.708) ± 0.592 and scale = 0.672 ± 0.511.
"""

import sys
from pathlib import Path

import jax

import sbi_core as sc


def measure(key, mean, scale):
    return mean + scale * jax.random.normal(key, (2,))


model = sc.Model(mean=sc.Normal(0, 1, shape=2), scale=sc.HalfNormal(1), y=sc.Simulator(measure))
y = [-1.0, 1.0]

data = sc.simulate(0, model, 10_000)
chains = sc.nuts(chains=4, warmup=5000)
with_maf = sc.fit(1, model, data, sc.nle(sc.maf(layers=5, hidden=(64, 64))))
posteriors = {
    "NLE with a MAF": sc.sample(2, with_maf.given(y=y), chains, draws=40_000),
    "NLE": sc.sample(2, sc.fit(1, model, data, sc.nle()).given(y=y), chains, draws=40_000),
    "NPE": sc.sample(2, sc.fit(1, model, data, sc.npe()).given(y=y)),
    "NLE in two rounds": sc.run_sequential(3, model.given(y=y), rounds=2, simulations=4000),
}
for title, posterior in posteriors.items():
    print(f"\n{title}\n{posterior}")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
sc.plot.losses(with_maf).savefig(folder / "funnel_losses.png")
sc.plot.marginals(posteriors["NLE"]).savefig(folder / "funnel_marginals.png")
