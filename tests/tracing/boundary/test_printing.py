"""Text is formatted by Python itself, each time that compiled code reaches it."""

import sys

import numpy as np
import pytest
from oracle import check

import malt


def same_output(capsys, function, *args):
    function(*args)
    want = capsys.readouterr()
    compiled = malt.compile(function)
    for _ in range(2):
        compiled(*args)
        assert capsys.readouterr() == want


def test_print_in_a_loop(capsys):
    def f(x, n):
        print("start {not a field} 100%")
        for i in range(n):
            print(i, x[i], x * i, [i, (x[0], None)], sep=" | ", end=".\n")
            if i % 2:
                print(f"{i:3d} {x[i]:>{n}.2f} {x[i]!r} {i=} {{}} {'yes' if x[i] > 1 else 'no'}")
        print("%d of %5.1f%%" % (n, x[1]), "{} {k}".format(n, k=x), file=sys.stderr)  # noqa: UP031, UP032
        print("n=" + str(n) + ", " + ", ".join(f"{v:.1f}" for v in x), "-" * n)

    same_output(capsys, f, np.arange(4, dtype=np.float32), 4)


def test_a_string_keeps_the_values_that_it_was_made_from(capsys):
    def f(x):
        before = f"{x}"
        x += 1
        print(before, x)
        x -= 1

    same_output(capsys, f, np.arange(3))


def test_strings_are_results_too():
    def f(n, z):
        label = "none"
        for i in range(n):
            label = f"trip {i}"
        return label.upper(), f"{z} {n > 1}"

    check(f, (3, 1 + 2j), (0, 1j))


def test_debug_print(capsys):
    def f(x):
        while x[0] < 2:
            x = x + 1
            malt.debug.print("x={x} {}", x.sum(), x=x)

    same_output(capsys, f, np.zeros(2))


def test_an_error_in_printing_reaches_the_caller():
    def f(x):
        print(f"{x[0]:d}")
        x[0] = 1

    x = np.zeros(1)
    with pytest.raises(ValueError, match="format code"):
        malt.compile(f)(x)
    assert x[0] == 0
