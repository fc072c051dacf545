"""A posterior in other libraries' forms."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sbi_core.posterior.posterior import Posterior


def to_arviz(posterior: "Posterior") -> Any:
    """An `InferenceData` for ArviZ 0.x, or a `DataTree` for 1.x."""
    import arviz

    model = posterior.model
    names = posterior.fitted.observed if posterior.fitted else model.roles.observed
    observed = {name: np.asarray(model.bound[name]) for name in names}
    groups: dict[str, Any] = {"posterior": posterior.chains, "observed_data": observed}
    if posterior.raw.divergent is not None:
        groups["sample_stats"] = {"diverging": posterior.raw.divergent}
    shapes = {name: chains.shape[2:] for name, chains in posterior.chains.items()}
    shapes |= {name: value.shape for name, value in observed.items()}
    axes = {name: model.coords(name, shape) for name, shape in shapes.items()}
    labels: dict[str, Any] = {
        "dims": {name: list(coords) for name, coords in axes.items() if coords},
        "coords": {axis: values for coords in axes.values() for axis, values in coords.items()},
    }
    groups = {title: group for title, group in groups.items() if group}
    if arviz.__version__.startswith("0."):
        result = arviz.from_dict(**groups, **labels)
    else:
        result = arviz.from_dict(groups, **labels)
    for name in posterior:
        if unit := model.unit(name):
            result["posterior"][name].attrs["units"] = unit
    return result
