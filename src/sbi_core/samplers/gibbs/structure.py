"""What can be proved about a model's conditionals, from one trace that compiles nothing."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from sbi_core.distributions import Exponential, Gamma, InverseGamma, MultivariateNormal
from sbi_core.model.latent import LatentSpace
from sbi_core.runtime.execution import float64
from sbi_core.samplers.gibbs import proofs
from sbi_core.samplers.gibbs.proofs import Fixed, Form
from sbi_core.samplers.gibbs.terms import DEGREES, Values, evaluate, is_flat, spread_of

SIGNS = {Gamma: 1, Exponential: 1, InverseGamma: -1}
"""The conjugate priors, and the power of their variable that has a gamma law."""

MOST_HYPERPARAMETERS = 6

Names = tuple[str, ...]


class Field(NamedTuple):
    """Gaussian variables that can be integrated out, which leaves the `hyperparameters`.

    `fixed` and `varying` are the nodes whose densities hold the field. The hyperparameters
    multiply the precision of each varying one by a number, and change nothing else.
    """

    names: Names
    hyperparameters: Names
    fixed: Names
    varying: Names

    @property
    def groups(self) -> list[Names]:
        """The nodes that share one such number."""
        return [*((name,) for name in self.varying), *filter(None, [self.fixed])]


class _Node(NamedTuple):
    family: type
    flat: bool
    size: int
    exponent: float


class Structure:
    """Answers questions about the conditionals of a space. No means that no proof was found."""

    def __init__(self, space: LatentSpace) -> None:
        self.space = space
        self.sizes = {slot.name: math.prod(slot.shape) for slot in space.slots}
        self._nodes: dict[str, _Node] = {}
        self._jaxpr, outputs = float64(jax.make_jaxpr(self._parameters, return_shape=True))(
            self._placeholders(), space
        )
        self._outputs: Any = jax.tree.structure(outputs)

    def children(self, names: Collection[str]) -> Names:
        """The other nodes whose densities depend on these variables, even through derived ones."""
        reached, children = set(names), []
        for name in self.space.nodes:
            if name not in names and reached & set(self.space.graph.vertices[name].parents):
                children.append(name) if name in self._nodes else reached.add(name)
        return tuple(children)

    def rows(self, names: Collection[str]) -> int:
        """How many values the densities that hold these variables cover."""
        return sum(self._nodes[name].size for name in (*names, *self.children(names)))

    def degrees(self, names: Collection[str]) -> set[int]:
        """2 for the normal densities that hold these variables, and 1 for the Laplace ones."""
        return {DEGREES[self._nodes[name].family] for name in self._holders(names)}

    def is_linear(self, names: Collection[str]) -> bool:
        """Whether these variables enter all densities only through a location, and affinely."""
        forms = self._forms(dict.fromkeys(names, 1.0), proofs.affine)
        return all(
            name in forms and forms[name][0] is not None and isinstance(forms[name][1], Fixed)
            for name in self._holders(names)
        )

    def is_conjugate(self, name: str) -> bool:
        """Whether this is a gamma precision or rate, or an inverse gamma variance or scale."""
        sign, scalar = SIGNS.get(self._nodes[name].family), self.sizes[name] == 1
        if sign is None:
            return False
        forms = self._forms({name: 1.0}, functools.partial(proofs.power, scalar=scalar))

        def fits(child: str) -> bool:
            node = self._nodes[child]
            if child not in forms or (node.family is MultivariateNormal and not scalar):
                return False
            loc, spread = forms[child]
            return isinstance(loc, Fixed) and spread == -sign / DEGREES[node.family] / node.exponent

        return all(map(fits, self.children([name])))

    def linear_blocks(self, names: Collection[str]) -> list[Names]:
        """Those of `names` that are linear, together wherever they are so jointly."""
        blocks: list[Names] = []
        for name in sorted(names, key=self.sizes.__getitem__, reverse=True):
            for index, block in enumerate([*blocks, ()]):
                if self.is_linear((*block, name)):
                    blocks[index : index + 1] = [(*block, name)]
                    break
        return [tuple(name for name in self.space.names if name in block) for block in blocks]

    def field(self) -> Field | None:
        """The variables that can be integrated out, if that leaves only a few."""
        for names in self.linear_blocks(self.space.names)[:1]:
            rest = tuple(name for name in self.space.names if name not in names)
            inputs = {name: 1.0 if self.sizes[name] == 1 else None for name in rest}
            forms, holders = self._forms(inputs, proofs.scaled), self._holders(names)
            if (
                sum(self.sizes[name] for name in rest) <= MOST_HYPERPARAMETERS
                and not self.space.graph.below(names) & set(rest)
                and self.degrees(names) == {2}
                and all(isinstance(forms[n][0], Fixed) and forms[n][1] is not None for n in holders)
            ):
                fixed = tuple(name for name in holders if isinstance(forms[name][1], Fixed))
                return Field(names, rest, fixed, tuple(n for n in holders if n not in fixed))
        return None

    def _holders(self, names: Collection[str]) -> Names:
        return tuple(n for n in (*names, *self.children(names)) if not self._nodes[n].flat)

    def _forms(self, inputs: Mapping[str, Form], rule: proofs.Rule) -> dict[str, tuple[Form, Form]]:
        """The forms of the location and the spread of each node that has them."""
        forms = [inputs.get(name, Fixed()) for name in self.space.names]
        forms += [Fixed()] * (len(self._jaxpr.in_avals) - len(forms))
        return self._outputs.unflatten(proofs.follow(self._jaxpr, forms, rule))

    def _placeholders(self) -> list[Any]:
        z = jax.ShapeDtypeStruct((self.space.size,), np.float64)
        values = float64(jax.eval_shape)(LatentSpace.values, self.space, z)
        return [values[name] for name in self.space.names]

    def _parameters(self, free: list[Any], space: LatentSpace) -> Values:
        parameters = {}
        for name, density in evaluate(space, dict(zip(space.names, free, strict=True)))[1].items():
            exponent = 1.0
            if type(density) in DEGREES:
                spread, exponent = spread_of(density)
                parameters[name] = density.loc, spread
            size = math.prod(getattr(density, "shape", ()))
            self._nodes[name] = _Node(type(density), is_flat(density), size, exponent)
        return parameters
