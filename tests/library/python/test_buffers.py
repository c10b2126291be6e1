"""`array.array`, `bytearray` and `bytes`."""

from array import array

import numpy as np
import pytest
from oracle import check
from tiers import sweep


@sweep("code", "bHiqQfd", quick="bd")
def test_an_array_of_each_type(code):
    def f(given, n):
        made = array(code, [1]) * n + given[:2]
        made.extend(range(n))
        made[0] = given[1] = 100
        given.append(made.pop())
        rows = [made[k:] for k in range(n)]
        rows[-1].insert(0, 7)
        return rows, sum(made), made == given, made == made.tolist(), np.array(made), made.typecode

    check(f, lambda: (array(code, [3, 4, 5]), 3), lambda: (array(code, [3, 4]), 1))


def test_what_does_not_fit_raises():
    def f(items, value):
        items[0] = value

    check(
        f,
        lambda: (array("b", [0]), 128),
        lambda: (array("i", [0]), 1.5),
        raises=(OverflowError, TypeError),
    )
    check(f, lambda: (bytearray(1), 256), lambda: (bytearray(1), 255), raises=ValueError)
    check(f, lambda: (array("f", [0]), 0.1))


@pytest.mark.slow
def test_bytes():
    def f(data, n):
        masked = bytearray(n) + data
        for i in range(len(masked)):
            masked[i] ^= b"key"[i % 3]
        counts = {b"ab": 9}
        for i in range(n):
            counts[data[i : i + 2]] = i
        return bytes(masked), masked[1:], counts, data[:2] == b"ab", b"<" + data[n:], data.hex()

    check(f, (b"abc" * 20, 5), (b"xyz" * 30, 0))


def test_encoding():
    check(lambda s: (s.encode(), bytes(s, "utf-8").decode()[::-1]), ("aé€\U0001f600" * 9,))
