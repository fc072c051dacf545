"""The examples in the documentation run as shown."""

import doctest
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["models.md", "simulation.md"])
def test_examples(page):
    result = doctest.testfile(str(Path(__file__).parents[2] / "docs" / page), module_relative=False)
    assert result.attempted and not result.failed
