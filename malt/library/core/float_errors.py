"""Raises `FloatingPointError` where `np.errstate` asks for that.

The processor's flags are of no use here, as LLVM moves and speculates arithmetic. So an error is
told from the values: a NaN or an infinity that was not among the operands, or a tiny result.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.library.core import limbs
from malt.library.core.broadcasting import elementwise
from malt.library.core.coercion import Operand
from malt.tracing.boundary import purity
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check, current, trusted
from malt.tracing.core.scalar import Condition, Scalar, as_scalar, cast, dtype_of, is_number
from malt.tracing.values import walk
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.wide import Wide

_WORDS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.fmod, np.divmod, np.reciprocal)
_POLES = (np.log, np.log2, np.log10, np.log1p, np.arctanh)
_POWERS = (np.power, np.float_power)
_SHRINKING = (np.multiply, np.divide, np.square, np.reciprocal, np.exp, np.exp2, np.ldexp, *_POWERS)
_EXACT: dict[np.ufunc, Callable[..., Wide]] = {
    np.add: limbs.add,
    np.subtract: limbs.subtract,
    np.multiply: limbs.multiply,
    np.negative: lambda a: limbs.subtract(Wide.of(0), a),
    np.absolute: limbs.magnitude,
}
_ARITHMETIC = frozenset(
    """array asarray astype average cumprod cumsum diff dot inner matmul mean outer prod std sum
    trace var""".split()
)
"""Functions in which NumPy raises just when a NaN or an infinity comes about."""
_CASTS = ("array", "asarray", "astype")
_SILENT = frozenset("cholesky eigh eigvalsh empty empty_like inv qr solve svd".split())


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    trace = current()
    outer, trace.raised_flags = trace.raised_flags, frozenset()
    try:
        yield
    finally:
        trace.raised_flags = outer


def _any(test: Callable[..., Any], *operands: Operand) -> Condition:
    with ignored(), trusted():
        found = elementwise(test, *operands)
        if not isinstance(found, Array):
            return as_scalar(found)
        return nests.fold(found.sizes, [np.False_], lambda i, seen: [seen | found.load(*i)])[0]


def _all(conditions: Iterator[Any]) -> Any:
    return functools.reduce(operator.and_, conditions)


def of_ufunc(
    ufunc: np.ufunc, inputs: Sequence[Operand], result: Operand, where: Operand, is_operator: bool
) -> Callable[[], None]:
    """Find a ufunc's errors now. Gives what raises them, once its output has been written."""
    trace, found = current(), dict[str, Condition]()
    is_scalar = is_operator and not any(isinstance(each, Array) for each in inputs)
    if trace.checked and getattr(np, ufunc.__name__, None) is ufunc:
        for flag in filter(trace.raised_flags.__contains__, _WORDS):
            if _may_set(flag, ufunc, dtype_of(result), is_scalar):
                found[flag] = _any(
                    lambda on, r, *x: on & _sets(flag, ufunc, r, x), where, result, *inputs
                )

    def raise_them() -> None:
        name = f"scalar {ufunc.__name__}" if is_scalar else ufunc.__name__
        for flag, is_set in found.items():
            check(
                is_set == np.False_,
                FloatingPointError,
                Verbatim(f"{_WORDS[flag]} encountered in {name}"),
            )

    return raise_them


def _may_set(flag: str, ufunc: np.ufunc, dtype: np.dtype, is_scalar: bool) -> bool:
    if dtype.kind in "fc":
        return flag != "under" or (ufunc in _SHRINKING and dtype.kind == "f")
    if dtype.kind == "b":
        return False
    return (
        ufunc in _DIVISIONS
        if flag == "divide"
        else flag == "over" and is_scalar and ufunc in _EXACT
    )


def _sets(flag: str, ufunc: np.ufunc, result: Any, inputs: Sequence[Any]) -> Any:
    if result.dtype.kind in "iu":
        if flag == "divide":
            return inputs[-1] == 0
        exact = _EXACT[ufunc](*map(Wide.of, inputs))
        return ~limbs.is_zero(limbs.subtract(exact, Wide.of(result)))
    are_finite = _all(np.isfinite(x) for x in inputs)
    inputs = [cast(x, result.dtype) if x.dtype.kind != "c" else x for x in inputs]
    if flag == "invalid":
        return np.isnan(result) & _all(~np.isnan(x) for x in inputs)
    if flag == "under":
        is_tiny = abs(result) < np.finfo(result.dtype).tiny
        return (
            is_tiny & are_finite & _all(x != 0 for x in inputs) & _is_rounded(ufunc, result, inputs)
        )
    if ufunc in _DIVISIONS or ufunc in _POWERS:
        is_pole = inputs[0 if ufunc in _POWERS else -1] == 0
    else:
        is_pole = np.bool_(ufunc in _POLES)
    return np.isinf(result) & are_finite & (is_pole == np.bool_(flag == "divide"))


def _is_rounded(ufunc: np.ufunc, result: Any, inputs: Sequence[Any]) -> Any:
    if ufunc not in (np.multiply, np.divide):
        return np.True_
    scale = result.dtype.type(2.0 ** (np.finfo(result.dtype).nmant + 2))
    return (result == 0) | (ufunc(inputs[0] * scale, inputs[1]) != result * scale)


def of_store(values: Operand, dtype: np.dtype) -> None:
    """Raise for floats that do not fit the array which they are to be stored in."""
    flags, source = current().raised_flags, dtype_of(values)
    if not flags or not current().checked or source.kind != "f":
        return
    if dtype.kind in "iu" and "invalid" in flags and isinstance(values, Array):
        is_lost = _any(lambda x: ~(abs(x) < 2.0**63), values)
        check(~is_lost, FloatingPointError, Verbatim("invalid value encountered in cast"))
    elif dtype.kind == "f" and "over" in flags and dtype.itemsize < source.itemsize:
        is_lost = _any(lambda x: np.isfinite(x) & np.isinf(cast(x, dtype)), values)
        check(~is_lost, FloatingPointError, Verbatim("overflow encountered in cast"))


def of_function(function: object, run: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function of the library, whose own steps are not NumPy's."""
    flags = current().raised_flags
    package, _, name = purity.name_of(function).rpartition(".")
    is_numpys = isinstance(function, str) or package.partition(".")[0] in ("numpy", "scipy")
    if not flags or isinstance(function, np.ufunc):
        return run(*arguments)
    if not is_numpys and package not in ("math", "cmath", "random") and function is not round:
        return run(*arguments)
    had_nan, had_infinity = _unusual(arguments) if is_numpys else (True, True)
    with ignored():
        result = run(*arguments)
    if not is_numpys or name in _SILENT or not current().checked:
        return result
    has_nan, has_infinity = _unusual(result)
    is_spoilt = has_nan & ~as_scalar(np.False_ | had_nan)
    is_infinite = has_infinity & ~as_scalar(np.False_ | had_infinity)
    if name in _CASTS and isinstance(result, Array | Scalar) and dtype_of(result).kind in "iu":
        is_spoilt = np.False_ | had_nan | had_infinity
    for flag, is_set in ("over", is_infinite), ("invalid", is_spoilt):
        if name in _ARITHMETIC and flag in flags:
            check(~is_set, FloatingPointError, f"{_WORDS[flag]} encountered in {name}")
        elif name not in _ARITHMETIC and not flags.isdisjoint([flag, "divide"]):
            cause = f"`{name}` has made a NaN or an infinity, for which NumPy may or may not raise"
            check(~is_set, CompileError, f'{cause}\ncall it under np.errstate(all="ignore")')
    return result


def _unusual(values: object) -> tuple[Any, Any]:
    """Whether any number among them is a NaN, and whether any is infinite."""
    has_nan: Any = np.False_
    has_infinity: Any = np.False_
    for leaf in walk.leaves(values):
        columns = leaf.storage.columns if isinstance(leaf, GrowableList) else ()
        for each in [leaf, *(c.narrow(0, 0, leaf.length) for c in columns)]:
            if (is_number(each) or isinstance(each, Array)) and dtype_of(each).kind in "fc":
                has_nan, has_infinity = (
                    has_nan | _any(np.isnan, each),
                    has_infinity | _any(np.isinf, each),
                )
    return has_nan, has_infinity
