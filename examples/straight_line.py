"""A straight line through noisy points, by its mode, MGVI and geoVI.

    python examples/straight_line.py [FOLDER]

The slope is log-normal, so its posterior is skewed and plain MGVI makes it too wide. By default
importance weights correct that, and give the evidence.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sbi_core as sc

model = sc.Model(
    a=sc.LogNormal.from_moments(4, 3),
    b=sc.Normal(0, 3),
    line=lambda a, b, x: a * x + b,
    d=lambda line: sc.Normal(line, 10),
)
x = np.arange(20) / 2
d = np.random.default_rng(0).normal(x - 3, 10)
bound = model.given(x=x, d=d)

samplers = {
    "MAP": sc.mode(),
    "Plain MGVI": sc.mgvi(iterations=6, pairs=4, correct=False),
    "MGVI": sc.mgvi(iterations=6, pairs=4),
    "geoVI": sc.geovi(iterations=6, pairs=4),
}
posteriors = {title: sc.sample(0, bound, sampler) for title, sampler in samplers.items()}
for title, posterior in posteriors.items():
    print(f"\n{title}\n{posterior.details}\n{posterior.summary().loc[['a', 'b']]}")
    print(*posterior.notes, *posterior.problems, sep="\n")
print(f"\nLog evidence: {posteriors['geoVI'].log_evidence:.3f}")

figure, lines = Figure(layout="constrained"), posteriors["geoVI"]["line"]
axes = figure.add_subplot(xlabel="x", ylabel="d")
axes.errorbar(x, d, 10, fmt="o", color="black", elinewidth=0.5, label="data")
axes.plot(x, lines[:40].T, color="C0", alpha=0.15)
axes.plot(x, lines.mean(0), color="C0", linewidth=2, label="posterior mean, and draws")
axes.plot(x, posteriors["MAP"]["line"][0], "--", color="C1", label="MAP")
axes.legend()
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "straight_line.png")
