"""Division of an integer array by one number, as products with its reciprocal, which vectorise."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.tracing.core.context import current, trusted
from malt.tracing.core.scalar import Scalar, apply, cast, known, select

OUTPUTS: dict[np.ufunc, tuple[int, ...]] = {
    np.floor_divide: (0,),
    np.remainder: (1,),
    np.divmod: (0, 1),
}
"""Which of the quotient and the remainder each ufunc gives."""


def is_worthwhile(divisor: Scalar) -> bool:
    """A power of two is only a shift, and a build may have no vectors."""
    if divisor.dtype.kind not in "iu" or current().options.standalone:
        return False
    value = known(divisor)
    return isinstance(value, Scalar) or int(value) & (int(value) - 1) != 0


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the product of two unsigned integers."""
    bits = 8 * a.dtype.itemsize
    if bits < 64:
        wide = np.dtype(f"u{2 * a.dtype.itemsize}")
        return cast((cast(a, wide) * cast(b, wide)) >> bits, a.dtype)
    # Leaving out the lowest partial product, and the carries, makes this up to 2 too small.
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    return a_high * b_high + ((a_high * b_low) >> 32) + ((a_low * b_high) >> 32)


def _unsigned_divider(divisor: Scalar) -> Callable[[Scalar], Scalar]:
    dtype = divisor.dtype
    if dtype.itemsize < 8 and not isinstance(known(divisor), Scalar):
        return lambda n: apply(p.div, n, divisor)  # LLVM knows how
    reciprocal = apply(p.div, cast(np.iinfo(dtype).max, dtype), divisor)

    def divide(n: Scalar) -> Scalar:
        quotient = _high_product(n, reciprocal)  # the reciprocal's rounding loses up to 1 more
        rest = n - quotient * divisor
        for _ in range(3 if dtype.itemsize == 8 else 1):
            quotient, rest = (
                select(rest >= divisor, quotient + 1, quotient),
                select(rest >= divisor, rest - divisor, rest),
            )
        return quotient

    return divide


def divider(divisor: Scalar) -> Callable[[Scalar], tuple[Scalar, Scalar]]:
    """`np.divmod` by this number. Both results are 0 if it is, and `MIN // -1` wraps."""
    dtype, unsigned = divisor.dtype, np.dtype(f"u{divisor.dtype.itemsize}")
    with trusted():
        divide = _unsigned_divider(cast(select(divisor == 0, 1, abs(divisor)), unsigned))

    def both(element: Scalar) -> tuple[Scalar, Scalar]:
        a = cast(element, dtype)
        if dtype.kind == "u":
            quotient = divide(a)
        else:  # a negative quotient is ~((|a| - 1) // |divisor|)
            sign = -cast(select(divisor < 0, a > 0, a < 0), dtype)
            size = select(divisor < 0, -a, a) ^ sign
            quotient = cast(divide(cast(size, unsigned)), dtype) ^ sign
        zero = cast(0, dtype)
        rest = a - quotient * divisor
        return select(divisor == 0, zero, quotient), select(divisor == 0, zero, rest)

    return both
