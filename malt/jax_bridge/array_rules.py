"""JAX's primitives that rearrange, reduce and multiply arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from malt.jax_bridge.application import Application
from malt.jax_bridge.elementwise_rules import reinterpreted
from malt.jax_bridge.jax_types import JaxProgram, key_shape
from malt.jax_bridge.rules import evaluate_scalars, require_not_empty, rule
from malt.jax_bridge.session import is_key
from malt.library.core.broadcasting import stretch
from malt.library.core.coercion import Operand, as_array
from malt.library.numpy.arrays import joining
from malt.library.numpy.arrays.reshaping import expand_dims, flip, reshaped
from malt.library.numpy.linalg import products
from malt.library.numpy.maths import reductions
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.derivatives import without_derivative
from malt.tracing.core.scalar import Scalar, Size, as_scalar, cast


def _with_words(application: Application, array: Array) -> list[Size]:
    """The result's shape, with the last axis that the words of random keys take."""
    return [*application.shape, *array.sizes[len(application.inputs[0].shape) :]]


@rule(
    "copy",
    "copy_p",
    "name",
    "stage",
    "device_put",
    "optimization_barrier",
    "sharding_constraint",
    when_empty=True,
)
def _unchanged(application: Application, *operands: Value, **_: object) -> Sequence[Value]:
    return operands


@rule("stop_gradient", when_empty=True)
def _stop_gradient(application: Application, operand: Value) -> Value:
    return without_derivative(operand)


@rule("dim_as_value", when_empty=True)
def _size(application: Application, *, dim: Size) -> Size:
    return dim


@rule("iota", when_empty=True)
def _iota(application: Application, *, dimension: int, **_: object) -> Value:
    return nests.generate(
        application.shape, lambda *index: cast(index[dimension], application.dtype)
    )


@rule("broadcast_in_dim", when_empty=True)
def _broadcast(
    application: Application, operand: Value, *, broadcast_dimensions: Sequence[int], **_: object
) -> Value:
    if not isinstance(operand, Array):
        return nests.generate(application.shape, lambda *_: operand)
    new = tuple(axis for axis in range(len(application.shape)) if axis not in broadcast_dimensions)
    ordered = operand.permute(
        [
            *map(int, np.argsort(broadcast_dimensions)),
            *range(len(broadcast_dimensions), operand.ndim),
        ]
    )
    return stretch(expand_dims(ordered, new), _with_words(application, operand))


@rule("reshape", when_empty=True)
def _reshape(
    application: Application, operand: Value, *, dimensions: Sequence[int] | None, **_: object
) -> Value:
    array = as_array(operand)
    return reshaped(
        array if dimensions is None else array.permute(dimensions), _with_words(application, array)
    )


@rule("squeeze", when_empty=True)
def _squeeze(application: Application, operand: Array, *, dimensions: Sequence[int]) -> Value:
    return operand.pick(dict.fromkeys(dimensions, 0))


@rule("transpose", when_empty=True)
def _transpose(application: Application, operand: Array, *, permutation: Sequence[int]) -> Value:
    return operand.permute([*permutation, *range(len(permutation), operand.ndim)])


@rule("rev", when_empty=True)
def _reverse(application: Application, operand: Array, *, dimensions: Sequence[int]) -> Value:
    return flip(operand, tuple(dimensions))


@rule("slice", when_empty=True)
def _slice(
    application: Application,
    operand: Array,
    *,
    start_indices: Sequence[Size],
    limit_indices: Sequence[Size],
    strides: Sequence[Size] | None,
) -> Value:
    for start, limit, size in zip(start_indices, limit_indices, operand.sizes):
        require_not_empty((start >= 0) & (limit <= size), "slice")
    for axis, (start, length) in enumerate(zip(start_indices, application.shape)):
        operand = operand.narrow(axis, start, length, strides[axis] if strides else 1)
    return operand


@rule("concatenate", when_empty=True)
def _concatenate(application: Application, *operands: Array, dimension: int) -> Value:
    return joining.concatenate(operands, dimension)


@rule("split", when_empty=True)
def _split(
    application: Application, operand: Array, *, sizes: Sequence[Size], axis: int
) -> list[Array]:
    starts = itertools.accumulate(sizes, initial=0)
    return [operand.narrow(axis, start, size) for start, size in zip(starts, sizes)]


@rule("stack", when_empty=True)
def _stack(application: Application, *operands: Value, axis: int) -> Value:
    return joining.stack(operands, axis)


@rule("unstack", when_empty=True)
def _unstack(application: Application, operand: Array, *, axis: int) -> list[Array]:
    return [operand.pick({axis: position}) for position in range(len(application.outputs))]


@rule("tile", when_empty=True, wordwise=True)
def _tile(application: Application, operand: Value, *, reps: Sequence[Size]) -> Value:
    array = as_array(operand)
    shape = [size for pair in zip(reps, array.sizes) for size in pair]
    return reshaped(nests.generate(shape, lambda *at: array.load(*at[1::2])), application.shape)


@rule("empty", "empty2", when_empty=True)
def _empty(application: Application, **_: object) -> Value:
    if is_key(application.dtype):
        shape = [*application.shape, *key_shape(application.outputs[0])]
        return nests.generate(shape, lambda *_: np.uint32(0))
    return nests.generate(application.shape, lambda *_: cast(0, application.dtype))


@rule("bitcast_convert_type", when_empty=True)
def _bitcast(application: Application, operand: Value, **_: object) -> Value:
    """Between dtypes of different widths, the narrow side has an extra axis, low bytes first."""
    source, dtype = as_array(operand), application.dtype
    old, new = application.inputs[0].dtype.itemsize, application.outputs[0].dtype.itemsize
    wide = np.dtype(f"u{max(old, new)}")

    def bits(*index: Size) -> Scalar:
        held = source.dtype.itemsize  # which is twice as much for bfloat16
        word = reinterpreted(source.load(*index), np.dtype(f"u{held}"))
        return cast(word >> (8 * (held - old)), wide)

    def element(*index: Size) -> Scalar:
        if old == new:
            value = bits(*index)
        elif old > new:
            value = bits(*index[:-1]) >> cast(index[-1] * (8 * new), wide)
        else:
            parts = (bits(*index, part) << (8 * old * part) for part in range(new // old))
            value = sum(parts, cast(0, wide))
        word = cast(value, np.dtype(f"u{dtype.itemsize}"))
        return reinterpreted(word << (8 * (dtype.itemsize - new)), dtype)

    return nests.generate(application.shape, element) if application.shape else element()


def _register_accumulation(name: str, ufunc: np.ufunc) -> None:
    @rule(name, when_empty=True)
    def accumulate(application: Application, operand: Array, *, axis: int, reverse: bool) -> Value:
        source = flip(operand, axis) if reverse else operand
        result = reductions.accumulate(ufunc, source, axis, application.dtype)
        return flip(result, axis) if reverse else result


_register_accumulation("cumsum", np.add)
_register_accumulation("cumprod", np.multiply)
_register_accumulation("cummax", np.maximum)
_register_accumulation("cummin", np.minimum)
_register_accumulation("cumlogsumexp", np.logaddexp)


@rule("reduce", when_empty=True)
def _reduce(
    application: Application,
    *operands: Value,
    jaxpr: JaxProgram,
    dimensions: Sequence[int],
    **_: object,
) -> list[Array]:
    count = len(operands) // 2
    arrays = [as_array(each) for each in operands[:count]]
    initial = list(map(as_scalar, operands[count:]))
    kept = [axis for axis in range(arrays[0].ndim) if axis not in dimensions]
    results = [nests.allocate(application.shape, aval.dtype) for aval in application.outputs]

    def reduce_one(*outer: Size) -> None:
        lines = [array.pick(dict(zip(kept, outer))) for array in arrays]

        def step(index: Sequence[Size], *state: Scalar) -> list[Scalar]:
            return evaluate_scalars(jaxpr, *state, *(line.load(*index) for line in lines))

        for result, value in zip(results, nests.fold(lines[0].sizes, initial, step)):
            result.store(outer, value)

    nests.for_each(application.shape, reduce_one)
    return results


def _register_reduction(name: str, ufunc: np.ufunc) -> None:
    @rule(f"reduce_{name}", when_empty=True)
    def reduce(
        application: Application, operand: Value, *, axes: Sequence[int], **_: object
    ) -> Operand:
        dtype, initial = application.dtype, None
        if ufunc.identity is None:
            initial = cast(reductions.extreme(dtype, lowest=ufunc is np.maximum), dtype)
            for axis in axes:  # on an empty axis, the function that led here may have to raise
                if isinstance(size := operand.sizes[axis], Scalar):
                    require_not_empty(size > 0, f"reduce_{name}")
        return reductions.reduce(ufunc, operand, tuple(axes), dtype, initial=initial)


for _name, _ufunc in {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}.items():
    _register_reduction(_name, _ufunc)

rule("argmax", when_empty=True)(lambda _, operand, *, axes, index_dtype: operand.argmax(axes[0]))
rule("argmin", when_empty=True)(lambda _, operand, *, axes, index_dtype: operand.argmin(axes[0]))


@rule("dot_general", when_empty=True)
def _dot_general(
    application: Application,
    *operands: Value,
    dimension_numbers: Sequence[tuple[Sequence[int], Sequence[int]]],
    **_: object,
) -> Operand:
    """As a product of stacks of matrices, with a vector wherever an operand has no free axis."""
    arranged = []
    for side, (operand, summed, batch) in enumerate(zip(operands, *dimension_numbers)):
        array = as_array(operand, application.dtype)
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        groups = [summed, free] if side else [free, summed]
        groups = [group for group in groups if group is summed or free or batch]
        sizes = [math.prod(array.sizes[axis] for axis in group) for group in groups]
        ordered = array.permute([*batch, *(axis for group in groups for axis in group)])
        arranged.append(reshaped(ordered, [*ordered.sizes[: len(batch)], *sizes]))
    result = products.matmul(*arranged)
    return reshaped(result, application.shape) if isinstance(result, Array) else result
