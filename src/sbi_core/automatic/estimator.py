"""The choice of an estimator, from the shapes and from held-out simulations."""

import numpy as np

from sbi_core.estimators.density import BRIEF, Learner
from sbi_core.estimators.encoding import Cells
from sbi_core.estimators.estimator import Estimator, Examples
from sbi_core.estimators.likelihood import nle
from sbi_core.estimators.posterior import npe
from sbi_core.estimators.summaries import Linear, Reduction, Responsive, Summarised, summarised
from sbi_core.estimators.training import Training
from sbi_core.networks.mixture import mixture_flow
from sbi_core.runtime.execution import concurrently

MOST_FOR_NLE = 50
MOST_CORRELATED = 1000
LEAST_NOISE = 0.01
MARGIN = 0.1
"""The nats by which a richer view of the outputs must beat a simpler one."""


def choose(examples: Examples) -> tuple[Estimator, tuple[str, ...]]:
    """A likelihood learns more from each run, but its error grows with every output."""
    outputs = len(examples.encoding.informative)
    if outputs <= MOST_FOR_NLE:
        estimator, reason = _for_few(examples)
        return estimator, (f"Chose {estimator!r}: {reason}.",)
    views = _reduced(examples)
    losses = _held_out_losses([*views.values(), examples])
    best = 0
    for index, loss in enumerate(losses):
        best = index if loss < losses[best] - MARGIN else best
    if best < len(views):
        reduction = list(views)[best]
        estimator, reason = _for_few(views[reduction])
        estimator = Summarised(estimator, reduction)
    else:
        estimator, reason = npe(), f"no summary keeps what the {outputs:,} outputs say"
    scores = (
        f"{loss:.2f} from {view}"
        for view, loss in zip([*views, f"all {outputs:,} outputs"], losses, strict=True)
    )
    notes = f"Chose {estimator!r}: {reason}.", f"Held-out posterior loss: {'; '.join(scores)}."
    return estimator, notes[: 1 + bool(views)]


def _for_few(examples: Examples) -> tuple[Estimator, str]:
    if _has_noiseless_output(examples):
        return npe(), "an output has almost no noise, so no usable likelihood"
    return nle(), f"it is the more accurate for few outputs ({len(examples.encoding.informative)})"


def _reduced(examples: Examples) -> dict[Reduction, Examples]:
    """The runs under each reduction that leaves few outputs, simplest first."""
    reductions: list[Reduction] = [Responsive(), Linear(correlated=False)]
    if len(examples.encoding.informative) <= MOST_CORRELATED:
        reductions.append(Linear(correlated=True))
    summaries = {reduction: reduction(examples) for reduction in reductions}
    return {
        reduction: summarised(examples, summary)
        for reduction, summary in summaries.items()
        if 0 < summary.rows.shape[1] <= MOST_FOR_NLE
    }


def _held_out_losses(views: list[Examples]) -> list[float]:
    """How well a briefly trained posterior predicts the same held-out runs, from each view."""
    if len(views) == 1:
        return [0.0]
    whole = views[-1]
    z, width = Cells(whole.z[whole.succeeded]), len(whole.encoding.informative)
    learner = Learner(mixture_flow(), 1, Training(validation=0.2))
    learner = learner.sized(whole.planned, 2 * BRIEF * whole.effort)

    def loss(view: Examples) -> float:
        x = view.encoding(view.outputs).x
        padded = np.pad(x, [(0, 0), (0, width - x.shape[1])])  # One compilation serves all.
        density, (losses,) = learner.learn(np.random.default_rng(0), z, padded)
        return losses.validation.min() + np.log(density.baseline.scale).sum()

    return concurrently(loss, views)


def _has_noiseless_output(examples: Examples) -> bool:
    """Whether local quadratics in the latents predict some continuous output almost exactly.

    Its likelihood would be a ridge too thin to learn or to find. With many parameters no
    neighbourhood is small, and only an output that is close to a quadratic shows.
    """
    encoding, rows = examples.encoding, examples.from_prior[examples.succeeded]
    columns = [index for index in encoding.informative if index not in encoding.atoms]
    z, x = (
        examples.z[examples.succeeded][rows],
        encoding.scaling(examples.outputs[rows])[:, columns],
    )
    first, second = np.triu_indices(z.shape[1] + 1)
    if not columns or len(first) > min(len(z) / 10, 100):
        return False
    errors = []
    for centre in z[:50]:
        near = ((z - centre) ** 2).sum(1).argsort()[: 2 * len(first) + 5]
        linear = np.column_stack([np.ones(len(near)), z[near] - centre])
        terms = linear[:, first] * linear[:, second]
        errors.append((x[near] - terms @ np.linalg.lstsq(terms, x[near])[0]).std(0))
    return bool((np.quantile(errors, 0.75, axis=0) < LEAST_NOISE * x.std(0)).any())
