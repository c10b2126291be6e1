"""A function is traced for each type that a number may have, less those that it treats alike."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL, COMPLEX, FLOAT, INT
from malt.library.core import promotion
from malt.library.core.coercion import as_array, stored
from malt.tracing.boundary import purity
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.scalar import dtype_of, is_number
from malt.tracing.values import mixed, walk
from malt.tracing.values.jax_value import is_jax
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.mixed import Mixed
from malt.tracing.values.packed import PackedList

_DEFAULTS = (BOOL, INT, FLOAT, COMPLEX)
_CONVERTING = (int, float, range, operator.index)


def prepared(function: object, arguments: list[Any]) -> list[Any]:
    """`function` may be the name of a method of NumPy's."""
    if any(isinstance(each, PackedList) for each in arguments):
        if purity.name_of(function).startswith(("numpy", "scipy")):
            arguments = [x.elements if isinstance(x, PackedList) else x for x in arguments]
    if not promotion.holds_mixed(arguments):
        return arguments
    package = purity.name_of(function).partition(".")[0]
    if package in ("math", "cmath") or any(function is each for each in _CONVERTING):
        return [_as_option(each, 0) for each in arguments]
    is_numerical = isinstance(function, str | np.ufunc) or purity.is_jax_code(function)
    if not is_numerical and package not in ("numpy", "scipy"):
        return arguments
    # A Python number differs from NumPy's only in that it gives way to a narrower dtype.
    if all(dtype is not None and dtype in _DEFAULTS for dtype in _dtypes_in(arguments)):
        arguments = [_as_option(each, 1) for each in arguments]
    return list(map(_with_one_dtype, arguments))


def _as_option(value: object, tag: int) -> object:
    """If it has one dtype: the Python number for the tag 0, and NumPy's for 1."""
    if isinstance(value, Mixed) and len(mixed.dtypes_of(value)) == 1:
        return value._options[tag]
    return value


def _dtypes_in(arguments: list[Any]) -> Iterator[object]:
    for leaf in walk.leaves(arguments):
        if isinstance(leaf, Mixed):
            yield from mixed.dtypes_of(leaf)
        elif isinstance(leaf, GrowableList):
            yield from (aval.dtype for aval in leaf.storage.item.avals())
        elif is_number(leaf) or isinstance(leaf, Array | np.ndarray) or is_jax(leaf):
            yield dtype_of(leaf)
        elif isinstance(leaf, type | np.dtype | str):
            yield leaf if leaf in (*_DEFAULTS, bool, int, float, complex) else None


def _with_one_dtype(value: Any) -> object:
    """A sequence of numbers, without those of several types; or a union of arrays."""
    if not isinstance(value, list | tuple) or not promotion.holds_mixed(value):
        return value
    if not isinstance(value, GrowableList):
        value = walk.mapped(lambda leaf: _as_option(leaf, 1), value)
    if not promotion.holds_mixed(value):
        return value
    dtypes, index = promotion.possible_dtypes(value)
    if any(isinstance(each, Array) for each in walk.leaves(value)):  # to be joined, say
        if len(dtypes) > 1 or isinstance(value, GrowableList):
            return value
        return walk.mapped(lambda x: stored(x, dtypes[0]) if isinstance(x, Mixed) else x, value)
    if len(dtypes) == 1:
        return value

    def filled() -> object:
        options = [lambda each=each: as_array(value, each) for each in dtypes]
        return current().control.switch(index, options)

    if not isinstance(value, GrowableList):
        return filled()
    return branch(value.length > 0, filled, lambda: nests.allocate([0], FLOAT))
