"""Calls the library's code for a function; or runs the function now, or in the interpreter."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES
from malt.signature import objects
from malt.tracing.boundary import purity, requests
from malt.tracing.control import (
    interpreter,
)
from malt.tracing.control.handing import is_users
from malt.tracing.control.iteration import (
    as_one_sequence,
)
from malt.tracing.core import nests
from malt.tracing.core.context import (
    NeedsValue,
    current,
    natively,
    state,
    user_frames,
)
from malt.tracing.core.protocols import Implementation
from malt.tracing.core.scalar import as_numpy_is_told, known
from malt.tracing.values import walk
from malt.tracing.values.jax_value import adopt, is_jax
from malt.tracing.values.lists import List
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.remote import Remote
from malt.tracing.values.union import split, split_unions
from malt.tracing.values.walk import leaves

_ITERATING = (functools.reduce, print)


def invoke(
    entry: Implementation,
    original: Callable[..., object] | str,
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> Any:
    """Call the implementation of a function. `original` is the function, or a method's name."""
    values = [known(adopt(value)) for value in (*args, *kwargs.values())]
    fold = functools.partial(folded, original) if entry.folds and callable(original) else None

    def apply(function: Callable[..., object], chosen: Sequence[object]) -> object:
        return function(*chosen[: len(args)], **dict(zip(kwargs, chosen[len(args) :])))

    def elsewhere(chosen: Sequence[object], why: tuple[str, str] | None = None) -> object:
        given, named = chosen[: len(args)], dict(zip(kwargs, chosen[len(args) :]))
        if isinstance(original, str):
            return interpreter.call_method(original.rpartition(".")[2], given, named, why)
        return interpreter.call(original, given, named, why)

    if fold and not needs_tracing(values):
        return apply(fold, values)
    if (why := current().policy.interpreted.get(site := site_of(original))) is not None:
        return elsewhere(values, why)
    try:
        entry.signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = [key for key in kwargs if key not in entry.signature.parameters]
        detail = f"the keyword `{unknown[0]}`" if unknown else f"these arguments ({error})"
        cause = f"`{purity.as_written(original)}` is not supported with {detail}"
        return elsewhere(values, (cause, _hint_for(entry.signature, original, unknown)))

    def run(*chosen: object) -> object:
        for value in chosen:
            if isinstance(value, Opaque) and entry.splits:
                value.needed()
        if _needs_the_interpreter(entry, original, chosen):
            return elsewhere(chosen)
        is_split = any(a is not b for a, b in zip(chosen, values))
        if fold and is_split and not needs_tracing(chosen):
            return apply(fold, chosen)
        return current().library.watched(
            original, lambda *given: apply(entry.function, given), *chosen
        )

    if entry.iterates:
        values = [*map(as_one_sequence, args), *values[len(args) :]]
    try:
        if not entry.splits:
            return run(*values)
        return split_unions(
            lambda *chosen: split(run, *current().library.prepared(original, list(chosen))), *values
        )
    except (CompileError, NeedsValue) as error:
        if _may_fall_back(original, values):
            state(Refused).setdefault(id(error), (error, site))
        raise


def _hint_for(
    signature: inspect.Signature, original: Callable[..., object] | str, unknown: Sequence[str]
) -> str:
    """For arguments that an implementation does not take."""
    if unknown:
        return f"call it without `{unknown[0]}`"
    names = [re.split("[:=]", str(each))[0] for each in signature.parameters.values()]
    names = names[1:] if isinstance(original, str) else names  # a method's first is its owner
    return f"compiled code takes the arguments ({', '.join(x for x in names if x[0] != '_')})"


class Refused(dict[int, tuple[BaseException, Hashable]]):
    """By its identity, each refusal by malt's code for a function, with the place of that call."""


def site_of(function: object) -> Hashable:
    frame = next(user_frames(), None)
    return frame and (frame.f_code, frame.f_lasti, purity.name_of(function))


def _is_numerical(function: Callable[..., object] | str) -> bool:
    name = purity.name_of(function)
    return isinstance(function, str | np.ufunc) or name.startswith(
        ("numpy.", "scipy.", "math.", "cmath.", "random.")
    )


def _may_fall_back(function: Callable[..., object] | str, values: Sequence[object]) -> bool:
    has_callback = any(map(is_users, values))
    is_own_generator = purity.name_of(function).startswith("Random.")
    return (
        _is_numerical(function)
        and not has_callback
        and not is_own_generator
        and requests.is_allowed()
    )


def _needs_the_interpreter(
    entry: Implementation, function: Callable[..., object] | str, values: Sequence[object]
) -> bool:
    if _is_numerical(function):
        return interpreter.holds_remote(tuple(values))
    if not any(isinstance(each, Remote) for each in values) or entry.iterates:
        return False
    if function is getattr and len(values) == 2 and isinstance(values[1], str):
        return False
    if function is dataclasses.replace:
        return isinstance(values[0], Remote)
    if function is next or function in (min, max):
        return isinstance(values[0], Remote) and (function is next or len(values) == 1)
    is_builtin = isinstance(function, type | types.BuiltinFunctionType)
    return is_builtin and function is not range and function not in _ITERATING


def needs_tracing(values: object) -> bool:
    return walk.holds_staged(values) or any(
        isinstance(
            leaf,
            types.FunctionType
            | types.MethodType
            | functools.partial
            | np.random.Generator
            | Iterator,
        )
        or is_jax(leaf)
        or objects.is_record(type(leaf))
        or (callable(leaf) and not purity.may_run_unseen(leaf))
        for leaf in leaves(values)
    )


def folded(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Run pure library code now. An array that it gives is made anew on every call."""

    def lifted(value: object) -> object:
        if isinstance(value, np.ndarray):
            return nests.constant(value)
        if type(value) is list:
            return List(map(lifted, value))
        return (
            walk.make_tuple(type(value), map(lifted, value))
            if isinstance(value, tuple)
            and any(isinstance(leaf, np.ndarray) for leaf in leaves(value))
            else value
        )

    with as_numpy_is_told():
        result = natively(function, *args, **kwargs)
    if requests.is_allowed() and any(map(_is_another_librarys, leaves(result))):
        return interpreter.call(function, args, kwargs)  # each call must have a new one
    return lifted(result)


def _is_another_librarys(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype not in DTYPES or type(value) is not np.ndarray
    is_known = isinstance(value, np.errstate | re.Match | Iterator) or objects.is_mutable(value)
    return objects.has_hidden_state(value) and not is_known
