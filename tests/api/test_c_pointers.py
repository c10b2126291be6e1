"""`as_ctypes`."""

import ctypes
import math
import signal
import sys

import numpy as np
import pytest
from scipy import LowLevelCallable, integrate, ndimage

import malt

RATE = 2.0


def decay(x):
    return math.exp(-RATE * x) / x


def test_an_integrand_follows_its_globals(monkeypatch):
    pointer = LowLevelCallable(malt.compile(decay).as_ctypes("f64"))
    assert integrate.quad(pointer, 1, 2) == integrate.quad(decay, 1, 2)
    monkeypatch.setitem(globals(), "RATE", 3.0)
    assert integrate.quad(pointer, 1, 2) == integrate.quad(decay, 1, 2)


def test_an_exception_is_reported_and_gives_nan(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (reports := []).append)
    assert math.isnan(malt.compile(decay).as_ctypes("f64")(0.0))
    assert [each.exc_type for each in reports] == [ZeroDivisionError]


def test_pointers_are_arrays():
    @malt.compile
    def spread(values, count, out, data):
        out[0] = values.max() - values.min()
        return data is None

    pointer = spread.as_ctypes("f64[count]", "i64", "f64[1]", "void*", result="i32")
    image = np.arange(20.0).reshape(4, 5) ** 2
    got = ndimage.generic_filter(image, LowLevelCallable(pointer), size=3)
    assert np.array_equal(got, ndimage.generic_filter(image, np.ptp, size=3))


@pytest.mark.parametrize("result", ["f32", "i8", "u16", "i64", "bool", None])
def test_numbers_are_converted_as_by_ctypes(result):
    def mixed(a, b, c, d):
        return int(a * b + c) if d else -1

    pointer = malt.compile(mixed).as_ctypes("f32", "i8", "u32", "bool", result=result)
    plain = type(pointer)(mixed)
    for args in (0.1, -100, 2**32 - 1, True), (1.0, 1, 1, False):
        assert pointer(*args) == plain(*args)
    assert pointer.argtypes == (ctypes.c_float, ctypes.c_int8, ctypes.c_uint32, ctypes.c_bool)


@pytest.mark.parametrize(
    ("parameters", "result", "cause"),
    [
        (["f64[n]"], "f64", "the size `n` is not an integer parameter of `decay`"),
        (["c128"], "f64", "no type in ctypes"),
        (["double"], "f64", "is not a signature"),
        (["f64"], "f64[2]", "must be a number or None"),
        (["f64", "f64"], "f64", "too many"),
        ([1.0], "f64", "takes signatures"),
    ],
)
def test_prototypes_that_do_not_fit(parameters, result, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        malt.compile(decay).as_ctypes(*parameters, result=result)


def test_ctrl_c_is_raised_after_c_returns():
    def interrupted(x):
        raise KeyboardInterrupt

    pointer = malt.compile(interrupted).as_ctypes("f64")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        [pointer(1.0) for _ in range(3)]
    signal.signal(signal.SIGINT, before)


def test_a_method_needs_its_object():
    class Model:
        gain = 2.0

        @malt.compile
        def step(self, x=1.0):
            return self.gain * x

    with pytest.raises(TypeError, match=r"malt.compile\(instance.step\)"):
        Model().step.as_ctypes("f64")
    assert malt.compile(Model().step).as_ctypes("f64")(5.0) == 10
