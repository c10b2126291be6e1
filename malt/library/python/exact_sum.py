"""`math.fsum`, which holds the exact sum as doubles that do not overlap, smallest first."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from malt.ir.dtypes import FLOAT
from malt.library.core.algorithm import algorithm
from malt.library.core.registry import implements
from malt.library.python.arithmetic import Real, as_python
from malt.library.python.builtin_numbers import real_number
from malt.library.python.builtin_sequences import fold
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, refuse
from malt.tracing.core.derivatives import like, without_derivative
from malt.tracing.core.scalar import Scalar, Size, as_scalar, cast, select

_Sum = tuple[Size, Scalar, Scalar]
"""How many terms there are, the sum of the infinities, and that of the NaNs."""

_MOST_TERMS = 2100
"""Each term has a binary place of its own."""


@implements(math.fsum)
def _fsum(seq: Iterable[object], /) -> Real:
    if current().options.fastmath:
        refuse("`math.fsum` needs exact arithmetic", "use `sum`, or compile without fastmath")
    terms = nests.allocate([_MOST_TERMS], FLOAT)

    def add(state: tuple[_Sum, Scalar], item: object) -> tuple[_Sum, Scalar]:
        """The plain sum carries the derivatives, since the exact one drops terms that are 0."""
        (exact, plain), x = state, cast(real_number(item), FLOAT)
        return _add(terms, *exact, as_scalar(without_derivative(x))), plain + x

    zero = np.float64(0)
    (count, infinities, nans), plain = fold(add, seq, ((0, zero, zero), zero))
    check(infinities == infinities, ValueError, "-inf + inf in fsum")
    return as_python(like(as_scalar(_rounded(terms, count) + infinities + nans), as_scalar(plain)))


def _two_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and exactly what rounding has lost."""
    is_first = abs(a) >= abs(b)
    large, small = select(is_first, a, b), select(is_first, b, a)
    return a + b, small - (a + b - large)


@algorithm
def _add(terms: Array, count: Size, infinities: Scalar, nans: Scalar, x: Scalar) -> _Sum:
    kept = 0
    if np.isinf(x):
        infinities += x
    elif np.isnan(x):
        nans += x
    else:
        for i in range(count):
            x, lost = _two_sum(x, terms[i])
            if lost != 0:
                terms[kept] = lost
                kept += 1
        check(np.isfinite(x), OverflowError, "intermediate overflow in fsum")
        if x != 0:
            terms[kept] = x
            kept += 1
    return kept, infinities, nans


@algorithm
def _rounded(terms: Array, count: Size) -> Scalar:
    total: Any = np.float64(0)
    lost = total
    while count > 0 and lost == 0:
        count -= 1
        total, lost = _two_sum(total, terms[count])
    # What looked like a tie is none if the smaller terms lean the same way.
    if count > 0 and (lost < 0) == (terms[count - 1] < 0) and total + 2 * lost - total == 2 * lost:
        total += 2 * lost
    return total
