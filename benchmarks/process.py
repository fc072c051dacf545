"""Run one job in a fresh process, so that its imports, compilation and memory are its own."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import environments

ROOT = Path(__file__).parent.parent
VARIABLES = {"JAX_ENABLE_COMPILATION_CACHE": "false", "KERAS_BACKEND": "jax", "MPLBACKEND": "agg"}


class RunFailed(Exception):
    """A runner crashed or returned draws that are not finite."""


class RunStopped(RunFailed):
    """A runner ran out of time, which bounds its time from below."""


def launch(toolkit, action, cache, timeout=None, **inputs):
    """Run `action` of `runners/<toolkit>.py`. Returns its report and its stack of draws."""
    command = [environments.python(toolkit, cache), "-m", f"benchmarks.runners.{toolkit}", action]
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    settings = {name: value for name, value in inputs.items() if name not in arrays}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "inputs.npz", **arrays)
        launched = time.time()
        (folder / "settings.json").write_text(json.dumps({**settings, "launched": launched}))
        try:
            subprocess.run(
                [*command, folder],
                cwd=folder,  # sbi writes its logs into the working directory
                env=os.environ | VARIABLES | {"PYTHONPATH": str(ROOT)},
                capture_output=True,
                text=True,
                timeout=timeout,
                check=True,
            )
        except subprocess.CalledProcessError as error:
            status = f"{toolkit} exited with status {error.returncode}"
            raise RunFailed(f"{status}:\n{error.stderr[-3000:]}") from None
        except subprocess.TimeoutExpired:
            raise RunStopped(f"{toolkit} was stopped after {timeout} s.") from None
        wall = time.time() - launched
        report = json.loads((folder / "report.json").read_text())
        draws = np.load(folder / "draws.npy")
    if not np.isfinite(draws).all():
        raise RunFailed(f"{toolkit} returned draws that are not finite.")
    return {**report, "wall": wall}, draws
