"""Questions about the dtype and the memory of an array, and views of that memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from malt.errors import CompileError
from malt.library.core.coercion import (
    ArrayLike,
    DTypeLike,
    Operand,
    ShapeLike,
    as_array,
    as_dtype,
    as_shape,
    as_sizes,
)
from malt.library.core.registry import attribute, implements
from malt.library.numpy.arrays.reshaping import contiguity
from malt.tracing.control.truth import negation
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, refuse, trusted
from malt.tracing.core.scalar import Condition, Scalar, Size, is_number, static
from malt.tracing.core.staged import Staged
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList


def _example(value: object) -> object:
    """A plain value of the same type, dtype and rank."""
    if isinstance(value, Scalar):
        return value.python_type(0)
    if isinstance(value, Array | JaxValue):
        return np.zeros([1] * len(value.shape), value.dtype)
    if isinstance(value, Staged) and not isinstance(value, GrowableList):
        value.needed("for its dtype")
    if isinstance(value, GrowableList):
        return _example(as_array(value))
    return type(value)(map(_example, value)) if isinstance(value, list | tuple) else value


def _register_question(function: Callable[..., object]) -> None:
    @implements(function)
    def answer(*args: object, **kwargs: object) -> object:
        examples = {key: _example(value) for key, value in kwargs.items()}
        return natively(function, *map(_example, args), **examples)


for _function in (
    *(np.result_type, np.common_type, np.can_cast, np.issubdtype),
    *(np.finfo, np.iinfo, np.iscomplexobj, np.isrealobj),
):
    _register_question(_function)


@attribute("strides")
def _strides(value: Operand) -> tuple[Size, ...]:
    with trusted():
        array = as_array(value)
        return tuple(stride * array.dtype.itemsize for stride in array.element_strides())


@implements(as_strided)
def _as_strided(
    x: ArrayLike,
    shape: ShapeLike | None = None,
    strides: ShapeLike | None = None,
    *,
    writeable: bool = True,
) -> Array:
    array = as_array(x)
    sizes = array.sizes if shape is None else as_shape(shape)
    if strides is None:
        refuse("`as_strided` is not supported without `strides`", "give them")
    steps = [stride // array.itemsize for stride in as_sizes(strides)]
    for stride in as_sizes(strides):
        message = "these strides are not whole elements\nuse multiples of `itemsize`"
        check(stride % array.itemsize == 0, CompileError, message)
    if len(steps) != len(sizes):
        fail(ValueError, "mismatch in length of strides and shape")
    view = array.restride(sizes, steps)
    view.writeable = array.writeable if static(writeable, "`writeable`") else False
    return view


class _Flags:
    __slots__ = ("_array",)
    _array: Array

    def __init__(self, array: Array) -> None:
        object.__setattr__(self, "_array", array)

    def __getattr__(self, name: str) -> Condition:
        if name.startswith("_"):
            raise AttributeError(name)
        array = self._array
        if name in ("contiguous", "c_contiguous", "c"):
            return contiguity(array, "C")
        if name in ("fortran", "f_contiguous", "f"):
            return contiguity(array, "F")
        if name == "forc":
            return contiguity(array, "F") | contiguity(array, "C")
        if name == "fnc":
            return contiguity(array, "F") & negation(contiguity(array, "C"))
        if name in ("writeable", "w"):
            return array.writeable
        refuse(f"the flag `{name}` of this array is not supported")

    def __getitem__(self, name: str) -> object:
        return getattr(self, name.lower())

    def __setattr__(self, name: str, value: object) -> None:
        refuse("changing the flags of an array is not supported")

    __setitem__ = __setattr__


@attribute("flags")
def _flags(value: Array) -> _Flags:
    if is_number(value):
        refuse("the flags of a scalar are not supported")
    return _Flags(value)


implements(np.isfortran)(lambda a: a.flags.fnc)


@implements(method="view")
def _view(a: Operand, dtype: DTypeLike = None) -> Operand:
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        if dtype is not np.ndarray:
            refuse("subclasses of `ndarray` are not supported")
        dtype = None
    array = as_array(a)
    dtype = as_dtype(dtype, array.dtype)
    if dtype.itemsize > array.dtype.itemsize:
        refuse("a view with a wider dtype is not supported", "combine the elements by arithmetic")
    pieces = array.dtype.itemsize // dtype.itemsize
    if dtype == array.dtype:
        return a if is_number(a) else array.permute(range(array.ndim))
    with trusted():
        shape, strides = list(array.sizes), [each * pieces for each in array.element_strides()]
        if pieces > 1:
            if not shape:
                fail(ValueError, "the itemsize of a 0d array cannot be changed")
            is_packed = (strides[-1] == pieces) | (shape[-1] == 1) | (array.size == 0)
            check(is_packed, ValueError, "to change the itemsize, the last axis must be contiguous")
            shape[-1], strides[-1] = shape[-1] * pieces, 1
    view = array.restride(shape, strides, dtype)
    return view.load() if is_number(a) else view
