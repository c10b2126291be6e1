"""The hashes of the keys of dicts and sets in memory. They are not Python's."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, INT
from malt.library.core import limbs
from malt.library.core.registry import implements
from malt.library.python.string_methods import hash_of
from malt.signature import objects
from malt.signature.census import has_steady_hash
from malt.signature.objects import is_synthesised
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import (
    for_each,
)
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, refuse, state
from malt.tracing.core.naming import type_name
from malt.tracing.core.scalar import (
    Scalar,
    apply,
    as_scalar,
    cast,
    dtype_of,
    is_number,
)
from malt.tracing.core.staged import Staged
from malt.tracing.values import escapes, hash_order, heap, walk
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import Copies, locator
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.remote import Remote
from malt.tracing.values.strings import Characters
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split
from malt.tracing.values.wide import Wide

_ODD = 0x2545F4914F6CDD1D


def hash_key(key: Any) -> Scalar:
    """An `int64`. Numbers are hashed as floats, so that equal ones of different types agree."""
    if isinstance(key, Union):
        return split(hash_key, key)
    number = cast(_as_number(key), FLOAT) + np.float64(0)  # which turns -0.0 into 0.0
    return _mixed(apply(p.bitcast, number, dtype=INT))


def _as_number(key: Any) -> Any:
    """A number that equal keys have in common. It is what `hash` gives inside a `__hash__`."""
    if isinstance(key, Union):
        return split(lambda option: cast(_as_number(option), FLOAT), key)
    if isinstance(key, Remote):
        key.needed("as a key of a dict or a set", "convert it with `int` or `str`")
    if isinstance(key, Wide):
        return limbs.to_float(key)
    if isinstance(key, tuple | bytes):
        total = as_scalar(np.int64(len(key)))
        for part in key:
            total = _mixed(total + hash_key(part))
        return total
    if is_number(key) and dtype_of(key).kind != "c":
        if dtype_of(key).kind == "f":
            check(key == key, CompileError, "NaN as a key is not supported\nleave it out")
        return key
    if key is None or isinstance(key, str | Characters):
        return hash_of("" if key is None else key)
    if isinstance(key, StoredTuple):
        return _hash_of_items(key)
    if objects.is_record(type(key)) and not isinstance(key, Staged):
        return _hash_of_object(key)
    if isinstance(key, enum.Enum):
        return _as_number(key.value if isinstance(key, int | float) else key.name)
    name = type_name(key)
    if isinstance(key, Array | JaxValue | list | dict | set | Collection):
        fail(TypeError, f"unhashable type: '{name}'")
    refuse(
        f"a `{name}` cannot be a key of a dict or a set that changes at run time",
        "use real numbers, strings, objects and tuples of them",
    )


def _hash_of_items(key: StoredTuple) -> Scalar:
    total = cast(key.length, INT)

    def add(item: object) -> None:
        nonlocal total
        total = _mixed(total + hash_key(item))

    for_each(key, add)
    return total


def _hash_of_object(key: Any) -> Scalar:
    cls = heap.plain_class(key)
    if cls.__hash__ is None:
        fail(TypeError, f"unhashable type: '{cls.__name__}'")
    if cls.__hash__ is object.__hash__:
        if objects.is_on_heap(key):
            return heap.address_of(key)
        if locator(key) is None or not escapes.is_chosen(escapes.CALLERS):
            escapes.needs_identity(key, f"this `{cls.__name__}` cannot be a key")
        return as_scalar(np.int64(list(state(Copies)).index(id(key))))
    if dataclasses.is_dataclass(cls) and is_synthesised(cls.__hash__):  # type: ignore[arg-type]
        fields = (each for each in dataclasses.fields(cls) if each.compare)
        return _as_number(tuple(getattr(key, each.name) for each in fields))
    outer, state(_Hashing).is_on = state(_Hashing).is_on, True
    try:
        return _as_number(call(cls.__hash__, key))
    finally:
        state(_Hashing).is_on = outer


class _Hashing:
    is_on = False
    """Whether a `__hash__` of the user's is being traced for a table, which needs just any hash."""


@implements(hash, folds=False, splits=False)
def _builtin_hash(value: object, /) -> object:
    if state(_Hashing).is_on:
        return Scalar(cast(as_scalar(_as_number(value)), INT).atom, python=True)
    if walk.holds_staged(value) or walk.holds_mutable(value):
        refuse(
            "`hash` is supported on run-time values only inside `__hash__`",
            "compute a hash of your own, such as `(a * 31 + b) % 2**32`",
        )
    if not has_steady_hash(value):
        hash_order.tie("a hash")
    return natively(hash, value)


def _mixed(bits: Scalar) -> Scalar:
    bits = (bits ^ (bits >> 32)) * _ODD
    return bits ^ (bits >> 29)
