"""Python called from compiled code."""

import functools
import math

import jax
import numpy as np
import pytest
import scipy.special
from oracle import assert_same, check, check_both, refusal

import malt

SEEN = []


def test_a_pure_callback_in_a_loop():
    def orbit(x, n):
        for i in range(n):
            x = malt.pure_callback(scipy.special.j0, x, x * i) + malt.pure_callback(
                math.hypot, float, i, 2.0
            )
        return x

    check_both(orbit, (np.arange(4.0), 3), (np.zeros(0), 2), (np.arange(6.0)[::-2], 1))


def test_containers_keywords_and_run_time_shapes():
    def statistics(x, *, scale):
        return {"sorted": np.sort(x) * scale, "ends": (x.argmin(), x[:2] > 0)}

    def run(x, n):
        like = {"sorted": x[:n], "ends": (int, jax.ShapeDtypeStruct((2,), bool))}
        return malt.pure_callback(statistics, like, x[:n], scale=n)

    check(run, (np.array([3.0, -1, 2, 0]), 3), (np.array([3.0, -1, 2, 0]), 4))


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda x: x[1:], r"gave float64\[2\] instead of float64\[3\]"),
        (lambda x: x * 1j, "gave complex128"),
        (lambda x: None, "gave object"),
    ],
)
def test_a_result_must_be_as_described(callback, message):
    with pytest.raises(TypeError, match=message):
        malt.compile(lambda x: malt.pure_callback(callback, x, x))(np.ones(3))


def test_an_exception_reaches_the_caller():
    def complain(i):
        if i == 3:
            raise KeyError(i)

    def run(x):
        for i in range(len(x)):
            malt.debug.callback(complain, i)
            x[i] = 1

    check(run, (np.zeros(9),), (np.zeros(2),), raises=KeyError)


def test_a_callback_gets_copies_that_it_may_keep():
    @malt.compile
    def run(x):
        for _ in range(3):
            x += 1
            malt.debug.callback(lambda value: SEEN.append(value), x)

    SEEN.clear()
    run(np.zeros(1))
    assert_same(SEEN, [np.array([1.0]), np.array([2.0]), np.array([3.0])])


class Log:
    def __init__(self):
        self.lines = []

    def add(self, value, prefix=""):
        self.lines.append(f"{prefix}{value}")

    __call__ = add


def test_a_callback_changes_the_callers_own_objects():
    def run(log, history, n):
        for i in range(n):
            malt.debug.callback(log.add, i)
            malt.debug.callback(log, -i)
            malt.debug.callback(functools.partial(log.add, prefix="#"), i)
            malt.debug.callback(history.append, i * 0.5)
            malt.debug.callback(lambda: history.append(len(log.lines)))

    check(run, (Log(), [], 2), (Log(), [], 3))


def test_a_callback_that_is_an_argument_or_a_closure():
    outer = []

    @malt.compile
    def run(report, n):
        for i in range(n):
            malt.debug.callback(report, i)
            malt.debug.callback(lambda i: outer.append(i), i)

    for _ in range(2):
        found = []
        run(lambda i: found.append(i * i), 3)
        assert found == [0, 1, 4]
    assert outer == [0, 1, 2] * 2


def test_a_callback_may_not_hold_the_functions_own_values():
    def holds_a_number(x):
        return malt.pure_callback(lambda: x + 1, x)

    def holds_a_list(x):
        found = []
        malt.debug.callback(found.append, x)
        return len(found)

    for function in (holds_a_number, holds_a_list):
        assert "pass them as its arguments" in str(refusal(function, 1.0))


def bessel(x):
    def slope(args, change):
        return -malt.pure_callback(scipy.special.j1, args[0], args[0]) * change

    return malt.pure_callback(
        scipy.special.j0,
        x,
        x,
        jvp=lambda args, tangents: slope(args, tangents[0]),
        vjp=lambda args, cotangent: (slope(args, cotangent),),
    )


def test_derivative_rules():
    x = np.array([0.5, 1.5])
    want = -2 * scipy.special.j1(2 * x)
    assert_same(malt.grad(lambda x: bessel(2 * x).sum())(x), want)
    assert_same(malt.jvp(lambda x: bessel(2 * x), (x,), (np.ones(2),))[1], want)
    assert_same(malt.vmap(bessel)(x), scipy.special.j0(x))


def test_a_jvp_alone_serves_reverse_mode():
    def cube(x):
        return malt.pure_callback(lambda x: x**3, x, x, jvp=lambda a, t: 3 * a[0] ** 2 * t[0])

    assert malt.grad(cube)(2.0) == 12.0


def test_no_rule_is_an_error_unless_no_derivative_passes():
    def opaque(x, y):
        return x * malt.pure_callback(math.sin, y, y)

    assert malt.grad(opaque)(1.0, 2.0) == math.sin(2.0)
    assert "pure_callback" in refusal(malt.grad(opaque, 1), 1.0, 2.0).cause


def test_jaxs_own_pure_callback():
    def run(x):
        return jax.pure_callback(np.cumsum, jax.ShapeDtypeStruct(x.shape, x.dtype), x) + 1

    assert_same(malt.compile(run)(np.ones(3)), np.array([2.0, 3, 4]))


def test_a_build_refuses_a_callback_at_its_line(tmp_path):
    with pytest.raises(malt.CompileError, match=r"(?s)no Python.*pure_callback"):
        malt.compile(bessel).lower("f64").build(tmp_path / "out", emit="llvm")
