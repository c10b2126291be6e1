"""JAX's primitives that slide a window over an array: pooling and convolution."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import numpy as np
from jax import lax

from malt.ir.jax_api import Primitive
from malt.jax_bridge.application import Application
from malt.jax_bridge.gather_rules import Combiner, padded
from malt.jax_bridge.jax_types import JaxProgram
from malt.jax_bridge.rules import evaluate_scalars, rule
from malt.library.core import folding
from malt.library.core.coercion import as_array
from malt.library.numpy.arrays.reshaping import reshaped
from malt.library.numpy.linalg import products
from malt.library.numpy.linalg.contraction import contract
from malt.library.numpy.maths.reductions import extreme
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    NumberLike,
    Scalar,
    Size,
    as_scalar,
    cast,
    maximum,
    minimum,
    select,
)

_UNROLLED = 16
"""A window of up to this many elements is written out, so that the loop around it vectorises."""
_FEW_FEATURES = 4
"""A convolution that gives fewer features for each group gains nothing from a matrix product."""
_CONVOLUTIONS = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}

Step = Callable[..., Sequence[Scalar]]
Padding = Sequence[tuple[Size, Size]]
"""For each axis, the amounts before and after."""
Placer = Callable[[Sequence[Size], Sequence[Size]], list[Size]]
"""Gives the position in the operand, for an index of the result and an offset in the window."""


class _Sliding(TypedDict):
    """The parameters that say how a window slides."""

    window_dimensions: Sequence[Size]
    window_strides: Sequence[Size]
    padding: Padding


class _Dilated(_Sliding):
    base_dilation: Sequence[Size]
    window_dilation: Sequence[Size]


def _fold_window(window: Sequence[Size], initial: Sequence[Scalar], step: Step) -> Sequence[Scalar]:
    fixed = [size for size in window if isinstance(size, int)]
    if len(fixed) < len(window) or math.prod(fixed) > _UNROLLED or current().options.is_bare:
        return nests.fold(window, initial, step)
    state = initial
    for offset in itertools.product(*map(range, fixed)):
        state = step(offset, *state)
    return state


def _position(
    index: Sequence[Size], offset: Sequence[Size], strides: Sequence[Size], dilation: Sequence[Size]
) -> list[Size]:
    return [i * stride + k * gap for i, k, stride, gap in zip(index, offset, strides, dilation)]


def _spread(array: Array, value: NumberLike, padding: Padding, dilation: Sequence[Size]) -> Array:
    return padded(array, value, [(*ends, gap - 1) for ends, gap in zip(padding, dilation)])


def _pool(
    application: Application,
    operands: Sequence[Value],
    initial: Sequence[Scalar],
    combine: Step,
    *,
    window_dimensions: Sequence[Size],
    window_strides: Sequence[Size],
    padding: Padding,
    base_dilation: Sequence[Size],
    window_dilation: Sequence[Size],
) -> list[Array]:
    """`combine` takes the running values, and then one element of each operand."""
    sources = [
        _spread(as_array(operand), start, padding, base_dilation)
        for operand, start in zip(operands, initial)
    ]

    def results(index: Sequence[Size]) -> Sequence[Scalar]:
        def step(offset: Sequence[Size], *state: Scalar) -> Sequence[Scalar]:
            place = _position(index, offset, window_strides, window_dilation)
            return combine(*state, *(source.load(*place) for source in sources))

        return _fold_window(window_dimensions, initial, step)

    def output(number: int) -> Array:
        return nests.generate(application.shape, lambda *index: results(index)[number])

    return list(map(output, range(len(sources))))


def _register_pool(name: str, ufunc: np.ufunc) -> None:
    @rule(f"reduce_window_{name}")
    def pool(application: Application, operand: Value, **window: Unpack[_Dilated]) -> list[Array]:
        dtype = application.dtype
        start = cast(0 if ufunc is np.add else extreme(dtype, ufunc is np.maximum), dtype)
        return _pool(application, [operand], [start], lambda a, b: [ufunc(a, b)], **window)


_register_pool("sum", np.add)
_register_pool("max", np.maximum)
_register_pool("min", np.minimum)


@rule("reduce_window")
def _reduce_window(
    application: Application,
    *operands: Value,
    jaxpr: JaxProgram,
    consts: Sequence[object],
    **window: Unpack[_Dilated],
) -> list[Array]:
    def combine(*values: Scalar) -> list[Scalar]:
        return evaluate_scalars(jaxpr, *values, consts=consts)

    count = len(operands) // 2
    initial = list(map(as_scalar, operands[count:]))
    return _pool(application, operands[:count], initial, combine, **window)


def _keeper(select_prim: Primitive) -> Combiner:
    return {"ge": np.greater_equal, "le": np.less_equal}[select_prim.name]


@rule("select_and_gather_add")
def _select_and_gather(
    application: Application,
    tangents: Value,
    operand: Value,
    *,
    select_prim: Primitive,
    **window: Unpack[_Dilated],
) -> Array:
    """The tangent of the extreme element of each window."""

    def combine(tangent: Scalar, best: Scalar, new_tangent: Scalar, new: Scalar) -> list[Scalar]:
        stays = _keeper(select_prim)(best, new)
        return [select(stays, tangent, new_tangent), select(stays, best, new)]

    worst = extreme(operand.dtype, lowest=select_prim.name == "ge")
    initial = [cast(0, tangents.dtype), cast(worst, operand.dtype)]
    return _pool(application, [tangents, operand], initial, combine, **window)[0]


def _scatter_to_selected(
    operand: Array,
    source: Array,
    initial: NumberLike,
    keeps: Combiner,
    combine: Combiner,
    *,
    window_dimensions: Sequence[Size],
    window_strides: Sequence[Size],
    padding: Padding,
) -> Array:
    """Combine each element of the source into the place that its window selects in the operand."""
    result = nests.allocate(operand.sizes, source.dtype)
    nests.fill(result, lambda *_: initial)

    def scatter(*index: Size) -> None:
        corner, lengths = [], []
        for axis, i in enumerate(index):
            start = i * window_strides[axis] - padding[axis][0]
            corner.append(maximum(start, 0))
            lengths.append(
                maximum(
                    minimum(start + window_dimensions[axis], operand.sizes[axis]) - corner[-1], 0
                )
            )

        def step(offset: Sequence[Size], best: Scalar, *place: Size) -> list[Size]:
            here = [start + k for start, k in zip(corner, offset)]
            stays = keeps(best, value := operand.load(*here))
            return [select(stays, old, new) for old, new in zip((best, *place), (value, *here))]

        def search() -> None:
            _, *place = nests.fold(lengths, [operand.load(*corner), *corner], step)
            result.store(place, combine(result.load(*place), source.load(*index)))

        nests.when(math.prod(lengths) > 0, search)

    nests.for_each(source.sizes, scatter)
    return result


@rule("select_and_scatter_add")
def _select_and_scatter_add(
    application: Application,
    source: Value,
    operand: Value,
    *,
    select_prim: Primitive,
    **window: Unpack[_Sliding],
) -> Value:
    return _scatter_to_selected(
        as_array(operand), as_array(source), 0, _keeper(select_prim), np.add, **window
    )


@rule("select_and_scatter")
def _select_and_scatter(
    application: Application,
    operand: Value,
    source: Value,
    initial: Scalar,
    *,
    select_jaxpr: JaxProgram,
    select_consts: Sequence[object],
    scatter_jaxpr: JaxProgram,
    scatter_consts: Sequence[object],
    **window: Unpack[_Sliding],
) -> Value:
    def keeps(best: Scalar, new: Scalar) -> Scalar:
        return evaluate_scalars(select_jaxpr, best, new, consts=select_consts)[0]

    def combine(old: Scalar, new: Scalar) -> Scalar:
        return evaluate_scalars(scatter_jaxpr, old, new, consts=scatter_consts)[0]

    return _scatter_to_selected(
        as_array(operand), as_array(source), initial, keeps, combine, **window
    )


@rule("conv_general_dilated")
def _convolve(
    application: Application,
    lhs: Array,
    rhs: Array,
    *,
    window_strides: Sequence[Size],
    padding: Padding,
    lhs_dilation: Sequence[Size],
    rhs_dilation: Sequence[Size],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    **_: object,
) -> Value:
    # Each of the three is seen with its axes as (batch or output feature, feature, *space).
    image_axes, filter_axes, result_axes = (list(map(int, axes)) for axes in dimension_numbers)
    dtype = application.dtype
    images = as_array(lhs, dtype).permute(image_axes)
    filters = as_array(rhs, dtype).permute(filter_axes)
    shape = [application.shape[axis] for axis in result_axes]
    back = [result_axes.index(axis) for axis in range(len(shape))]
    is_plain = batch_group_count == 1 and all(gap == 1 for gap in lhs_dilation)
    if current().options.is_bare and is_plain and not current().options.passes:
        walk = window_strides, rhs_dilation, [before for before, _ in padding]
        return _by_sums(images, filters, shape, back, feature_group_count, *walk).permute(back)
    images = _spread(images, 0, [(0, 0), (0, 0), *padding], [1, 1, *lhs_dilation])
    groups = feature_group_count * batch_group_count
    outputs = shape[1] // groups

    def place(index: Sequence[Size], offset: Sequence[Size]) -> list[Size]:
        return _position(index, offset, window_strides, rhs_dilation)

    is_narrow = isinstance(outputs, int) and outputs < _FEW_FEATURES
    convolve = _by_sweeps if is_narrow else _by_product

    def compute(images: Array, filters: Array, sizes: Sequence[Size]) -> Array:
        result, filters = nests.allocate(sizes, dtype), nests.copy(filters)
        inputs, outputs = filters.sizes[1], sizes[1] // groups

        def convolve_group(sample: Size, group: Size) -> None:
            image = images.pick({0: sample + (group * sizes[0] if batch_group_count > 1 else 0)})
            image = image.narrow(0, group * inputs if feature_group_count > 1 else 0, inputs)
            convolve(
                result.pick({0: sample}).narrow(0, group * outputs, outputs),
                image,
                filters.narrow(0, group * outputs, outputs),
                place,
            )

        nests.for_each([sizes[0], groups], convolve_group)
        return result

    steps = {"strides": tuple(window_strides), "dilations": tuple(rhs_dilation)}
    is_fixed = all(isinstance(step, int) for each in steps.values() for step in each)
    if groups == 1 and is_fixed and (kind := _CONVOLUTIONS.get(len(window_strides))):
        result = contract(kind, compute, images, filters, shape, **steps)
    else:
        result = compute(images, filters, shape)
    return result.permute(back)


def _by_sums(
    images: Array,
    filters: Array,
    shape: Sequence[Size],
    order: Sequence[int],
    groups: int,
    strides: Sequence[Size],
    dilation: Sequence[Size],
    margins: Sequence[Size],
) -> Array:
    """As a formula, which needs no padded copy, and which a pooling can fuse."""
    inputs, *window = filters.sizes[1:]

    def element(sample: Size, feature: Size, *index: Size) -> Scalar:
        first = feature // (shape[1] // groups) * inputs if groups > 1 else 0

        def add_pixel(offset: Sequence[Size], total: Scalar) -> list[Scalar]:
            place = list(map(operator.sub, _position(index, offset, strides, dilation), margins))
            tests = ((at >= 0) & (at < size) for at, size in zip(place, images.sizes[2:]))

            def add_term(channel: Sequence[Size], total: Scalar) -> list[Scalar]:
                pixel = images.load(sample, first + channel[0], *place)
                weight = filters.load(feature, *channel, *offset)
                return [folding.add(total, products.term((pixel, weight), total.dtype))]

            def with_pixel() -> Scalar:
                return nests.fold([inputs], [total], add_term, reduction=True)[0]

            return [
                nests.choose(
                    functools.reduce(operator.and_, tests, True), with_pixel, lambda: total
                )
            ]

        return nests.fold(window, [cast(0, images.dtype)], add_pixel)[0]

    return nests.generate(shape, element, order)


def _by_sweeps(result: Array, image: Array, filters: Array, place: Placer) -> None:
    """Add each weight times a shifted row to a row of the result, which stays in the cache."""
    nests.fill(result, lambda *_: 0)

    def sweep(feature: Size, *outer: Size) -> None:
        row = result.pick(dict(enumerate((feature, *outer))))

        def add(channel: Size, *offset: Size) -> None:
            weight = filters.load(feature, channel, *offset)

            def element(*last: Size) -> Scalar:
                pixel = image.load(channel, *place((*outer, *last), offset))
                return row.load(*last) + weight * pixel

            nests.fill(row, element)

        nests.for_each(filters.sizes[1:], add)

    nests.for_each(result.sizes[: max(result.ndim - 1, 1)], sweep)


def _by_product(result: Array, image: Array, filters: Array, place: Placer) -> None:
    """Lay out what each weight meets as a row, and multiply matrices."""
    window, space = filters.sizes[1:], result.sizes[1:]

    def pixel(channel: Size, *index: Size) -> Scalar:
        return image.load(channel, *place(index[len(space) :], index[: len(space)]))

    patches = nests.generate([*window, *space], pixel)
    depth = math.prod(window)
    product = products.matmul(
        filters.restride([filters.sizes[0], depth], [depth, 1]),
        reshaped(patches, [depth, math.prod(space)]),
    )
    nests.fill(result, reshaped(as_array(product), result.sizes).load)
