"""The NumPy functions that call a function of the user's, or consume an iterator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from malt.ir.dtypes import BOOL, FLOAT
from malt.library.core.broadcasting import broadcast_shapes, stretch
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    as_array,
    as_axis,
    as_dtype,
    as_index,
    as_shape,
    operand,
    stored,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import creation, grids
from malt.library.numpy.arrays.reshaping import moveaxis
from malt.tracing.control import iteration
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.invoking import invoke
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, natively, refuse
from malt.tracing.core.protocols import Implementation
from malt.tracing.core.scalar import Condition, NumberLike, Size, dtype_of, is_number
from malt.tracing.core.staged import Staged
from malt.tracing.values.lists import List
from malt.tracing.values.union import Union


def _for_each_index(
    shape: Sequence[Size],
    action: Callable[..., None],
    function: object,
    outer: tuple[Size, ...] = (),
) -> None:
    """Loops that, unlike those of `nests`, may run the user's `function` with all its effects."""
    if len(outer) == len(shape):
        return action(*outer)
    iteration.for_each(
        iteration.Range(0, shape[len(outer)], 1),
        lambda i: _for_each_index(shape, action, function, (*outer, i)),
        code=(getattr(function, "__code__", None), len(outer)),
        eager=False,
    )


def _result(value: object) -> Operand:
    if isinstance(value, Union) or value is None:
        refuse("this function does not return numbers of one type on every path", "make it do so")
    return operand(value)


@implements(np.fromfunction, folds=False)
def _fromfunction(
    function: Callable[..., object],
    shape: Iterable[Size],
    *,
    dtype: DTypeLike = float,
    **kwargs: object,
) -> object:
    if "like" in kwargs:
        refuse("`np.fromfunction` is not supported with the keyword `like`", "call it without")
    return call(function, *grids.indices(shape, dtype), **kwargs)


@implements(np.fromiter, folds=False)
def _fromiter(iter: object, dtype: DTypeLike, count: Size = -1) -> Array:
    dtype, count = as_dtype(dtype, FLOAT), as_index(count)
    items = List()

    def add(value: object) -> None:
        if not is_number(value := _result(value)):
            fail(ValueError, "setting an array element with a sequence.")
        items.append(stored(value, dtype))

    def is_full() -> Condition:
        return call(len, items) == count

    def consume() -> None:
        is_unlimited = isinstance(count, int) and count == -1
        iteration.for_each(iter, add, None if is_unlimited else is_full)

    branch((count > 0) | (count == -1), consume, lambda: None)
    check(call(len, items) >= count, ValueError, "iterator too short")
    return creation.array(items, dtype)


@implements(np.apply_along_axis, folds=False)
def _apply_along_axis(
    func1d: Callable[..., object], axis: Size, arr: ArrayLike, *args: object, **kwargs: object
) -> Array:
    array = as_array(arr)
    axis = as_axis(axis, array.ndim)
    lines = moveaxis(array, axis, -1)
    outer = lines.sizes[:-1]
    for size in outer:
        check(size > 0, ValueError, "Cannot apply_along_axis when any iteration dimensions are 0")

    def apply(*index: Size) -> Operand:
        return _result(call(func1d, lines.pick(dict(enumerate(index))), *args, **kwargs))

    first = as_array(apply(*[0] * len(outer)))
    results = nests.allocate(as_shape([*outer, *first.sizes]), first.dtype)
    results[(0,) * len(outer)] = first

    def step(*index: Size) -> None:
        branch(sum(index) > 0, lambda: results.__setitem__(index, apply(*index)), lambda: None)

    _for_each_index(outer, step, func1d)
    own = range(len(outer), results.ndim)
    return moveaxis(results, tuple(own), tuple(range(axis, axis + first.ndim)))


@implements(np.piecewise, folds=False)
def _piecewise(
    x: ArrayLike, condlist: ArrayLike, funclist: Iterable[object], *args: object, **kw: object
) -> Array:
    array, functions = as_array(x), list(funclist)
    conditions = as_array(condlist, BOOL)
    is_single = not conditions.ndim or (conditions.ndim == 1 and array.ndim)
    masks = [conditions] if is_single else list(conditions)
    if len(functions) == len(masks) + 1:
        masks.append(~functools.reduce(np.logical_or, masks))
    if len(functions) != len(masks):
        fail(ValueError, "there must be a function for each condition, and at most one more")
    result = creation.full_like(array, 0)

    def apply(mask: Operand, function: object) -> None:
        if isinstance(function, Staged) or not callable(function):
            result[mask] = function
            return
        values = array[mask]
        branch(
            values.size > 0,
            lambda: result.__setitem__(mask, call(function, values, *args, **kw)),
            lambda: None,
        )

    for pair in zip(masks, functions):
        apply(*pair)
    return result


@implements(np.vectorize, folds=False)
def _vectorize(*args: object, **kwargs: object) -> np.vectorize:
    return natively(np.vectorize, *args, **kwargs)


def invoke_vectorized(vectorized: np.vectorize, /, *args: object, **kwargs: object) -> object:
    entry = Implementation(functools.partial(_call_vectorized, vectorized), folds=False)
    return invoke(entry, vectorized, args, kwargs)


def _call_vectorized(vectorized: np.vectorize, /, *args: object, **kwargs: object) -> object:
    function, excluded = vectorized.pyfunc, vectorized.excluded
    otypes: Iterable[DTypeLike] | None = vectorized.otypes
    if not callable(function):  # it has only its settings so far, and is used as a decorator
        return natively(vectorized, *args, **kwargs)
    if vectorized.cache or vectorized.signature is not None:
        refuse("`np.vectorize` is not supported with `cache` or `signature`", "write a loop")
    given: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])
    arrays = {key: as_array(value) for key, value in given.items() if key not in excluded}
    if not arrays:
        return call(function, *args, **kwargs)

    def apply(elements: dict[int | str, object]) -> list[NumberLike]:
        values = list({**given, **elements}.values())
        result = call(function, *values[: len(args)], **dict(zip(kwargs, values[len(args) :])))
        results = [_result(each) for each in (result if isinstance(result, tuple) else [result])]
        if any(isinstance(each, Array) and each.ndim for each in results):
            fail(ValueError, "setting an array element with a sequence.")
        return [each.load() if isinstance(each, Array) else each for each in results]

    if otypes is None:  # NumPy finds them in one more call, on NumPy scalars
        for array in arrays.values():
            message = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
            check(array.size > 0, ValueError, message)
        otypes = map(dtype_of, apply({key: x.load(*[0] * x.ndim) for key, x in arrays.items()}))
    shape = broadcast_shapes(*(array.sizes for array in arrays.values()))
    views = {key: stretch(array, shape) for key, array in arrays.items()}
    order = memory_order(list(views.values()))
    dtypes = [as_dtype(each, FLOAT) for each in natively(list, otypes)]
    outputs = [nests.allocate(shape, dtype, order) for dtype in dtypes]
    inputs = {key: nests.copy(view, order) for key, view in views.items()}

    def step(*place: Size) -> None:
        index = [place[order.index(axis)] for axis in range(len(shape))]
        results = apply({key: array.load(*index).item() for key, array in inputs.items()})
        if len(results) != len(outputs):
            refuse("this function does not return one number for each of `otypes`")
        for output, result in zip(outputs, results):
            output.store(index, stored(result, output.dtype))

    _for_each_index([shape[axis] for axis in order], step, function)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
