"""Virtual environments for the peers, made on first use.

A peer's requirements are in `runners/<name>.txt`, whose first line names the Python version.
"""

import os
import subprocess
import sys
from pathlib import Path

RUNNERS = Path(__file__).parent / "runners"


def needs(name):
    """The Python version and the requirements of an environment."""
    if name == "pip":  # for downloads, as the caller's environment may have no pip
        return None, ["pip"]
    first, *lines = (RUNNERS / f"{name}.txt").read_text().splitlines()
    return first.split()[-1], [line for line in lines if not line.startswith("#")]


def python(name, cache):
    """The interpreter of the environment `name`, which is made if it is missing or out of date."""
    if name.startswith("ours"):
        return sys.executable
    version, requirements = needs(name)
    folder = cache / "environments" / name
    interpreter, receipt = folder / "bin" / "python", folder / "requirements.txt"
    if not receipt.exists() or receipt.read_text().split() != requirements:
        print(f"Installing {' '.join(requirements)} in {folder}", flush=True)
        _create(folder, version)
        subprocess.run([interpreter, "-m", "pip", "install", "-qq", *requirements], check=True)
        receipt.write_text("\n".join(requirements))
    return interpreter


def _create(folder, version):
    parent = f"python{version}" if version else sys.executable
    selected = {"PYENV_VERSION": version} if version else {}  # pyenv's shims refuse without it
    try:
        subprocess.run([parent, "-m", "venv", folder], check=True, env=os.environ | selected)
    except (FileNotFoundError, subprocess.CalledProcessError):
        raise SystemExit(f"Making {folder} needs {parent} on the PATH, with venv.") from None
