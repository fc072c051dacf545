"""Other libraries' distributions as our own. They are recognised by name, not imported."""

from collections.abc import Callable, Mapping
from typing import Any

from sbi_core.distributions import frozen, libraries
from sbi_core.distributions.distribution import Distribution
from sbi_core.errors import ModelError


def _refuse(reason: str) -> Callable[[Any], Distribution]:
    def refuse(obj: Any) -> Distribution:
        raise ModelError(f"{type(obj).__name__} cannot be a node: {reason}")

    return refuse


_JOINT = "it holds several variables. Give each a node of its own, or use Model.from_pair."
_SUBSTRATE = "it is not from TFP's JAX substrate. Import tensorflow_probability.substrates.jax."

# By the package and the name of a class that the object inherits from. The first match decides.
_CONVERTERS: dict[tuple[str, str], Callable[[Any], Distribution]] = {
    ("distrax", "Joint"): _refuse(_JOINT),
    ("distrax", "Distribution"): libraries.from_distrax,
    ("tensorflow_probability", "JointDistribution"): _refuse(_JOINT),
    ("tensorflow_probability.substrates.jax", "Distribution"): libraries.from_tfp,
    ("tensorflow_probability", "Distribution"): _refuse(_SUBSTRATE),
    ("numpyro", "Distribution"): libraries.from_numpyro,
    ("scipy.stats", "rv_frozen"): frozen.from_univariate,
    ("scipy.stats", "multi_rv_frozen"): frozen.from_multivariate,
}


def as_distribution(obj: object) -> Distribution | None:
    """`obj` as a `Distribution`, or None if it is not a distribution.

    >>> from scipy import stats
    >>> as_distribution(stats.uniform(loc=2, scale=3))
    Uniform(low=2, high=5)
    """
    if isinstance(obj, Distribution):
        return obj
    for ancestor, convert in _CONVERTERS.items():
        if libraries.inherits(obj, *ancestor):
            return convert(obj)
    return None


def joint_nodes(prior: Any) -> dict[str, object]:
    """The nodes of a joint prior by name: distributions, or functions of their parents.

    `prior` is a dict, a TFP `JointDistributionNamed`, or a `distrax.Joint` over a dict.
    """
    nodes = prior
    if libraries.inherits(prior, "tensorflow_probability", "JointDistribution"):
        model = getattr(prior, "model", None)
        nodes = model._asdict() if hasattr(model, "_asdict") else model  # type: ignore[union-attr]
    elif libraries.inherits(prior, "distrax", "Joint"):
        nodes = prior.distributions
    if not isinstance(nodes, Mapping) or not all(isinstance(name, str) for name in nodes):
        raise ModelError(
            f"The prior must name its variables, which this {type(prior).__name__} does not. Pass "
            "a dict of distributions, a TFP JointDistributionNamed or a distrax.Joint over a dict."
        )
    return dict(nodes)
