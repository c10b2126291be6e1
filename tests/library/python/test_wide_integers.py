"""Python integers beyond 64 bits."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from oracle import check

import malt

MASK = 2**64 - 1
EDGES = (0, 1, -1, 7, 2**32 + 1, 2**63 - 1, -(2**63), 2**63, 2**63 + 12345, MASK, 2**64, -(2**64))


@pytest.mark.parametrize("name", "add sub mul floordiv mod truediv and_ or_ xor lt ge eq".split())
def test_operators(name):
    def program(values, i, j):
        return operation(values[i], values[j])

    operation, draw = getattr(operator, name), random.Random(0).getrandbits
    values = (*EDGES, *(draw(bits) for bits in (20, 40, 60, 64, 64, 64)))
    pairs = itertools.product(range(len(values)), repeat=2)
    raises = ZeroDivisionError if name in ("floordiv", "mod", "truediv") else ()
    check(program, *((values, *pair) for pair in pairs), raises=raises)


def others(n, k):
    return (
        n >> k,
        n << k % 64,
        -n,
        ~n,
        abs(n),
        float(n),
        n.bit_length(),
        n.bit_count(),
        hex(n),
        n > 0.5,
    )


def test_other_uses():
    check(others, *((n, k) for n in EDGES[7:] for k in (0, 1, 63, 64, 65, 200)))


def residues(a, b, c, m):
    return a * b % m, (a * b + c) % m, (a * b - c * c) % m, (a * b) & m & MASK, pow(a, abs(b), m)


@pytest.mark.slow
def test_products_that_are_reduced_at_once():
    draw = random.Random(1).randrange
    calls = [
        (*(draw(-(2**bits), 2**bits) for _ in range(3)), draw(1, 2**size))
        for bits, size in itertools.product((5, 31, 33, 62), (3, 32, 33, 62, 63))
        for _ in range(20)
    ]
    check(residues, *calls, (1, 1, 1, 0), raises=ZeroDivisionError)
    check(lambda a, b, m: a * b % m, (2**62, 2**61 + 1, -(2**40) - 1), (2**62, 3, -(2**63)))
    check(lambda a, b, m: (a * b // m, a * b >> 62), (2**62, 2**61 + 1, 2**62 - 1))


def fnv(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h ^= int(byte)
        h *= 0x100000001B3
        h &= MASK
    return h


def splitmix(state, count):
    out, floats = np.empty(count, np.uint64), []
    for i in range(count):
        state = (state + 0x9E3779B97F4A7C15) & MASK
        z = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        z = ((z << 17) | (z >> 47)) & MASK
        out[i] = z
        floats.append(((z >> 11) * 2**-53, z / 2**64, z % 10))
    return state, out, floats


class Generator:
    def __init__(self, seed):
        self.state = seed

    def draw(self):
        self.state = (6364136223846793005 * self.state + 1442695040888963407) % 2**64
        return self.state >> 33


def test_hashes_and_generators():
    check(fnv, (np.arange(50, dtype=np.uint8),))
    check(splitmix, (1, 20), (2**63 + 5, 3))
    check(
        lambda g, n: [g.draw() for _ in range(n)],
        lambda: (Generator(3), 9),
        lambda: (Generator(MASK), 2),
    )


def board(squares):
    bits = 0
    for square in range(64):
        if squares[square]:
            bits |= 1 << square
    return bits, {bits: 1}[bits], np.uint64(bits)


def test_values_up_to_two_to_the_64():
    check(board, (np.arange(64) % 3 == 0,))
    check(lambda n: (1 << n) - 1, (64,), (3,))
    check(lambda a, b: a + b, (2**62, 2**62), (1, 2))
    check(lambda x: int(x[0]) + 1, (np.array([MASK], np.uint64),))


def test_what_is_still_too_wide():
    with pytest.raises(OverflowError, match=r"64 bits.*test_wide_integers.py:\d+"):
        malt.compile(lambda a: a * a)(2**40)
    check(lambda n: np.zeros(1, np.int64) + n, (MASK,), raises=OverflowError)


def test_rounding_a_wide_integer_keeps_it():
    check(lambda k: (math.floor(h := k * 0x9E3779B97F4A7C15 & MASK), np.isscalar(h)), (2,))


def test_a_modular_inverse():
    check(lambda a, m: pow(a, -2, m), (3, 2**61 - 1), (4, -7), (6, 9), (5, 1), raises=ValueError)


def test_an_integer_beside_a_float_that_none_reaches():
    def f(n):
        return n < math.inf, -math.inf >= n, n == math.nan, n > 1e19, n < 2.0**63, n <= -(2.0**63)

    check(f, (2**63 - 1,), (-(2**63),), (0,))


def test_a_handler_sees_a_product_that_was_not_reduced():
    def f(a, m):
        try:
            h = a * a
            h %= m
        except ZeroDivisionError:
            h += 1
        return h

    check(f, (3, 0), (3, 5))
