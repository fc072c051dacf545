"""Hierarchical deconvolution beside CUQIpy: effective draws of `d` per second.

d, l ~ Gamma(1, rate 1e-4), x ~ N(0, Q⁻¹ / d) and y ~ N(A x, I / l). The problems are:

- `signal`: 128 points, a dense blur, and Q = I. Its data are in the folder `deconvolution`.
- `periodic`: a 128 × 128 image, a periodic blur, and Q = I.
- `bordered`: the same image, a blur that sees zeros beyond the edge, and a smoothness prior. No
  fast transform diagonalises it, so both toolkits sweep, and there is no exact answer.

Times cover building the model, compilation, warm-up and sampling; `wall` adds the imports.
"""

import numpy as np
from scipy.signal import fftconvolve

from benchmarks import records
from benchmarks.metrics import moment_errors
from benchmarks.process import launch
from sbi_core.posterior.convergence import ess_bulk

SIDE = 128
NOISE = 0.01
PROBLEMS = ("signal", "periodic")
RUNNERS = {"ours": "ours_deconvolution", "cuqipy": "cuqipy"}
DRAWS = {"signal": 10_000, "periodic": 2_000, "bordered": 2_000}


def problem_data(problem, data):
    """The blur (a matrix, a transfer function or a kernel) and the observation."""
    if problem == "signal":
        folder = data / "deconvolution"
        y = np.genfromtxt(folder / "signal.csv", delimiter=",", names=True)["y"]
        return np.loadtxt(folder / "blur_matrix.csv", delimiter=","), y
    rows, columns = np.mgrid[:SIDE, :SIDE] / SIDE
    image = 1.0 * (np.hypot(rows - 0.35, columns - 0.4) < 0.2)
    image += 0.6 * ((abs(rows - 0.7) < 0.12) & (abs(columns - 0.65) < 0.22))
    line = np.exp(-((np.arange(-10, 11) / 2.56) ** 2) / 2)
    kernel = np.outer(line, line) / line.sum() ** 2
    noise = NOISE * np.random.default_rng(0).standard_normal(image.shape)
    if problem == "bordered":
        return kernel, fftconvolve(image, kernel, mode="same") + noise
    centred = np.roll(np.pad(kernel, (0, SIDE - len(kernel))), (-10, -10), (0, 1))
    transfer = np.fft.rfft2(centred).real
    return transfer, np.fft.irfft2(np.fft.rfft2(image) * transfer) + noise


def exact_moments(problem, blur, y):
    """The means and sds of (d, l) by quadrature: the data's modes are N(0, s² / d + 1 / l)."""
    if problem == "signal":
        vectors, gains, _ = np.linalg.svd(blur)
        modes = vectors.T @ y
    else:
        gains, modes = np.fft.fft2(np.fft.irfft2(blur)), np.fft.fft2(y, norm="ortho")
    gains, modes = abs(gains.ravel()) ** 2, abs(modes.ravel()) ** 2

    def log_density(d, noise):
        variances = gains / d + 1 / noise
        misfit = (modes / variances + np.log(variances)).sum() / 2
        return np.log(d * noise) - 1e-4 * (d + noise) - misfit

    centre, width = np.array([0.0, 5.0]), np.array([10.0, 10.0])
    for _ in range(5):  # Each grid closes in on the mass that the last one found.
        grid = centre + width * np.mgrid[-1:1:41j, -1:1:41j].reshape(2, -1).T
        scores = np.array([log_density(*point) for point in np.exp(grid)])
        weights = np.exp(scores - scores.max())
        centre = np.average(grid, axis=0, weights=weights)
        spread = np.sqrt(np.average((grid - centre) ** 2, axis=0, weights=weights))
        width = np.maximum(8 * spread, width / 8)
    mean, square = (np.average(np.exp(grid * n), axis=0, weights=weights) for n in (1, 2))
    return mean, np.sqrt(square - mean**2)


def measure(method, problem, seed, cache, data):
    blur, y = problem_data(problem, data)
    row = {"method": method, "problem": problem, "seed": seed, **records.provenance()}
    sizes = {"draws": DRAWS[problem], "warmup": DRAWS[problem] // 10}
    inputs = {"seed": seed, "problem": problem, "blur": blur, "y": y, **sizes}
    report, (chains,) = launch(RUNNERS[method], "deconvolution", cache, **inputs)
    draws = np.concatenate(chains)
    row |= report.pop("posteriors")[0] | report | {"draws": len(draws)}
    row |= {"ess": float(ess_bulk(chains[..., 0])), "mean": draws.mean(0).tolist()}
    if problem != "bordered":
        row |= moment_errors(draws, *exact_moments(problem, blur, y))
    return row


def run(results, cache, data, repeats=1, problems=PROBLEMS):
    """Add the missing repeats, with the toolkits taking turns, and print the medians."""
    path = results / "deconvolution.jsonl"
    done = {(row["method"], row["problem"], row["seed"]) for row in records.read(path)}
    for seed in range(repeats):
        for problem in problems:
            for method in (method for method in RUNNERS if (method, problem, seed) not in done):
                records.append(path, measure(method, problem, seed, cache, data))
    print(table(records.read(path)))


def table(rows):
    lines = ["problem   method  seeds  seconds  ESS of d    ESS/s  with imports  error in sds"]
    for case in sorted({(row["problem"], row["method"]) for row in rows}):
        runs = [row for row in rows if (row["problem"], row["method"]) == case]
        seconds, wall, ess = np.array(
            [(r["seconds"]["sample"], r["wall"], r["ess"]) for r in runs]
        ).T
        error = max(np.abs(row.get("mean_error", np.nan)).max() for row in runs)
        lines.append(
            f"{case[0]:<9} {case[1]:<7} {len(runs):>5} {np.median(seconds):>8.1f} "
            f"{np.median(ess):>9.0f} {np.median(ess / seconds):>8.2f} "
            f"{np.median(ess / wall):>13.2f} {error:>13.2f}"
        )
    return "\n".join(lines)
