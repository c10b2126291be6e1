"""Runs a function compiled and as plain Python, and requires the same behaviour of both."""

import copy
import warnings

import numpy as np
import pytest

import malt

_TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def assert_same(got, want, where="result", rtol=None):
    """Same structure, dtypes, shapes and values; floats agree to rounding, or within `rtol`."""
    if isinstance(want, tuple | list):
        assert type(got) is type(want) and len(got) == len(want), f"{where}: {got!r} != {want!r}"
        for n, pair in enumerate(zip(got, want)):
            assert_same(*pair, f"{where}[{n}]", rtol)
    elif isinstance(want, dict):
        assert type(got) is type(want) and list(got) == list(want), f"{where}: {got!r} != {want!r}"
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]", rtol)
    elif isinstance(want, int | float | complex) or (
        hasattr(want, "dtype") and hasattr(want, "shape")
    ):
        _assert_same_numbers(got, want, where, rtol)
    elif isinstance(want, np.random.Generator):
        assert_same(got.bit_generator.state, want.bit_generator.state, where)
    elif hasattr(want, "__dict__") and not callable(want):
        assert type(got) is type(want), where
        assert_same(vars(got), vars(want), where, rtol)
    elif not callable(want):
        assert got == want, where


def _assert_same_numbers(got, want, where, rtol):
    # Where paths meet, a Python number may be promoted; NumPy's own results keep their type.
    if isinstance(want, np.ndarray | np.generic):
        assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), (
            f"{where}: {got!r} != {want!r}"
        )
    if hasattr(want, "dtype"):
        assert np.asarray(got).dtype == want.dtype, f"{where}: {got!r} is not {want.dtype}"
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{where}: shape {got.shape} != {want.shape}"
    if got.dtype == want.dtype and got.tobytes() == want.tobytes():
        return None
    if want.dtype.kind not in "fc" or rtol == 0:
        return np.testing.assert_array_equal(got, want, err_msg=where)
    rtol = rtol or _TOLERANCES[np.finfo(want.dtype).bits // 8]
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol, rtol * min(float(scale), 1.0), err_msg=where)


def clone(value):
    """A deep copy whose arrays keep their strides and their read-only flag."""
    if isinstance(value, tuple) and type(value) is tuple:
        return tuple(map(clone, value))
    if type(value) is not np.ndarray:
        return copy.deepcopy(value)
    base = value.base if isinstance(value.base, np.ndarray) and value.size else None
    if base is None or not (base.flags.c_contiguous or base.flags.f_contiguous):
        result = value.copy(order="K")
    else:
        memory = bytearray(base.tobytes(order="A"))
        offset = value.ctypes.data - base.ctypes.data
        result = np.ndarray(value.shape, value.dtype, memory, offset, value.strides)
    result.flags.writeable = value.flags.writeable
    return result


def check(function, *calls, rtol=None, **options):
    """Compare results, arguments afterwards and exception types. Gives the compiled function.

    Each call is a tuple of arguments, or a function that makes one. `options` go to `malt.compile`.
    """
    compiled = malt.compile(function, **options)
    for call in calls:
        plain, args = (call(), call()) if callable(call) else (clone(call), clone(call))
        try:
            with warnings.catch_warnings(action="ignore"):
                want = function(*plain)
        except Exception as error:
            # NumPy's own subclasses of TypeError are private.
            kind = TypeError if isinstance(error, TypeError) else type(error)
            with pytest.raises(kind):
                compiled(*args)
        else:
            assert_same(compiled(*args), want, rtol=rtol)
        assert_same(args, plain, "arguments", rtol)
    return compiled


def check_both(function, *calls, **options):
    """`check` with sizes that are fixed at compile time, and again with run-time sizes."""
    check(function, *calls, dynamic=False, **options)
    return check(function, *calls, dynamic=True, **options)


def refusal(function, *args, **options):
    """The `CompileError` that calling the compiled function must raise."""
    with pytest.raises(malt.CompileError) as caught:
        malt.compile(function, **options)(*args)
    return caught.value


def sample(shape, dtype=np.float64, seed=0):
    """Reproducible values of both signs, with repeats among the integers."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -9, 10, shape), dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values, dtype)
