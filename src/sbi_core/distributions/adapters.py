"""Other libraries' distributions as our own."""

from sbi_core.distributions.distribution import Distribution
from sbi_core.errors import ModelError


def as_distribution(obj: object) -> Distribution | None:
    """`obj` as a `Distribution`, or None if it is not a distribution."""
    return obj if isinstance(obj, Distribution) else None


def joint_nodes(prior: object) -> dict[str, object]:
    """The nodes of a joint distribution over a dict, by name."""
    nodes = getattr(prior, "model", getattr(prior, "distributions", prior))
    if not isinstance(nodes, dict):
        raise ModelError("The prior must be a joint distribution over a dict.")
    return dict(nodes)
