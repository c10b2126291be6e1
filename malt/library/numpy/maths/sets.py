"""The distinct elements of arrays, and operations on arrays as sets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_axis
from malt.library.core.radix import as_size
from malt.library.core.registry import implements
from malt.library.numpy.arrays.gather import nonzero_indices
from malt.library.numpy.arrays.reshaping import flat, reshaped
from malt.library.numpy.maths import sorting
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import trusted
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    maximum,
    minimum,
    select,
    static,
)

_FEW = 16
"""Up to this many candidates are compared one by one, and more are sorted and searched."""
_TABLE_PER_ELEMENT = 8
"""The most bytes that a table of integers may take for each element of the operands."""
_UNSIGNED = np.dtype(np.uint64)


def _run_starts(ordered: Array, equal_nan: bool) -> Array:
    """Which of the sorted elements, or rows, differ from the one before."""

    def differs(i: Size, *rest: Size) -> Scalar:
        a, b = ordered.load(i, *rest), ordered.load(maximum(i - 1, 0), *rest)
        return (a != b) & ~as_scalar(np.isnan(a) & np.isnan(b) & equal_nan)

    changes = nests.generate(ordered.sizes, differs)
    if ordered.ndim > 1:
        changes = as_array(np.any(changes, axis=tuple(range(1, ordered.ndim))))
    return nests.generate(changes.sizes, lambda i: changes.load(i) | (i == 0))


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: Condition = False,
    return_inverse: Condition = False,
    return_counts: Condition = False,
    axis: Size | None = None,
    *,
    equal_nan: Condition = True,
) -> Array | tuple[Array, ...]:
    array = as_array(ar)
    index, inverse, counts, equal_nan = map(
        bool,
        static((return_index, return_inverse, return_counts, equal_nan), "an option of `unique`"),
    )
    first = 0 if axis is None else as_axis(axis, array.ndim)
    if by_rows := axis is not None and array.ndim > 1:
        axes = [first, *(each for each in range(array.ndim) if each != first)]
        items = array.permute(axes)
        width = items.pick({0: 0}).size
        order = sorting.order_of_rows(reshaped(items, [items.sizes[0], width]))
        ordered = items[order]
    elif index or inverse:
        items = flat(array)
        order = sorting.stable_order(items)
        ordered = nests.generate(order.sizes, lambda i: items.load(order.load(i)))
    else:
        ordered = sorting.sorted_copy(flat(array))
    is_first = _run_starts(ordered, equal_nan and not by_rows)
    results = [ordered[is_first]]
    if by_rows:
        results[0] = results[0].permute(np.argsort(axes).tolist())
    if index:
        results.append(order[is_first])
    if inverse:
        groups = _groups(order, is_first)
        results.append(groups if by_rows else reshaped(groups, array.sizes))
    if counts:
        results.append(_run_lengths(is_first))
    return tuple(results) if len(results) > 1 else results[0]


def _register_with_fields(function: Callable[..., object], **wanted: bool) -> None:
    named = type(function(np.zeros(1)))
    implements(function)(lambda x: named(*unique(x, equal_nan=False, **wanted)))


_register_with_fields(np.unique_counts, return_counts=True)
_register_with_fields(np.unique_inverse, return_inverse=True)
_register_with_fields(np.unique_all, return_index=True, return_inverse=True, return_counts=True)


def _groups(order: Array, is_first: Array) -> Array:
    """For each element in its first place, the number of its run."""
    result = nests.allocate(order.sizes, INT)

    def step(index: tuple[Size, ...], group: Size) -> list[Size]:
        result.store([order.load(*index)], group := group + as_size(is_first.load(*index)))
        return [group]

    nests.fold(order.sizes, [-1], step)
    return result


def _run_lengths(is_first: Array) -> Array:
    (starts,) = nonzero_indices(is_first)

    def length(i: Size) -> Scalar:
        following = starts.load(minimum(i + 1, starts.size - 1))
        return select(i + 1 < starts.size, following, is_first.size) - starts.load(i)

    return nests.generate(starts.sizes, length)


def _looked_up(values: Array, tests: Array, otherwise: Callable[[], Operand]) -> Operand:
    """`isin` for integers, by a table of the range of `tests` if that is small enough."""
    low = cast(np.min(tests), _UNSIGNED)

    def offset(value: Scalar) -> Scalar:
        """What lies below the range wraps around, to above it."""
        return cast(value, _UNSIGNED) - low

    last = offset(np.max(tests))

    def from_table() -> Operand:
        with trusted():
            table = nests.allocate([as_size(last) + 2], BOOL)
        nests.fill(table, lambda _: False)
        nests.for_each(tests.sizes, lambda i: table.store([as_size(offset(tests.load(i)))], True))
        return elementwise(
            lambda value: table.load(as_size(apply(p.min_, offset(value), last + 1))), values
        )

    with trusted():
        room = _TABLE_PER_ELEMENT * (values.size + tests.size)
        is_small = tests.dtype.itemsize == 1 or last < cast(room, _UNSIGNED)
    return branch(is_small, from_table, otherwise)


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: Condition = False,
    invert: Condition = False,
) -> Array:
    """`assume_unique` is a promise that only saves NumPy work."""
    values, tests = as_array(element), flat(test_elements)
    count = tests.sizes[0]

    def scan(value: Scalar) -> Scalar:
        return nests.fold(
            [count], [np.False_], lambda i, found: [found | (tests.load(*i) == value)]
        )[0]

    def searched() -> Operand:
        table = sorting.sorted_copy(tests)

        def is_found(value: Scalar) -> Scalar:
            def is_before(i: Size) -> Scalar:
                if "c" not in (table.dtype.kind, value.dtype.kind):
                    return table.load(i) < value
                dtype = np.promote_types(table.dtype, value.dtype)
                return sorting.sorts_before(cast(table.load(i), dtype), cast(value, dtype))

            return table.load(minimum(sorting.bisect(count, is_before), count - 1)) == value

        return elementwise(is_found, values)

    def among_many() -> Operand:
        if np.promote_types(values.dtype, tests.dtype).kind not in "biu":
            return searched()
        return _looked_up(values, tests, searched)

    found = as_array(branch(count <= _FEW, lambda: elementwise(scan, values), among_many))
    return as_array(~found) if static(invert, "`invert`") else found


def _distinct(values: ArrayLike, assume_unique: Condition) -> Array:
    return flat(values) if static(assume_unique, "`assume_unique`") else as_array(unique(values))


@implements(np.union1d)
def _union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return as_array(unique(np.concatenate((flat(ar1), flat(ar2)))))


@implements(np.intersect1d)
def _intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: Condition = False,
    return_indices: Condition = False,
) -> Array | tuple[Array, Array, Array]:
    if not static(return_indices, "`return_indices`"):
        both = sorting.sort(np.concatenate([_distinct(each, assume_unique) for each in (ar1, ar2)]))
        return both[:-1][both[1:] == both[:-1]]
    (left, left_places), (right, right_places) = unique(ar1, True), unique(ar2, True)
    both = as_array(np.concatenate((left, right)))
    order = sorting.stable_order(both)
    shared = both[order[1:]] == both[order[:-1]]
    first, second = order[:-1][shared], order[1:][shared]
    return both[first], left_places[first], right_places[second - left.size]


@implements(np.setdiff1d)
def _setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: Condition = False) -> Array:
    values = _distinct(ar1, assume_unique)
    return values[isin(values, ar2, invert=True)]


@implements(np.setxor1d)
def _setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: Condition = False) -> Array:
    both = sorting.sort(np.concatenate([_distinct(each, assume_unique) for each in (ar1, ar2)]))
    is_first, last = _run_starts(both, equal_nan=False), both.size - 1

    def is_alone(i: Size) -> Scalar:
        return is_first.load(i) & (is_first.load(minimum(i + 1, last)) | (i == last))

    return both[nests.generate(both.sizes, is_alone)]
