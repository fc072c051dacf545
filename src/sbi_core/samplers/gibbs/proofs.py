"""Proofs about a traced function, by following what is known of each value through its jaxpr.

A numerical probe would call `clip(x, -1e6, 1e6)` linear. These rules only ever fail to prove.
A value is `Fixed` if it does not depend on the variables in question, None if nothing is known
of it, and otherwise has the form that the rule is about.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal


class Fixed(NamedTuple):
    """A constant. Its `number` is kept if it is a literal, since it may be an exponent."""

    number: float | None = None


Form = Fixed | float | None
Rule = Callable[[JaxprEqn, Sequence[Form]], Form]

_CALLS = {"jit", "pjit", "closed_call", "checkpoint", "remat", "remat2"}
_MOVES = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy", "tile", "split"),
    *("slice", "dynamic_slice", "gather", "unstack"),
}
_JOINS = {"concatenate", "stack", "select_n"}
_SUMS = {
    *("add", "add_any", "sub", "neg", "pad", "reduce_sum", "cumsum", "reduce_window_sum"),
    *("fft", "real", "imag", "conj", "complex", "dynamic_update_slice", "scatter", "scatter-add"),
}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated", "bcoo_dot_general", "bcsr_dot_general"}
_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0, "abs": 1.0}


def follow(jaxpr: Any, inputs: Sequence[Form], rule: Rule) -> list[Form]:
    """The form of each output, from those of the inputs."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    known: dict[Any, Form] = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Form:
        if not isinstance(atom, Literal):
            return known.get(atom, Fixed())
        is_number = np.ndim(atom.val) == 0 and np.asarray(atom.val).dtype.kind in "if"
        return Fixed(float(atom.val) if is_number else None)

    for equation in jaxpr.eqns:
        forms = _results(equation, [read(atom) for atom in equation.invars], rule)
        known.update(zip(equation.outvars, forms, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def affine(equation: JaxprEqn, forms: Sequence[Form]) -> Form:
    """The form 1 stands for `A x + b`, with `A` and `b` fixed."""
    name, varying = equation.primitive.name, _varying(forms)
    if name == "custom_linear_solve":
        proved = min(varying) >= sum(equation.params["const_lengths"])
    else:
        proved = (
            name in _MOVES | _JOINS | _SUMS
            or (name in _PRODUCTS and len(varying) == 1)
            or (name, varying) in [("div", [0]), ("triangular_solve", [1])]
            or (_exponent(equation, forms) == 1 and name != "abs")
        )
    return 1.0 if proved and None not in forms else None


def power(equation: JaxprEqn, forms: Sequence[Form], scalar: bool) -> Form:
    """The form `p` stands for an array whose every entry is a constant times `d[j] ** p`.

    Two such arrays may mean different entries `j`, so they combine only if `d` is a `scalar`.
    """
    if None in forms:
        return None
    name = equation.primitive.name
    powers: list[Any] = [0.0 if isinstance(form, Fixed) else form for form in forms]
    if (exponent := _exponent(equation, forms)) is not None:
        return powers[0] * exponent
    if name in _MOVES:
        return powers[0]
    if name in _JOINS or (name == "add" and scalar):
        parts = set(powers[name == "select_n" :])
        return parts.pop() if len(parts) == 1 else None
    if name in ("mul", "div") and (scalar or len(_varying(forms)) == 1):
        return powers[0] + powers[1] if name == "mul" else powers[0] - powers[1]
    return None


def scaled(equation: JaxprEqn, forms: Sequence[Form]) -> Form:
    """The form 1 stands for a fixed array times one number, which may be any function."""
    if all(result.aval.size == 1 for result in equation.outvars):  # type: ignore[attr-defined]
        return 1.0
    name = equation.primitive.name
    proved = (
        name in ("mul", "div")
        or (name in _MOVES and _varying(forms) == [0])
        or _exponent(equation, forms) is not None
    )
    return 1.0 if proved and None not in forms else None


def _results(equation: JaxprEqn, forms: list[Form], rule: Rule) -> list[Form]:
    name, count = equation.primitive.name, len(equation.outvars)
    if name in _CALLS:
        return follow(equation.params.get("jaxpr") or equation.params["call_jaxpr"], forms, rule)
    if not _varying(forms):
        return [forms[0] if _is_exact_cast(equation) else Fixed()] * count
    if name == "scan" and rule is affine:
        return _scanned(equation, forms)
    return [rule(equation, forms)] * count


def _scanned(equation: JaxprEqn, forms: list[Form]) -> list[Form]:
    """A loop is affine if its body is, once all that the variables can reach counts as varying."""
    body = equation.params["jaxpr"]
    inner = getattr(body, "jaxpr", body)
    carried = _unstacked(equation.outvars, inner.outvars)
    end = _unstacked(equation.invars, inner.invars)
    forms = [Fixed() if isinstance(form, Fixed) else form for form in forms]
    while True:
        results, before = follow(body, forms, affine), forms[end - carried : end]
        after = list(map(_either, before, results))
        if after == before:
            return [*after, *map(functools.partial(_either, Fixed()), results[carried:])]
        forms[end - carried : end] = after


def _unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    """How many of a loop's values are the same inside and outside. They come first."""
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))


def _either(first: Form, second: Form) -> Form:
    if first is None or second is None:
        return None
    return 1.0 if _varying([first, second]) else Fixed()


def _varying(forms: Sequence[Form]) -> list[int]:
    return [index for index, form in enumerate(forms) if not isinstance(form, Fixed)]


def _exponent(equation: JaxprEqn, forms: Sequence[Form]) -> float | None:
    """The known power to which the equation raises its first argument, if it does."""
    name = equation.primitive.name
    if name == "pow":
        return forms[1].number if isinstance(forms[1], Fixed) else None
    if name == "integer_pow":
        return equation.params["y"]
    return 1.0 if _is_exact_cast(equation) else _EXPONENTS.get(name)


def _is_exact_cast(equation: JaxprEqn) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and equation.params["new_dtype"] in (np.float64, np.complex128)
