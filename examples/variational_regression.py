"""Bayesian linear regression by stochastic variational inference, in minibatches.

    python examples/variational_regression.py [FOLDER]

The noise is known, so both models have conjugate posteriors to compare with.
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

rng = np.random.default_rng(0)
x = rng.uniform(0, 4, 500)
y = 1.5 * x - 1 + rng.normal(0, 1, 500)

model = sc.Model(
    slope=sc.Normal(0, 5),
    intercept=sc.Normal(0, 5),
    line=lambda slope, intercept, x: slope * x + intercept,
    y=lambda line: sc.Normal(line, 1),
)
for name, site in model.given(x=x).trace(0).items():
    print(f"{name}: shape {site.value.shape}, log density {site.log_prob}")
bound = model.given(x=x, y=y)

# A hand-written guide is a model of the same variables. Its inputs are what is fitted.
by_hand = sc.Model(
    slope=lambda loc, log_sd: sc.Normal(loc[0], jnp.exp(log_sd[0])),
    intercept=lambda slope, tilt, loc, log_sd: sc.Normal(
        loc[1] + tilt * (slope - loc[0]), jnp.exp(log_sd[1])
    ),
)
start = {"loc": [0, 0], "log_sd": [-2, -2], "tilt": 0}
# By default, importance weights would also correct each guide's draws.
options = {"batch_size": 50, "correct": False}
samplers = {
    "normal": sc.svi(**options),
    "point": sc.svi(sc.guides.point(), **options),
    "hand-written": sc.svi(sc.guides.hand_written(by_hand, **start), **options),
}
posteriors = {title: sc.sample(1, bound, svi, draws=2000) for title, svi in samplers.items()}
grid = np.linspace(-2, 6, 40)
predicted = posteriors["normal"].predict(2, x=grid)

# Now each row has a true value of its own. A network of that row's (x, y) stands in for it.
by_row = sc.Model(
    slope=sc.Normal(0, 5),
    intercept=sc.Normal(0, 5),
    truth=lambda slope, intercept, x: sc.Normal(slope * x + intercept, 0.8),
    y=lambda truth: sc.Normal(truth, 0.6),
).given(x=x, y=y)
samplers = {
    "amortised": sc.svi(sc.guides.amortised(), **options),
    "amortised point": sc.svi(sc.guides.amortised(point=True), **options),
}
posteriors |= {title: sc.sample(3, by_row, svi, draws=2000) for title, svi in samplers.items()}

figure = Figure(figsize=(10, 4), layout="constrained")
history, data = figure.subplots(1, 2)
for title, posterior in posteriors.items():
    slope, intercept = posterior["slope"], posterior["intercept"]
    print(
        f"{title:>15}: slope {slope.mean():.3f} ± {slope.std():.3f}, "
        f"intercept {intercept.mean():.3f} ± {intercept.std():.3f}",
        *posterior.problems,
    )
    history.plot(np.convolve(posterior.details.losses, np.ones(50) / 50, "valid"), label=title)
history.set(xlabel="step", ylabel="negative ELBO", xscale="symlog", yscale="log")
history.legend()
data.fill_between(grid, *np.quantile(predicted["y"], [0.05, 0.95], axis=0), alpha=0.3)
data.plot(grid, predicted["line"].mean(0))
data.plot(x, y, "k.", markersize=2)
data.set(xlabel="x", ylabel="y", title="90% predictive band")
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "variational_regression.png")
