"""Sorting and partitioning along an axis, and searching what is sorted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT, part_of
from malt.library.core.broadcasting import assign, elementwise, require_writeable
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_axis, as_index, operand
from malt.library.core.radix import (
    Sorter,
    as_size,
    bit_length,
    from_key,
    is_short,
    key_dtype,
    to_key,
    to_stable_key,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import flat
from malt.library.numpy.maths import merging
from malt.runtime.native.cpython import dtype_function
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent, memory_order
from malt.tracing.core.context import check, current, fail, natively, refuse
from malt.tracing.core.derivatives import is_differentiating, without_derivative
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    as_scalar,
    atom_of,
    cast,
    dtype_of,
    select,
    static,
)

Ranks = tuple[Size, Size] | None


def _by_lines(
    function: Callable[..., Array],
    arrays: Sequence[Array],
    axis: int,
    dtype: np.dtype,
    layout: Sequence[int] | None = None,
) -> Array:
    """Apply a function to the vectors that run along an axis of arrays of one shape."""
    if arrays[0].ndim == 1:
        return function(*arrays)
    result = nests.allocate(arrays[0].sizes, dtype, layout)
    others = [each for each in range(result.ndim) if each != axis]

    def one_line(*outer: Size) -> None:
        target, *lines = (array.pick(dict(zip(others, outer))) for array in (result, *arrays))
        nests.fill(target, function(*lines).load)

    nests.for_each([result.sizes[each] for each in others], one_line)
    return result


def key_count(dtype: np.dtype) -> int:
    return 3 if dtype.kind == "c" else 1


def nth_key(x: Scalar, number: Size) -> Scalar:
    """One of the `key_count` keys of a number, from the least significant to the most."""
    if x.dtype.kind != "c":
        return to_stable_key(x)
    nans = 2 * cast(x.real != x.real, INT) + cast(x.imag != x.imag, INT)
    part = to_stable_key(select(number == 0, x.imag, x.real))
    return select(number == 2, cast(nans, part.dtype), part)


def ordering(
    arrays: Sequence[Array],
    axis: int,
    passes: Size,
    key: Callable[..., Scalar],
    dtype: np.dtype,
    ranks: Ranks = None,
) -> Array:
    """The positions that sort each line stably by `key(number, position, *lines)` of this dtype.

    There is a pass for each number, and the last decides first.
    """
    sorter = Sorter(arrays[0].sizes[axis], dtype, with_order=True)

    def order_of(*lines: Array) -> Array:
        def one_pass(number: Size) -> None:
            def key_at(i: Size) -> Scalar:
                origin = i if extent(passes) == 1 else as_size(sorter.order.load(i))
                return key(number, origin, *lines)

            def fill_keys() -> None:
                nests.fill(sorter.keys, key_at)

            if ranks is None and extent(passes) == 1 and merging.is_worth_trying(sorter.length):
                merging.sort_runs(sorter.columns, key_at, sorter.sort, fill_keys)
            else:
                fill_keys()
                sorter.sort(ranks)

        nests.fill(sorter.order, lambda i: i)
        nests.for_each([passes], one_pass)
        return sorter.order

    return _by_lines(order_of, arrays, axis, INT)


def _order_by_counting(line: Array) -> Array:
    """For a dtype so narrow that a table has a place for each of its values."""
    size = 256**line.dtype.itemsize
    starts, order = nests.allocate([size], INT), nests.allocate(line.sizes, INT)

    def claim(i: Size) -> Size:
        key = as_size(to_stable_key(line.load(i))) + size // 2
        starts.store([key], (place := starts.load(key)) + 1)
        return as_size(place)

    def lay_out(index: tuple[Size, ...], place: Size) -> list[Size]:
        count = as_size(starts.load(*index))
        starts.store(index, place)
        return [place + count]

    nests.fill(starts, lambda _: 0)
    nests.for_each(line.sizes, claim)
    nests.fold([size], [0], lay_out)
    nests.for_each(line.sizes, lambda i: order.store([claim(i)], i))
    return order


def stable_order(array: Array, axis: int = 0, ranks: Ranks = None) -> Array:
    if (extent(array.sizes[axis]) or 0) >= 256**array.dtype.itemsize:
        return _by_lines(_order_by_counting, [array], axis, INT)
    passes = key_count(array.dtype)
    dtype = key_dtype(part_of(array.dtype) if passes > 1 else array.dtype)
    return ordering(
        [array],
        axis,
        passes,
        lambda number, i, line: nth_key(line.load(i), number),
        dtype,
        ranks if passes == 1 else None,
    )


def _has_numpy_routine(action: str, dtype: np.dtype) -> bool:
    return not current().options.standalone and dtype_function(f"{action}_{dtype.str[1:]}") != 0


def _call_numpy(action: str, keys: Array, *order: Array) -> None:
    """Its routines use the CPU's widest vectors, and leave ties in the order that users know."""
    arrays = [keys, *order]

    def run() -> None:
        current().builder.emit(
            p.extern,
            [*(each.handle() for each in arrays), atom_of(keys.sizes[0]), atom_of(0)],
            symbol=f"numpy.dtype:{action}_{keys.dtype.str[1:]}",
            writes=(len(order),),
            reentrant=True,
        )

    nests.when(keys.sizes[0] > 1, run)


def _sorted_by_numpy(line: Array) -> Array:
    _call_numpy("sort", copy := nests.copy(line))
    return copy


def _order_by_numpy(line: Array) -> Array:
    order = nests.generate(line.sizes, lambda i: i)
    _call_numpy("argsort", nests.copy(as_array(without_derivative(line))), order)
    return order


def _stably_sorted(line: Array) -> Array:
    """NumPy's default sort is not stable, which shows only among zeros and among NaNs."""
    copy = nests.copy(line)

    def restore(index: tuple[Size, ...], zero: Size, nan: Size) -> list[Size]:
        x = line.load(*index)
        nests.when((x == 0) | (x != x), lambda: copy.store([select(x == 0, zero, nan)], x))
        return [zero + as_size(x == 0), nan + as_size(x != x)]

    def by_numpy() -> None:
        _call_numpy("sort", copy)
        if line.dtype.kind == "f":
            first_zero = bisect(copy.size, lambda i: copy.load(i) < 0)
            first_nan = bisect(copy.size, lambda i: copy.load(i) <= np.inf)
            nests.fold(line.sizes, [first_zero, first_nan], restore)

    if merging.is_worth_trying(copy.size):
        merging.sort_runs([copy], copy.load, by_numpy)
    else:
        by_numpy()
    return copy


def sorted_copy(array: Array, axis: int = 0, stable: bool = False, ranks: Ranks = None) -> Array:
    layout, kind = memory_order([array]), array.dtype.kind
    is_wide = array.dtype.itemsize >= 4 and not is_short(array.sizes[axis])
    needs_order = kind == "c" or (kind == "f" and is_differentiating())
    if is_wide and ranks is None and not needs_order and _has_numpy_routine("sort", array.dtype):
        sort_line = _stably_sorted if stable else _sorted_by_numpy
        return _by_lines(sort_line, [array], axis, array.dtype, layout)
    if needs_order or (kind == "f" and stable):
        order = stable_order(array, axis)
        return nests.generate(
            array.sizes, lambda *i: array.load(*i[:axis], order.load(*i), *i[axis + 1 :]), layout
        )
    sorter = Sorter(array.sizes[axis], key_dtype(array.dtype))

    def sorted_line(line: Array) -> Array:
        nests.fill(sorter.keys, lambda i: to_key(line.load(i)))
        sorter.sort(ranks)
        if sorter.keys.dtype == array.dtype:
            return sorter.keys
        return nests.generate(line.sizes, lambda i: from_key(sorter.keys.load(i), array.dtype))

    return _by_lines(sorted_line, [array], axis, array.dtype, layout)


def _along(a: ArrayLike, axis: Size | None) -> tuple[Array, int]:
    array = flat(a) if axis is None else as_array(a)
    return array, 0 if axis is None else as_axis(axis, array.ndim)


def _is_stable(kind: str | None, stable: Condition | None) -> bool:
    stable = static(stable, "`stable`")
    natively(np.sort, [0], kind=kind, stable=stable)  # for NumPy's own complaints
    return bool(stable) or (kind is not None and kind[0].lower() in "sm")


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: Size | None = -1,
    kind: str | None = None,
    *,
    stable: Condition | None = None,
) -> Array:
    return sorted_copy(*_along(a, axis), _is_stable(kind, stable))


@implements(method="sort")
def _sort_in_place(
    a: Array, axis: Size = -1, kind: str | None = None, *, stable: Condition | None = None
) -> None:
    require_writeable(a)
    assign(a, sort(a, as_index(axis), kind, stable=stable))


@implements(np.argsort, method="argsort")
def argsort(
    a: ArrayLike,
    axis: Size | None = -1,
    kind: str | None = None,
    *,
    stable: Condition | None = None,
) -> Array:
    array, axis = _along(np.atleast_1d(as_array(a)), axis)
    if _is_stable(kind, stable) or not _has_numpy_routine("argsort", array.dtype):
        return stable_order(array, axis)
    if kind is not None and kind[0].lower() == "h":
        refuse("`argsort` is not supported with `kind='heapsort'`", "leave `kind` out")
    return _by_lines(_order_by_numpy, [array], axis, INT)


@implements(np.lexsort)
def _lexsort(keys: Iterable[ArrayLike], axis: Size = -1) -> Array:
    if isinstance(keys, Array):
        if keys.ndim < 2:
            refuse(
                "`lexsort` is not supported for keys that are single numbers",
                "pass a tuple of arrays",
            )
        check(keys.sizes[0] > 0, TypeError, "need sequence of keys with len > 0 in lexsort")
        if keys.ndim == 2:
            as_axis(axis, 1)
            return order_of_rows(keys[::-1].T)
    arrays = [as_array(each) for each in keys]
    if not arrays:
        fail(TypeError, "need sequence of keys with len > 0 in lexsort")
    for each in arrays:
        check(each.shape == arrays[0].shape, ValueError, "all keys need to be the same shape")
    # NumPy compares complex keys whole, so each is several passes.
    passes = [(n, part) for n, each in enumerate(arrays) for part in range(key_count(each.dtype))]

    def key(number: Size, i: Size, *lines: Array) -> Scalar:
        options = [cast(nth_key(lines[n].load(i), part), INT) for n, part in passes]
        chosen = options[0]
        for place, option in enumerate(options[1:], 1):
            chosen = select(number == place, option, chosen)
        return chosen

    return ordering(arrays, as_axis(axis, arrays[0].ndim), len(passes), key, INT)


def order_of_rows(rows: Array) -> Array:
    """The positions that sort the rows of a matrix as words are sorted."""
    (height, width), parts = rows.sizes, key_count(rows.dtype)

    def key(number: Size, i: Size, _: Array) -> Scalar:
        return nth_key(rows.load(i, width - 1 - number // parts), number % parts)

    return ordering([nests.generate([height], lambda i: i)], 0, width * parts, key, INT)


def _ranks(kth: ArrayLike, array: Array, axis: int) -> Ranks:
    """The first and the last place about which to partition."""
    places, length = operand(kth), array.sizes[axis]
    if dtype_of(places).kind not in "iu":
        fail(
            ValueError if dtype_of(places).kind == "b" else TypeError,
            "Partition index must be integer",
        )
    if np.ndim(places) > 1:
        fail(ValueError, "kth array must have dimension <= 1")
    places = elementwise(lambda k: select(k < 0, cast(k, INT) + length, cast(k, INT)), places)
    first = as_size(call(np.min, places, initial=length))
    last = as_size(call(np.max, places, initial=-1))
    inside = (first >= 0) & (last < length)
    check(inside | (array.size == 0), ValueError, "kth is out of bounds ({})", length)
    return select(inside, first, 0), select(inside, last, 0)


@implements(np.partition)
def partition(a: ArrayLike, kth: ArrayLike, axis: Size | None = -1) -> Array:
    array, axis = _along(a, axis)
    return sorted_copy(array, axis, ranks=_ranks(kth, array, axis))


@implements(method="partition")
def _partition_in_place(a: Array, kth: ArrayLike, axis: Size = -1) -> None:
    require_writeable(a)
    assign(a, partition(a, kth, as_index(axis)))


@implements(np.argpartition, method="argpartition")
def _argpartition(a: ArrayLike, kth: ArrayLike, axis: Size | None = -1) -> Array:
    array, axis = _along(a, axis)
    return stable_order(array, axis, _ranks(kth, array, axis))


def sorts_before(a: Scalar, b: Scalar) -> Scalar:
    """`a < b` in the order of `np.sort`, for numbers of one dtype."""
    if a.dtype.kind != "c":
        return ~(a >= b) & (a == a) if a.dtype.kind == "f" else a < b
    result = as_scalar(np.False_)
    for number in range(key_count(a.dtype)):
        left, right = nth_key(a, number), nth_key(b, number)
        result = (left < right) | ((left == right) & result)
    return result


def bisect(length: Size, is_before: Callable[[Size], Condition]) -> Size:
    """How many positions satisfy a test that holds up to some point. It does not branch."""

    def halve(_: tuple[Size, ...], start: Size, count: Size) -> list[Size]:
        half = (count + 1) >> 1
        return [select(is_before(start + half - 1), start + half, start), count >> 1]

    return nests.fold([bit_length(length)], [0, length], halve)[0]


def as_vector(value: ArrayLike) -> Array:
    array = as_array(value)
    if array.ndim != 1:
        fail(ValueError, f"object too {'deep' if array.ndim else 'shallow'} for desired array")
    return array


@implements(np.searchsorted, method="searchsorted")
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None
) -> Operand:
    table, values = as_vector(a), operand(v)
    if side not in ("left", "right"):
        fail(ValueError, f"search side must be 'left' or 'right' (got {side!r})")
    if sorter is not None:
        order = as_vector(sorter)
        if order.dtype.kind not in "iu":
            fail(TypeError, "sorter must only contain integers")
        check(order.size == table.size, ValueError, "sorter.size must equal a.size")
        check(np.all((order >= 0) & (order < table.size)), ValueError, "Sorter index out of range.")
        table = table[order]
    dtype = np.promote_types(table.dtype, dtype_of(values))

    def place(value: Scalar) -> Scalar:
        def is_before(i: Size) -> Scalar:
            entry, sought = cast(table.load(i), dtype), cast(value, dtype)
            return sorts_before(entry, sought) if side == "left" else ~sorts_before(sought, entry)

        return cast(bisect(table.sizes[0], is_before), INT)

    return elementwise(place, values)


@implements(np.digitize)
def _digitize(x: ArrayLike, bins: ArrayLike, right: Condition = False) -> Operand:
    values, edges = operand(x), as_vector(bins)
    if "c" in (dtype_of(values).kind, edges.dtype.kind):
        fail(TypeError, "x may not be complex")
    rises, count = ~np.any(edges[1:] < edges[:-1]), edges.sizes[0]
    check(
        rises | ~np.any(edges[1:] > edges[:-1]),
        ValueError,
        "bins must be monotonically increasing or decreasing",
    )
    rising = nests.generate([count], lambda i: edges.load(select(rises, i, count - 1 - i)))
    places = searchsorted(rising, values, "left" if static(right, "`right`") else "right")
    return elementwise(lambda place: select(rises, place, count - place), places)
