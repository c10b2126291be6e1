"""A `ctypes` function of numbers is called directly, and any other by the interpreter."""

import ctypes
import ctypes.util

import numpy as np
import pytest
from oracle import check, compare

import malt


def library(name, function, result, *parameters):
    loaded = ctypes.CDLL(ctypes.util.find_library(name))
    found = getattr(loaded, function)
    found.restype, found.argtypes = result, parameters
    return loaded


def test_functions_of_numbers():
    libm = library("m", "ldexp", ctypes.c_double, ctypes.c_double, ctypes.c_int)
    single = library("m", "cbrtf", ctypes.c_float, ctypes.c_float).cbrtf
    magnitude = library("c", "abs", ctypes.c_int, ctypes.c_int).abs

    def f(x):
        return [(libm.ldexp(v, n), single(n), magnitude(2**32 - n)) for n, v in enumerate(x)]

    check(f, (np.array([0.1, -3.0, 7.0]),), nopython=True)


def test_another_function_or_declaration_is_noticed():
    function = library("m", "cos", ctypes.c_double, ctypes.c_double).cos

    def f(x):
        return function(x)

    compiled = check(f, (0.5,))
    function = library("m", "sin", ctypes.c_double, ctypes.c_double).sin
    compare(f, compiled, (0.5,))
    function.errcheck = lambda result, *_: -result
    compare(f, compiled, (0.5,))


@pytest.mark.slow
def test_what_ctypes_refuses():
    magnitude = library("c", "abs", ctypes.c_int, ctypes.c_int).abs
    with pytest.raises(ctypes.ArgumentError):
        malt.compile(lambda x: magnitude(x))(1.5)
