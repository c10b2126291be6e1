"""Turns what users pass into arrays, dtypes, shapes and axes, by NumPy's rules."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import DTYPES, FLOAT, INT
from malt.ir.facts import INT_MAX, MAX_SIZE
from malt.ir.types import Atom
from malt.library.core import limbs, promotion
from malt.signature.jax_values import is_bfloat16
from malt.tracing.boundary.raising import staging_errors
from malt.tracing.control import iteration
from malt.tracing.control.branches import branch
from malt.tracing.control.unrolling import SHORT
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import (
    TooWide,
    Unreachable,
    Verbatim,
    check,
    current,
    fail,
    natively,
    refuse,
)
from malt.tracing.core.naming import type_name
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
    is_python,
    known,
    python_value,
    static,
)
from malt.tracing.values import mixed
from malt.tracing.values.basic_kinds import Never, Number
from malt.tracing.values.containers import Collection
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.mixed import Mixed, Numbers
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.packed import PackedList
from malt.tracing.values.remote import Remote
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import has_staged
from malt.tracing.values.wide import Wide

Operand = Array | NumberLike
"""An `Array`, a `Scalar` or a plain number."""
ArrayLike = object
"""What a user passes for an array. `as_array` or `operand` takes it, or refuses it."""
ShapeLike = Size | Sequence[Size] | Array
DTypeLike = np.dtype | type | str | None
AxisLike = Size | Sequence[Size] | None
"""One axis, several, or None for all. They must be known at compile time."""

T = TypeVar("T")


@overload
def as_dtype(dtype: object, default: np.dtype) -> np.dtype: ...
@overload
def as_dtype(dtype: object, default: None = None) -> np.dtype | None: ...
def as_dtype(dtype: object, default: np.dtype | None = None) -> np.dtype | None:
    if dtype is None:
        return default
    if isinstance(dtype, list | dict):
        refuse("a structured dtype is not supported", "use one array for each field")
    result = natively(np.dtype, static(dtype, "a dtype"))
    if result not in DTYPES:
        refuse(
            f"the dtype `{result}` is not supported",
            "use a boolean, integer, real or complex dtype",
        )
    return result


def operand(value: ArrayLike) -> Operand:
    """A number as it is, and anything else that is array-like as an array."""
    adopted = known(adopt(value))
    if isinstance(adopted, Wide):
        return limbs.narrowed(adopted)
    return adopted if is_number(adopted) else as_array(adopted)


def as_array(value: Any, dtype: np.dtype | None = None) -> Array:
    """`np.asarray`."""
    value = known(adopt(value))
    if isinstance(value, JaxValue):
        if is_bfloat16(value.foreign) and dtype is None:
            refuse("NumPy arrays of bfloat16 are not supported", "convert to float32 first")
        value = _read_only(as_array(value.data))
    if isinstance(value, Array):
        return value if dtype is None or dtype == value.dtype else converted(value, dtype)
    if isinstance(value, Opaque):
        value.needed()
    if isinstance(value, Remote):
        value.needed("as an array, and the interpreter has it")
    if isinstance(value, np.ndarray):  # from code that is not rewritten, and may hold it still
        return as_array(_read_only(nests.constant(value)), dtype)
    if isinstance(value, Collection):
        value = value.as_list()
    if isinstance(value, PackedList):
        return as_array(value.elements, dtype)
    if isinstance(value, StoredTuple) and value.python_type is tuple:
        value = value.items
    if isinstance(value, collections.deque):
        value = list(value)
    if dtype is None and promotion.holds_mixed(value):
        dtype = promotion.widest_dtype(value)
    if isinstance(value, Mixed | Wide):
        value = stored(value, dtype or INT)
    if isinstance(value, Union) and (filled := unless_empty(value)) is not value:
        return as_array(filled, dtype)
    if isinstance(value, GrowableList):
        return unless_empty(from_growable(value, dtype))
    if getattr(type(value), "python_type", None) is np.flatiter:
        return as_array(value.as_array(), dtype)
    if isinstance(value, iteration.Range):
        return as_array(nests.generate([value.length], value.item), dtype)
    if isinstance(value, range) and len(value) > SHORT:
        return as_array(iteration.indexed(value), dtype)
    if not has_staged(value):
        return nests.constant(natively(np.array, value, dtype))
    if isinstance(value, Scalar):
        element = stored(value, dtype or value.dtype)
        return nests.generate((), lambda: element)
    if isinstance(value, Union):
        refuse(
            "a value whose type depends on the path taken cannot be made an array",
            "give it one type, and keep numbers and arrays in separate lists",
        )
    if not isinstance(value, list | tuple):
        refuse(f"this `{type_name(value)}` cannot be made an array", "use a list of numbers")
    return _from_sequence(value, dtype)


def unless_empty(value: T) -> T | Array:
    """An array made of a list has another type if that is empty. Refuse that case when it comes."""
    if not isinstance(value, Union):
        return value
    arrays = [each for each in value._options if isinstance(each, Array)]
    if len(arrays) < len(value._options):
        return value
    filled = [
        tag
        for tag, array in enumerate(arrays)
        if not any(isinstance(size, int) and size == 0 for size in array.sizes)
    ]
    if len(filled) > 1:  # a slice of the empty vector may have a run-time length
        filled = [tag for tag in filled if arrays[tag].ndim > 1]
    if len(filled) != 1:
        return value
    check(
        value._tag == filled[0],
        CompileError,
        "this array has another rank or dtype than on other paths, as one of an empty list has\n"
        "test for the empty list first",
    )
    return arrays[filled[0]]


def _read_only(array: Array) -> Array:
    view = array.permute(range(array.ndim))
    view.writeable = False
    return view


def converted(array: Array, dtype: np.dtype) -> Array:
    """A new array of this dtype, in the memory order of the old."""
    return nests.generate(
        array.sizes, lambda *index: cast(array.load(*index), dtype), memory_order([array])
    )


@functools.cache
def takes_one_element_for_a_number() -> bool:
    """Whether this version of NumPy still converts any array of size 1."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(float(np.ones(1)))
    except TypeError:
        return False


_RAGGED = "setting an array element with a sequence. The requested array has an inhomogeneous shape"


def _from_sequence(items: Sequence[ArrayLike], dtype: np.dtype | None) -> Array:
    elements: list[tuple[tuple[int, ...], Operand]] = []

    def gather(value: ArrayLike, index: tuple[int, ...]) -> tuple[Size, ...]:
        if isinstance(value, list | tuple) and not isinstance(value, GrowableList):
            shapes = [gather(item, (*index, n)) for n, item in enumerate(value)]
            for shape in shapes[1:]:
                _require_equal(shapes[0], shape)
            return (len(value), *(shapes[0] if shapes else ()))
        if isinstance(value, Mixed | Wide):
            elements.append((index, stored(value, dtype or INT)))
            return ()
        if isinstance(value, Union):
            value = unless_empty(split(operand, value))
            if isinstance(value, Union):
                refuse(
                    "an item of this array has a type that depends on the path taken",
                    "give it one type",
                )
        element = operand(value)
        elements.append((index, element))
        return element.sizes if isinstance(element, Array) else ()

    shape = gather(items, ())
    dtype = dtype or np.result_type(*{dtype_of(value) for _, value in elements})
    result = nests.allocate(shape, dtype)
    for index, value in elements:
        if isinstance(value, Array):
            nests.fill(result.pick(dict(enumerate(index))), value.load)
        else:
            result.store(index, stored(value, dtype))
    return result


def _require_equal(first: Sequence[Size], other: Sequence[Size]) -> None:
    if len(first) != len(other):
        fail(ValueError, _RAGGED)
    for a, b in zip(first, other):
        check(a == b, ValueError, _RAGGED)


def from_growable(items: GrowableList, dtype: np.dtype | None) -> Any:
    """A new array, or a union of two if that of an empty list would have another type."""
    storage = items.storage
    if isinstance(storage.item, Never):
        return nests.allocate([0], dtype or FLOAT)
    if isinstance(storage.item, Number):
        values = storage.columns[0].narrow(0, 0, storage.length)
        if dtype is None and values.dtype != FLOAT:  # an empty list gives floats
            return branch(
                storage.length > 0, lambda: nests.copy(values), lambda: nests.allocate([0], FLOAT)
            )
        return converted(values, dtype or FLOAT)
    if isinstance(storage.item, Numbers) and dtype is not None and dtype.kind == "f":
        if all(kind.dtype.kind != "c" for kind in storage.item.types):
            return nests.generate([storage.length], lambda i: stored(storage.get(i), dtype))

    def stacked() -> Array:
        first = as_array(storage.get(0), dtype)
        result = nests.allocate([storage.length, *first.sizes], first.dtype)

        def put(position: Size) -> None:
            item = as_array(storage.get(position), dtype)
            _require_equal(first.sizes, item.sizes)
            nests.fill(result.pick({0: position}), item.load)

        nests.for_each([storage.length], put)
        return result

    return branch(storage.length > 0, stacked, lambda: nests.allocate([0], dtype or FLOAT))


def stored(value: object, dtype: np.dtype, strict: bool = True) -> Scalar:
    """A scalar as it goes into an array.

    A Python number that does not fit an integer dtype raises. If `strict`, as in a store with
    basic indices, so does a NumPy scalar on its way into a signed dtype.
    """
    value = known(value)
    if isinstance(value, Wide):
        return limbs.as_dtype(value, dtype)
    if isinstance(value, Mixed):
        return _checked_options(value, dtype, lambda option: stored(option, dtype, strict))
    if not isinstance(value, Scalar):
        box = np.zeros(1, dtype)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            natively(box.__setitem__, 0 if strict else [0], value)
        return as_scalar(box[0])
    source = value.dtype
    if value.python and source.kind == "c" and dtype.kind not in "cb":
        fail(TypeError, "a complex number cannot be stored in an array of real numbers")
    checked = dtype.kind in "iu" and (value.python or (strict and dtype.kind == "i"))
    if checked and current().checked and source.kind in "iuf" and not np.can_cast(source, dtype):
        return fitted(value, dtype)
    return cast(value, dtype)


def fitted(value: Scalar, dtype: np.dtype) -> Scalar:
    """A real number's integer part. Raises as Python does if that is outside an integer dtype."""
    if value.dtype.kind != "f":
        _require_fit(value, dtype)
        return cast(value, dtype)
    wide, bound = cast(value, FLOAT), np.iinfo(dtype).max + 1.0
    is_usual = (wide >= 0) & (wide < bound) if dtype.kind == "u" else abs(wide) < bound

    def check_closely() -> list[Atom]:
        _require_fit(value, dtype)
        return []

    nests.raw_if(is_usual, list, check_closely, likely=True)
    return apply(p.convert, value, dtype=dtype, fits=True)


def _require_fit(value: Scalar, dtype: np.dtype) -> None:
    limits = np.iinfo(dtype)
    if value.dtype.kind == "f":
        wide = cast(value, FLOAT)
        check(apply(p.eq, wide, wide), ValueError, Verbatim("cannot convert float NaN to integer"))
        if current().catcher_of(OverflowError):
            check(
                abs(wide) != np.inf,
                OverflowError,
                Verbatim("cannot convert float infinity to integer"),
            )
        above = (
            apply(p.le, float(limits.min), wide)
            if dtype == INT
            else apply(p.lt, limits.min - 1.0, wide)
        )
        fits = apply(p.and_, above, apply(p.lt, wide, limits.max + 1.0))
    else:
        own = np.iinfo(value.dtype)
        fits = apply(
            p.and_,
            apply(p.le, max(limits.min, own.min), value),
            apply(p.le, value, min(limits.max, own.max)),
        )
    kind = TooWide if dtype == INT else OverflowError
    check(fits, kind, f"the number {{}} is out of bounds for {dtype}", value)


def weak_cast(value: NumberLike, dtype: np.dtype) -> Scalar:
    """A number in the dtype of an operation. A Python integer must fit it."""
    return (
        stored(value, dtype) if is_python(value) and dtype_of(value) == INT else cast(value, dtype)
    )


def in_dtype(value: Mixed, dtype: np.dtype) -> Scalar:
    """`weak_cast`, for a number of several types."""
    return _checked_options(value, dtype, lambda option: weak_cast(option, dtype))


def _checked_options(value: Mixed, dtype: np.dtype, convert: Callable[[Scalar], object]) -> Scalar:
    for tag, option in enumerate(value._options):
        is_narrowed = dtype.kind in "iu" and not np.can_cast(option.dtype, dtype)
        if is_narrowed or (option.dtype.kind == "c" and dtype.kind != "c"):
            only_if(value._tag == tag, lambda: convert(option))
    return mixed.converted(value, dtype)


def only_if(condition: Condition, checks: Callable[[], object]) -> None:
    """Run code for its checks alone, where a condition holds."""

    def arm() -> None:
        with contextlib.suppress(Unreachable):
            staging_errors(checks)

    nests.when(condition, arm)


def as_index(value: object, error: type[Exception] = TypeError) -> Size:
    """`operator.index`."""
    value = known(adopt(value))
    if isinstance(value, Wide):
        return limbs.narrowed(value)
    if isinstance(value, Remote):
        return current().control.interpreter.convert(operator.index, value)
    if isinstance(value, Mixed) and all(
        np.can_cast(d, INT) and d.kind != "b" for d in mixed.dtypes_of(value)
    ):
        return python_value(mixed.converted(value, INT).atom)
    if isinstance(value, Union):
        return split(lambda option: as_index(option, error), value)
    if isinstance(value, JaxValue):
        value = known(value.data)
    if isinstance(value, Array) and not value.ndim:
        value = value.load()
    if not isinstance(value, Scalar | Array) and hasattr(value, "__index__"):
        return natively(operator.index, value)
    if not isinstance(value, Scalar) or (
        value.dtype.kind not in "iu" and value.python_type is not bool
    ):
        fail(error, f"'{type_name(value)}' object cannot be interpreted as an integer")
    if value.dtype == np.uint64:
        value = apply(p.min_, value, INT_MAX)
    return python_value(cast(value, INT).atom)


def as_indices(value: ArrayLike) -> Array:
    """`np.asarray`, except that an empty list holds integers."""
    if isinstance(value, GrowableList):
        is_integral = holds_integers(value)
    else:
        is_integral = isinstance(value, list | tuple) and not value
    return as_array(value, INT if is_integral else None)


def holds_integers(items: GrowableList) -> bool:
    kind = items.storage.item
    return getattr(kind.as_number() or kind, "dtype", INT).kind in "iu"


def as_integers(value: ArrayLike, casting: str = "same_kind") -> Array:
    """An argument that holds places or counts. Only an array has to obey `casting`."""
    if isinstance(value, Array):
        require_cast(value.dtype, INT, casting)
    return as_array(value, INT)


def require_cast(source: np.dtype, target: np.dtype, casting: str) -> None:
    if not natively(np.can_cast, source, target, casting):
        rule = f"according to the rule '{casting}'"
        fail(TypeError, f"Cannot cast array data from {source} to {target} {rule}")


def as_sizes(shape: object) -> list[Size]:
    """The integers of a shape argument, unchecked."""
    if isinstance(shape, Array | JaxValue) and not shape.shape:
        return [as_index(shape)]
    return [
        as_index(size)
        for size in (
            [shape] if is_number(shape) or isinstance(shape, Mixed) else natively(iter, shape)
        )
    ]


def as_shape(shape: object) -> list[Size]:
    """The shape of a new array."""
    sizes = as_sizes(shape)
    for size in sizes:
        check(size >= 0, ValueError, "negative dimensions are not allowed")
        check(size <= MAX_SIZE, ValueError, "array is too big")
    if math.prod(size for size in sizes if isinstance(size, int)) > MAX_SIZE:
        fail(ValueError, "array is too big")
    return sizes


def as_axis(axis: object, ndim: int) -> int:
    return natively(normalize_axis_index, static(axis, "an axis"), ndim)


def as_axes(axis: object, ndim: int) -> tuple[int, ...]:
    """One axis, several, or with None all of them."""
    if axis is None:
        return tuple(range(ndim))
    return natively(normalize_axis_tuple, static(axis, "an axis"), ndim)


def result_type(*values: object) -> np.dtype:
    """`np.result_type` of operands and dtypes, in which Python numbers are weak."""
    return natively(np.result_type, *map(_example, values))


def _example(value: object) -> object:
    if is_number(value) and is_python(value):
        return dtype_of(value).type(0).item()
    return value.dtype if isinstance(value, Scalar | Array | JaxValue) else value


def unwrapped(array: Array) -> Operand:
    """NumPy gives a scalar where a result has no axes."""
    return array if array.ndim else known(array.load())
