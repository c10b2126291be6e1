"""Counting values into bins."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.library.core import scalar_math
from malt.library.core.coercion import (
    ArrayLike,
    as_array,
    as_index,
    as_shape,
    converted,
    operand,
    result_type,
    unwrapped,
)
from malt.library.core.radix import as_size
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import flat
from malt.library.numpy.maths.sorting import as_vector, bisect
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array, extent
from malt.tracing.core.context import check, fail, refuse, trusted
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    apply,
    cast,
    is_number,
    maximum,
    minimum,
    select,
    static,
)

_PARTS, _BLOCK = 8, 256
_NUMPY_BLOCK = 65536
"""`np.histogram` adds up the weights of this many values at a time, and then those sums."""
_APART = 16
"""Spare places after each part's totals, so that no two share a cache line."""


@dataclass
class _Bins:
    """Intervals that hold their left edge. The last holds its right edge too."""

    edges: Array
    limits: tuple[float | Scalar, float | Scalar] | None = None
    """The range, if it is divided evenly."""

    @property
    def count(self) -> Size:
        with trusted():
            return maximum(self.edges.sizes[0] - 1, 0)

    def place(self, value: Scalar) -> Size:
        """The bin of a value, or `count` if it has none."""
        edges, count = self.edges, self.count
        if self.limits is None:
            inside = bisect(count, lambda i: edges.load(i) <= value) - 1
            last = nests.choose(count > 0, lambda: value <= edges.load(count), lambda: np.False_)
            return select((inside >= 0) & last, inside, count)
        low, high = self.limits
        working, last = result_type(low, high, 1.0), cast(count - 1, FLOAT)
        step = (cast(high, working) - cast(low, working)) / cast(count, working)

        def edge(number: Scalar) -> Scalar:
            """As `linspace` rounds it. To compute it vectorises better than to load it."""
            return cast(cast(number, working) * step + cast(low, working), edges.dtype)

        def limited(number: Scalar) -> Scalar:
            number = select(number > 0, number, cast(0, FLOAT))
            return select(number < last, number, last)

        x, start = cast(value, edges.dtype), cast(low, FLOAT)
        estimate = (cast(x, FLOAT) - start) / (cast(high, FLOAT) - start) * count
        guess = limited(scalar_math.floor(estimate))
        # The edges decide, and rounding may have put the estimate next to the right bin.
        guess = select(x >= edge(guess + 1), guess + 1, select(x < edge(guess), guess - 1, guess))
        return select((value >= low) & (value <= high), _whole(limited(guess)), count)


def _whole(number: Scalar) -> Size:
    """A whole number from 0 to 2**52 as an integer, without the tests of a conversion."""
    return as_size(apply(p.bitcast, number + 2.0**52, dtype=INT) & (2**52 - 1))


def _samples(a: ArrayLike) -> Array:
    array = as_array(a)
    if array.dtype.kind == "c":
        refuse("a histogram of complex numbers is not supported", "take their real parts")
    return converted(array, np.dtype(np.uint8)) if array.dtype == BOOL else array


def _limit(given: ArrayLike) -> Any:
    value = operand(given)
    return unwrapped(value) if isinstance(value, Array) else value


def _limits(
    values: Array, given: Iterable[ArrayLike] | None
) -> tuple[float | Scalar, float | Scalar]:
    """The outer edges, which are moved apart if they are equal."""
    if given is not None:
        low, high = map(_limit, given)
    elif extent(values.size) == 0:
        low, high = 0, 1
    else:
        low = nests.choose(values.size > 0, lambda: np.min(values), lambda: 0)
        high = nests.choose(values.size > 0, lambda: np.max(values), lambda: 1)
    check(
        np.isfinite(low) & np.isfinite(high),
        ValueError,
        "range of [{}, {}] is not finite",
        low,
        high,
    )
    check(low <= high, ValueError, "max must be larger than min in range parameter.")
    margin = select(low == high, 0.5, 0.0)
    return low - margin, high + margin


def _bins(
    values: Array,
    bins: ArrayLike,
    given: Iterable[ArrayLike] | None,
    dtype_like: Sequence[Array] = (),
) -> _Bins:
    if isinstance(bins, str):
        refuse(f"`bins={bins!r}` is not supported", "give a number of bins, or their edges")
    if np.ndim(bins := operand(bins)):
        edges = as_vector(bins)
        check(
            ~np.any(edges[:-1] > edges[1:]),
            ValueError,
            "`bins` must increase monotonically, when an array",
        )
        return _Bins(edges)
    count = as_index(bins)
    check(count > 0, ValueError, "`bins` must be positive, when an integer")
    low, high = _limits(values, given)
    dtype = result_type(low, high, *dtype_like)
    return _Bins(call(np.linspace, low, high, count + 1, dtype=dtype), (low, high))


def _even_bins(values: Array, bins: ArrayLike, given: Iterable[ArrayLike] | None) -> _Bins:
    """The bins of `np.histogram`, which has them in the dtype of its values."""
    result = _bins(values, bins, given, [values])
    if result.limits is not None:
        message = "Too many bins for data range. Cannot create {} finite-sized bins."
        check(np.all(result.edges[:-1] < result.edges[1:]), ValueError, message, result.count)
    return result


def _tally(
    length: Size,
    count: Size,
    place: Callable[[Size], Size],
    weights: Array | None,
    dtype: np.dtype,
    in_blocks: bool = False,
) -> Array:
    """The total weight at each place. There is one place more, for what is to be left out.

    Places are found a block at a time, in a loop that vectorises. Integer totals come out the same
    in any order, so long inputs are counted in parts that threads can share. Others are added in
    NumPy's order, which has parts only `in_blocks`.
    """
    with trusted():
        if dtype.kind in "iu":
            is_long = (length >= _PARTS * 4096) & (length >= 16 * _PARTS * minimum(count, 2**40))
            parts = select(is_long, _PARTS, 1)
            share = (length + parts - 1) // parts
        else:
            is_long = in_blocks & (length > _NUMPY_BLOCK) & (count <= _NUMPY_BLOCK // 4)
            parts = select(is_long, (length + _NUMPY_BLOCK - 1) // _NUMPY_BLOCK, 1)
            share = select(is_long, _NUMPY_BLOCK, length)
        width = count + select(parts > 1, _APART, 1)
    totals = nests.allocate(as_shape((parts, width)), dtype)
    nests.fill(totals, lambda *_: 0)

    def add_block(part: Size, block: Size) -> None:
        start, places = part * share + block * _BLOCK, nests.allocate([_BLOCK], INT)
        size = maximum(minimum(minimum(share - block * _BLOCK, _BLOCK), length - start), 0)
        nests.fill(places.narrow(0, 0, size), lambda i: place(start + i))

        def add(i: Size) -> None:
            where = as_size(places.load(i))
            weight = cast(1 if weights is None else weights.load(start + i), dtype)
            totals.store([part, where], totals.load(part, where) + weight)

        nests.for_each([size], add)

    with trusted():
        nests.for_each([parts, (share + _BLOCK - 1) // _BLOCK], add_block)
    counted = totals.narrow(1, 0, count)
    return (
        counted.pick({0: 0}) if isinstance(parts, int) and parts == 1 else np.sum(counted, 0, dtype)
    )


def _weights(weights: ArrayLike, values: Array) -> Array | None:
    if weights is None:
        return None
    array = as_array(weights)
    check(
        array.shape == values.shape, ValueError, "weights should have the same shape as the values"
    )
    return flat(array)


def _widths(bins: _Bins) -> Array:
    return converted(bins.edges[1:] - bins.edges[:-1], FLOAT)


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike = 10, range: Iterable[ArrayLike] | None = None
) -> Array:
    return _even_bins(_samples(a), bins, range).edges


@implements(np.histogram)
def _histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Iterable[ArrayLike] | None = None,
    density: Condition | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array]:
    values = _samples(a)
    weights, bins = _weights(weights, values), _even_bins(values, bins, range)
    dtype = INT if weights is None else weights.dtype
    wide = np.promote_types(dtype, FLOAT) if dtype.kind in "fc" else dtype
    values = flat(values)
    totals = _tally(
        values.size, bins.count, lambda i: bins.place(values.load(i)), weights, wide, in_blocks=True
    )
    totals = converted(totals, dtype)
    if static(density, "`density`"):
        totals = totals / _widths(bins) / np.sum(totals)
    return totals, bins.edges


def _per_axis(bins: Any) -> Sequence[ArrayLike]:
    """Two of anything are one for each axis, and the rest serves for both."""
    if isinstance(bins, Array):
        is_pair = bins.ndim and static(bins.sizes[0] == 2, "the form of `bins`")
        return (bins[0], bins[1]) if is_pair else (bins, bins)
    return bins if not is_number(bins) and len(bins) == 2 else (bins, bins)


@implements(np.histogram2d)
def _histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Iterable[Iterable[ArrayLike] | None] | None = None,
    density: Condition | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array, Array]:
    x, y = as_vector(_samples(x)), as_vector(_samples(y))
    check(x.size == y.size, ValueError, "x and y must have the same length.")
    dtype = np.promote_types(x.dtype, y.dtype)
    x, y = as_array(x, dtype), as_array(y, dtype)
    rows, columns = (
        _Bins(_bins(*each).edges)
        for each in zip((x, y), _per_axis(bins), (None, None) if range is None else range)
    )
    count = rows.count * columns.count

    def place(i: Size) -> Size:
        row, column = rows.place(x.load(i)), columns.place(y.load(i))
        return select(
            (row < rows.count) & (column < columns.count), row * columns.count + column, count
        )

    totals = _tally(x.size, count, place, _weights(weights, x), FLOAT)
    totals = totals.reshape(rows.count, columns.count)
    if static(density, "`density`"):
        totals = totals / _widths(rows)[:, None] / _widths(columns) / np.sum(totals)
    return totals, rows.edges, columns.edges


@implements(np.bincount)
def _bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: Size = 0) -> Array:
    values, minlength = as_vector(x), as_index(minlength)
    if values.dtype.kind in "fc":
        check(
            not isinstance(x, Array) and values.size == 0,
            TypeError,
            f"Cannot cast array data from {values.dtype} to int64",
        )
    values, weights = as_array(values, INT), _weights(weights, values)
    if weights is not None and weights.dtype.kind == "c":
        fail(TypeError, f"Cannot cast array data from {weights.dtype} to float64")
    check(minlength >= 0, ValueError, "'minlength' must not be negative")
    # Taken as unsigned, a negative element is the highest, so that one pass serves for both.
    highest = as_size(np.max(converted(values, np.dtype(np.uint64)), initial=0))
    check(highest >= 0, ValueError, "'list' argument must have no negative elements")
    (count,) = as_shape(maximum(highest + as_size(values.size > 0), minlength))
    return _tally(values.size, count, values.load, weights, INT if weights is None else FLOAT)
