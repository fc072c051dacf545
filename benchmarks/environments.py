"""Virtual environments for the peers, made on first use."""

import os
import subprocess
import sys

# The Python version and the requirements. sbi gets JAX only to run our simulators in its rounds.
ENVIRONMENTS = {
    "sbi": ("3.11", ["sbi==0.28.1", "torch==2.13.0", "jax==0.10.2"]),
    "sbijax": ("3.12", ["sbijax==0.4.2", "jax==0.12.2", "blackjax==1.7.1"]),
    "bayesflow": ("3.12", ["bayesflow==2.1.0", "jax==0.12.2"]),
    "pip": (None, ["pip"]),  # for downloads, as the caller's environment may have no pip
}


def python(name, cache):
    """The interpreter of the environment `name`, which is made if it is missing or out of date."""
    if name == "ours":
        return sys.executable
    version, requirements = ENVIRONMENTS[name]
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
