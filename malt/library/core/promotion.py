"""The dtype of an array that is made of numbers whose types depend on the path taken."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.builder import Block
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current
from malt.tracing.core.scalar import Condition, NumberLike, Size, dtype_of, is_number, select
from malt.tracing.values import kinds, mixed
from malt.tracing.values.basic_kinds import Kind
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.mixed import Mixed, Numbers
from malt.tracing.values.storage import StorageKind
from malt.tracing.values.walk import leaves

_Present = dict[np.dtype, Condition]
"""For each dtype, whether some number has it."""


def holds_mixed(value: object) -> bool:
    return any(
        isinstance(leaf, Mixed)
        or (isinstance(leaf, GrowableList) and _has_numbers(leaf.storage.item))
        for leaf in leaves(value)
    )


def _has_numbers(kind: Kind) -> bool:
    if isinstance(kind, StorageKind):
        return _has_numbers(kind.item)
    return isinstance(kind, Numbers) or (
        isinstance(kind, kinds.Record) and any(map(_has_numbers, kind.items))
    )


def _present(value: object) -> _Present:
    found: _Present = {}
    for leaf in leaves(value):
        for dtype, condition in _present_in(leaf).items():
            is_sure = condition is True or found.get(dtype) is True
            found[dtype] = True if is_sure else found.get(dtype, False) | condition
    return found


def _present_in(leaf: Any) -> _Present:
    if isinstance(leaf, Mixed):
        return {d: mixed.has_type(leaf, lambda x: x.dtype == d) for d in mixed.dtypes_of(leaf)}
    if not isinstance(leaf, GrowableList):
        return {dtype_of(leaf): True} if is_number(leaf) or isinstance(leaf, Array) else {}
    if leaf.is_untouched:
        return {}
    with current().builder.inside(Block()):
        dtypes = list(_present(leaf.storage.get(0)))

    def step(index: tuple[Size, ...], *seen: Any) -> list[NumberLike]:
        own = _present(leaf.storage.get(*index))
        return [each | own[dtype] for each, dtype in zip(seen, dtypes)]

    if len(dtypes) == 1:
        return {dtypes[0]: leaf.length > 0}
    return dict(zip(dtypes, nests.fold([leaf.length], [np.False_] * len(dtypes), step)))


def possible_dtypes(value: object) -> tuple[list[np.dtype], Size]:
    """Those that `np.array` may give, with the widest first; and which it does."""
    present = _present(value)
    sure = [dtype for dtype, condition in present.items() if condition is True]
    unsure = [dtype for dtype in present if dtype not in sure]
    found = [np.result_type(*present)]
    index: Size = 0
    for count in range(0 if sure else 1, len(unsure)):
        for chosen in itertools.combinations(unsure, count):
            if (dtype := np.result_type(*sure, *chosen)) not in found:
                found.append(dtype)
            is_this: Any = True
            for each in unsure:
                is_this = is_this & (present[each] == (each in chosen))
            index = select(is_this, found.index(dtype), index)
    return found, index


def widest_dtype(value: object) -> np.dtype:
    """Where there is no room for a union of arrays, a narrower dtype is refused when it comes."""
    dtypes, index = possible_dtypes(value)
    message = "the dtype of this array depends on the path taken\ngive its numbers one type"
    check(index == 0, CompileError, message)
    return dtypes[0]
