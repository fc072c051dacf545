"""A hash of a function or value that is the same in every process.

A function counts with its compiled code, which comments and layout do not change, and with what
it refers to: constants, arrays, and the user's other functions and classes. What it writes to,
such as a counter or a cache, is state and does not count. Installed libraries count by name.
"""

import dataclasses
import dis
import functools
import hashlib
import random
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from itertools import pairwise
from numbers import Number
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import jax
import numpy as np

from sbi_core.simulation.program import SCRIPTS, Program
from sbi_core.simulation.store.files import StoreError
from sbi_core.simulation.streams import GLOBAL_STREAMS

PLAIN = (NoneType, Number, str, bytes, range, slice, PurePath, np.dtype, date, timedelta)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear", "remove"}


def fingerprint(title: str, value: Any) -> str:
    """The hash. `title` names the value in an error.

    >>> fingerprint("x", {"a": 0.5, "b": 1}) == fingerprint("x", {"b": 1, "a": 0.5})
    True
    """
    home = getattr(getattr(value, "function", None), "__module__", None) or ""
    return _Hash(title, home.partition(".")[0]).of(value)


class _Hash:
    """`home` is the simulator's own package, whose code counts even if it is installed."""

    def __init__(self, title: str, home: str) -> None:
        self.title, self.home = title, home
        self.known: dict[int, tuple[Any, str]] = {}  # Holding a value keeps its id unique.

    def of(self, value: Any) -> str:
        if isinstance(value, PLAIN):
            return _digest(repr(value).encode())
        if id(value) not in self.known:
            self.known[id(value)] = value, "a cycle"
            self.known[id(value)] = (
                value,
                _digest("".join(map(self.of, self._parts(value))).encode()),
            )
        return self.known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        match value:
            case np.ndarray() | np.generic() | jax.Array():
                array = np.asarray(value)
                data = array.tolist() if array.dtype.hasobject else _digest(array.tobytes())
                return str(array.dtype), array.shape, data
            case tuple() | list():
                return value
            case Mapping():
                return sorted(self.of(pair) for pair in value.items())
            case set() | frozenset():
                return sorted(map(self.of, value))
            case CodeType():
                return value.co_code, value.co_names, value.co_varnames, value.co_consts
            case FunctionType():
                return self._function(value)
            case MethodType():
                return value.__func__, value.__self__
            case functools.partial():
                return value.func, value.args, value.keywords
            case property():
                return (value.fget,)
            case ModuleType():
                return (value.__name__,)
            case type():
                return value.__name__, {} if self._installed(value.__module__) else self._members(
                    value
                )
            case Program():
                return list(map(_source, value.arguments)), value.read, value.files
        return type(value), self._state(value)

    def _state(self, value: Any) -> Any:
        attributes = {
            name: part
            for name, part in getattr(value, "__dict__", {}).items()
            if not isinstance(getattr(type(value), name, None), functools.cached_property)
        }
        if dataclasses.is_dataclass(value):
            attributes = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        if "__wrapped__" in attributes or isinstance(value, staticmethod | classmethod):
            return value.__wrapped__
        if hasattr(value, "to_numpy"):
            return list(map(str, getattr(value, "columns", ()))), value.to_numpy()
        if not self._installed(type(value).__module__):
            methods = [m for n, m in self._members(type(value)).items() if not n.endswith("init__")]
            state = {
                n
                for m in methods
                if isinstance(m, FunctionType)
                for n in _written(m.__code__, ("_ATTR",))
            }
            return {name: part for name, part in attributes.items() if name not in state}
        if dataclasses.is_dataclass(value) or type(value).__module__.startswith(
            ("sbi_core", "types")
        ):
            return attributes
        # A library's object holds caches too, so only its arrays and plain public values count.
        leaves = [leaf for leaf in jax.tree.leaves(value) if leaf is not value]
        public = {name: part for name, part in attributes.items() if not name.startswith("_")}
        kinds = (*PLAIN, np.ndarray, np.generic, jax.Array)
        found = [*leaves, *public.values(), *public.get("kwds", {}).values()]
        found += [entry for part in found if isinstance(part, tuple) for entry in part]
        return getattr(value, "__name__", ""), [part for part in found if isinstance(part, kinds)]

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        used = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        if self._installed(function.__globals__.get("__name__")):
            return function.__qualname__, [value for value in used.values() if callable(value)]
        steps = list(_instructions(code))
        scope = function.__globals__
        used |= {s.argval: scope.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"}
        names = {step.argval for step in steps if isinstance(step.argval, str)}
        for name, value in list(used.items()):
            if isinstance(value, GENERATORS) and not any(value is g for g in GLOBAL_STREAMS):
                raise StoreError(
                    f"{self.title} uses a random generator of its own, {name!r}, whose noise a "
                    "resumed run would repeat. Draw from the simulator's 'rng' argument."
                )
            if isinstance(value, ModuleType) and not self._installed(value.__name__):
                used[name] = self._module(value, names, {value})
        state = {
            name
            for name in _written(code, ("_GLOBAL", "_DEREF"))
            if not isinstance(used.get(name), ModuleType)
        }
        constants = [c for c in code.co_consts if c is None or c is not function.__doc__]
        body = (
            code.co_code,
            code.co_names,
            constants,
            function.__defaults__,
            function.__kwdefaults__,
        )
        return body, {name: value for name, value in used.items() if name not in state}

    def _module(self, module: ModuleType, names: set[str], seen: set[ModuleType]) -> Any:
        """Those members of a user's module that some code names."""
        members = {name: value for name, value in vars(module).items() if name in names}
        for name, value in members.items():
            if isinstance(value, ModuleType) and not (
                value in seen or self._installed(value.__name__)
            ):
                members[name] = self._module(value, names, seen | {value})
        return members

    def _members(self, kind: type) -> dict[str, Any]:
        """The methods and constants that a class and its ancestors have from the user."""
        return {
            name: member
            for ancestor in reversed(kind.__mro__)
            if not self._installed(ancestor.__module__)
            for name, member in vars(ancestor).items()
            if not name.startswith(("__", "_abc")) or name.endswith(("call__", "init__"))
        }

    def _installed(self, module: str | None) -> bool:
        """Whether a module is this package, or belongs to Python or to an installed library."""
        package = (module or "").partition(".")[0]
        file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
        if {"site-packages", "dist-packages"}.intersection(file.parts):
            return package == "sbi_core" or package != self.home
        standard = file.is_relative_to(sysconfig.get_path("stdlib")) or not file.name
        return package == "sbi_core" or (standard and package in sys.stdlib_module_names)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _written(code: CodeType, kinds: tuple[str, ...]) -> set[str]:
    """The names that some code assigns or changes, by instructions that end in `kinds`."""

    def place(step: dis.Instruction) -> Any:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    steps = list(_instructions(code))
    targets = {place(step) for step in steps if step.opname in ("STORE_SUBSCR", "STORE_ATTR")}
    return {
        step.argval
        for step, after in pairwise(steps)
        if step.opname.endswith(kinds)
        and (
            step.opname.startswith("STORE")
            or place(step) in targets
            or (after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in MUTATORS)
        )
    }


def _source(argument: Any) -> Any:
    """An argument of a program. Scripts and executables count by content, wherever they lie."""
    if not isinstance(argument, Path):
        return argument
    roots = (sysconfig.get_path("scripts"), sys.base_prefix, "/usr", "/bin")
    if any(argument.is_relative_to(root) for root in roots) or not argument.is_file():
        return argument.name
    if argument.suffix.lower() in SCRIPTS or argument.stat().st_mode & 0o100:
        with argument.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return argument.name
