"""Loading the user's problem file."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

import cloudpickle

from sbi_core.errors import ModelError
from sbi_core.joint import Model


def load(path: Path | None) -> Model:
    """Run a Python file, which may import its neighbours, and return its `model`."""
    if path is None:
        raise ModelError("There is no problem file yet. Name one after the command.")
    source, file = path.read_bytes(), path.resolve()
    free = file.stem.isidentifier() and file.stem not in sys.modules
    module = ModuleType(file.stem if free else "sbi_core_problem")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(file.parent))
    # Workers get the functions themselves, so they neither run this file again nor import JAX.
    cloudpickle.register_pickle_by_value(module)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise ModelError(f"{where}: {type(error).__name__}: {error}") from error
    if not hasattr(module, "model"):
        raise ModelError(f"{path} defines no `model`. Add a line `model = sc.Model(...)`.")
    if not isinstance(module.model, Model):
        raise ModelError(f"`model` in {path} is a {type(module.model).__name__}, not an sc.Model.")
    return module.model
