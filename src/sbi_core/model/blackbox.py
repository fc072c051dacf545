"""A log likelihood in plain Python, which compiled code calls back to."""

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array

from sbi_core.errors import ModelError, quoted
from sbi_core.model.latent import LatentSpace
from sbi_core.model.nodes import Factor

WITHOUT_GRADIENTS = "Sample with importance(), smc(), nested() or slice_sampler()."

# Samplers run on several threads, and the user's function need not be safe for that.
_one_at_a_time = threading.RLock()


@dataclass(frozen=True, eq=False)
class BlackBox:
    """A `Factor` from a Python function of its parents that JAX cannot trace.

    `function` receives NumPy values for one point, and returns its log likelihood. An array is
    summed, and NaN counts as impossible. Only samplers that need no gradient can use it.

    >>> import math, sbi_core as sc
    >>> model = sc.Model(t=sc.Uniform(0, 1), fit=sc.BlackBox(lambda t: math.log(t)))
    >>> round(model.log_prob(t=0.5), 4)
    -0.6931
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ModelError(f"A BlackBox takes a function, but got {self.function!r:.60}.")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, /, **parents: Any) -> Factor:
        from jax.experimental.buffer_callback import buffer_callback

        if jax.default_backend() != "cpu":
            raise ModelError("a BlackBox needs JAX on the CPU. Set JAX_PLATFORMS=cpu.")
        arrays = {name: value for name, value in parents.items() if isinstance(value, Array)}
        others = {name: value for name, value in parents.items() if name not in arrays}
        # Unlike `pure_callback`, this keeps float64 on threads where it was not switched on.
        callback = buffer_callback(
            functools.partial(self._fill, others),
            jax.ShapeDtypeStruct((), jax.numpy.result_type(float)),
            vmap_method="expand_dims",
        )
        opaque = jax.custom_jvp(callback)
        opaque.defjvp(self._refuse_gradient)
        return Factor(opaque(arrays))

    def _fill(self, others: dict[str, Any], _: Any, output: Any, buffers: dict[str, Any]) -> None:
        """Evaluate each point of a batch. One that repeats the last, as padding does, is copied."""
        results, arrays = np.asarray(output), {name: np.asarray(b) for name, b in buffers.items()}
        axes, last = results.ndim, dict[str, Any]()
        varying = [name for name, array in arrays.items() if max(array.shape[:axes], default=1) > 1]
        arrays = {n: np.broadcast_to(a, results.shape + a.shape[axes:]) for n, a in arrays.items()}
        with _one_at_a_time:
            for index in np.ndindex(results.shape):
                seen = [arrays[name][index].tobytes() for name in varying]
                if seen != last.get("seen"):
                    point = {name: array[index].copy() for name, array in arrays.items()}
                    last = {"seen": seen, "result": self._evaluate(point, others)}
                results[index] = last["result"]

    def _evaluate(self, point: dict[str, Any], others: dict[str, Any]) -> float:
        try:
            return float(np.sum(self.function(**point, **others)))
        except Exception as error:
            where = ", ".join(f"{name}={value!s:.200}" for name, value in point.items())
            raise ModelError(
                f"{self._title} raised {type(error).__name__}: {error}, at {where}. It must "
                "return a number, which is -inf where the parameters are impossible."
            ) from error

    def _refuse_gradient(self, *_: Any) -> NoReturn:
        raise ModelError(f"{self._title} has no gradient. {WITHOUT_GRADIENTS}")

    @property
    def _title(self) -> str:
        return f"The BlackBox of {getattr(self.function, '__name__', self.function)!r}"


def black_boxes(space: LatentSpace) -> list[str]:
    """The nodes that are black boxes."""
    return [name for name in space.nodes if isinstance(space.graph.vertices[name].rule, BlackBox)]


def refuse_black_boxes(space: LatentSpace, method: str) -> None:
    """What a `method` that needs gradients calls first."""
    if names := black_boxes(space):
        raise ModelError(
            f"{quoted(names)} is a BlackBox, so {method} cannot have its gradient. "
            f"{WITHOUT_GRADIENTS}"
        )
