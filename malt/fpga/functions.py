"""Exponentials, logarithms, `tanh`, `sin` and `cos` of a float32, as logic.

Each reduces its argument in fixed point, and then evaluates a cubic from a table. Near a zero of
the function the table holds `f(x) / x`, which keeps the relative error small.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from malt.fpga import floats
from malt.fpga.bits import FALSE, Bits, choose, constant, join, magnitude, padded, select
from malt.fpga.floats import Float

_PLACES = 28
"""The binary places of a table's argument and of its value."""
_PIECE = 4
"""A cubic covers an interval of 2**-_PIECE."""
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561
"""To 256 binary places."""

Curve = Callable[[np.ndarray], np.ndarray]


def _bits_of(value: float) -> int:
    return int(np.float32(value).view(np.uint32))


@functools.cache
def _cubics(curve: Curve, end: float) -> list[list[int]]:
    """For each power from the highest, its coefficient in each interval, which is taken as 0..1."""
    rows = []
    for piece in range(math.ceil(end * 2**_PIECE)):
        fitted = Chebyshev.interpolate(lambda t: curve((piece + t) / 2**_PIECE), 3, domain=[0, 1])
        found = fitted.convert(kind=Polynomial).coef
        rows.append(np.pad(found, (0, 4 - len(found))))
    return [[round(each * 2**_PLACES) for each in column] for column in np.transpose(rows)[::-1]]


def _tabulated(curve: Curve, end: float, x: Bits) -> Bits:
    """A positive curve that stays below 4, at an `x` from 0 to `end`."""
    piece, offset = x[_PLACES - _PIECE :], x[: _PLACES - _PIECE]
    total = None
    for column in _cubics(curve, end):
        width = max(map(abs, column)).bit_length() + 2
        term = choose(piece, [constant(each, width) for each in column])
        if total is not None:
            factor = offset[-min(total.width, offset.width) :]
            carried = total.times(join(FALSE, factor), is_signed=True)[factor.width :]
            width = max(width, carried.width)
            term = term.resized(width, True) + carried.resized(width, True)
        total = term
    assert total is not None
    return total.resized(_PLACES + 2)


def _fixed(x: Float, width: int) -> Bits:
    size = x.scaled(_PLACES, width)
    return select(x.sign, -size, size)


def _product(sign: Bits, exponent: Bits, significand: Bits, factor: Bits) -> Bits:
    """With a factor from a table."""
    return floats.rounded(sign, exponent - _PLACES, significand.times(factor), 32, False)


def _unless_tiny(a: Bits, result: Bits) -> Bits:
    """For a function that starts as `x`."""
    return select(a[:-1].below(_bits_of(2**-26)), a, result)


def _power(a: Bits, doublings: float) -> Bits:
    """`2 ** (a * doublings)`."""
    x = Float(a)
    scale = constant(round(doublings * 2**36), 39)
    power = _fixed(x, _PLACES + 9).times(scale, is_signed=True)[36:]
    significand = _tabulated(np.exp2, 1, power[:_PLACES])
    result = floats.rounded(FALSE, power[_PLACES:] - _PLACES, significand, 32)
    is_far = ~x.size.below(_bits_of(256))
    return floats.special(select(is_far, 0, result), x.is_nan, is_far & ~x.sign, FALSE)


def exp(a: Bits) -> Bits:
    return _power(a, math.log2(math.e))


def exp2(a: Bits) -> Bits:
    return _power(a, 1)


def _expm1_slope(x: np.ndarray) -> np.ndarray:
    return np.expm1(x - 1) / (x - 1)


def expm1(a: Bits) -> Bits:
    x = Float(a)
    slope = _tabulated(_expm1_slope, 2, _fixed(x, _PLACES + 1) + (1 << _PLACES))
    near = _unless_tiny(a, _product(x.sign, x.exponent, x.significand, slope))
    far = floats.add(exp(a), constant(_bits_of(-1), 32))
    return select(x.size.below(_bits_of(1)), near, far)


def _log1p_slope(x: np.ndarray) -> np.ndarray:
    return np.log1p(x - 0.5) / (x - 0.5)


@functools.cache
def _log_slope(base: float) -> Curve:
    return lambda x: np.log1p(x - 0.25) / (x - 0.25) / math.log(base)


def log(a: Bits, base: float = math.e) -> Bits:
    x = Float(a)
    exponent, significand = x.normalised()
    # a = 2**doublings * (1 + excess), with the excess from -1/4 to 1/2, to 24 places
    is_high = significand[-2]
    doublings = exponent + 23 + is_high.resized(exponent.width)
    excess = select(is_high, join(FALSE, significand), padded(significand, 1)) - (1 << 24)
    slope = _tabulated(_log_slope(base), 0.75, padded(excess + (1 << 22), _PLACES - 24))
    places, width = 24 + _PLACES, 33 + _PLACES
    step = constant(round(math.log(2, base) * 2**32), 34)
    total = padded(doublings.times(step, True), places - 32).resized(width, True)
    total += excess.times(join(FALSE, slope), True).resized(width, True)
    result = floats.rounded(total[-1], constant(-places, 9), magnitude(total), 32, False)
    is_nan = x.is_nan | (x.sign & ~x.is_zero)
    return floats.special(result, is_nan, x.is_zero | x.is_infinite, x.is_zero)


def log1p(a: Bits) -> Bits:
    x = Float(a)
    slope = _tabulated(_log1p_slope, 1.5, _fixed(x, _PLACES + 1) + (1 << _PLACES - 1))
    near = _unless_tiny(a, _product(x.sign, x.exponent, x.significand, slope))
    far = log(floats.add(a, constant(_bits_of(1), 32)))
    reach = select(x.sign, constant(_bits_of(0.4), 31), _bits_of(1))
    return select(x.size.below(reach), near, far)


def _tanh_or_slope(x: np.ndarray) -> np.ndarray:
    return np.tanh(x) / np.where(x < 1, x, 1)


def tanh(a: Bits) -> Bits:
    x, flat = Float(a), 9.0  # from there on, it is 1 to within an ULP
    is_near = x.size.below(_bits_of(1))
    found = _tabulated(_tanh_or_slope, flat, x.scaled(_PLACES, _PLACES + 4))
    exponent, factor = select(is_near, x.exponent, -23), select(is_near, x.significand, 1 << 23)
    result = _unless_tiny(a, _product(x.sign, exponent, factor, found))
    beyond = select(x.is_nan, a, join(x.sign, constant(_bits_of(1), 31)))
    return select(x.size.below(_bits_of(flat)), result, beyond)


def _sine_slope(turn: np.ndarray) -> np.ndarray:
    return np.sin(turn * np.pi / 2) / turn


def _sine(a: Bits, quarters: int, sign: Bits) -> Bits:
    """The sine of `abs(a)` and so many quarter turns, negated by the sign.

    Only some digits of 2/pi bear on the product's fraction, and the exponent says which.
    """
    x, places = Float(a), 88
    digits = constant(_TWO_OVER_PI, 256) >> -x.exponent + (256 - places)
    turns = digits[: places + 2] * x.significand.resized(places + 2) + (quarters << places)
    turn = select(turns[places], ~turns[24:places], turns[24:places])
    zeros = turn.leading_zeros()
    exponent = -zeros.resized(x.exponent.width) - _PLACES
    slope = _tabulated(_sine_slope, 1, turn[-_PLACES:])
    result = _product(sign ^ turns[-1], exponent, (turn << zeros)[-_PLACES:], slope)
    return select(x.is_nan | x.is_infinite, floats.nan(32), result)


def sin(a: Bits) -> Bits:
    return _unless_tiny(a, _sine(a, 0, a[-1]))


def cos(a: Bits) -> Bits:
    return _sine(a, 1, FALSE)


FUNCTIONS: dict[str, Callable[[Bits], Bits]] = {
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": log,
    "log2": functools.partial(log, base=2),
    "log10": functools.partial(log, base=10),
    "log1p": log1p,
    "tanh": tanh,
    "sin": sin,
    "cos": cos,
}
"""By their names in C."""
