"""Calls of NumPy's ufuncs: dtypes as NumPy resolves them, broadcasting, `out` and `where`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malt.ir.dtypes import BOOL, FLOAT, INT
from malt.library.core import complex_kernels, float_errors, masked, real_kernels, slopes
from malt.library.core.broadcasting import assign, broadcast_to, elementwise, require_writeable
from malt.library.core.coercion import ArrayLike, Operand, as_dtype, operand, weak_cast
from malt.library.core.real_kernels import Kernel
from malt.library.core.registry import implements
from malt.library.numpy.maths import division
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, current, fail, refuse
from malt.tracing.core.derivatives import with_slopes
from malt.tracing.core.scalar import (
    PYTHON_TYPES,
    NumberLike,
    Scalar,
    as_scalar,
    cast,
    dtype_of,
    is_python,
    select,
)

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_Given = np.dtype | type | None
"""An operand's dtype, the type of a Python number that adapts, or None for a new output."""
_KERNELS: dict[np.ufunc, tuple[Kernel, Kernel | None]] = {}


@functools.lru_cache(maxsize=4096)
def _resolve(
    ufunc: np.ufunc, given: tuple[_Given, ...], dtype: np.dtype | None, casting: Any
) -> tuple[np.dtype, ...]:
    if dtype is None:
        return ufunc.resolve_dtypes(given, casting=casting)
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return ufunc.resolve_dtypes(given, signature=signature, casting=casting)


def resolve(
    ufunc: np.ufunc,
    inputs: Sequence[Operand],
    outputs: Sequence[Array | None] = (),
    dtype: np.dtype | None = None,
    casting: str = "same_kind",
) -> tuple[np.dtype, ...]:
    """The dtypes of the loop that NumPy would run: the inputs', then the outputs'."""
    weak = not all(map(is_python, inputs))
    given: list[_Given] = [
        PYTHON_TYPES[dtype_of(x)] if weak and is_python(x) and dtype_of(x) != BOOL else dtype_of(x)
        for x in inputs
    ]
    given += [None if out is None else out.dtype for out in outputs or [None] * ufunc.nout]
    try:
        return _resolve(ufunc, tuple(given), dtype, casting)
    except TypeError as error:
        fail(TypeError, str(error))


def element_function(
    ufunc: np.ufunc, dtypes: Sequence[np.dtype], output: int = 0
) -> Callable[..., Scalar]:
    """One output of the ufunc, from one element of each input."""
    real, complex_ = _KERNELS[ufunc]
    kernel = complex_ if any(dtype.kind == "c" for dtype in dtypes[: ufunc.nin]) else real
    if kernel is None or (_HALF in dtypes and ufunc in (np.nextafter, np.spacing)):
        refuse(f"`{ufunc.__name__}` is not supported for `{dtypes[0]}`")

    slope = (slopes.COMPOSITE if kernel is real else slopes.HOLOMORPHIC).get(ufunc.__name__)

    def evaluate(inputs: Sequence[Scalar]) -> NumberLike:
        result = kernel(*inputs)
        return result[output] if isinstance(result, tuple) else result

    def function(*elements: NumberLike) -> Scalar:
        inputs = [cast(x, dtype) for x, dtype in zip(elements, dtypes)]
        inputs = [cast(x, _SINGLE) if x.dtype == _HALF else x for x in inputs]
        compute = functools.partial(evaluate, inputs)
        result = with_slopes(compute, inputs, slope, ufunc.__name__) if slope else compute()
        return cast(result, dtypes[ufunc.nin + output])

    return function


def compute(
    ufunc: np.ufunc, inputs: Sequence[Operand], dtypes: Sequence[np.dtype]
) -> list[Operand]:
    """Each output of a ufunc, as a new array or a scalar."""
    if ufunc.__name__ in real_kernels.COMPARISONS:
        inputs, dtypes = _exact_comparison(inputs, dtypes)
    values: list[Value] = [
        x if isinstance(x, Array) else weak_cast(x, dtype) for x, dtype in zip(inputs, dtypes)
    ]
    if ufunc is np.power and dtypes[1].kind == "i" and current().checked:
        check(
            ~_any_negative(values[1]),
            ValueError,
            "Integers to negative integer powers are not allowed.",
        )
    if ufunc in division.OUTPUTS and isinstance(values[0], Array) and _is_one_divisor(values[1]):
        divide = division.divider(as_scalar(values[1]))
        return [
            elementwise(lambda x, n=n: divide(x)[n], values[0]) for n in division.OUTPUTS[ufunc]
        ]
    results = [elementwise(element_function(ufunc, dtypes, n), *values) for n in range(ufunc.nout)]
    if ufunc.nout == 1 and dtypes[-1] == BOOL:
        masked.note_formula(results[0], (ufunc, *dtypes), values)
    return results


def _is_one_divisor(value: Value) -> bool:
    return isinstance(value, Scalar) and division.is_worthwhile(value)


def _any_negative(values: Value) -> Scalar:
    if not isinstance(values, Array):
        return values < 0
    (found,) = nests.fold(values.sizes, [np.False_], lambda i, seen: [seen | (values.load(*i) < 0)])
    return found


def _exact_comparison(
    inputs: Sequence[Operand], dtypes: Sequence[np.dtype]
) -> tuple[Sequence[Operand], Sequence[np.dtype]]:
    """A Python integer is compared by its value, even if the other side's dtype cannot hold it."""
    for position, value in enumerate(inputs):
        dtype = dtypes[position]
        if is_python(value) and dtype_of(value) == INT and dtype.kind in "iu":
            if isinstance(value, int) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                continue
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                inputs = list(inputs)
                inputs[position] = np.inf if value > 0 else -np.inf
                return inputs, (FLOAT, FLOAT, BOOL)
            wide = [dtype if dtype == np.uint64 else INT] * 2
            wide[position] = INT
            return inputs, (*wide, BOOL)
    return inputs, dtypes


def call(
    ufunc: np.ufunc,
    *args: Any,
    out: Array | tuple[Array | None, ...] | None = None,
    where: ArrayLike = True,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
    _is_operator: bool = False,
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        fail(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} inputs, but {len(args)} were given")
    inputs = [operand(value) for value in args[: ufunc.nin]]
    outputs = list(args[ufunc.nin :])
    if out is not None:
        outputs += out if isinstance(out, tuple) else [out]
    outputs += [None] * (ufunc.nout - len(outputs))
    for target in outputs:
        if target is not None:
            require_writeable(target)
    results = compute(ufunc, inputs, resolve(ufunc, inputs, outputs, as_dtype(dtype), casting))
    mask = operand(where)
    if dtype_of(mask) != BOOL:
        fail(TypeError, "the `where` of a ufunc must be boolean")
    raise_errors = float_errors.of_ufunc(ufunc, inputs, results[0], mask, _is_operator)
    for position, (target, result) in enumerate(zip(outputs, results)):
        if target is None:
            if mask is not True:  # the other elements are not set
                results[position] = elementwise(
                    lambda chosen, new: select(chosen, new, 0), mask, result
                )
            continue
        if mask is not True:
            result = elementwise(
                lambda chosen, new, old: select(chosen, cast(new, old.dtype), old),
                mask,
                result,
                target,
            )
        if isinstance(result, Array):
            message = "operands of shape {} do not broadcast to the output's shape {}"
            result = broadcast_to(result, target.sizes, message)
        assign(target, result)
        results[position] = target
    raise_errors()
    return results[0] if ufunc.nout == 1 else tuple(results)


def register(ufunc: np.ufunc, real: Kernel, complex_: Kernel | None = None) -> None:
    """Support a ufunc, given what it does to real elements and to complex ones."""
    _KERNELS[ufunc] = (real, complex_)
    implements(ufunc)(functools.partial(call, ufunc))


def supported() -> list[np.ufunc]:
    return list(_KERNELS)


for _name, _kernel in real_kernels.KERNELS.items():
    register(getattr(np, _name), _kernel, complex_kernels.KERNELS.get(_name))
