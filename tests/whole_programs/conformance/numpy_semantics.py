"""Values and dtypes that follow NumPy 2 and Python rules."""

import math

import numpy as np
from oracle import ROUNDING

from .case import Case


def double_precision_default(x, n):
    """New arrays are float64 or int64, and int / int is float64."""
    tiny = np.ones(3) + x
    return (tiny - 1.0) * 2.0**40, np.arange(3) + n * 2**33, np.arange(3) / n


def weak_python_scalars(a, s):
    """Python scalars adopt the array dtype; NumPy scalars promote it."""
    return a * 2, a * s, a * np.float64(s), a + np.int64(1), a.sum()


def floor_div_and_mod(a, b):
    """// rounds down and % takes the sign of the divisor; fmod does not."""
    return a // b, a % b, np.fmod(a, b)


def fixed_width_wrap(a, k):
    """Integer array arithmetic wraps at its own width while sum widens."""
    return a * k + a, -a, np.abs(a), a.sum()


def nan_ordering(x):
    """NaN wins max, argmax and argmin, sorts last, and is skipped by fmax."""
    return x.max(), np.argmax(x), np.argmin(x), np.sort(x), np.maximum(x, 0.0), np.fmax(x, 0.0)


def layout_does_not_matter(m):
    """Results follow logical order whatever the strides of the input are."""
    weights = np.arange(1.0, m.size + 1.0)
    return m.ravel() @ weights, m.reshape(2, -1) + 0.0, m[1, 2], np.cumsum(m, axis=0)


def read_only_input(a, i):
    """A read-only or broadcast input may be read, and its copy may be written."""
    b = a.copy()
    b[i] = -1.0
    return b + a


def zero_d_and_empty(s, e):
    """0-d arrays act as scalars and empty reductions give their identities."""
    if s > 0:
        s = s * 2.0
    return s + e.sum(), e.prod(), np.all(e > 0), np.any(e > 0), e * s


def escape_time(c, limit):
    """Complex scalars carry round a loop with abs, conjugate, real and imag."""
    z = 0j
    n = 0
    while n < limit and abs(z) < 2.0:
        z = z * z + c
        n += 1
    return n, z.conjugate(), z.real - z.imag


def math_module(x, y):
    """math functions take run-time scalars; floor and ceil return integers."""
    r = math.hypot(x, y)
    angle = math.atan2(y, x)
    return (
        math.floor(x),
        math.ceil(y),
        math.sqrt(r) * math.cos(angle),
        math.log1p(r) + math.exp(-r),
        math.isnan(r),
    )


def scalar_builtins(a, v):
    """round goes to even on ties, int truncates, and builtins accept arrays."""
    return round(v), int(v), float(len(a)), abs(v), min(a), max(v, a[0], 0.25), sum(a)


def stores_cast_to_target(counts, flags, v):
    """Stores cast to the dtype of the target; bool + bool is logical or."""
    counts[0] = v
    counts[1:] = counts[1:] * v
    flags[0] = v
    return flags + flags, flags.sum(), counts.astype(np.float32) / 4


def _frozen(a):
    """Mark an array read-only."""
    a.flags.writeable = False
    return a


CASES = [
    Case(double_precision_default, [lambda: (2.0**-40, 3), lambda: (-(2.0**-45), -7)]),
    Case(
        weak_python_scalars,
        [
            lambda: (np.array([1.5, 2.25], dtype=np.float32), 0.5),
            lambda: (np.array([3, 100], dtype=np.uint8), 0.5),
            lambda: (np.array([3, -4], dtype=np.int32), 3),
        ],
    ),
    Case(
        floor_div_and_mod,
        [
            lambda: (np.array([7, -7, 7, -7, 0]), np.array([2, 2, -2, -2, -5])),
            lambda: (np.array([7.5, -7.5, 7.5, -0.25, 2.0]), np.array([2.0, 2.0, -2.0, 1.0, 0.4])),
            lambda: (-11, 4),
        ],
    ),
    Case(
        fixed_width_wrap,
        [
            lambda: (np.array([100, -128, 127], dtype=np.int8), 2),
            lambda: (np.array([200, 0, 255], dtype=np.uint8), 3),
            lambda: (np.array([2**62, -5, 7], dtype=np.int64), 4),
        ],
    ),
    Case(
        nan_ordering,
        [
            lambda: (np.array([1.0, np.nan, 9.0, -3.0, np.nan]),),
            lambda: (np.array([4.0, -np.inf, 4.0, -1.0, 2.0]),),
            lambda: (np.array([4.0, 5.0, np.inf, -1.0, np.nan]),),
        ],
    ),
    Case(
        layout_does_not_matter,
        [
            lambda: (np.arange(12.0).reshape(3, 4),),
            lambda: (np.asfortranarray(np.arange(12.0).reshape(3, 4)),),
            lambda: (np.arange(48.0).reshape(6, 8)[::-2, 1::2],),
        ],
    ),
    Case(
        read_only_input,
        [
            lambda: (_frozen(np.array([1.0, 2.0, 3.0])), 1),
            lambda: (np.broadcast_to(np.float64(2.5), (3,)), -1),
        ],
    ),
    Case(
        zero_d_and_empty,
        [
            lambda: (np.array(1.5), np.zeros(0)),
            lambda: (np.array(-1.5), np.zeros((2, 0))),
            lambda: (np.float64(2.0), np.array([3.0, -1.0])),
        ],
    ),
    Case(
        escape_time,
        [lambda: (0.4 + 0.5j, 50), lambda: (-0.1 + 0.2j, 25), lambda: (1j, 0)],
        rtol=ROUNDING,
    ),
    Case(math_module, [lambda: (2.7, 1.2), lambda: (-2.7, -0.4)], rtol=ROUNDING),
    Case(
        scalar_builtins,
        [
            lambda: (np.array([1.0, -2.0, 4.0]), 2.5),
            lambda: (np.array([1.0, -2.0, 4.0]), -3.5),
            lambda: (np.array([-1.0, -2.0, 4.0]), -0.75),
        ],
    ),
    Case(
        stores_cast_to_target,
        [
            lambda: (np.array([9, 3, -3]), np.array([False, True, False]), -1.75),
            lambda: (np.array([9, 3, -3], dtype=np.int16), np.array([True, True, False]), 0.0),
        ],
    ),
]
