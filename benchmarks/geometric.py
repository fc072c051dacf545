"""MGVI and geoVI beside NIFTy: a straight line, and log-normal fields with a learned spectrum.

NIFTy runs with both of its kinds of solver. Each toolkit returns as many draws as the other.
"""

import numpy as np

from benchmarks import records
from benchmarks.process import launch

NOISE = 0.3
LINE_DRAWS = 1000
FIELD_DRAWS = 8
TOOLKITS = {
    "ours": ("ours_geometric", {}),
    "nifty": ("nifty", {"compiled": False}),
    "nifty-compiled": ("nifty", {"compiled": True}),
}


def line_data(data=None):
    """`x` and `d`, from `data/linear_regression` if there is such a folder."""
    if data is not None:
        return np.loadtxt(data / "linear_regression/data.txt", skiprows=1, unpack=True)
    x = np.arange(20) / 2
    return x, np.random.default_rng(0).normal(x - 3, 10)


def line_posterior(x, d):
    """The exact means and sds of (a, b), and the log evidence, by quadrature."""
    z = np.linspace(-7, 7, 401)
    variance = np.log1p((3 / 4) ** 2)
    a, b = np.meshgrid(4 * np.exp(np.sqrt(variance) * z - variance / 2), 3 * z, indexing="ij")
    squares = (((a[..., None] * x + b[..., None] - d) / 10) ** 2).sum(-1) + z[:, None] ** 2 + z**2
    mass = np.exp(-squares / 2) * (z[1] - z[0]) ** 2 / (2 * np.pi) / (200 * np.pi) ** (len(x) / 2)
    mean = np.array([np.average(v, weights=mass) for v in (a, b)])
    square = np.array([np.average(v**2, weights=mass) for v in (a, b)])
    return mean, np.sqrt(square - mean**2), np.log(mass.sum())


def field_data(side, seed):
    """A field whose spectrum is a bent power law, and its exponential with noise."""
    rng = np.random.default_rng([side, seed])
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2))
    truth = np.fft.ifft2(np.fft.fft2(rng.normal(size=k.shape)) * (9 + k**2) ** (-3.3 / 4)).real
    truth *= 0.5 / truth.std()
    return truth, rng.normal(np.exp(truth), NOISE)


def run(results, cache, data=None, sides=(128,), repeats=1, toolkits=tuple(TOOLKITS)):
    """Add the missing runs. `sides=(128, 512, 1024)` is the full race; NIFTy skips 1024."""
    path = results / "geometric.jsonl"
    cases = [("line", "mgvi"), ("line", "geovi"), *((side, "geovi") for side in sides)]
    done = {(r["problem"], r["method"], r["toolkit"], r["seed"]) for r in records.read(path)}
    for seed in range(repeats):
        for problem, method in cases:
            for toolkit in toolkits:
                too_slow = problem != "line" and problem > 512 and toolkit != "ours"
                if too_slow or (problem, method, toolkit, seed) in done:
                    continue
                row = {"problem": problem, "method": method, "toolkit": toolkit, "seed": seed}
                row |= records.provenance()
                records.append(path, row | _measure(problem, method, toolkit, seed, cache, data))
    _print(records.read(path))


def _measure(problem, method, toolkit, seed, cache, data):
    """For the line, errors are the worst of mean and sd, in exact sds. For a field, `error` is
    the RMS error of its mean, and `spread` is its RMS sd over that, which should be near 1."""
    runner, settings = TOOLKITS[toolkit]
    settings = {"method": method, "seed": seed, **settings}
    if problem == "line":
        x, d = line_data(data)
        mean, sd, _ = line_posterior(x, d)
        report, (draws, _) = launch(runner, "line", cache, x=x, d=d, draws=LINE_DRAWS, **settings)
        ratios = draws.std(0) / sd
        error, spread = np.abs((draws.mean(0) - mean) / sd).max(), ratios[abs(ratios - 1).argmax()]
    else:
        truth, d = field_data(problem, seed)
        inputs = {"d": d, "noise": NOISE, "draws": FIELD_DRAWS}
        report, (draws,) = launch(runner, "field", cache, **inputs, **settings)
        error = np.sqrt(np.mean((draws.mean(0) - truth) ** 2))
        spread = np.sqrt(draws.var(0).mean()) / error
    return report | {"error": float(error), "spread": float(spread)}


def _print(rows):
    import pandas as pd

    table = pd.DataFrame([row | row["seconds"] for row in rows]).astype({"problem": str})
    columns = table.columns.intersection(["first", "warm", "peak_mb", "error", "spread"])
    medians = table.groupby(["problem", "method", "toolkit"])[columns].median()
    print(medians.to_string(float_format="{:.4g}".format, na_rep=""))
