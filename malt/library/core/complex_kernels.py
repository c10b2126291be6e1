"""What NumPy's ufuncs do to one complex element, in terms of its two parts."""

from __future__ import annotations

import functools
import math

import numpy as np

from malt.library.core import real_kernels
from malt.library.core.real_kernels import Kernel, libm, repeated_product
from malt.library.core.scalar_math import (
    arcsin,
    arcsinh,
    arctan2,
    arctanh,
    cos,
    cosh,
    exp,
    expm1,
    hypot,
    isfinite,
    isinf,
    log,
    log1p,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from malt.tracing.core.scalar import NumberLike, Scalar, cast, known, make_complex, parts, select

KERNELS: dict[str, Kernel] = {
    name: real_kernels.KERNELS[name]
    for name in "positive logical_and logical_or logical_xor logical_not".split()
}
kernel = functools.partial(real_kernels.kernel, table=KERNELS)


def _by_parts(function: np.ufunc) -> Kernel:
    return lambda *zs: make_complex(*(function(*same) for same in zip(*map(parts, zs))))


def _either_part(test: np.ufunc) -> Kernel:
    return lambda z: test(z.real) | test(z.imag)


def _times_i(z: Scalar) -> Scalar:
    return make_complex(-z.imag, z.real)


def _over_i(z: Scalar) -> Scalar:
    return make_complex(z.imag, -z.real)


def _precedes(a: Scalar, b: Scalar, or_equal: bool = False) -> Scalar:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    second = a.imag <= b.imag if or_equal else a.imag < b.imag
    ordered = (a.imag == a.imag) & (b.imag == b.imag)
    return ((a.real < b.real) & ordered) | ((a.real == b.real) & second)


KERNELS.update(
    add=_by_parts(np.add),
    subtract=_by_parts(np.subtract),
    negative=_by_parts(np.negative),
    rint=_by_parts(np.rint),
    isnan=_either_part(np.isnan),
    isinf=_either_part(np.isinf),
    isfinite=lambda z: isfinite(z.real) & isfinite(z.imag),
    conjugate=lambda z: make_complex(z.real, -z.imag),
    absolute=lambda z: hypot(*parts(z)),
    square=lambda z: z * z,
    reciprocal=lambda z: 1 / z,
    equal=lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    not_equal=lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    less=_precedes,
    less_equal=lambda a, b: _precedes(a, b, True),
    greater=lambda a, b: _precedes(b, a),
    greater_equal=lambda a, b: _precedes(b, a, True),
    maximum=lambda a, b: select(np.isnan(a) | (a >= b), a, b),
    minimum=lambda a, b: select(np.isnan(a) | (a <= b), a, b),
    fmax=lambda a, b: select(np.isnan(b) | (a >= b), a, b),
    fmin=lambda a, b: select(np.isnan(b) | (a <= b), a, b),
    exp2=lambda z: exp(_scaled(z, math.log(2))),
    log2=lambda z: _scaled(log(z), math.log2(math.e)),
    log10=lambda z: _scaled(log(z), math.log10(math.e)),
    log1p=lambda z: log(make_complex(z.real + 1, z.imag)),
    sin=lambda z: _over_i(sinh(_times_i(z))),
    cos=lambda z: cosh(_times_i(z)),
    tan=lambda z: _over_i(tanh(_times_i(z))),
    arcsinh=lambda z: _times_i(arcsin(_over_i(z))),
    arctan=lambda z: _over_i(arctanh(_times_i(z))),
)


def _scaled(z: Scalar, factor: float) -> Scalar:
    return make_complex(z.real * factor, z.imag * factor)


def _product(a: Scalar, b: Scalar) -> Scalar:
    """A product that stays zero when `b` is zero and `a` has overflowed."""
    return select(b == 0, b, a * b)


def _unless_irrelevant(angle: Scalar, is_irrelevant: Scalar) -> NumberLike:
    """Zero for an angle that is not finite, where every angle has the same limit."""
    return select(is_irrelevant & ~isfinite(angle), 0, angle)


@kernel("multiply")
def _multiply(x: Scalar, y: Scalar) -> Scalar:
    (a, b), (c, d) = parts(x), parts(y)
    return make_complex(a * c - b * d, a * d + b * c)


@kernel("divide")
def _divide(x: Scalar, y: Scalar) -> Scalar:
    """Smith's method: divide through by the larger part of the divisor."""
    (a, b), (c, d) = parts(x), parts(y)
    wide = abs(c) >= abs(d)
    large, small = select(wide, c, d), select(wide, d, c)
    ratio = small / large
    divisor = select(y == 0, 0, large + small * ratio)
    real = select(wide, a + b * ratio, a * ratio + b)
    imag = select(wide, b - a * ratio, b * ratio - a)
    return make_complex(select(y == 0, a, real) / divisor, select(y == 0, b, imag) / divisor)


@kernel("sign")
def _sign(z: Scalar) -> NumberLike:
    size = abs(z)
    x, y = parts(z)
    zero = cast(0, x.dtype)
    along_axis = make_complex(*(select(isinf(part), sign(part), zero) for part in (x, y)))
    direction = select(isinf(x) ^ isinf(y), along_axis, make_complex(x / size, y / size))
    return select(size == 0, 0, direction)


@kernel("exp")
def _exp(z: Scalar) -> Scalar:
    size, angle = exp(z.real), _unless_irrelevant(z.imag, z.real == -math.inf)
    return make_complex(size * cos(angle), _product(size, sin(angle)))


@kernel("expm1")
def _expm1(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    return make_complex(expm1(x) * cos(y) - 2 * sin(y / 2) ** 2, exp(x) * sin(y))


@kernel("log")
def _log(z: Scalar) -> Scalar:
    return make_complex(log(abs(z)), arctan2(z.imag, z.real))


@kernel("sqrt")
def _sqrt(z: Scalar) -> Scalar:
    x, y = parts(z)
    large = sqrt(abs(x) / 2 + abs(z) / 2)
    small = select(large == 0, cast(0, x.dtype), abs(y) / (2 * large))
    infinite = abs(y) == math.inf
    real = select(infinite, cast(math.inf, x.dtype), select(x >= 0, large, small))
    return make_complex(
        real, select(infinite, y, libm("copysign", select(x >= 0, small, large), y))
    )


@kernel("power", "float_power")
def _power(base: Scalar, exponent: Scalar) -> NumberLike:
    value = known(exponent)
    if not isinstance(value, Scalar) and value.imag == 0 and abs(value.real) in range(1, 100):
        product = repeated_product(base, int(abs(value.real)))
        return product if value.real > 0 else 1 / product
    at_zero = select(exponent.real > 0, 0, cast(complex(math.nan, math.nan), base.dtype))
    return select(exponent == 0, 1, select(base == 0, at_zero, exp(exponent * log(base))))


@kernel("sinh")
def _sinh(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    return make_complex(sinh(x) * cos(y), _product(cosh(x), sin(y)))


@kernel("cosh")
def _cosh(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    return make_complex(cosh(x) * cos(y), _product(sinh(x), sin(y)))


@kernel("tanh")
def _tanh(z: Scalar) -> Scalar:
    t, u = tanh(z.real), tan(_unless_irrelevant(z.imag, isinf(z.real)))
    divisor = 1 + (t * u) ** 2
    return make_complex(t * (1 + u * u) / divisor, u / cosh(z.real) ** 2 / divisor)


def _roots(z: Scalar) -> tuple[Scalar, Scalar]:
    """The square roots of `1 - z` and `1 + z`, with the signs of zero that pick the branch."""
    return sqrt(make_complex(1 - z.real, -z.imag)), sqrt(make_complex(1 + z.real, z.imag))


@kernel("arcsin")
def _arcsin(z: Scalar) -> Scalar:
    m, n = _roots(z)
    real = arctan2(z.real, m.real * n.real - m.imag * n.imag)
    limit = make_complex(arctan2(z.real, abs(z.imag)), libm("copysign", math.inf, z.imag))
    finite = make_complex(real, arcsinh(m.real * n.imag - m.imag * n.real))
    return select(isinf(z), limit, finite)


@kernel("arccos")
def _arccos(z: Scalar) -> Scalar:
    m, n = _roots(z)
    limit = make_complex(arctan2(abs(z.imag), z.real), -libm("copysign", math.inf, z.imag))
    imag = arcsinh(n.real * m.imag - n.imag * m.real)
    return select(isinf(z), limit, make_complex(2 * arctan2(m.real, n.real), imag))


@kernel("arccosh")
def _arccosh(z: Scalar) -> Scalar:
    angle = _arccos(z)
    return make_complex(abs(angle.imag), libm("copysign", angle.real, z.imag))


@kernel("arctanh")
def _arctanh(z: Scalar) -> Scalar:
    x, y = abs(z.real), z.imag
    distance = hypot(1 - x, y)
    ratio = select(distance == math.inf, 0, 4 * (x / distance) / distance)
    real = select(ratio == math.inf, (math.log(2) - log(distance)) / 2, log1p(ratio) / 4)
    imag = arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    imag = select(isinf(y), libm("copysign", math.pi / 2, y), imag)
    return make_complex(libm("copysign", real, z.real), imag)
