"""NumPy's generators in builds, which must draw NumPy's very numbers."""

import ctypes

import numpy as np
import pytest
from binaries import check_program

import malt


def reals(seed, n):
    rng = np.random.default_rng(seed)
    return (
        rng.random(3, np.float32),
        rng.uniform(-1, [2, 3]),
        rng.normal(1, 2, n),
        rng.standard_normal(n, np.float32),
        rng.exponential(2.0, n),
        rng.standard_exponential(n, np.float32),
        np.random.default_rng([seed, 3, n, seed]).random(),
        np.random.default_rng(2**100).random(),
    )


def integers(seed, n):
    rng, rows = np.random.default_rng(seed), np.arange(12.0).reshape(4, 3)
    rng.shuffle(rows)
    return (
        rows,
        rng.integers(-5, 3 * 2**30, n),  # a quarter of the draws are rejected
        rng.integers(0, 3 * 2**61, n),
        rng.integers(0, 2**64, 2, np.uint64),
        rng.integers(-100, 100, n, np.int8),
        rng.integers(0, 2, n, bool),
        rng.permutation(n),
        rng.choice(9, 5, replace=False),
        rng.choice(rows[0], 4, p=[0.2, 0.3, 0.5]),
    )


@pytest.mark.slow
@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("function", [reals, integers])
def test_draws_are_numpys(function, tmp_path):
    calls = (0, 9), (2**40 + 3, 50_000), (-1, 9)
    check_program(function, *calls, folder=tmp_path, raises=ValueError)


class Explorer:
    def __init__(self):
        self.rng = np.random.default_rng(7)
        self.rng.integers(9)  # which leaves half a draw over

    def act(self, x):
        return x + self.rng.integers(1000) + self.rng.normal()


@pytest.mark.usefixtures("c_compiler")
def test_a_generator_from_outside_goes_on_from_call_to_call(tmp_path):
    explorer = Explorer()
    built = malt.compile(explorer.act).lower("f64").build(tmp_path / "libf.so", "shared")
    library, state = ctypes.CDLL(str(built.path)), ctypes.create_string_buffer(built.state)
    library.f_init(state)
    for _ in range(5):
        result = ctypes.c_double()
        assert not library.f_call(None, state, ctypes.c_double(0.5), ctypes.byref(result))
        assert result.value == explorer.act(0.5)


TWISTED = np.random.Generator(np.random.MT19937(0))
FIRST = np.random.default_rng(0)
SECOND = np.random.Generator(FIRST.bit_generator)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * TWISTED.random(), "a `Generator` of `MT19937`"),
        (lambda x: FIRST.random() * SECOND.random(), "a second `Generator` of one `PCG64`"),
        (lambda x: np.random.RandomState(0).rand(), "legacy random numbers"),
        (lambda x: np.random.default_rng(x).random(), "cannot use this seed"),
    ],
)
def test_refusals(function, words, tmp_path):
    with pytest.raises(malt.CompileError, match=words):
        malt.compile(function).lower("f64").build(tmp_path / "f.o", "object")
