"""The built-in `sum`, which from Python 3.12 adds the rounding errors of floats at the end.

It does so until it meets an item that is not one of Python's own real numbers.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from malt.library.core.registry import implements
from malt.library.python.builtin_sequences import fold
from malt.tracing.control.calls import call
from malt.tracing.core.context import current
from malt.tracing.core.derivatives import without_derivative
from malt.tracing.core.scalar import Condition, Scalar, dtype_of, is_python, python_value, select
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
