"""Catalyst's decorator forms, and functions that are typed where Python keeps no source."""

import functools

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq

import malt


def test_decorated_callbacks():
    seen = []

    @malt.pure_callback
    def halved(x) -> float:
        return float(x) / 2

    @malt.debug.callback
    def note(x):
        seen.append(float(x))

    @malt.vmap(in_axes=1)
    def total(column):
        return column.sum()

    @malt.compile
    def function(x):
        note(x[0, 0])
        return total(x) * halved(x[0, 1])

    assert function(np.array([[1.0, 4], [2, 3]])).tolist() == [6, 14] and seen == [1]
    with pytest.raises(TypeError, match="annotate it"):
        malt.pure_callback(lambda x: x)


def test_annotations_are_a_signature():
    def function(a: jax.ShapeDtypeStruct((2, 3), np.float32), n: int, gain: float = 2.0):
        return a * n * gain

    compiled = malt.compile(function)
    assert compiled.lower().mlir == compiled.lower("f32[2,3]", "i64").mlir


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2 * function(x)

    return wrapper


class Doubled:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, x):
        return 2 * self.__wrapped__(x)


def test_an_object_around_a_converted_helper():
    helper = Doubled(malt.to_graph(lambda x: x - 1))
    assert malt.compile(lambda x: helper(x))(3.0) == 4


@pytest.mark.parametrize("convert", [malt.compile, malt.to_graph])
def test_a_decorator_around_a_converted_helper(convert):
    helper = doubled(convert(lambda x: x - 1))
    assert malt.compile(lambda x: helper(x))(3.0) == malt.compile(helper)(3.0) == 4
    assert malt.grad(helper)(3.0) == 2
    assert "def wrapper" in malt.to_code(helper)
    inner = malt.compile(lambda x: brentq(lambda y: helper(y) - x, 0, 9) + quad(helper, 0, x)[0])
    assert inner(4.0) == pytest.approx(11)
