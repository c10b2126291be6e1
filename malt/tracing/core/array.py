"""Run-time NumPy arrays: a buffer's handle, seen through an affine map of indices.

Taking a view emits nothing. Loads and stores go straight to the buffer, which lets fusion see
through slices, transposes and broadcasts; a view gets a handle of its own only when one is needed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT, Extent
from malt.ir.jax_api import Var
from malt.ir.types import Atom, Handle, as_var, handle_type, scalar
from malt.tracing.core.context import current, fail, refuse, trusted
from malt.tracing.core.naming import disguise
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    atom_of,
    cast,
    python_value,
    same,
    static,
)
from malt.tracing.core.staged import Numeric

Source = tuple[Size, int | None, Size]
"""Where an axis gets its index in a view: a start, plus the view's axis (if any) times a step."""


class Shape(tuple[Size, ...]):
    """A tuple of sizes whose comparison may be a run-time value."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> Any:
        return current().control.compare(tuple(self), "==", other)

    def __ne__(self, other: object) -> Any:
        return current().control.compare(tuple(self), "!=", other)

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if isinstance(key, slice):
            return shape_of(super().__getitem__(key))
        return super().__getitem__(key)


disguise(Shape, "tuple")


def shape_of(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(sizes) if all(isinstance(size, int) for size in sizes) else Shape(sizes)


def extent(size: Size) -> Extent:
    return size if isinstance(size, int) else None


def _assignable(name: str) -> property:
    """An attribute that is a view, so that assigning to it stores elements."""

    def store(array: Array, value: object) -> None:
        if name == "imag" and array.dtype.kind != "c":
            fail(TypeError, "array does not have imaginary part to set")
        getattr(array, name)[...] = value

    return property(lambda array: array.__getattr__(name), store)


class Array(Numeric):
    __slots__ = ("buffer", "buffer_shape", "is_alias", "sizes", "starts", "steps", "writeable")
    python_type = np.ndarray
    flat, real, imag = _assignable("flat"), _assignable("real"), _assignable("imag")

    def __init__(
        self, buffer: Atom, shape: Sequence[Size | None] | None = None, writeable: Condition = True
    ) -> None:
        """The whole of a handle. `shape` may give sizes that are known already."""
        sizes = shape or [None] * len(buffer.aval.shape)
        self.buffer = buffer = as_var(buffer)
        self.sizes: tuple[Size, ...] = tuple(
            python_value(current().builder.size(buffer, axis)) if size is None else size
            for axis, size in enumerate(sizes)
        )
        self.buffer_shape = self.sizes
        self.starts: tuple[Size, ...] = (0,) * len(sizes)
        self.steps: tuple[dict[int, Size], ...] = tuple({axis: 1} for axis in range(len(sizes)))
        """For each axis of the buffer, how far each of the array's own axes moves along it."""
        self.writeable = writeable
        """A bool, perhaps a run-time one."""
        self.is_alias = False
        """Whether another `Array` may stand for the same Python object, as two arguments may."""

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.aval.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Size, ...]:
        return shape_of(self.sizes)

    @shape.setter
    def shape(self, shape: object) -> None:
        if self.is_alias or current().builder.is_outer(self.buffer):
            refuse("assigning to the shape of this array is not supported", "use `reshape`")
        reshaped = current().library.reshape_in_place(self, shape)
        for name in Array.__slots__:
            setattr(self, name, getattr(reshaped, name))

    @property
    def size(self) -> Size:
        with trusted():
            return math.prod(self.sizes)

    if TYPE_CHECKING:

        def _binary(self, other: Array | NumberLike, /) -> Array: ...
        def _unary(self) -> Array: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __rpow__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __pos__ = __abs__ = __invert__ = _unary

    def __len__(self) -> int:
        if not self.sizes:
            fail(TypeError, "len() of unsized object")
        return static(self.sizes[0], "the length of a Python sequence")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, key: object, value: object) -> None:
        current().library.set_item(self, key, value)

    def __index__(self) -> int:
        self.needed("where Python needs a fixed integer")

    def __float__(self) -> float:
        self.needed("by code that malt has not rewritten")

    def load(self, *index: Size) -> Scalar:
        """The element at an index that is in bounds."""
        inputs = [self.buffer, *self._position(index)]
        return Scalar(current().builder.emit(p.load, inputs, [scalar(self.dtype)])[0])

    def store(self, index: Sequence[Size], value: NumberLike) -> None:
        inputs = [self.buffer, cast(value, self.dtype).atom, *self._position(index)]
        current().builder.emit(p.store, inputs)

    def _position(self, index: Sequence[Size]) -> list[Atom]:
        builder, position = current().builder, []
        for start, steps in zip(self.starts, self.steps):
            total = atom_of(start)
            for axis, step in steps.items():
                move = builder.pure(p.mul, INT, atom_of(index[axis]), atom_of(step), exact=True)
                total = builder.pure(p.add, INT, total, move, exact=True)
            position.append(total)
        return position

    def remap(self, shape: Sequence[Size], sources: Sequence[Source]) -> Array:
        """The view of this shape in which each of this array's axes follows its source."""
        result = object.__new__(Array)
        result.buffer, result.buffer_shape = self.buffer, self.buffer_shape
        result.sizes, result.writeable, result.is_alias = tuple(shape), self.writeable, False
        result.starts = tuple(map(python_value, self._position([start for start, _, _ in sources])))
        all_steps = []
        with trusted():
            for steps in self.steps:
                new: dict[int, Size] = {}
                for axis, step in steps.items():
                    _, target, factor = sources[axis]
                    if target is not None:
                        new[target] = new.get(target, 0) + step * factor
                all_steps.append(new)
        result.steps = tuple(all_steps)
        return result

    def permute(self, axes: Sequence[int]) -> Array:
        sources = [(0, list(axes).index(axis), 1) for axis in range(self.ndim)]
        return self.remap([self.sizes[axis] for axis in axes], sources)

    def narrow(self, axis: int, start: Size, length: Size, step: Size = 1) -> Array:
        """A slice along one axis, with bounds that are known to be good."""
        shape = list(self.sizes)
        sources: list[Source] = [(0, each, 1) for each in range(self.ndim)]
        shape[axis], sources[axis] = length, (start, axis, step)
        return self.remap(shape, sources)

    def pick(self, positions: dict[int, Size]) -> Array:
        """The view with some axes fixed at positions that are known to be good."""
        kept = [axis for axis in range(self.ndim) if axis not in positions]
        sources: list[Source] = [
            (positions[axis], None, 1) if axis in positions else (0, kept.index(axis), 1)
            for axis in range(self.ndim)
        ]
        return self.remap([self.sizes[axis] for axis in kept], sources)

    def depth_of(self, axis: int) -> int | None:
        """The buffer's axis along which this one moves: the higher, the closer in memory."""
        if extent(self.sizes[axis]) == 1:
            return None
        return next((depth for depth, steps in enumerate(self.steps) if axis in steps), None)

    @property
    def is_whole(self) -> bool:
        """Whether this is the buffer's handle itself."""
        return self.ndim == len(self.steps) and all(
            extent(start) == 0 and list(steps) == [axis] and extent(steps[axis]) == 1
            and _identical(self.sizes[axis], self.buffer_shape[axis])
            for axis, (start, steps) in enumerate(zip(self.starts, self.steps))
        )  # fmt: skip

    def is_same_view(self, other: Array) -> bool:
        """Whether both provably name the same elements in the same order."""
        return (
            self.buffer is other.buffer
            and same_shape((*self.sizes, *self.starts), (*other.sizes, *other.starts))
            and all(
                a.keys() == b.keys() and all(same(a[axis], b[axis]) for axis in a)
                for a, b in zip(self.steps, other.steps)
            )
        )

    def element_strides(self) -> list[Size]:
        strides = self._buffer_strides()
        with trusted():
            return [
                sum(
                    steps[axis] * stride
                    for steps, stride in zip(self.steps, strides)
                    if axis in steps
                )
                for axis in range(self.ndim)
            ]

    def _buffer_strides(self) -> list[Size]:
        if handle_type(self.buffer).dense:
            return dense_strides(self.buffer_shape)
        builder = current().builder
        return [
            stride or python_value(builder.pure(p.stride, INT, self.buffer, axis=axis))
            for axis, stride in enumerate(handle_type(self.buffer).strides)
        ]

    def handle_type(self) -> Handle:
        if self.is_whole:
            return handle_type(self.buffer)
        strides: list[Extent] = []
        for axis in range(self.ndim):
            moves = [
                (extent(steps[axis]), stride)
                for steps, stride in zip(self.steps, handle_type(self.buffer).strides)
                if axis in steps
            ]
            total = sum(step * stride if step and stride else -math.inf for step, stride in moves)
            strides.append(int(total) if total > 0 else None)
        return Handle(self.dtype, tuple(map(extent, self.sizes)), tuple(strides))

    def handle(self) -> Var:
        if self.is_whole:
            return self.buffer
        return self._view(self.handle_type(), self.sizes, self.element_strides())

    def restride(
        self,
        shape: Sequence[Size],
        strides: Sequence[Size],
        dtype: np.dtype | None = None,
        shift: Size = 0,
    ) -> Array:
        """Any view that starts `shift` elements after this one. Both count elements of `dtype`."""
        known_strides = tuple(s if isinstance(s, int) and s > 0 else None for s in strides)
        aval = Handle(dtype or self.dtype, tuple(map(extent, shape)), known_strides)
        return Array(self._view(aval, shape, strides, shift), shape, self.writeable)

    def _view(
        self, aval: Handle, shape: Sequence[Size], strides: Sequence[Size], shift: Size = 0
    ) -> Var:
        with trusted():
            offset = sum(
                start * stride for start, stride in zip(self.starts, self._buffer_strides())
            )
            offset = offset * (self.dtype.itemsize // aval.dtype.itemsize) + shift
        inputs = [self.buffer, *map(atom_of, (offset, *shape, *strides))]
        return current().builder.shared(p.view, aval, inputs, {})

    def address(self) -> Size:
        return python_value(current().builder.pure(p.address, INT, self.handle()))

    def atoms(self) -> Iterator[Atom]:
        """Everything that a use of this array refers to."""
        yield self.buffer
        moves = (step for steps in self.steps for step in steps.values())
        for value in (*self.sizes, *self.buffer_shape, *self.starts, *moves, self.writeable):
            if isinstance(value, Scalar):
                yield value.atom


Value = Scalar | Array
"""What the IR can hold."""


def _identical(a: Size, b: Size) -> bool:
    return (
        a.atom is b.atom
        if isinstance(a, Scalar) and isinstance(b, Scalar)
        else extent(a) == extent(b)
    )


def dense_strides(shape: Sequence[Size]) -> list[Size]:
    strides: list[Size] = []
    stride: Size = 1
    with trusted():
        for axis in reversed(range(len(shape))):
            strides.append(stride)
            stride = stride * shape[axis] if axis else stride
    return strides[::-1]


def memory_order(arrays: Sequence[Array]) -> list[int]:
    """The axes from slowest to fastest: C order, except where all the arrays agree on another."""
    order = list(range(arrays[0].ndim))
    for position in range(1, len(order)):
        axis, target = order[position], position
        for earlier in range(position - 1, -1, -1):
            pairs = [(a.depth_of(axis), a.depth_of(order[earlier])) for a in arrays]
            votes = [
                mine < other for mine, other in pairs if mine is not None and other is not None
            ]
            if votes and not all(votes):
                break
            target = earlier if votes else target
        order.insert(target, order.pop(position))
    return order


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))
