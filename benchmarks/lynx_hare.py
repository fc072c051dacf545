"""The Hudson's Bay lynx and hare pelts: `infer` on the simulator alone, against Stan's draws."""

import json
from zipfile import ZipFile

import numpy as np

from benchmarks import records, reference
from benchmarks.metrics import moment_errors
from benchmarks.process import launch

SIZES = {"theta": 4, "z_init": 2, "sigma": 2}
PARAMETERS = [f"{name}[{i + 1}]" for name, size in SIZES.items() for i in range(size)]


def load(folder):
    """The pelts, of shape (21, 2), and Stan's draws, from a folder that holds posteriordb."""
    data = _read(folder, "data/hudson_lynx_hare.json")
    chains = _read(folder, "draws/hudson_lynx_hare-lotka_volterra.json")
    draws = np.hstack([[chain[name] for name in PARAMETERS] for chain in chains]).T
    return np.array([data["y_init"], *data["y"]], float), draws


def run(data, simulations, seed, results, cache):
    path = results / "lynx_hare.jsonl"
    case = {"simulations": simulations, "seed": seed}
    if any(case.items() <= row.items() for row in records.read(path)):
        return
    pelts, stan = load(data)
    row = case | {"parameters": PARAMETERS} | records.provenance()
    inputs = {"observation": pelts, "draws": reference.DRAWS, **case}
    report, (draws,) = launch("ours", "lynx_hare", cache, **inputs)
    row |= report.pop("posteriors")[0] | report
    records.append(path, row | moment_errors(draws, stan.mean(0), stan.std(0)))


def _read(folder, name):
    path = next(folder.rglob(f"{name}.zip"), None)
    if path is None:
        raise SystemExit(f"{folder} holds no {name}.zip. Pass a copy of stan-dev/posteriordb.")
    with ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))
