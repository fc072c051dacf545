import sys

import pytest


@pytest.fixture
def problem(tmp_path, monkeypatch):
    """Write a problem file. What loading it adds to the import system is undone afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def write(source, name="problem.py"):
        (tmp_path / name).write_text(f"import sbi_core as sc\n{source}\n", encoding="utf-8")
        return tmp_path / name

    yield write
    for file in tmp_path.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]
