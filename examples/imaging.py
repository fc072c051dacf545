"""An image and its power spectrum from photon counts, with a dead patch in the detector.

    python examples/imaging.py [FOLDER [SIDE]]

The logarithm of the sky is a correlated field. Its strength, slope and departures from a power
law are inferred with it, by geoVI.
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

side = int(sys.argv[2]) if len(sys.argv) > 2 else 128
EXPOSURE = 10


def prior(fluctuations, slope, bends):
    return sc.CorrelatedField(fluctuations, slope, bends=bends, shape=(side, side))


model = sc.Model(
    fluctuations=sc.LogNormal.from_moments(0.7, 0.3),
    slope=sc.Normal(-3.5, 0.7),
    bends=sc.Normal(0, 0.3, shape=12),
    log_sky=prior,
    counts=lambda log_sky: sc.Poisson(EXPOSURE * jnp.exp(log_sky)),
)

rng, true_prior = np.random.default_rng(0), prior(0.6, -3.0, [])
truth = np.asarray(true_prior.from_latent(rng.normal(size=(side, side))))
dead = np.zeros((side, side), bool)
dead[side // 2 : 3 * side // 4, side // 4 : side // 2] = True
counts = np.where(dead, np.nan, rng.poisson(EXPOSURE * np.exp(truth)))

posterior = sc.sample(0, model.given(counts=sc.masked(counts)), sc.geovi(), draws=32)
print(posterior.details, *posterior.problems, sep="\n")
for name in ("fluctuations", "slope"):
    print(f"{name} = {posterior[name].mean():.2f} ± {posterior[name].std():.2f}")

figure = Figure(figsize=(17, 3.2), layout="constrained")
*panels, spectra = figure.subplots(1, 5)
log_sky, scale = posterior["log_sky"], {"vmin": truth.min(), "vmax": truth.max()}
images = {
    "True log sky": (truth, scale),
    "Counts": (counts, {}),
    "Posterior mean": (log_sky.mean(0), scale),
    "Posterior sd": (log_sky.std(0), {}),
}
for axes, (title, (image, limits)) in zip(panels, images.items(), strict=True):
    figure.colorbar(axes.imshow(image, **limits))
    axes.set(title=title, xticks=[], yticks=[])
for draw in zip(posterior["fluctuations"], posterior["slope"], posterior["bends"], strict=True):
    spectra.loglog(*prior(*draw).spectrum(), color="C0", alpha=0.2)
spectra.loglog(*true_prior.spectrum(), color="black", label="truth")
spectra.set(title="Power spectrum", xlabel="cycles per pixel")
spectra.legend()
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "imaging.png")
