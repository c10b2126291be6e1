"""Runs a function compiled and as plain Python, and requires the same behaviour of both.

Numbers must have the same bits, unless a test gives `rtol`. Only what the manual lets differ calls
for that: reductions, products, transcendental functions, complex arithmetic, `linalg` and FFTs.
Plain Python may raise only what the test declares with `raises`, or else a test with a misspelt
name would pass, by raising `NameError` on both sides.
"""

import contextlib
import copy
import inspect
import warnings

import numpy as np
import pytest

import malt

ROUNDING = {np.float16: 4e-3, np.float32: 2e-5, np.float64: 1e-11}
"""The `rtol` that allows for rounding error in each precision."""
EITHER_ZERO = object()
"""The `rtol` that only lets -0.0 pass for 0.0, whose order NumPy leaves open."""


def assert_same(got, want, where="result", rtol=0):
    """Same structure, types, dtypes, shapes and bits, or with `rtol` floats that are that close."""
    if isinstance(want, tuple | list):
        assert type(got) is type(want) and len(got) == len(want), f"{where}: {got!r} != {want!r}"
        for n, pair in enumerate(zip(got, want)):
            assert_same(*pair, f"{where}[{n}]", rtol)
    elif isinstance(want, dict):
        assert type(got) is type(want) and list(got) == list(want), f"{where}: {got!r} != {want!r}"
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]", rtol)
    elif isinstance(want, type):
        assert got is want, where
    elif inspect.isroutine(want):
        assert callable(got), where
    elif isinstance(want, int | float | complex) or (
        hasattr(want, "dtype") and hasattr(want, "shape")
    ):
        _assert_same_numbers(got, want, where, rtol)
    elif isinstance(want, np.random.Generator):
        assert_same(got.bit_generator.state, want.bit_generator.state, where)
    elif hasattr(want, "__dict__") and got is not want:
        assert type(got) is type(want), where
        assert_same(vars(got), vars(want), where, rtol)
    else:
        assert got == want, where


def _scalar_type(number):
    """NumPy has two classes for some dtypes, such as `long` and `longlong`."""
    return np.dtype(number.dtype.name).type if isinstance(number, np.generic) else type(number)


def _assert_same_numbers(got, want, where, rtol):
    if isinstance(want, int | float | complex | np.generic):
        assert _scalar_type(got) is _scalar_type(want), f"{where}: {got!r} != {want!r}"
    elif isinstance(want, np.ndarray):
        assert isinstance(got, np.ndarray), f"{where}: {got!r} != {want!r}"
    if type(want) is int:
        assert got == want, f"{where}: {got} != {want}"
        return
    if hasattr(want, "dtype"):
        assert np.asarray(got).dtype == want.dtype, f"{where}: {got!r} is not {want.dtype}"
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{where}: shape {got.shape} != {want.shape}"
    if got.dtype == want.dtype and got.tobytes() == want.tobytes():
        return
    if want.dtype.kind not in "fc" or rtol is EITHER_ZERO:
        np.testing.assert_array_equal(got, want, err_msg=where)
    elif rtol:
        _assert_close(got, want, where, rtol)
    else:
        _assert_identical(got, want, where)


def _assert_close(got, want, where, rtol):
    if rtol is ROUNDING:
        rtol = ROUNDING[want.real.dtype.type]
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol, rtol * min(float(scale), 1.0), err_msg=where)


def _assert_identical(got, want, where):
    """Every NaN is like every other, but -0.0 is not like 0.0."""
    for mine, theirs in (got.real, want.real), (got.imag, want.imag):
        np.testing.assert_array_equal(mine, theirs, err_msg=where)
        has_other_sign = (np.signbit(mine) != np.signbit(theirs)) & (theirs == 0)
        assert not has_other_sign.any(), f"{where}: a zero has the wrong sign in {got!r}"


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


def outcome(function, *args):
    """The exception and the result of a call, one of which is None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return None, function(*args)
    except Exception as error:
        return error, None


@contextlib.contextmanager
def expecting(raises):
    """Gives an `outcome` whose calls may raise only these exceptions, and must raise each."""
    declared = raises if isinstance(raises, tuple) else (raises,)
    raised = []

    def declared_outcome(function, *args):
        error, result = outcome(function, *args)
        if error is not None:
            if not isinstance(error, declared):
                raise AssertionError(f"the test does not declare {error!r}") from error
            raised.append(error)
        return error, result

    yield declared_outcome
    for kind in declared:
        assert any(isinstance(each, kind) for each in raised), f"no call raised {kind.__name__}"


def _public_type(error):
    """NumPy has private subclasses of some exceptions."""
    return next(kind for kind in type(error).__mro__ if "._core" not in kind.__module__)


def assert_raises_like(error, function, *args):
    with pytest.raises(_public_type(error)) as caught:
        function(*args)
    assert _public_type(caught.value) is _public_type(error), repr(caught.value)


def compare(function, other, *calls, raises=(), rtol=0):
    """Require the same results, arguments afterwards and exception types of another function.

    Each call is a tuple of arguments, or a function that makes one. `raises` is the exception that
    some of the calls raise, or a tuple of them. `rtol` is a number or a constant above.
    """
    with expecting(raises) as run_plainly:
        for call in calls:
            plain, args = (call(), call()) if callable(call) else (clone(call), clone(call))
            error, want = run_plainly(function, *plain)
            if error is None:
                assert_same(other(*args), want, rtol=rtol)
            else:
                assert_raises_like(error, other, *args)
            assert_same(args, plain, "arguments", rtol)


def check(function, *calls, raises=(), rtol=0, **options):
    """`compare` a function with itself compiled, and give that. `options` go to `malt.compile`."""
    compiled = malt.compile(function, **options)
    compare(function, compiled, *calls, raises=raises, rtol=rtol)
    return compiled


def check_both(function, *calls, **options):
    """`check` with sizes that are fixed at compile time, and again with run-time sizes."""
    check(function, *calls, dynamic=False, **options)
    return check(function, *calls, dynamic=True, **options)


def refusal(function, *args, **options):
    """The `CompileError` that the compiled function must raise, by default under `nopython`."""
    with pytest.raises(malt.CompileError) as caught:
        malt.compile(function, **{"nopython": True, **options})(*args)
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


def summable(shape, dtype=np.float64):
    """A `sample` whose sums are exact in any order, for tests that only need a sum on the way."""
    values = sample(shape, dtype)
    return np.round(values * 1024) / 1024 if values.dtype.kind == "f" else values


def definite(shape, dtype=np.float64):
    """A positive definite `sample`."""
    a = sample(shape, dtype)
    return a @ a.conj().mT + np.eye(shape[-1], dtype=dtype)
