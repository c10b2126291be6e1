"""`array.flat`, and the functions that write to an array by places counted in C order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from malt.ir.dtypes import BOOL
from malt.library.core.broadcasting import require_writeable
from malt.library.core.coercion import ArrayLike, as_array, as_index, as_integers, require_cast
from malt.library.core.registry import attribute, implements
from malt.library.numpy.arrays import gather
from malt.library.numpy.arrays.indexing import OUT_OF_BOUNDS, parse, position, slice_bounds, wrapped
from malt.library.numpy.arrays.reshaping import contiguity, flat, flatten, ravel
from malt.tracing.control.iteration import Indexed
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, refuse, trusted
from malt.tracing.core.scalar import NumberLike, Scalar, Size, known, maximum, minimum
from malt.tracing.core.staged import COMPARISONS, Operand


def unravelled(place: Size, shape: Sequence[Size]) -> list[Size]:
    """The index of the element at a place in C order, which must exist."""
    index: list[Size] = []
    with trusted():
        for size in shape[:0:-1]:
            place, remainder = place // size, place % size
            index.insert(0, remainder)
    return [place, *index] if shape else []


def confined(place: Size, size: Size, mode: str) -> Size:
    """What a `mode=` argument makes of a place along an axis that is not empty."""
    if mode not in ("raise", "wrap", "clip"):
        refuse(f"`mode={mode!r}` is not supported", "use 'raise', 'wrap' or 'clip'")
    if mode == "clip":
        return minimum(maximum(place, 0), size - 1)
    return place % size if mode == "wrap" else wrapped(place, size)


class FlatIterator(Indexed, Operand):
    description, python_type = "flatiter", np.flatiter
    __hash__ = Operand.__hash__

    def __init__(self, array: Array) -> None:
        self.base = array
        self._elements = flat(array) if known(contiguity(array)) is True else array
        super().__init__(array.size, self._load, array)

    def _load(self, place: Size) -> Scalar:
        return self._elements.load(*unravelled(place, self._elements.sizes))

    def store(self, place: Size, value: NumberLike) -> None:
        self._elements.store(unravelled(place, self._elements.sizes), value)

    def _places(self, key: object) -> Size | Array:
        """The place that an integer picks, or an array of those that any other index does."""
        parts, _ = parse(key, 1)
        part = parts[0]
        is_flag = isinstance(part, Array) and not part.ndim and part.dtype == BOOL
        if len(parts) > 1 or is_flag or part is None or part is Ellipsis:
            refuse("this index is not supported on `flat`", "index `ravel()` instead")
        if isinstance(part, slice):
            start, length, step = slice_bounds(part, self.length)
            return nests.generate([length], lambda i: start + i * step)
        if not isinstance(part, Array):
            return position(part, self.length, 0)
        if part.dtype == BOOL:
            message = "boolean index did not match indexed flat iterator"
            check(part.sizes[0] == self.length, IndexError, message)
            return gather.nonzero_indices(part)[0]
        places = gather.checked_indices(part, self.length, 0)
        return places if places.ndim else as_index(places)

    def __getitem__(self, key: object) -> Value:
        places = self._places(key)
        if not isinstance(places, Array):
            return self._load(places)
        return nests.generate(places.sizes, lambda *i: self._load(as_index(places.load(*i))))

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        require_writeable(self.base)
        places = self._places(key)
        if not isinstance(places, Array):
            self._elements[tuple(unravelled(places, self._elements.sizes))] = value
        else:
            self.put(flat(places), value, lambda place: place)

    def put(self, places: Array, value: ArrayLike, resolve: Callable[[Size], Size]) -> None:
        """Store the values in turn, again and again if they are too few."""
        values = flatten(as_array(value, self.base.dtype))

        def step(i: Size) -> None:
            self.store(resolve(as_index(places.load(i))), _cycled(values, i))

        nests.when(values.size > 0, lambda: nests.for_each(places.sizes, step))

    def as_array(self) -> Array:
        return ravel(self.base)

    def copy(self) -> Array:
        return flatten(self.base)

    def operate(self, name: str, *operands: object) -> object:
        if name not in COMPARISONS and not any(isinstance(x, Array) for x in operands):
            refuse("arithmetic on `flat` is not supported", "use `ravel()`")
        return self.as_array().operate(name, *(self.copy() if x is self else x for x in operands))

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("coords", "index"):
            refuse(f"`flatiter.{name}` is not supported", "use `np.ndenumerate`")
        raise AttributeError(f"'numpy.flatiter' object has no attribute '{name}'")


attribute("flat")(lambda value: FlatIterator(as_array(value)))


def _cycled(values: Array, i: Size) -> Scalar:
    return values.load(nests.choose(i < values.size, lambda: i, lambda: i % values.size))


def _target(array: object) -> FlatIterator:
    return FlatIterator(require_writeable(array))


@implements(np.put)
def _put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    target, places = _target(a), flatten(as_integers(ind, "safe"))
    size = target.length
    check((size > 0) | (places.size == 0), IndexError, "cannot replace elements of an empty array")

    def resolve(place: Size) -> Size:
        if mode == "raise":
            check((place >= -size) & (place < size), IndexError, OUT_OF_BOUNDS, place, 0, size)
        return confined(place, size, mode)

    nests.when(size > 0, lambda: target.put(places, v, resolve))


@implements(method="put")
def _put_method(a: ArrayLike, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    _put(a, indices, values, mode)


def _masked(array: object, mask: ArrayLike, values: ArrayLike) -> tuple[FlatIterator, Array, Array]:
    target, mask = _target(array), flatten(as_array(mask, BOOL))
    check(mask.size == target.length, ValueError, "mask and data must be the same size")
    if isinstance(values, Array):
        require_cast(values.dtype, target.base.dtype, "safe")
    return target, mask, flatten(as_array(values, target.base.dtype))


@implements(np.place)
def _place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    target, mask, values = _masked(arr, mask, vals)
    (places,) = gather.nonzero_indices(mask)
    check((values.size > 0) | (places.size == 0), ValueError, "Cannot insert from an empty array!")
    target.put(places, values, lambda place: place)


@implements(np.putmask)
def _putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    target, mask, values = _masked(a, mask, values)

    def step(i: Size) -> None:
        nests.when(mask.load(i), lambda: target.store(i, _cycled(values, i)))

    nests.when(values.size > 0, lambda: nests.for_each(mask.sizes, step))
