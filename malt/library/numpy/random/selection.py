"""Random integers, permutations and samples, drawn as NumPy draws them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.ir.facts import INT_MAX
from malt.library.core.algorithm import algorithm
from malt.library.core.broadcasting import require_writeable, shape_of
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    ShapeLike,
    as_array,
    as_axis,
    as_dtype,
    as_index,
    as_shape,
    operand,
    stored,
    unwrapped,
)
from malt.library.numpy.arrays.creation import arange
from malt.library.numpy.arrays.reshaping import reshaped
from malt.library.numpy.maths.reductions import count_nonzero, total
from malt.library.numpy.random.distributions import everywhere, sampled, unit
from malt.library.numpy.random.sources import Generator, RandomState, draw, draw_into, method
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, natively, refuse, trusted
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    dtype_of,
    is_number,
    maximum,
    python_value,
    static,
)
from malt.tracing.values.random_source import RandomSource

_UNSIGNED = np.dtype(np.uint64)


def _fill_bounded(source: RandomSource, result: Array, first: NumberLike, span: NumberLike) -> None:
    """Fill a dense array with integers from `first` to `first + span`."""
    bits = 8 * result.dtype.itemsize
    name = "bounded_bool_fill" if result.dtype == BOOL else f"bounded_uint{bits}_fill"
    first = cast(cast(first, np.dtype(f"u{bits // 8}")), _UNSIGNED)
    masks = int(source.is_legacy)
    draw_into(source, name, first, cast(span, _UNSIGNED), result.size, masks, result)


def _bounded(
    source: RandomSource, first: NumberLike, span: NumberLike, dtype: np.dtype = INT
) -> Scalar:
    box = nests.allocate((), dtype)
    _fill_bounded(source, box, first, span)
    return box.load()


def _bound(value: ArrayLike, dtype: np.dtype) -> Size | Array:
    """A Python integer, which if it is known may be of any size, or an array of int64."""
    value = operand(value)
    value = unwrapped(value) if isinstance(value, Array) else value
    if not isinstance(value, Array | Scalar):
        return natively(int, value)
    if value.dtype == _UNSIGNED or (isinstance(value, Array) and value.dtype.kind not in "iu"):
        refuse(f"run-time bounds of dtype `{value.dtype}` are not supported", "convert to int64")
    if isinstance(value, Array) and dtype.itemsize < 4:
        refuse(f"arrays of bounds are not supported for `{dtype}`", "draw int32, and convert")
    return as_array(value, INT) if isinstance(value, Array) else as_index(stored(value, INT))


def _at_most(a: Size | Array, b: Size | Array) -> Condition:
    """Whether `a <= b` throughout, where a known integer may not fit in 64 bits."""
    if isinstance(a, int) != isinstance(b, int):
        if isinstance(a, int) and not -INT_MAX - 1 <= a <= INT_MAX:
            return a < 0
        if isinstance(b, int) and not -INT_MAX - 1 <= b <= INT_MAX:
            return b > 0
    return everywhere(a <= b)


@method("integers", of=(Generator,))
def _integers(
    source: RandomSource,
    /,
    low: ArrayLike,
    high: ArrayLike = None,
    size: ShapeLike | None = None,
    dtype: DTypeLike = np.int64,
    endpoint: bool = False,
) -> Operand:
    as_python, dtype = dtype is int or dtype is bool, as_dtype(dtype, FLOAT)
    if dtype.kind not in "iub":
        fail(TypeError, f"Unsupported dtype {dtype} for integers")
    low, high = (_bound(each, dtype) for each in ((0, low) if high is None else (low, high)))
    last = high if static(endpoint, "`endpoint`") else high - 1
    shape = None if size is None else as_shape(size)
    is_empty = shape is not None and math.prod(shape) == 0
    smallest, largest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = _at_most(smallest, low) & _at_most(last, largest)
    check(is_empty | fits, ValueError, f"low or high is out of bounds for {dtype}")
    check(is_empty | _at_most(low, last), ValueError, "low >= high")

    def span(first: NumberLike, last: NumberLike) -> Scalar:
        return apply(p.sub, cast(last, _UNSIGNED), cast(first, _UNSIGNED))

    if isinstance(low, Array) or isinstance(last, Array):
        bounds = (x if isinstance(x, Array) else cast(x, INT) for x in (low, last))
        return sampled(lambda a, b: _bounded(source, a, span(a, b), dtype), dtype, size, *bounds)
    if shape is None:
        value = _bounded(source, low, span(low, last), dtype)
        return python_value(value.atom) if as_python else value
    result = nests.allocate(shape, dtype)
    _fill_bounded(source, result, low, span(low, last))
    return result


@method("randint", of=(RandomState,))
def _randint(
    source: RandomSource,
    /,
    low: ArrayLike,
    high: ArrayLike = None,
    size: ShapeLike | None = None,
    dtype: DTypeLike = int,
) -> Operand:
    return _integers(source, low, high, size, dtype)


def _up_to(source: RandomSource, last: Size) -> Size:
    return python_value(_bounded(source, 0, last).atom)


def _partner(source: RandomSource, last: Size) -> Size:
    """Like `_up_to`, by the method that `shuffle` uses."""
    return python_value(draw(source, "interval", INT, last).atom)


def _swap_down(
    source: RandomSource, array: Array, stop: Size, partner: Callable[[RandomSource, Size], Size]
) -> None:
    """Fisher and Yates's shuffle along the first axis, from its end down to `stop`."""

    def step(count: Size) -> None:
        i = array.sizes[0] - 1 - count
        j = partner(source, i)

        def swap(*rest: Size) -> None:
            mine, other = array.load(i, *rest), array.load(j, *rest)
            array.store([j, *rest], mine)
            array.store([i, *rest], other)

        nests.for_each(array.sizes[1:], swap)

    with trusted():
        nests.for_each([maximum(array.sizes[0] - stop, 0)], step)


def _shuffle_axis(source: RandomSource, array: Array, axis: int) -> None:
    others = [each for each in range(array.ndim) if each != axis]
    _swap_down(source, array.permute([axis, *others]), 1, _partner)


@algorithm
def _shuffle_list(source: RandomSource, items: list[object]) -> None:
    for i in range(len(items) - 1, 0, -1):
        j = _partner(source, i)
        items[i], items[j] = items[j], items[i]


@method("shuffle", of=(Generator,))
def _shuffle(source: RandomSource, /, x: ArrayLike, axis: Size = 0) -> None:
    if isinstance(x, list) and static(axis, "an axis") == 0:
        return _shuffle_list(source, x)
    if not isinstance(x, Array) or not x.ndim:
        refuse("only arrays and lists can be shuffled", "shuffle an array of indices")
    require_writeable(x)
    axis = as_axis(axis, x.ndim)
    nests.when(x.size > 0, lambda: _shuffle_axis(source, x, axis))


@method("permutation", of=(Generator,))
def _permutation(source: RandomSource, /, x: ArrayLike, axis: Size = 0) -> Array:
    if is_number(x) and dtype_of(x).kind in "iu":
        result, axis = arange(x), 0
    else:
        array = as_array(x)
        axis, result = as_axis(axis, array.ndim), nests.copy(array, memory_order([array]))
    _shuffle_axis(source, result, axis)
    return result


method("shuffle", of=(RandomState,))(lambda source, /, x: _shuffle(source, x))
method("permutation", of=(RandomState,))(lambda source, /, x: _permutation(source, x))


def _probabilities(given: ArrayLike, population: Size) -> Array:
    array = as_array(given)
    if array.ndim != 1:
        fail(ValueError if array.ndim else TypeError, "p must be 1-dimensional")
    check(array.sizes[0] == population, ValueError, "a and p must have same size")
    coarsest = array.dtype if isinstance(given, Array) and array.dtype.kind == "f" else FLOAT
    weights, tolerance = as_array(array, FLOAT), math.sqrt(np.finfo(coarsest).eps)
    check((weights >= 0).all(), ValueError, "probabilities are negative or NaN")
    error = abs(as_scalar(total(weights)) - 1)
    check(error <= tolerance, ValueError, "probabilities do not sum to 1")
    return weights


def _cumulative(weights: Array) -> Array:
    sums = weights.cumsum()
    return sums / sums.load(sums.sizes[0] - 1)


@algorithm
def _first_above(cumulative: Array, value: Scalar) -> Size:
    start: Size = 0
    count = cumulative.shape[0]
    while count > 1:
        half = count >> 1
        start += half * int(cumulative[start + half - 1] <= value)
        count -= half
    return start


@algorithm
def _distinct_by_weight(source: RandomSource, weights: Array, result: Array) -> None:
    """Draw as many as are missing, keep those that are new, and go on without them."""
    found, left = 0, weights.copy()
    while found < result.shape[0]:
        cumulative = _cumulative(left)
        for _ in range(result.shape[0] - found):
            item = _first_above(cumulative, unit(source))
            if left[item] > 0:
                left[item] = 0
                result[found] = item
                found += 1


@algorithm
def _floyd_sample(source: RandomSource, population: Size, result: Array) -> None:
    count = result.shape[0]
    capacity = 2 * count + 1
    taken = np.full(capacity, -1)
    for position in range(count):
        last = population - count + position
        item = _up_to(source, last)
        slot = item % capacity
        while taken[slot] >= 0:
            if taken[slot] == item:
                item = last
                slot = item % capacity
            else:
                slot = (slot + 1) % capacity
        taken[slot] = item
        result[position] = item


def _distinct(source: RandomSource, population: Size, count: Size, shuffle: bool) -> Array:
    if source.is_legacy:
        return nests.copy(_permutation(source, population).narrow(0, 0, count))

    def tail_of_shuffle() -> Array:
        items = arange(population)
        _swap_down(source, items, maximum(population - count, 1), _up_to)
        return nests.copy(items.narrow(0, population - count, count))

    def by_floyd() -> Array:
        result = nests.allocate([count], INT)
        _floyd_sample(source, population, result)
        if shuffle:
            _swap_down(source, result, 1, _up_to)
        return result

    is_dense = (population > 10000) & (count > population // (50 if shuffle else 20))
    return branch(is_dense, tail_of_shuffle, by_floyd)


def _positions(
    source: RandomSource,
    population: Size,
    count: Size,
    replace: bool,
    given: ArrayLike,
    shuffle: bool,
) -> Array:
    weights = None if given is None else _probabilities(given, population)
    if replace and weights is None:
        return as_array(_integers(source, population, size=count))
    if not replace:
        message = "Cannot take a larger sample than population when replace is False"
        check(count <= population, ValueError, message)
    if weights is None:
        return _distinct(source, population, count, shuffle)
    result = nests.allocate([count], INT)
    if replace:
        cumulative = _cumulative(weights)
        nests.for_each([count], lambda i: result.store([i], _first_above(cumulative, unit(source))))
    else:
        check(
            as_index(count_nonzero(weights)) >= count,
            ValueError,
            "Fewer non-zero entries in p than size",
        )
        _distinct_by_weight(source, weights, result)
    return result


def _sample(
    source: RandomSource,
    population: Size,
    size: ShapeLike | None,
    replace: bool,
    p: ArrayLike,
    shuffle: bool,
) -> Array:
    """The positions that `choice` picks, in the shape that was asked for."""
    shape = [] if size is None else as_shape(size)
    (count,) = as_shape(math.prod(shape))
    message = "a cannot be empty unless no samples are taken"
    check((population > 0) | (count == 0), ValueError, message)
    replace, shuffle = static(replace, "`replace`"), static(shuffle, "`shuffle`")
    return reshaped(_positions(source, population, count, replace, p, shuffle), shape)


@method("choice", of=(Generator,))
def _choice(
    source: RandomSource,
    /,
    a: ArrayLike,
    size: ShapeLike | None = None,
    replace: bool = True,
    p: ArrayLike = None,
    axis: Size = 0,
    shuffle: bool = True,
) -> Operand:
    items = operand(a)
    if not isinstance(items, Array) or not items.ndim:
        positions = _sample(source, as_index(items, ValueError), size, replace, p, shuffle)
        return python_value(positions.load().atom) if size is None else positions
    axis = as_axis(axis, items.ndim)
    positions = _sample(source, items.sizes[axis], size, replace, p, shuffle)
    shape, end = positions.sizes, axis + positions.ndim

    def element(*index: Size) -> Scalar:
        position = python_value(positions.load(*index[axis:end]).atom)
        return items.load(*index[:axis], position, *index[end:])

    result = nests.generate([*items.sizes[:axis], *shape, *items.sizes[axis + 1 :]], element)
    return unwrapped(result) if size is None else result


@method("choice", of=(RandomState,))
def _legacy_choice(
    source: RandomSource,
    /,
    a: ArrayLike,
    size: ShapeLike | None = None,
    replace: bool = True,
    p: ArrayLike = None,
) -> Operand:
    if len(shape_of(a := operand(a))) > 1:
        fail(ValueError, "a must be 1-dimensional")
    return _choice(source, a, size, replace, p)
