"""Deblurring a 128 × 128 image, with unknown smoothness and noise. The blur is never a matrix.

python examples/deblurring.py [FOLDER]
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

SHAPE = (128, 128)
rows, columns = np.indices(SHAPE) / SHAPE[0]
image = np.exp(-((np.hypot(rows - 0.35, columns - 0.35) / 0.2) ** 4))
image += 0.6 * np.exp(-((np.hypot(rows - 0.7, columns - 0.7) / 0.15) ** 2)) * np.cos(60 * columns)

frequency = np.hypot(np.fft.fftfreq(SHAPE[0])[:, None], np.fft.rfftfreq(SHAPE[1]))
transfer = np.exp(-((2 * np.pi * 3 * frequency) ** 2) / 2)  # a Gaussian, 3 pixels wide


def blur(x):
    return jnp.fft.irfft2(jnp.fft.rfft2(x) * transfer, SHAPE)


y = np.asarray(blur(image)) + np.random.default_rng(0).normal(0, 0.02, SHAPE)

model = sc.Model(
    d=sc.Gamma(1, rate=1e-4),
    precision=sc.Gamma(1, rate=1e-4),
    x=lambda d: sc.Smooth(precision=d, shape=SHAPE, boundary="periodic"),
    y=lambda x, precision: sc.Normal(blur(x), precision**-0.5),
)
posterior = sc.sample(0, model.given(y=y), sc.gibbs(), draws=500)
print(*posterior.notes, f"noise = {(posterior['precision'] ** -0.5).mean():.4f}", sep="\n")

x = posterior["x"]
mean, (low, high) = x.mean(0), np.quantile(x, [0.025, 0.975], axis=0)
figure = Figure((13, 3.2), layout="constrained")
*panels, cut = figure.subplots(1, 4)
for axes, (title, pixels) in zip(
    panels, {"Truth": image, "Data": y, "Posterior mean": mean}.items(), strict=True
):
    axes.imshow(pixels, vmin=image.min(), vmax=image.max(), cmap="grey")
    axes.set(title=title, xticks=[], yticks=[])
row = 90
cut.fill_between(range(SHAPE[1]), low[row], high[row], alpha=0.3, label="95% band")
cut.plot(mean[row], label="mean")
cut.plot(image[row], "k--", lw=1, label="truth")
cut.set(title=f"Row {row}", xlabel="column")
cut.legend()

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "deblurring.png")
