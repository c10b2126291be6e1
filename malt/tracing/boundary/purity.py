"""Classifies the library functions that malt has no implementation of."""

from __future__ import annotations

import collections
import contextlib
import decimal
import fractions
import functools
import heapq
import inspect
import itertools
import operator
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from malt.rewriter.outputs import is_rewritten
from malt.signature import packages
from malt.tracing.boundary.pure_functions import PURE
from malt.tracing.core.naming import function_as_written
from malt.tracing.values.copies import Routed

_JAX_PROFILER = "jax._src.profiler"
_MOVING_MODULES = frozenset("operator _operator itertools collections heapq _heapq".split())
_MOVING_NAMES = frozenset(
    """builtins.dict builtins.frozenset builtins.set builtins.slice builtins.super builtins.object
    builtins.setattr builtins.delattr builtins.callable builtins.issubclass
    builtins.iter builtins.staticmethod functools.partial functools.wraps functools.update_wrapper
    dataclasses.replace dataclasses.fields dataclasses.is_dataclass types.SimpleNamespace
    functools.lru_cache dataclasses.dataclass dataclasses.field enum.auto contextlib.closing
    typing.cast warnings.catch_warnings contextlib.nullcontext contextlib.suppress
    contextlib.contextmanager""".split()
)
_READING = frozenset(
    """builtins cmath datetime decimal fractions hashlib json math matplotlib numpy os pandas
    pathlib posixpath re scipy sklearn statistics string textwrap time""".split()
)
_WRAPPING = (
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
    collections.UserString,
)
_KEEPING = (id, setattr, iter, next, np.random.shuffle)
_SHOWING = frozenset(
    """builtins.format builtins.isinstance builtins.print builtins.repr builtins.str json.dump
    json.dumps pickle.dump pickle.dumps pprint.pformat pprint.pprint dataclasses.asdict
    dataclasses.astuple""".split()
)
_TO_DEBUG = "set MALT_DISABLE=1, which runs compiled functions as plain Python"
_OF_FRAMES = {
    "name the variables themselves": (eval, exec, globals, locals, vars, dir),
    "name the exception, as in `except Exception as error`": (sys.exc_info, sys.exception),
    _TO_DEBUG: (sys._getframe, inspect.currentframe, inspect.stack),
}
"""The functions that look into the frame that calls them, by what to do instead."""
_MAKES_A_MANAGER = contextlib.contextmanager(iter).__code__
_CONTAINERS = (list, dict, tuple, set, frozenset, collections.deque, BaseException)
_CALLING = (
    *(iter, operator.call, collections.defaultdict, heapq.merge, heapq.nlargest, heapq.nsmallest),
    *(itertools.accumulate, itertools.dropwhile, itertools.filterfalse, itertools.groupby),
    *(itertools.starmap, itertools.takewhile),
)
"""The functions that move values, and call one of their arguments."""
_IMMUTABLE = (str, bytes, int, float, complex, range, slice, re.Pattern, re.Match)
"""The types all of whose methods are pure."""
_BASES = (object, tuple, frozenset, str, bytes, int, float, complex)


def module_of(function: Any) -> str:
    if isinstance(function, types.FunctionType):
        if function.__code__ is _MAKES_A_MANAGER and is_jax_code(function.__wrapped__):  # type: ignore[attr-defined]
            function = function.__wrapped__  # type: ignore[attr-defined]
        return function.__globals__.get("__name__") or ""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    if isinstance(function, type | types.BuiltinFunctionType | np.ufunc):
        return getattr(function, "__module__", None) or type(function).__module__
    return type(function).__module__


def as_written(function: Any) -> str:
    """A function's name for an error: that by which the program calls it, if that can be told."""
    if written := function_as_written(function):
        return written
    owner = getattr(function, "__self__", None)
    is_method = inspect.isroutine(function) and owner is not None
    if is_method and not isinstance(owner, types.ModuleType | np.ufunc):
        cls = owner if isinstance(owner, type) else type(owner)
        return f"{name_of(cls)}.{getattr(function, '__name__', '__call__')}"
    return name_of(function)


def name_of(function: Any) -> str:
    """A function's name in its library."""
    if isinstance(function, str):
        return function
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    module = getattr(function, "__module__", None) or module_of(function)
    if isinstance(function, np.ufunc) and hasattr(sys.modules.get("scipy.special"), name):
        module = module if getattr(np, name, None) is function else "scipy.special"
    if module == "__main__":
        return name
    public = ".".join(
        itertools.takewhile(lambda part: part[:1] != "_", module.lstrip("_").split("."))
    )
    return name if public == "builtins" else f"{public.removesuffix('.mtrand')}.{name}"


def unbound(function: Any) -> Any:
    """For a method of a built-in type, the function of the type."""
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType | type):
        return None
    return getattr(type(owner), getattr(function, "__name__", ""), None)


def is_own_code(function: Any) -> bool:
    return module_of(function).partition(".")[0] == "malt"


def is_random(function: Any) -> bool:
    """Whether it is one of the functions of `np.random`, which are not of Python's own types."""
    module = getattr(function, "__module__", None) or ""
    return (
        callable(function) and not isinstance(function, type) and module.startswith("numpy.random")
    )


def is_jax_code(function: Any) -> bool:
    if module_of(function) == _JAX_PROFILER or function is jnp.load:  # which use files
        return False
    if isinstance(function, type) and type(function).__module__.startswith("jax"):
        return True  # jnp.float32 and its kin
    return packages.is_traced_by_jax(module_of(function))


def is_jax_setting(manager: object) -> bool:
    """Whether it is a context manager that changes how JAX, or a library built on it, traces."""
    is_generator = isinstance(manager, contextlib._GeneratorContextManager)
    module = manager.gen.gi_frame.f_globals["__name__"] if is_generator else None  # type: ignore[attr-defined]
    return packages.is_traced_by_jax(module or type(manager).__module__)


def only_moves_values(function: Any) -> bool:
    """Whether it only passes its arguments about, or uses them through their operators."""
    owner, module = getattr(function, "__self__", None), module_of(function)
    if isinstance(function, type) and issubclass(function, BaseException):
        return True
    if isinstance(function, types.MethodWrapperType | types.WrapperDescriptorType):
        return not isinstance(owner, Iterator)
    if isinstance(owner, Iterator) or any(function is each for each in _WRAPPING):
        return False
    return (
        getattr(function, "__code__", None) is _MAKES_A_MANAGER
        or isinstance(owner, (*_CONTAINERS, types.MappingProxyType))
        or owner is dict
        or module.partition(".")[0] in _MOVING_MODULES
        or module.startswith("namedtuple_")
        or f"{module}.{getattr(function, '__name__', '')}" in _MOVING_NAMES
    )


def only_reads_containers(function: Any) -> bool:
    """Whether it neither changes nor keeps a list or a dict that it is given."""
    module = module_of(function).lstrip("_")
    if isinstance(function, type) and module != "builtins":  # whose instance may keep them
        return module.startswith(("numpy", "scipy")) and not issubclass(function, dict)
    return module.partition(".")[0] in _READING and not any(function is each for each in _KEEPING)


def only_shows_values(function: Any) -> bool:
    """Whether it does not even give back an object that it is given."""
    name = f"{module_of(function).lstrip('_')}.{getattr(function, '__name__', '')}"
    return name in _SHOWING


def instead_of_frames(function: object) -> str | None:
    """A hint, if it looks into the frame that calls it, which compiled code does not have."""
    for hint, functions in _OF_FRAMES.items():
        if any(function is each for each in functions):
            return hint
    return _TO_DEBUG if _starts_a_debugger(function) else None


def _starts_a_debugger(function: object) -> bool:
    """`set_trace` is known by its name, as pytest and the editors put their own in its place."""
    is_hook = function is breakpoint or function is sys.breakpointhook
    return is_hook or getattr(function, "__name__", "") == "set_trace"


def is_other_number(value: object) -> bool:
    """Whether it is a constant with arithmetic that malt has no code for."""
    return isinstance(value, decimal.Decimal | fractions.Fraction)


def takes_items_later(function: Any) -> bool:
    """Whether it gives an iterator that advances its arguments only as it is advanced."""
    return function in (iter, heapq.merge) or module_of(function) == "itertools"


def is_for_containers(function: Any) -> bool:
    return module_of(function).lstrip("_") in ("collections", "itertools", "heapq")


def calls_its_arguments(function: object) -> bool:
    if isinstance(function, types.MethodWrapperType | types.WrapperDescriptorType):
        return function.__name__ == "__call__"
    is_asking = type(function) in (operator.methodcaller, operator.attrgetter)
    return is_asking or any(function is each for each in _CALLING)


def is_builtin_new(function: object) -> bool:
    return any(function is cls.__new__ for cls in _BASES)


def is_pure(function: object) -> bool:
    """Whether it is known that equal arguments give equal results, with no other effect."""
    if isinstance(function, np.ufunc):  # one that `frompyfunc` has made calls anything
        return not all("O" in loop for loop in function.types)
    if isinstance(function, type) and issubclass(function, np.number | np.bool_ | np.str_):
        return True
    owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
    if owner is None or isinstance(owner, types.ModuleType):
        is_named = inspect.isroutine(function) or isinstance(function, type)
        return _is_listed(function) or (not is_named and _is_listed(_member(function, "__call__")))
    cls = owner if isinstance(owner, type) else type(owner)
    member = _member(cls, getattr(function, "__name__", ""))
    if any(member is each for kind in _IMMUTABLE for each in vars(kind).values() if each):
        return True
    return _is_listed(member) and (not isinstance(owner, np.ufunc) or is_pure(owner))


def _member(owner: object, name: str) -> Any:
    """The function behind a method, as its class holds it."""
    member = inspect.getattr_static(owner, name, None)
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def _is_listed(function: object) -> bool:
    return any(id(function) in _listed(module) for module in PURE if module in sys.modules)


@functools.cache
def _listed(module: str) -> dict[int, object]:
    found = {}
    for name in PURE[module].split():
        first, _, method = name.partition(".")
        if (function := vars(sys.modules[module]).get(first)) is not None:
            function = _member(function, method) if method else function
            found[id(function)] = function
    found.pop(id(None), None)
    return found


def may_run_unseen(function: object) -> bool:
    """Whether a library that runs at compile time may call this by itself."""
    return is_pure(function) or (only_moves_values(function) and not calls_its_arguments(function))


def routed(value: Any) -> Any:
    """A value that Python's own code may call, made so that the tracer sees such a call."""
    if isinstance(value, types.FunctionType) and is_rewritten(value.__code__):
        return value
    if not callable(value) or isinstance(value, Iterable | Routed):
        return value
    if value is list or value is tuple:
        return value
    return value if may_run_unseen(value) else Routed.of(value)
