"""A runner's side of the exchange: read the inputs, time the stages, write the results."""

import json
import platform
import resource
import sys
import time
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

CASE_DRAWS = 1_000  # posterior draws for each case of a calibration
PACKAGES = {"sbi-core", "jax", "blackjax", "torch", "keras", "numpy"}
PEERS = {path.stem for path in Path(__file__).parent.glob("*.txt")}


class Job:
    """The `inputs` of one run, and the `draws` and `report` that it fills in."""

    def __init__(self, folder):
        settings = json.loads((folder / "settings.json").read_text())
        self.inputs = {**np.load(folder / "inputs.npz"), **settings}
        self.draws = []
        self.report = {"seconds": {"import": time.time() - self["launched"]}, "posteriors": []}

    def __getitem__(self, name):
        return self.inputs[name]

    @contextmanager
    def timed(self, stage):
        """Time a stage. Memory is read as it ends, so untimed extras do not count."""
        start = time.perf_counter()
        yield
        self.report["seconds"][stage] = time.perf_counter() - start
        self.report["peak_mb"] = peak_mb()

    def keep(self, draws, **facts):
        """Keep one posterior: shape (draws, dimension), or (chains, draws, dimension) for MCMC."""
        self.draws.append(np.asarray(draws))
        self.report["posteriors"].append({"seconds": dict(self.report["seconds"]), **facts})

    def sample_each(self, sample):
        """Time and keep `sample(seed, observation)` for every observation."""
        for index, observation in enumerate(self["observations"]):
            with self.timed("sample"):
                draws = np.asarray(sample(self["seed"] + 2 + index, observation))
            self.keep(draws)


def peak_mb():
    """Peak resident memory. Linux's `getrusage` would include the parent's, so ask /proc there."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def serve(*actions):
    """Run the action that the command line names, on the job in the folder that it names."""
    name, folder = sys.argv[1], Path(sys.argv[2])
    job = Job(folder)
    {action.__name__: action for action in actions}[name](job)
    installed = {found.name.lower(): found.version for found in distributions()}
    versions = {name: installed[name] for name in (PACKAGES | PEERS) & installed.keys()}
    job.report["versions"] = {"python": platform.python_version(), **versions}
    np.save(folder / "draws.npy", np.array(job.draws))
    (folder / "report.json").write_text(json.dumps(job.report))
