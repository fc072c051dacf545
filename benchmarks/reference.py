"""sbibm's observations and reference draws, read from its wheel, which is never installed."""

import bz2
import subprocess
from zipfile import ZipFile

import numpy as np

from benchmarks import environments

OBSERVATIONS = (1, 2, 3, 4, 5)
DRAWS = 10_000
VARIANTS = {
    "slcp_distractors": ("slcp", "observation_distractors.csv"),
    "bernoulli_glm_raw": ("bernoulli_glm", "observation_raw.csv"),
}


def observation(task, number, cache):
    folder, file = VARIANTS.get(task, (task, "observation.csv"))
    return _table(folder, number, file, cache)


def draws(task, number, cache):
    folder, _ = VARIANTS.get(task, (task, None))
    return _table(folder, number, "reference_posterior_samples.csv.bz2", cache)


def wheel(cache):
    path = cache / "sbibm-1.1.0-py2.py3-none-any.whl"
    if not path.exists():
        pip = [environments.python("pip", cache), "-m", "pip"]
        subprocess.run(
            [*pip, "download", "-qq", "--no-deps", "-d", cache, "sbibm==1.1.0"], check=True
        )
    return path


def _table(folder, number, file, cache):
    if number not in OBSERVATIONS:
        raise ValueError(
            f"Observation {number} is not available: use 1 to 5; 6 to 10 are held out."
        )
    with ZipFile(wheel(cache)) as archive:
        content = archive.read(f"sbibm/tasks/{folder}/files/num_observation_{number}/{file}")
    text = (bz2.decompress(content) if file.endswith(".bz2") else content).decode()
    return np.loadtxt(text.splitlines(), delimiter=",", skiprows=1)
