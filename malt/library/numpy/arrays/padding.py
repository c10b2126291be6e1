"""`np.pad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.library.core.broadcasting import assign, broadcast_to
from malt.library.core.coercion import ArrayLike, as_array, as_axis, as_index, as_shape, stored
from malt.library.core.registry import implements
from malt.library.numpy.arrays.creation import axis_order
from malt.library.numpy.arrays.ranges import linspace
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, fail, natively, refuse
from malt.tracing.core.scalar import (
    NumberLike,
    Size,
    cast,
    dtype_of,
    is_number,
    known,
    maximum,
    minimum,
    select,
    static,
)
from malt.tracing.values.walk import leaves


def _reflected(i: Size, size: Size) -> Size:
    period = maximum(2 * size - 2, 1)
    return minimum(i % period, period - i % period)


def _mirrored(i: Size, size: Size) -> Size:
    place = i % (2 * size)
    return select(place < size, place, 2 * size - 1 - place)


_SOURCES: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda i, size: minimum(maximum(i, 0), size - 1),
    "wrap": lambda i, size: i % size,
    "reflect": _reflected,
    "symmetric": _mirrored,
}
"""For the modes that copy elements, the place inside an axis that one outside it copies."""

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}

_KEYWORDS = {
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


def _pairs(value: ArrayLike, ndim: int) -> list[list[NumberLike]]:
    """A number for each end of each axis. Those that are known stay so."""
    numbers = list(map(known, leaves(value)))
    if all(map(is_number, numbers)):
        shape = as_array(value).sizes
        if len(numbers) <= 2 and shape != (2, 1):  # NumPy's scalars, which wrap when stored
            numbers = [known(cast(each, dtype_of(each))) for each in numbers]
        places = natively(np.broadcast_to, np.arange(len(numbers)).reshape(shape), (ndim, 2))
        return [[numbers[place] for place in pair] for pair in places]
    table = broadcast_to(as_array(value), [ndim, 2])
    return [[table.load(axis, end) for end in range(2)] for axis in range(ndim)]


def _widths(pad_width: ArrayLike, ndim: int) -> list[list[Size]]:
    if isinstance(pad_width, dict):
        given = {as_axis(axis, ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [given.get(axis, [0, 0]) for axis in range(ndim)] or 0
    if as_array(pad_width).dtype.kind != "i":
        fail(TypeError, "`pad_width` must be of integral type.")
    widths = [[as_index(width) for width in pair] for pair in _pairs(pad_width, ndim)]
    for before, after in widths:
        check((before >= 0) & (after >= 0), ValueError, "index can't contain negative values")
    return widths


def _copy_border(border: Array, inner: Array, axis: int, offset: Size, mode: str) -> None:
    def copy(*index: Size) -> None:
        place = _SOURCES[mode](index[axis] + offset, inner.sizes[axis])
        border.store(index, inner.load(*index[:axis], place, *index[axis + 1 :]))

    nests.for_each(border.sizes, copy)


def _statistic(inner: Array, axis: int, end: int, mode: str, length: object) -> Array:
    size = inner.sizes[axis]
    if length is not None:
        check(as_index(length) >= 0, ValueError, "index can't contain negative values")
    length = size if length is None else minimum(as_index(length), size)
    window = inner.narrow(axis, size - length if end else 0, length)
    value = call(_STATISTICS[mode], window, axis=axis, keepdims=True)
    return np.rint(value) if inner.dtype.kind in "iu" and value.dtype.kind == "f" else value


def _ramp(inner: Array, axis: int, end: int, width: Size, outermost: ArrayLike) -> Array:
    edge = inner.pick({axis: inner.sizes[axis] - 1 if end else 0})
    ramp = linspace(outermost, edge, width, endpoint=False, dtype=inner.dtype, axis=axis)
    return np.flip(ramp, axis) if end else ramp


@implements(np.pad, folds=False)
def _pad(array: ArrayLike, pad_width: ArrayLike, mode: str = "constant", **kwargs: object) -> Array:
    source = as_array(array)
    if callable(mode):
        refuse("`np.pad` is not supported with a function as its mode")
    widths = _widths(pad_width, source.ndim)
    if static(mode, "a mode") not in _KEYWORDS:
        fail(ValueError, f"mode '{mode}' is not supported")
    setting = kwargs.pop(_KEYWORDS[mode] or "", None)
    if kwargs:
        fail(ValueError, f"unsupported keyword arguments for mode '{mode}': {set(kwargs)}")
    if mode in _SOURCES and setting not in (None, "even"):
        refuse(f"`np.pad` is not supported with `reflect_type={setting!r}`")
    if mode in ("constant", "linear_ramp") and setting is None:
        setting = 0
    is_given = setting is not None and mode not in _SOURCES
    settings: Sequence[Sequence[NumberLike | None]] = (
        _pairs(setting, source.ndim) if is_given else [[None, None]] * source.ndim
    )

    shape = as_shape([sum(pair) + size for pair, size in zip(widths, source.sizes)])
    result = nests.allocate(shape, source.dtype, axis_order("A", source.ndim, source))

    def padded_before(axis: int) -> Array:
        """The part of the result that has its borders only along the earlier axes."""
        view = result
        for later in range(axis, source.ndim):
            view = view.narrow(later, widths[later][0], source.sizes[later])
        return view

    def fill_border(axis: int, end: int) -> None:
        inner, outer = padded_before(axis), padded_before(axis + 1)
        width, size, setting = widths[axis][end], source.sizes[axis], settings[axis][end]
        border = outer.narrow(axis, widths[axis][0] + size if end else 0, width)
        if mode == "constant":
            assign(border, stored(setting, source.dtype))
        elif mode in _SOURCES:
            _copy_border(border, inner, axis, size if end else -width, mode)
        elif mode in _STATISTICS:
            assign(border, _statistic(inner, axis, end, mode, setting))
        else:
            assign(border, _ramp(inner, axis, end, width, setting))

    def fill_borders() -> None:
        for axis in range(source.ndim):
            fill_border(axis, 0)
            fill_border(axis, 1)

    nests.fill(padded_before(0), source.load)
    if mode not in ("constant", "empty"):
        for axis, (pair, size) in enumerate(zip(widths, source.sizes)):
            message = "can't extend empty axis {} using modes other than 'constant' or 'empty'"
            check((size > 0) | (sum(pair) == 0), ValueError, message, axis)
    nests.when(mode == "constant" or (mode != "empty" and source.size > 0), fill_borders)
    return result
