"""The built-in `sum` from Python 3.12, and `math.sumprod`, which keep the errors of rounding.

They do so until they meet an item that is not one of Python's own real numbers.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from malt.ir.dtypes import FLOAT
from malt.library.core.real_kernels import libm
from malt.library.core.registry import if_present, implements
from malt.library.python.arithmetic import Real, as_python
from malt.library.python.builtin_sequences import fold, length
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current
from malt.tracing.core.derivatives import without_derivative
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    cast,
    dtype_of,
    is_python,
    python_value,
    select,
)
from malt.tracing.values.union import split

_COMPENSATED = "f" if sys.version_info < (3, 14) else "fib"
"""The kinds of items whose errors are kept."""


class _Sum(NamedTuple):
    total: Any
    error: Any
    is_plain: Condition
    """Whether all so far have been Python's own real numbers."""


@implements(sum)
def _sum(iterable: Iterable[object], /, start: object = 0) -> Any:
    if sys.version_info < (3, 12) or current().options.fastmath:
        return fold(operator.add, iterable, start)

    def add(state: tuple[Any, ...], item: object) -> tuple[Any, ...]:
        return split(
            lambda total, item: tuple(_added(_Sum(total, *state[1:]), item)), state[0], item
        )

    total, error, _ = fold(add, iterable, (start, 0.0, True))
    return split(lambda total: _corrected(total, error), total)


def _kind(value: Any) -> str:
    return dtype_of(value).kind if is_python(value) else "other"


def _added(before: _Sum, item: Any) -> _Sum:
    total, error, is_plain = before
    if not {_kind(total), _kind(item)} <= set("fib"):
        return _Sum(call(operator.add, _corrected(total, error), item), 0.0, False)
    after = total + item
    if _kind(total) != "f" or _kind(item) not in _COMPENSATED:
        return _Sum(after, error, is_plain)
    item = item * 1.0
    lost = select(abs(total) >= abs(item), (total - after) + item, (item - after) + total)
    lost = python_value(without_derivative(lost).atom) if isinstance(lost, Scalar) else lost
    return _Sum(after, select(is_plain, error + lost, error), is_plain)


def _corrected(total: Any, error: Any) -> Any:
    if _kind(total) != "f":
        return total
    return select((error != 0) & (abs(error) < math.inf), total + error, total)


_INTEGERS, _FLOATS, _OTHERS = range(3)
"""The stretches of a `sumprod`, in their order. Any may be empty."""
_Triple = tuple[Real, Real, Real]
"""A number with three times a float's precision, from its largest part."""


class _Products(NamedTuple):
    total: Any
    floats: _Triple
    """The sum of that stretch, which joins the total when the stretch ends."""
    stretch: Size


@implements(*if_present(math, "sumprod"))
def _sumprod(p: Iterable[object], q: Iterable[object], /) -> Any:
    def add(state: tuple[Any, ...], pair: tuple[object, object]) -> tuple[Any, ...]:
        return split(lambda x, y: tuple(_with_product(_Products(*state), x, y)), *pair)

    if all(isinstance(each, list | tuple | range | Array) for each in (p, q)):
        check(length(p) == length(q), ValueError, "Inputs are not the same length")
    start = 0, (0.0, 0.0, 0.0), _INTEGERS
    return _total_of(_Products(*fold(add, call(zip, p, q, strict=True), start)))


def _with_product(before: _Products, x: Any, y: Any) -> _Products:
    def plainly(stretch: Size) -> _Products:
        total = call(operator.add, _total_of(before), call(operator.mul, x, y))
        return before._replace(total=total, stretch=stretch)

    kinds = {_kind(x), _kind(y)}
    if kinds == {"i"}:
        return plainly(select(before.stretch == _INTEGERS, _INTEGERS, _OTHERS))
    if "f" not in kinds or not kinds <= set("fib") or current().options.fastmath:
        return plainly(_OTHERS)
    floats = _fused(before.floats, x * 1.0, y * 1.0)
    return branch(
        (before.stretch != _OTHERS) & np.isfinite(floats[0]),
        lambda: before._replace(floats=floats, stretch=_FLOATS),
        lambda: plainly(_OTHERS),
    )


def _total_of(state: _Products) -> Any:
    high, middle, low = state.floats
    rounded, lost = _exact_sum(middle, high)
    return branch(
        state.stretch == _FLOATS,
        lambda: call(operator.add, state.total, low + lost + rounded),
        lambda: state.total,
    )


def _fused(total: _Triple, x: Real, y: Real) -> _Triple:
    """`total + x * y`, as in the dot product of Ogita, Rump and Oishi."""
    product = x * y
    rest = as_python(libm("fma", *(cast(each, FLOAT) for each in (x, y, -product))))
    high, carried = _exact_sum(total[0], product)
    partial, first_loss = _exact_sum(total[1], rest)
    middle, second_loss = _exact_sum(partial, carried)
    return high, middle, total[2] + first_loss + second_loss


def _exact_sum(a: Real, b: Real) -> tuple[Real, Real]:
    """The rounded sum, and what it lacks."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)
