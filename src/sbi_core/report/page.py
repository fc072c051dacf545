"""A report as one HTML page, with no script and no external resource."""

import base64
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import jinja2

from sbi_core.posterior.posterior import readable
from sbi_core.report.tables import evidence

if TYPE_CHECKING:
    from sbi_core.diagnostics.verdict import Report

LIBRARIES = ("sbi-core", "jax", "blackjax", "distrax", "flax", "optax", "numpy", "scipy")
MOST_ROWS = 200


def render(
    report: "Report",
    images: Mapping[str, bytes],
    settings: Mapping[str, object],
    notices: Iterable[str] = (),
) -> str:
    """The page for a report on a posterior. `images` are PNG files, named as by `report.plots`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sbi_core.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"readable": readable, "evidence": evidence}
    return environment.get_template("page.html").render(
        report=report,
        most_rows=MOST_ROWS,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        settings=settings,
        notices=notices,
        versions={"Python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
    )
