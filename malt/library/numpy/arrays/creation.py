"""Functions that make new arrays, and conversions between arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL, DTYPES, FLOAT, INT
from malt.library.core import scalar_math
from malt.library.core.broadcasting import assign, broadcast_to, elementwise, require_writeable
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    ShapeLike,
    as_array,
    as_dtype,
    as_index,
    as_shape,
    from_growable,
    operand,
    require_cast,
    result_type,
    stored,
    weak_cast,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import as_order, contiguity
from malt.tracing.control import iteration
from malt.tracing.control.branches import branch
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, refuse, trusted
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    cast,
    dtype_of,
    is_number,
    is_python,
    known,
    select,
    static,
)
from malt.tracing.values.containers import Collection
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.union import split
from malt.tracing.values.wide import Wide


def axis_order(order: str | None, ndim: int, like: Array | None = None) -> list[int]:
    """The memory order that an `order=` argument asks for."""
    order = as_order(order, "K")
    if order == "K" and like is not None and like.ndim == ndim:
        return memory_order([like])
    if order == "A" and like is not None:
        is_reversed = memory_order([like]) == list(range(like.ndim))[::-1]
        order = "F" if is_reversed and known(contiguity(like, "F")) is not False else "C"
    axes = list(range(ndim))
    return axes[::-1] if order == "F" else axes


_UNSET = object()


def _filled(shape: Sequence[Size], value: ArrayLike, dtype: np.dtype, order: list[int]) -> Array:
    if value is _UNSET:
        return nests.allocate(shape, dtype, order)
    if isinstance(value := operand(value), Array):
        extra = max(value.ndim - len(shape), 0)
        source = broadcast_to(value, [*[1] * extra, *shape]).pick(dict.fromkeys(range(extra), 0))
        return nests.generate(shape, lambda *index: cast(source.load(*index), dtype), order)
    element = weak_cast(value, dtype)
    return nests.generate(shape, lambda *_: element, order)


def _register_filled(plain: object, like: object, value: object) -> None:
    @implements(plain, *([np.ndarray] if value is _UNSET else []), folds=False)
    def make(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C") -> Array:
        sizes = as_shape(shape)
        return _filled(sizes, value, as_dtype(dtype, FLOAT), axis_order(order, len(sizes)))

    @implements(like, folds=False)
    def make_like(
        a: ArrayLike, dtype: DTypeLike = None, order: str = "K", *, shape: ShapeLike | None = None
    ) -> Array:
        return full_like(a, value, dtype, order, shape=shape)


_register_filled(np.empty, np.empty_like, _UNSET)
_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@implements(np.full, folds=False)
def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C"
) -> Array:
    sizes, value = as_shape(shape), operand(fill_value)
    return _filled(sizes, value, as_dtype(dtype, dtype_of(value)), axis_order(order, len(sizes)))


@implements(np.full_like, folds=False)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
) -> Array:
    like = as_array(a)
    sizes = like.sizes if shape is None else as_shape(shape)
    axes = axis_order(order, len(sizes), like)
    return _filled(sizes, fill_value, as_dtype(dtype, like.dtype), axes)


@implements(method="fill")
def _fill(a: Array, value: ArrayLike) -> None:
    if not is_number(value := as_number(value)):
        fail(ValueError, "setting an array element with a sequence.")
    assign(a, stored(value, a.dtype))


@implements(np.copyto)
def _copyto(
    dst: Array, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True
) -> None:
    require_writeable(dst)
    source = operand(src)
    require_cast(
        result_type(source, dst) if is_python(source) else dtype_of(source), dst.dtype, casting
    )
    if isinstance(where, Array):
        require_cast(where.dtype, BOOL, "safe")
    if is_number(source):
        source = stored(source, dst.dtype, strict=False)
    if where is not True:
        source = elementwise(
            lambda m, new, old: select(m, cast(new, old.dtype), old), operand(where), source, dst
        )
    assign(dst, source)


def _copy(source: Array, dtype: np.dtype, order: str | None) -> Array:
    axes = axis_order(order, source.ndim, source)
    return nests.generate(source.sizes, lambda *index: cast(source.load(*index), dtype), axes)


@implements(np.array, folds=False)
def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Array:
    dtype, copy = as_dtype(dtype), static(copy, "`copy`")
    order = as_order(order, "K")
    object = object.as_list() if isinstance(object, Collection) else object
    is_sequence = isinstance(object, list | tuple | range | iteration.Range) or is_number(object)

    def finish(source: Array) -> Array:
        target = dtype or source.dtype
        as_it_is: Condition = source.dtype == target and (is_sequence or not copy)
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

    if isinstance(object, GrowableList):
        return split(finish, from_growable(object, dtype))
    return split(finish, as_array(object, dtype if is_sequence else None))


@implements(np.asarray, np.asanyarray, folds=False)
def _asarray(
    a: ArrayLike, dtype: DTypeLike = None, order: str | None = None, *, copy: bool | None = None
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, folds=False)
def _ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, folds=False)
def _asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy, folds=False)
def _copy_function(a: ArrayLike, order: str = "K") -> Array:
    return array(a, order=order)


@implements(method="copy")
def _copy_method(a: Operand, order: str = "C") -> Operand:
    return a if is_number(a) else array(a, order=order)


@implements(np.astype, method="astype")
def astype(
    a: Any, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True
) -> Any:
    dtype = as_dtype(dtype, FLOAT)
    require_cast(dtype_of(a), dtype, casting)
    if is_number(a):
        return cast(a, dtype)
    return array(a, dtype, copy=static(copy, "`copy`") or None, order=order)


def _register_scalar_type(dtype: np.dtype) -> None:
    @implements(dtype.type)
    def convert(value: ArrayLike, /) -> Operand:
        if is_number(value) or isinstance(value, Wide):
            return known(stored(value, dtype))
        result = array(value, dtype, copy=None)
        return result if result.ndim else result.load()


for _dtype in DTYPES:
    _register_scalar_type(_dtype)


@implements(np.arange, folds=False)
def arange(
    start: ArrayLike = None, stop: ArrayLike = None, step: ArrayLike = None, dtype: DTypeLike = None
) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [as_number(each) for each in (start, stop, 1 if step is None else step)]
    common = np.result_type(INT, *map(dtype_of, bounds))
    dtype = as_dtype(dtype, common)
    if common.kind == "c" or dtype.kind not in "iuf":
        refuse(f"`arange` is not supported for `{dtype}`")
    return _stepped(*bounds, common=common, dtype=dtype)


def _stepped(
    start: Scalar, stop: Scalar, step: Scalar, *, common: np.dtype, dtype: np.dtype
) -> Array:
    """`arange` of numbers that have the dtype `common` when they are taken together."""
    check(step != 0, ZeroDivisionError, "division by zero")
    if common == INT:
        count = iteration.Range(*map(as_index, (start, stop, step))).length
    else:
        ratio = cast((stop - start) / step, FLOAT)
        underflows = (ratio == 0) & (stop != start) & ~scalar_math.signbit(ratio)
        length = select(underflows, cast(1, FLOAT), scalar_math.ceil(ratio))
        check(abs(length) < 2.0**63, ValueError, "Maximum allowed size exceeded")
        count = as_index(cast(scalar_math.maximum(length, 0), INT))
    first = stored(start if dtype in (INT, FLOAT) else select(count > 0, start, 0), dtype)
    if common == INT and dtype == INT:
        return nests.generate(as_shape(count), lambda i: first + cast(i, INT) * cast(step, INT))
    with trusted():
        following = select(count > 1, start + step, 0)
    second = stored(following, dtype)
    # NumPy takes the step to be the difference between the first two elements.
    working = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    origin = cast(first, working)
    delta = cast(second, working) - origin

    def element(i: Size) -> Scalar:
        later = cast(origin + cast(i, working) * delta, dtype)
        return select(i > 1, later, select(i == 0, first, second))

    return nests.generate(as_shape(count), element)


def as_number(value: ArrayLike) -> Any:
    value = operand(value)
    return known(value.load()) if isinstance(value, Array) and not value.ndim else value


@implements(np.eye, folds=False)
def eye(
    N: Size, M: Size | None = None, k: Size = 0, dtype: DTypeLike = None, order: str = "C"
) -> Array:
    shape, dtype, offset = as_shape((N, N if M is None else M)), as_dtype(dtype, FLOAT), as_index(k)
    return nests.generate(shape, lambda i, j: cast(j - i == offset, dtype), axis_order(order, 2))


@implements(np.identity, folds=False)
def _identity(n: Size, dtype: DTypeLike = None) -> Array:
    return eye(n, dtype=dtype)
