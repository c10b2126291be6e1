"""Values and arrays on which machine code traps, or is undefined, unless it takes care."""

import itertools
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from oracle import assert_same, check, check_both, compare, refusal, sample
from tiers import sweep

import malt

SPECIAL = np.array([np.nan, np.inf, -np.inf, 1e300, -1e300, 2.0**63, -(2.0**63), -0.0])


@sweep("dtype", ["i1", "i4", "i8", "u1", "u8"], quick=["i8", "u1"])
def test_integer_division_and_shifts(dtype):
    def operations(a, b):
        arrays = a // b, a % b, np.fmod(a, b), divmod(a, b), a << b, a >> b, np.gcd(a, b), abs(a)
        return arrays, [(u // v, u % v, u << v, u >> v) for u, v in zip(a, b)]

    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, limits.bits, 100, -1 if limits.min else 2]
    check(operations, tuple(np.array(list(itertools.product(values, values)), dtype).T.copy()))


@pytest.mark.parametrize(
    ("function", "widest", "raises"),
    [
        (lambda a, b: a // b, lambda a, b: a // b, (OverflowError, ZeroDivisionError)),
        (lambda a, b: a % b, None, ZeroDivisionError),
        (lambda a, b: a / b, None, ZeroDivisionError),
        (lambda a, b: a << b, lambda a, b: a << min(b, 64), (OverflowError, ValueError)),
        (lambda a, b: a >> b, None, ValueError),
        (lambda a, b: abs(a) + -b, lambda a, b: max(abs(a), -b, abs(a) - b), OverflowError),
        (
            lambda a, b: len(range(a, 0, b)),
            lambda a, b: -a if b > 0 else 0,
            (OverflowError, ValueError),
        ),
        (lambda a, b: np.arange(5)[a::b], None, ValueError),
        (lambda a, b: np.roll(np.arange(5), a)[b], None, IndexError),
    ],
)
def test_python_integers_overflow_just_beyond_64_bits(function, widest, raises):
    """`widest` gives the largest integer on the way to the result, if that may not fit."""

    def plain(a, b):
        if widest and not -(2**63) <= widest(a, b) < 2**63:
            raise OverflowError
        return function(a, b)

    values = [-(2**63), -1, 0, 1, 64, 2**63 - 1]
    compare(plain, malt.compile(function), *itertools.product(values, values), raises=raises)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u4", "u8"])
def test_an_undefined_cast_gives_a_number_that_is_checked_like_any(dtype):
    @malt.compile
    def lookup(x, table):
        index = x.astype(dtype)
        return index, table[index % 3], np.where(index > 0, index, 0)

    index, found, positive = lookup(SPECIAL, np.arange(3))
    assert_same((found, positive), ((index % 3).astype(int), np.maximum(index, 0)))


@pytest.mark.parametrize("function", [int, round, math.floor])
def test_nan_and_infinity_as_python_integers(function):
    calls = [(float(x),) for x in SPECIAL[:3]]
    check(lambda x: function(x), *calls, raises=(OverflowError, ValueError))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("errors", "function"),
    [
        ("MMVVV", lambda n: np.zeros(n)),
        ("MMVVV", lambda n: np.ones((n, n))),
        ("MMVVV", lambda n: np.empty((n, 2, n, 3), complex)),
        ("MMVVV", lambda n: np.arange(n)),
        ("MMVVV", lambda n: np.linspace(0, 1, n)),
        ("MMVVV", lambda n: np.eye(n)),
        ("MVVVV", lambda n: np.tile(np.ones(4), n)),
        ("MVOOO", lambda n: np.repeat(np.ones(4), n)),
        ("MVVVV", lambda n: np.repeat(np.ones(4), np.full(4, n))),
        ("MVVOO", lambda n: np.pad(np.ones(4), n)),
        ("OOVVV", lambda n: np.ones(4).reshape(n, n, -1)),
        ("OOVVV", lambda n: np.ones(0).reshape(n, n, 0).sum(2)),
        ("MMVVV", lambda n: np.broadcast_to(1.0, (n, n)).copy()),
        ("MVVVO", lambda n: np.bincount(np.array([n]))),
        ("MMVVV", lambda n: np.fft.fft(np.ones(4), n)),
        ("MVVVO", lambda n: np.histogram(np.ones(4), n)[0]),
        ("MVVVV", lambda n: np.concatenate([np.broadcast_to(1.0, n)] * 4)),
        ("MMMMM", lambda n: [0.0] * n),
    ],
)
def test_sizes_that_overflow_or_do_not_fit_in_memory(errors, function):
    """`errors` has an initial for each size. NumPy is no oracle: it crashes on some of these."""
    kinds = {"M": MemoryError, "V": ValueError, "O": OverflowError}
    compiled = malt.compile(function)
    for n, initial in zip((2**48, 2**56, 2**61, 2**62, 2**63 - 1), errors, strict=True):
        with pytest.raises(kinds[initial]):
            compiled(n)


def summary(x):
    return x.sum() + (x @ x.T).max() + np.sort(x, axis=0)[0, 0]


def update(x):
    total = summary(x)
    x[1:] += x[:-1]
    return total, x.T


@pytest.mark.slow
def test_zero_strides():
    def repeated(strides):
        return lambda: (as_strided(np.arange(12.0), (3, 4), strides),)

    def scaled(x):
        for i in range(3):
            x[i, 1] *= 2
        return x.sum(0), x @ x.T

    check_both(scaled, repeated((0, 8)), repeated((8, 0)), repeated((0, 0)))
    check_both(summary, lambda: (np.broadcast_to(np.arange(4.0), (3, 4)),))
    check_both(update, lambda: (np.broadcast_to(np.arange(4.0), (3, 4)),), raises=ValueError)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_memory_mapped_files(mode, tmp_path):
    x = np.arange(12.0).reshape(3, 4)
    np.save(tmp_path / "x.npy", x)
    compiled, mapped = malt.compile(update), np.load(tmp_path / "x.npy", mmap_mode=mode)
    if mode == "r":
        with pytest.raises(ValueError, match="read-only"):
            compiled(mapped)
    else:
        result = compiled(mapped)
        del mapped
        assert_same(result, update(x))
    assert (np.load(tmp_path / "x.npy")[1, 1] == 6) == (mode == "r+")


class Metres(np.ndarray):
    def __add__(self, other):
        raise TypeError("a length and a number")


class Modular(int):
    def __add__(self, other):
        return 0


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: np.frombuffer(bytearray(17), float, 2, 1), "not aligned"),
        (lambda: np.zeros(2, "i1,f8")["f1"], "not aligned"),
        (lambda: as_strided(np.zeros(9), (2,), (12,)), "not aligned"),
        (lambda: np.ones(2, ">f8"), ">f8"),
        (lambda: np.ones(2, object), "object"),
        (lambda: np.array(["a", "b"]), "U1"),
        (lambda: np.array(["a", "b"], np.dtypes.StringDType()), "StringDType"),
        (lambda: np.zeros(2, "i4,f8"), "f1"),
        (lambda: np.zeros(2, "m8[s]"), "timedelta64"),
        (lambda: np.ma.masked_array([1.0, 2], [0, 1]), "MaskedArray"),
        (lambda: np.matrix([1.0, 2]), "matrix"),
        (lambda: np.ones(2).view(Metres), "Metres"),
    ],
)
def test_arrays_that_only_the_interpreter_takes_even_after_plain_ones(make, name):
    def doubled(x):
        return x[::-1] * 2 if x.dtype.kind in "fm" else x[::-1]

    compiled = malt.compile(doubled)
    compiled(np.ones(2))
    assert repr(compiled(make())) == repr(doubled(make())) and compiled.stats.python_calls
    compiled = malt.compile(lambda x: x + 1, nopython=True)
    compiled(np.ones(2))
    with pytest.raises(malt.CompileError, match=name):
        compiled(make())


def test_a_number_with_its_own_arithmetic():
    assert "Modular" in refusal(lambda x, y: x + y, Modular(1), 1.0).cause


def test_booleans_whose_bytes_are_not_0_or_1():
    def selected(x, mask):
        return x[mask], np.count_nonzero(mask), np.nonzero(mask), np.where(mask, x, 0), ~mask

    check_both(selected, (np.arange(4.0), np.array([2, 0, 255, 1], np.uint8).view(bool)))


def test_argument_whose_elements_share_memory():
    def increment(a):
        a[:] = a + 1

    check_both(
        increment,
        lambda: (as_strided(np.zeros(1), (2, 5), (0, 0)),),
        lambda: (as_strided(np.arange(6.0), (3, 3), (8, 8)),),
        lambda: (as_strided(np.arange(6.0), (3, 3), (8, 8))[::-1],),
    )
    separate = check(increment, (sample((6, 8))[::-2, 1::3],), cache=False)
    assert separate.stats.compilations == 1
