"""The floating-point logic, computed on known bits, against NumPy."""

import functools

import numpy as np
import pytest

from malt.fpga import floats
from malt.fpga.arithmetic import bits_of
from malt.fpga.functions import FUNCTIONS

EDGES = np.float32(
    [0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan, 1e-45, -1.1754942e-38, 3.4028235e38]
)


def samples(count, seed=0):
    """Of every size, of ordinary sizes, and around the subnormals."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 2**32, count, dtype=np.uint32).view(np.float32)
    scales = 10.0 ** np.concatenate([rng.integers(-3, 2, 2 * count), rng.integers(-44, -36, count)])
    return np.concatenate([anything, np.float32(rng.normal(size=3 * count) * scales)])


def computed(unit, dtype, *arrays):
    words = [unit(*operands).known for operands in zip(*map(bits_of, arrays))]
    return np.array(words, f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same_bits(got, want):
    """Any NaN will do for another."""
    np.testing.assert_array_equal(got, want, strict=True)
    is_number = want == want
    assert got[is_number].tobytes() == want[is_number].tobytes()


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "less", "equal"])
def test_arithmetic_is_exact(name, dtype):
    a = np.concatenate([np.repeat(EDGES, len(EDGES)), samples(25)]).astype(dtype)
    b = np.concatenate([np.tile(EDGES, len(EDGES)), samples(25, seed=1)]).astype(dtype)
    want = getattr(np, name)(a, b)
    assert_same_bits(computed(getattr(floats, name), want.dtype, a, b), want)


@pytest.mark.parametrize(
    ("unit", "reference"),
    [
        (floats.square_root, np.sqrt),
        (functools.partial(floats.converted, width=16), np.float16),
        (functools.partial(floats.converted, width=64), np.float64),
        *(
            (functools.partial(floats.whole, rule=rule), getattr(np, rule))
            for rule in ("trunc", "floor", "ceil", "rint")
        ),
    ],
)
def test_roots_and_roundings_are_exact(unit, reference):
    x = np.concatenate([EDGES, samples(25)])
    want = reference(x)
    assert_same_bits(computed(unit, want.dtype, x), want)


def test_conversions_with_integers():
    x = np.concatenate([EDGES, np.float32([2**31, -(2**31), 2**31 - 128]), samples(25)])
    want = np.nan_to_num(np.float64(x)).clip(-(2**31), 2**31 - 1).astype(np.int32)
    assert_same_bits(computed(lambda a: floats.to_integer(a, True, 32), np.int32, x), want)
    whole = x.view(np.int32)
    got = computed(lambda a: floats.from_integer(a, True, 32), np.float32, whole)
    assert_same_bits(got, np.float32(whole))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_4_ulp(name):
    x = np.concatenate(
        [EDGES, np.float32([np.pi, -0.49, 88.7, -103, 16367173 * 2.0**72]), samples(25)]
    )
    got, exact = computed(FUNCTIONS[name], np.float32, x), getattr(np, name)(np.float64(x))
    want = np.float32(exact)
    is_finite = np.isfinite(want)
    assert_same_bits(got[~is_finite], want[~is_finite])
    assert np.max((abs(got - exact) / np.spacing(abs(want)))[is_finite]) <= 4
