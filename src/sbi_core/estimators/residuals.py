"""What a network is trained on: the part of each row that a linear baseline leaves."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.estimators.baseline import Baseline
from sbi_core.estimators.course import Course
from sbi_core.estimators.encoding import Cells
from sbi_core.estimators.scratch import blocks, spilled


@contextmanager
def residuals(
    rng: Generator, rows: tuple[Cells, np.ndarray], course: Course, chained: bool, masses: bool
) -> Iterator[tuple[Baseline, tuple[Cells, Any]]]:
    """The baseline and the examples, of `rows` and of any `course.rest`, which go to the disk.

    Unless the network gives `masses`, each cell becomes a point within it.
    """

    def seen(rows: tuple[Cells, np.ndarray]) -> tuple[Cells, np.ndarray]:
        cells, context = example_of(baseline, *rows)
        cells = cells._replace(x=np.float32(inflation) * cells.x)
        if cells.below is not None and not masses:
            cells = Cells(dequantised(rng, cells, len(context)))
        return cells, context

    if course.rest is None:
        baseline, inflation = Baseline.fit(rows[0].x, rows[1], chained)
        yield baseline, seen(rows)
        return
    with spilled(chain([rows], course.rest()), course.scratch) as tables:
        # A network does not undo the error that a wide baseline would have from a sample alone.
        pairs = ((cells.x, context) for cells, context in blocks(tables))
        baseline, inflation = Baseline.fit_blocks(pairs, chained)
        with spilled((seen(block)[0] for block in blocks(tables)), course.scratch) as left:
            yield baseline, (left, tables[1])


def example_of(baseline: Baseline, cells: Cells, context: Any) -> tuple[Cells, Any]:
    """What a network sees. Only here, once centred and scaled, do values drop to float32."""
    reach = jax.tree.map(lambda part: part / baseline.scale, cells[1:])
    example = Cells(baseline.residual(cells.x, context), *reach), context
    return jax.tree.map(lambda part: part.astype(np.float32), example)


def dequantised(rng: Generator, cells: Cells, count: int) -> Any:
    """Points spread over the cells, for a network that has only a density."""
    xp = cells.x.__array_namespace__()
    inner = xp.minimum(cells.below, cells.above)
    below, above = xp.minimum(cells.below, 3 * inner), xp.minimum(cells.above, 3 * inner)
    strata = rng.permuted(np.tile(np.arange(count)[:, None], cells.x.shape[-1]), axis=0)
    return cells.x - below + ((strata + 0.5) / count).astype(np.float32) * (below + above)
