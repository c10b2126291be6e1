"""`reduce`, `accumulate`, `outer` and `at` of every ufunc."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from malt.library.core.broadcasting import require_writeable
from malt.library.core.coercion import (
    ArrayLike,
    AxisLike,
    Operand,
    as_array,
    as_axis,
    as_dtype,
    operand,
    unwrapped,
)
from malt.library.core.registry import implements
from malt.library.numpy.arrays import gather
from malt.library.numpy.arrays.indexing import basic_view, parse
from malt.library.numpy.arrays.reshaping import expand_dims, flat
from malt.library.numpy.maths import reductions, ufuncs
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, natively, refuse
from malt.tracing.core.scalar import Condition, NumberLike, Size, static


def _register_methods(ufunc: np.ufunc) -> None:
    @implements(ufunc.at)
    def at(a: Array, indices: object, *operands: ArrayLike) -> None:
        require_writeable(a)
        others = [operand(each) for each in operands]
        dtypes = ufuncs.resolve(ufunc, [a, *(as_array(each) for each in others)])
        function, (parts, _) = ufuncs.element_function(ufunc, dtypes), parse(indices, a.ndim)
        source: Callable[[Sequence[Size]], Sequence[Size]]
        shape: Sequence[Size]
        if any(isinstance(part, Array) for part in parts):
            chosen = gather.Selection(a, parts)
            view, shape, source = chosen.view, chosen.shape, chosen.source
        else:
            view = basic_view(a, parts)
            shape, source = view.sizes, list
        readers = [gather.values_for(each, shape) for each in others]

        def update(*index: Size) -> None:
            place = source(index)
            view.store(place, function(view.load(*place), *(read(*index) for read in readers)))

        nests.for_each(shape, update)

    if ufunc.nin != 2:
        return

    @implements(ufunc.outer)
    def outer(
        a: ArrayLike, b: ArrayLike, /, *, out: Array | None = None, dtype: DTypeLike | None = None
    ) -> Operand:
        a, b = as_array(a), as_array(b)
        return ufuncs.call(
            ufunc, expand_dims(a, tuple(range(a.ndim, a.ndim + b.ndim))), b, out=out, dtype=dtype
        )

    @implements(ufunc.accumulate)
    def accumulate(
        array: ArrayLike,
        axis: AxisLike = 0,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array:
        return reductions.accumulate(ufunc, array, as_axis(axis, as_array(array).ndim), dtype, out)

    @implements(ufunc.reduce)
    def reduce(
        array: ArrayLike,
        axis: AxisLike = 0,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: Condition = False,
        initial: NumberLike | None = None,
        where: ArrayLike = True,
    ) -> Operand:
        array = as_array(array)
        example = np.ones([1] * array.ndim, array.dtype)
        natively(ufunc.reduce, example, static(axis, "an axis"), as_dtype(dtype))  # for its errors
        if ufunc.identity is not None or ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
            return reductions.reduce(ufunc, array, axis, dtype, out, keepdims, initial, where)
        if initial is not None or where is not True:
            refuse(f"`{ufunc.__name__}.reduce` is not supported with `initial` or `where`")
        steps = accumulate(flat(array) if axis is None else array, axis or 0, dtype)
        axis = as_axis(axis or 0, steps.ndim)
        check(
            steps.sizes[axis] > 0,
            ValueError,
            f"zero-size array to reduction operation {ufunc.__name__} which has no identity",
        )
        last = unwrapped(nests.copy(steps.pick({axis: steps.sizes[axis] - 1})))
        return reductions.finished(last, steps.ndim, [axis], keepdims, out)


for _ufunc in ufuncs.supported():
    if _ufunc.nout == 1:
        _register_methods(_ufunc)
