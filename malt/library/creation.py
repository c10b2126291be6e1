"""Functions that make new arrays, and conversions between arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from malt.ir.types import DTYPES, FLOAT, INT
from malt.library.broadcasting import assign, broadcast_to, elementwise, require_writeable
from malt.library.coercion import (
    as_array,
    as_dtype,
    as_index,
    as_shape,
    operand,
    result_type,
    stored,
)
from malt.library.reshaping import contiguity
from malt.tracing import iteration, nests
from malt.tracing.array import Array, memory_order
from malt.tracing.branches import branch
from malt.tracing.context import fail, refuse
from malt.tracing.messages import check
from malt.tracing.registry import implements
from malt.tracing.scalar import as_scalar, cast, dtype_of, is_number, known, select, static
from malt.tracing.union import split


def axis_order(order: Any, ndim: int, like: Array | None = None) -> list[int]:
    """The memory order that an `order=` argument asks for."""
    if order in ("K", None) and like is not None and like.ndim == ndim:
        return memory_order([like])
    if order == "A" and like is not None:
        order = "F" if memory_order([like]) == list(range(ndim))[::-1] else "C"
    if order not in ("C", "F", "K", None):
        fail(ValueError, "order must be one of 'C', 'F', 'A', or 'K'")
    return list(range(ndim))[:: -1 if order == "F" else 1]


def _filled(shape: Any, value: Any, dtype: np.dtype, order: list[int]) -> Array:
    if value is None:
        return nests.allocate(shape, dtype, order)
    if isinstance(value, Array):
        source = broadcast_to(value, shape)
        return nests.generate(shape, lambda *index: cast(source.load(*index), dtype), order)
    element = (
        stored(value, dtype)
        if dtype_of(value) == INT and as_scalar(value).python
        else cast(value, dtype)
    )
    return nests.generate(shape, lambda *_: element, order)


def _register_filled(plain: Any, like: Any, value: Any) -> None:
    @implements(plain, *([np.ndarray] if value is None else []), folds=False)
    def make(shape: Any, dtype: Any = None, order: str = "C") -> Array:
        sizes = as_shape(shape)
        return _filled(sizes, value, as_dtype(dtype, FLOAT), axis_order(order, len(sizes)))

    @implements(like, folds=False)
    def make_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
        return full_like(a, value, dtype, order, shape=shape)


_register_filled(np.empty, np.empty_like, None)
_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@implements(np.full, folds=False)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    sizes, value = as_shape(shape), operand(fill_value)
    return _filled(sizes, value, as_dtype(dtype, dtype_of(value)), axis_order(order, len(sizes)))


@implements(np.full_like, folds=False)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    like = as_array(a)
    sizes = like.sizes if shape is None else as_shape(shape)
    value = None if fill_value is None else operand(fill_value)
    return _filled(sizes, value, as_dtype(dtype, like.dtype), axis_order(order, len(sizes), like))


@implements(method="fill")
def _fill(a: Array, value: Any) -> None:
    assign(a, stored(as_array(value).load() if isinstance(value, Array) else value, a.dtype))


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    require_writeable(dst)
    source = operand(src)
    if not np.can_cast(
        result_type(source, dst)
        if is_number(source) and as_scalar(source).python
        else dtype_of(source),
        dst.dtype,
        casting,
    ):  # type: ignore[arg-type]
        fail(
            TypeError,
            f"Cannot cast array data from {dtype_of(source)} to {dst.dtype} according to the rule '{casting}'",
        )
    if is_number(source):
        source = stored(source, dst.dtype, strict=False)
    if where is not True:
        source = elementwise(
            lambda m, new, old: select(m, cast(new, old.dtype), old), operand(where), source, dst
        )
    assign(dst, source)


def _copy(source: Array, dtype: np.dtype, order: Any) -> Array:
    axes = axis_order(order, source.ndim, source)
    return nests.generate(source.sizes, lambda *index: cast(source.load(*index), dtype), axes)


@implements(np.array, folds=False)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    dtype, copy = as_dtype(dtype), static(copy, "`copy`")
    is_sequence = isinstance(object, list | tuple | range | iteration.Range) or is_number(object)

    def finish(source: Array) -> Array:
        target = dtype or source.dtype
        as_it_is = source.dtype == target and (is_sequence or not copy)
        if as_it_is and order in ("C", "F"):
            as_it_is = contiguity(source, order)
        if copy is False:
            check(
                as_it_is & (not is_sequence),
                ValueError,
                "Unable to avoid copy while creating an array as requested.",
            )
        result = branch(as_it_is, lambda: source, lambda: _copy(source, target, order))
        return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result

    return split(finish, as_array(object, dtype if is_sequence else None))


@implements(np.asarray, np.asanyarray, folds=False)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, folds=False)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, folds=False)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy, folds=False)
def _copy_function(a: Any, order: str = "K") -> Any:
    return array(a, order=order)


@implements(method="copy")
def _copy_method(a: Any, order: str = "C") -> Any:
    return a if is_number(a) else array(a, order=order)


@implements(np.astype, method="astype")
def astype(
    a: Any, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
) -> Any:
    dtype = as_dtype(dtype, FLOAT)
    if not np.can_cast(dtype_of(a), dtype, casting):  # type: ignore[arg-type]
        fail(
            TypeError,
            f"Cannot cast array data from {dtype_of(a)} to {dtype} according to the rule '{casting}'",
        )
    return (
        cast(a, dtype)
        if is_number(a)
        else array(a, dtype, copy=static(copy, "`copy`") or None, order=order)
    )


def _register_scalar_type(dtype: np.dtype) -> None:
    @implements(dtype.type)
    def convert(value: Any, /) -> Any:
        if is_number(value):
            return known(stored(value, dtype))
        result = array(value, dtype, copy=None)
        return result if result.ndim else result.load()


for _dtype in DTYPES:
    _register_scalar_type(_dtype)


@implements(np.arange, folds=False)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [as_number(each) for each in (start, stop, 1 if step is None else step)]
    common = np.result_type(INT, *map(dtype_of, bounds))
    dtype = as_dtype(dtype, common)
    if common.kind == "c" or dtype.kind not in "iuf":
        refuse(f"`arange` is not supported for `{dtype}`")
    start, stop, step = bounds
    check(step != 0, ZeroDivisionError, "division by zero")
    if common == INT:
        count = iteration.Range(*map(as_index, bounds)).length
    else:
        count = np.maximum(np.ceil(cast((stop - start) / step, FLOAT)), 0)
        check(count < 2.0**62, ValueError, "Maximum allowed size exceeded")
        count = as_index(cast(count, INT))
    first = stored(start, dtype)
    # NumPy takes the step to be the difference between the first two elements.
    delta = cast(step, dtype) if common == INT else cast(start + step, dtype) - first
    return nests.generate(as_shape(count), lambda i: first + cast(i, dtype) * delta)


def as_number(value: Any) -> Any:
    value = operand(value)
    return known(value.load()) if isinstance(value, Array) and not value.ndim else value


@implements(np.eye, folds=False)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: str = "C") -> Array:
    shape, dtype, offset = as_shape((N, N if M is None else M)), as_dtype(dtype, FLOAT), as_index(k)
    return nests.generate(shape, lambda i, j: cast(j - i == offset, dtype), axis_order(order, 2))


@implements(np.identity, folds=False)
def _identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)
