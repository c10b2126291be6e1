"""Sums, extremes, means and their kin."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, FLOAT, INT, part_of
from malt.library.core import folding, masked
from malt.library.core.broadcasting import broadcast_to, elementwise, into
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    operand,
    stored,
)
from malt.library.core.radix import from_key, to_key
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import flat
from malt.library.numpy.maths import early_exits, ufuncs
from malt.tracing.core import nests
from malt.tracing.core.array import Array, dense_strides, memory_order
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.derivatives import (
    is_differentiating,
    is_differentiating_twice,
    without_derivative,
)
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Plain,
    Scalar,
    Size,
    apply,
    as_scalar,
    atom_of,
    cast,
    dtype_of,
    known,
    nonzero,
    python_value,
    select,
    static,
)

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def extreme(dtype: np.dtype, lowest: bool) -> Plain:
    if dtype.kind in "fc":
        value = -math.inf if lowest else math.inf
        return complex(value, value) if dtype.kind == "c" else value
    if dtype == BOOL:
        return not lowest
    return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def widened(dtype: np.dtype) -> np.dtype:
    """The dtype in which NumPy sums and multiplies."""
    return {"b": INT, "i": INT, "u": np.dtype(np.uint64)}.get(dtype.kind, dtype)


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    return apply(p.mul, a, b, reorder=True) if a.dtype.kind == "f" else a * b


_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_REGROUPED: dict[np.ufunc, folding.Combine] = {np.add: folding.add, np.multiply: _multiply}


def _start(ufunc: np.ufunc, dtype: np.dtype) -> Plain:
    """A value that leaves any other as it is."""
    if ufunc in (np.fmax, np.fmin) and dtype.kind in "fc":
        return math.nan
    if ufunc in _EXTREMES:
        return extreme(dtype, lowest=ufunc in (np.maximum, np.fmax))
    return ufunc.identity


def finished(
    result: Operand, ndim: int, axes: Sequence[int], keepdims: Condition, out: Array | None
) -> Operand:
    """A reduction's result, with `keepdims` and `out` applied."""
    if static(keepdims, "`keepdims`") and ndim:
        result = folding.with_kept_axes(result, ndim, axes)
    return into(out, result, "unsafe")


def as_one_of(
    chosen: Operand, array: Array, axes: Sequence[int], mask: Array | None = None
) -> Operand:
    """A value picked along some axes, with the mean derivative of the elements equal to it."""
    if array.dtype.kind != "f":
        return chosen
    fixed = without_derivative(chosen) if isinstance(chosen, Array | Scalar) else chosen
    peaks = folding.with_kept_axes(fixed, array.ndim, axes)
    matches = (array == peaks) & (True if mask is None else mask)
    count = reduce(np.add, matches, tuple(axes))
    equal = reduce(np.add, np.where(matches, array, 0), tuple(axes), dtype_of(chosen))

    def grafted(value: Scalar, carrier: Scalar, count: Scalar) -> Scalar:
        return apply(
            p.graft, value, carrier, 1 / cast(as_scalar(np.maximum(count, 1)), value.dtype)
        )

    return elementwise(grafted, chosen, equal, count)


def _one_tie(
    extreme: Operand, array: Array, axes: Sequence[int], mask: Array | None, is_max: bool
) -> Array:
    """Marks the element that is the extreme if, of those that tie, earlier ones count as larger.

    A mean of their derivatives would lose the curvature of `ptp(x)**2`.
    """
    strides = dense_strides(array.sizes)
    places = nests.generate(array.sizes, lambda *index: sum(map(operator.mul, index, strides)))
    matches = array == folding.with_kept_axes(extreme, array.ndim, axes)
    matches = matches & (True if mask is None else mask)
    pick, nowhere = (np.minimum, np.iinfo(np.int64).max) if is_max else (np.maximum, -1)
    candidates = np.where(matches, places, nowhere)
    return as_array(places == reduce(pick, candidates, tuple(axes), keepdims=True, initial=nowhere))


def _extreme_of_numbers(array: Array, is_max: bool, axis: AxisLike, keepdims: Condition) -> Operand:
    """As the least of integer keys, which vectorises where `fmin` does not."""
    keys = elementwise(lambda x: to_key(-x if is_max else x), array)

    def number(key: Scalar) -> Scalar:
        return -from_key(key, array.dtype) if is_max else from_key(key, array.dtype)

    return elementwise(number, reduce(np.minimum, keys, axis, keepdims=keepdims))


def reduce(
    ufunc: np.ufunc,
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: Condition = False,
    initial: NumberLike | None = None,
    where: ArrayLike = True,
) -> Operand:
    """`ufunc.reduce`, for a ufunc whose operands may be taken in any order."""
    array = as_array(a)
    if ufunc in (np.fmax, np.fmin) and array.dtype.kind == "f" and not is_differentiating():
        if dtype is None and out is None and initial is None and where is True:
            return _extreme_of_numbers(array, ufunc is np.fmax, axis, keepdims)
    axes = as_axes(None if not array.ndim and axis in (0, -1) else axis, array.ndim)
    dtype = (
        as_dtype(dtype)
        if out is None
        else as_dtype(dtype, np.promote_types(out.dtype, array.dtype))
    )
    dtype = dtype or (widened(array.dtype) if ufunc in (np.add, np.multiply) else array.dtype)
    dtype = ufuncs.resolve(ufunc, [dtype.type(0)] * 2)[-1]
    working = _SINGLE if dtype == _HALF else dtype
    if initial is None and ufunc.identity is None:
        if where is not True:
            fail(
                ValueError,
                f"'{ufunc.__name__}' has no identity, so a `where` mask needs `initial`",
            )
        for each in axes:
            message = (
                f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            )
            check(array.sizes[each] > 0, ValueError, message)
    neutral = cast(_start(ufunc, working), working)
    mask = None if where is True else broadcast_to(as_array(where, BOOL), array.sizes)
    source, source_axes = array, axes
    if mask is None and axes and (selected := masked.selection_of(array)):
        source, mask, source_axes = selected.whole, selected.mask, as_axes(None, selected.mask.ndim)

    def element(*index: Size) -> Scalar:
        value = cast(cast(source.load(*index), dtype), working)
        return value if mask is None else select(mask.load(*index), value, neutral)

    combine = _REGROUPED.get(ufunc) or ufuncs.element_function(ufunc, [working] * 3)
    start = neutral if initial is None else cast(stored(initial, dtype), working)
    order = memory_order([source])
    is_logical = ufunc in (np.logical_or, np.logical_and) and len(source_axes) == source.ndim
    if is_logical and early_exits.is_worth_stopping(source.sizes):
        decided = early_exits.exists(
            [source.sizes[each] for each in order],
            lambda *i: element(*(i[order.index(each)] for each in range(source.ndim))) != neutral,
        )
        result: Operand = combine(start, decided != neutral)
    else:
        result = folding.fold_axes(
            source.sizes,
            element,
            source_axes,
            start,
            combine,
            order,
            accurate=ufunc is np.add,
            neutral=neutral,
        )
    if ufunc in _EXTREMES and is_differentiating() and not isinstance(known(start), Scalar):
        if is_differentiating_twice() and source.dtype.kind == "f":
            mask = _one_tie(result, source, source_axes, mask, ufunc in (np.maximum, np.fmax))
        result = as_one_of(result, source, source_axes, mask)
    if working != dtype:
        result = elementwise(lambda x: cast(x, dtype), result)
    return finished(result, array.ndim, axes, keepdims, out)


total = implements(np.sum, method="sum")(functools.partial(reduce, np.add))
implements(np.prod, method="prod")(functools.partial(reduce, np.multiply))


def _register_extreme(ufunc: np.ufunc, method: str, *functions: Callable[..., object]) -> None:
    @implements(*functions, method=method)
    def extreme(
        a: ArrayLike,
        axis: AxisLike = None,
        out: Array | None = None,
        keepdims: Condition = False,
        initial: NumberLike | None = None,
        where: ArrayLike = True,
    ) -> Operand:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _register_logical(ufunc: np.ufunc, method: str, function: Callable[..., object]) -> None:
    @implements(function, method=method)
    def logical(
        a: ArrayLike,
        axis: AxisLike = None,
        out: Array | None = None,
        keepdims: Condition = False,
        *,
        where: ArrayLike = True,
    ) -> Operand:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, None, where)


_register_extreme(np.maximum, "max", np.max, np.amax)
_register_extreme(np.minimum, "min", np.min, np.amin)
_register_logical(np.logical_and, "all", np.all)
_register_logical(np.logical_or, "any", np.any)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: AxisLike = None, *, keepdims: Condition = False) -> Operand:
    count: Any = total(elementwise(nonzero, as_array(a)), axis, keepdims=keepdims)
    is_an_int = axis is None and not keepdims and type(np.count_nonzero(0)) is int  # before 2.3
    return python_value(atom_of(count)) if is_an_int else count


def length_of(array: Array, axis: AxisLike) -> Size:
    """How many elements go into each result of a reduction."""
    with trusted():
        return math.prod(array.sizes[each] for each in as_axes(axis, array.ndim))


def count_of(array: Array, axis: AxisLike, keepdims: Condition, where: ArrayLike) -> Operand:
    if where is True:
        return length_of(array, axis)
    return total(broadcast_to(as_array(where, BOOL), array.sizes), axis, keepdims=keepdims)


def _divided(sums: Operand, count: Operand, dtype: np.dtype) -> Operand:
    wide = (
        folding.widened(np.result_type(dtype_of(sums), dtype if dtype.kind in "fc" else FLOAT))
        if not isinstance(sums, Array) or dtype.kind in "iu"
        else dtype_of(sums)
    )
    return elementwise(
        lambda s, n: cast(cast(s, wide) / cast(n, part_of(wide)), dtype), sums, count
    )


@implements(np.mean, method="mean")
def mean(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: Condition = False,
    *,
    where: ArrayLike = True,
) -> Operand:
    array = as_array(a)
    dtype = as_dtype(dtype, array.dtype if array.dtype.kind in "fc" else FLOAT)
    sums = total(array, axis, _SINGLE if dtype == _HALF else dtype, keepdims=keepdims, where=where)
    return into(out, _divided(sums, count_of(array, axis, keepdims, where), dtype), "unsafe")


@implements(np.var, method="var")
def var(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float | Scalar = 0,
    keepdims: Condition = False,
    *,
    where: ArrayLike = True,
) -> Operand:
    array = as_array(a)
    centre = mean(array, axis, dtype, keepdims=True, where=where)
    deviations = elementwise(lambda x, m: _squared_size(x - m), array, centre)
    sums = total(deviations, axis, dtype, keepdims=keepdims, where=where)
    lost: Any = operand(ddof)
    freedom = operand(np.maximum(count_of(array, axis, keepdims, where) - lost, 0))
    return into(out, _divided(sums, freedom, dtype_of(sums)), "unsafe")


def _squared_size(x: Scalar) -> Scalar:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.std, method="std")
def std(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float | Scalar = 0,
    keepdims: Condition = False,
    *,
    where: ArrayLike = True,
) -> Operand:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where)
    return into(out, elementwise(lambda x: cast(np.sqrt(x), x.dtype), variance), "unsafe")


def _running_extreme(beats: np.ufunc, running: Scalar, value: Scalar) -> Scalar:
    """The next trip waits for two instructions, a third of what `np.maximum` takes."""
    value = cast(value, running.dtype)
    return select(value != value, value, select(beats(value, running), value, running))


def accumulate(
    ufunc: np.ufunc,
    a: ArrayLike,
    axis: Size | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """`ufunc.accumulate`; with no axis, over the flattened array."""
    array = flat(a) if axis is None or not as_array(a).ndim else as_array(a)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    dtype = as_dtype(dtype) if out is None else as_dtype(dtype, out.dtype)
    dtype = dtype or (widened(array.dtype) if ufunc in (np.add, np.multiply) else array.dtype)
    dtype = ufuncs.resolve(ufunc, [dtype.type(0)] * 2)[-1]
    combine, order = ufuncs.element_function(ufunc, [dtype] * 3), memory_order([array])
    if ufunc in (np.maximum, np.minimum) and dtype.kind == "f" and not is_differentiating():
        combine = functools.partial(
            _running_extreme, np.greater if ufunc is np.maximum else np.less
        )
    result = nests.allocate(array.sizes, dtype, order)
    # With the running axis last this is a recurrence in a register, and otherwise a sweep of rows.
    source, target = array.permute(order), result.permute(order)
    depth = order.index(axis)

    def line(*outer: Size) -> None:
        old, new = (each.pick(dict(enumerate(outer))) for each in (source, target))
        nests.fill(new.pick({0: 0}), old.pick({0: 0}).load)

        def next_row(i: Size) -> None:
            nests.fill(
                new.pick({0: i + 1}),
                lambda *rest: combine(new.load(i, *rest), old.load(i + 1, *rest)),
            )

        def next_element(index: tuple[Size, ...], running: Scalar) -> list[Scalar]:
            new.store([index[0] + 1], running := combine(running, old.load(index[0] + 1)))
            return [running]

        if new.ndim == 1:
            nests.fold([new.sizes[0] - 1], [new.load(0)], next_element)
        else:
            nests.for_each([new.sizes[0] - 1], next_row)

    nests.when(array.sizes[axis] > 0, lambda: nests.for_each(source.sizes[:depth], line))
    return as_array(into(out, result, "unsafe"))


implements(np.cumsum, method="cumsum")(functools.partial(accumulate, np.add))
implements(np.cumprod, method="cumprod")(functools.partial(accumulate, np.multiply))
