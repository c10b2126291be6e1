"""Python's own numbers, `math` and `cmath`: the same values, types and exceptions."""

import cmath
import itertools
import math
import operator

import pytest
from oracle import refusal

import malt

INTS = [0, 1, -1, 2, 3, -7, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
SMALL = [0, 1, -1, 2, 5, -7, 20, 21, 62, 64, 70]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -3.0, 2.675, 800.0, 2.0**53, 2.0**63, 1e308, 5e-324]
FLOATS += [math.inf, -math.inf, math.nan]
COMPLEXES = [0j, 1 + 0j, -1 + 0j, 1j, 0.5 - 2j, -3 + 0.25j, 2 + 0j]


def outcome(function, args):
    """The result, or the type of the exception; with integers held to 64 bits."""
    try:
        result = function(*args)
    except (ArithmeticError, ValueError, TypeError, malt.CompileError) as error:
        return type(error)
    items = result if isinstance(result, tuple) else (result,)
    too_wide = any(type(n) is int and not -(2**63) <= n < 2**63 for n in items)
    return OverflowError if too_wide else result


def agree(got, want, tolerance):
    if type(got) is not type(want):
        return False
    if isinstance(want, tuple):
        return all(agree(*pair, tolerance) for pair in zip(got, want, strict=True))
    if isinstance(want, complex):
        return cmath.isclose(got, want, rel_tol=1e-13) or repr(got) == repr(want)
    is_close = isinstance(want, float) and want and math.isclose(got, want, rel_tol=tolerance)
    return is_close or repr(got) == repr(want)


def faults(function, *pools, tolerance=0.0, is_refused=lambda *args: False):
    compiled = malt.compile(lambda *args: function(*args))
    found = []
    for args in itertools.product(*pools):
        want = malt.CompileError if is_refused(*args) else outcome(function, args)
        assert want is not TypeError or complex in map(type, args), "the test itself is wrong"
        if not agree(got := outcome(compiled, args), want, tolerance):
            found.append((args, got, want))
    return found


def named(module, names):
    return pytest.mark.parametrize(
        "function", [getattr(module, n) for n in names.split()], ids=names.split()
    )


@named(operator, "add sub mul truediv floordiv mod")
def test_arithmetic(function):
    assert not faults(function, INTS, INTS)
    assert not faults(function, FLOATS, FLOATS)
    assert not faults(function, COMPLEXES, COMPLEXES)


def test_mixed_comparisons():
    def compare(a, b):
        return (
            a < b,
            a <= b,
            a == b,
            a != b,
            b < a,
            a >= b,
            a == 2**53 + 1,
            b < 2**53 + 1,
            b == 2**70,
        )

    assert not faults(compare, INTS, FLOATS)


@pytest.mark.slow
def test_powers():
    def is_complex(x, y):
        return -math.inf < x < 0 and math.isfinite(y) and not y.is_integer()

    assert not faults(pow, INTS, SMALL, is_refused=lambda n, power: power < 0)
    assert not faults(pow, FLOATS, FLOATS, tolerance=1e-15, is_refused=is_complex)
    assert not faults(pow, FLOATS, SMALL, tolerance=1e-15)
    assert not faults(pow, COMPLEXES, COMPLEXES)
    assert not faults(pow, INTS, [0, 1, 5, 2**40], [0, 1, -7, 10**9 + 7, 2**61 - 1])
    assert not faults(lambda x: (x**2, x**-1, x**0), FLOATS, tolerance=1e-15)


def test_bits():
    assert not faults(operator.lshift, INTS, SMALL)
    assert not faults(operator.rshift, INTS, SMALL)
    assert not faults(
        lambda a, b: (a & b, a | b, a ^ b, ~a, a.bit_length(), a.bit_count()), INTS, INTS
    )
    assert not faults(
        lambda a, b: (a & b, a + b, -a, a * 1.5, abs(a), a < b, a >> b), *[[False, True]] * 2
    )


@pytest.mark.parametrize("function", [abs, operator.neg, int, float, round, complex, bool])
def test_conversions(function):
    assert not faults(function, INTS + FLOATS + COMPLEXES)


def test_rounding_to_digits():
    assert not faults(
        lambda x: (round(x, 0), round(x, 2), round(x, 15)), [*FLOATS, 0.125, -0.004, 1.005]
    )
    assert not faults(lambda n: round(n, -1), [*INTS, 15, 25, -15, -25])
    assert not faults(divmod, INTS + FLOATS, INTS)
    assert "digits" in str(refusal(lambda x: round(x, 40), 1.5))


@named(math, "sqrt floor modf frexp")
def test_exact_math_of_one(function):
    assert not faults(function, FLOATS)


@named(math, "exp expm1 log log1p sin asin cosh acosh atanh gamma lgamma")
def test_math_of_one(function):
    assert not faults(function, FLOATS, tolerance=1e-14)


@named(math, "copysign fmod remainder isclose")
def test_exact_math_of_two(function):
    assert not faults(function, FLOATS, FLOATS)


@named(math, "atan2 pow hypot log")
def test_math_of_two(function):
    assert not faults(function, FLOATS, FLOATS, tolerance=1e-15)


def test_math_of_integers():
    assert not faults(lambda n: (math.floor(n), math.isqrt(n), math.sqrt(n)), INTS)
    assert not faults(math.factorial, SMALL)
    assert not faults(math.ldexp, FLOATS, INTS)
    for function in (math.gcd, math.lcm):
        assert not faults(function, INTS, INTS)
    for function in (math.comb, math.perm):
        assert not faults(function, SMALL, SMALL)


@named(cmath, "exp log sqrt sin tanh acos atan polar")
def test_cmath(function):
    assert not faults(function, [*COMPLEXES, 800 + 1j, 1 + 800j], tolerance=1e-15)
