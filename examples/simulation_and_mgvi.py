"""One problem solved twice: by simulation alone, and by MGVI with the likelihood.

    python examples/simulation_and_mgvi.py [FOLDER [SIMULATIONS]]

A source decays, and a counter records it. The two models differ only in their last node.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

simulations = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
times = np.arange(6.0)
source = {
    "activity": sc.LogNormal.from_moments(40, 15),
    "lifetime": sc.LogNormal.from_moments(3, 1),
    "rate": lambda activity, lifetime: activity * jnp.exp(-times / lifetime),
}
simulated = sc.Model(**source, counts=sc.Simulator(lambda key, rate: jax.random.poisson(key, rate)))
analytic = sc.Model(**source, counts=lambda rate: sc.Poisson(rate))
counts = np.random.default_rng(0).poisson(50 * np.exp(-times / 2.5))

posteriors = {
    "Simulation alone": sc.infer(0, simulated.given(counts=counts), simulations=simulations),
    "MGVI": sc.sample(0, analytic.given(counts=counts), sc.mgvi()),
}

figure = Figure(figsize=(8, 3), layout="constrained")
for axes, name in zip(figure.subplots(1, 2), ("activity", "lifetime"), strict=True):
    bins = np.histogram_bin_edges(posteriors["MGVI"][name], 40)
    for title, posterior in posteriors.items():
        axes.hist(posterior[name], bins, density=True, histtype="step", label=title)
        print(f"{title}: {name} = {posterior[name].mean():.2f} ± {posterior[name].std():.2f}")
    axes.set(xlabel=name, yticks=[])
axes.legend()
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "simulation_and_mgvi.png")
