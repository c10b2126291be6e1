"""Element-wise functions that are not ufuncs."""

from __future__ import annotations

import builtins

import numpy as np

from malt.ir.dtypes import INT
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import ArrayLike, Operand, as_array, as_index, operand, result_type
from malt.library.core.registry import implements
from malt.library.numpy.arrays import gather
from malt.library.numpy.maths import ufuncs
from malt.tracing.control.branches import branch
from malt.tracing.control.truth import truth
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import fail
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    cast,
    dtype_of,
    is_number,
    is_python,
    maximum,
    minimum,
    select,
)


@implements(np.where)
def where(condition: ArrayLike, /, *choices: ArrayLike) -> Array | tuple[Array, ...]:
    if not choices:
        return gather.nonzero_indices(condition)
    if len(choices) != 2:
        fail(ValueError, "either both or neither of x and y should be given")
    yes, no = map(operand, choices)
    dtype = result_type(yes, no)
    yes, no = (each if isinstance(each, Array) else cast(each, dtype) for each in (yes, no))
    return as_array(
        elementwise(
            lambda c, a, b: select(c, cast(a, dtype), cast(b, dtype)), operand(condition), yes, no
        )
    )


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Array | None = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
) -> Operand:
    result = operand(a)
    result = result if isinstance(result, Array) else cast(result, dtype_of(result))
    for ufunc, bound in (
        (np.maximum, min if a_min is None else a_min),
        (np.minimum, max if a_max is None else a_max),
    ):
        if bound is None:
            continue
        if (
            is_number(bound)
            and is_python(bound)
            and dtype_of(bound) == INT
            and dtype_of(result).kind in "iu"
        ):
            limits = np.iinfo(dtype_of(result))  # a bound beyond the dtype clips nothing
            if ufunc is np.maximum:
                bound = maximum(as_index(bound), int(limits.min))
            else:
                bound = minimum(as_index(bound), builtins.min(int(limits.max), 2**63 - 1))
        result = ufuncs.call(ufunc, result, bound)
    return ufuncs.call(np.positive, result, out=out) if result is a or out is not None else result


@implements(method="clip")
def _clip_method(
    a: ArrayLike, min: ArrayLike = None, max: ArrayLike = None, out: Array | None = None
) -> Operand:
    return clip(a, min, max, out)


@implements(method="conjugate")
@implements(method="conj")
def _conjugate(a: Value) -> Operand:
    if dtype_of(a).kind != "c":
        return a
    result = ufuncs.call(np.conjugate, a)
    return Scalar(result.atom, a.python) if isinstance(a, Scalar) else result


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Condition:
    a, b = as_array(a1), as_array(a2)

    def elements_agree() -> Condition:
        other = b.remap(a.sizes, [(0, axis, 1) for axis in range(b.ndim)])
        both_nan = np.isnan(a) & np.isnan(other) if equal_nan else False
        return truth(np.all((a == other) | both_nan))

    return branch(a.shape == b.shape, elements_agree, lambda: False)
