"""Every ufunc on special values, promotion, and the methods and options of ufuncs."""

import numpy as np
import pytest
from oracle import EITHER_ZERO, ROUNDING, check, check_both, sample
from tiers import sweep

import malt
from malt.library.numpy.maths import ufuncs

NUMPY_UFUNCS = [each for each in ufuncs.supported() if getattr(np, each.__name__, None) is each]
UNDEFINED_ZERO_SIGN = (np.maximum, np.minimum, np.fmax, np.fmin)
TRANSCENDENTAL = """
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot cbrt
    exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 power float_power
""".split()


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100, -1, -2, -7]
        return np.array([n for n in values if n >= limits.min] + [limits.min, limits.max], dtype)
    if dtype.kind == "c":
        steps = [0.0, -0.0, 0.5, -0.75, 1.0, -1.0, 2.0, -3.5]
        return np.array([complex(a, b) for a in steps for b in steps], dtype)
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 3, 100, limits.max, limits.smallest_subnormal, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def has_loop(ufunc, dtype):
    try:
        loop = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)
    except TypeError:
        return False
    return not (loop[0] == np.float16 and ufunc in (np.nextafter, np.spacing))


def disagreements(ufunc, got, want, has_complex_operands):
    """Where two results differ by more than the manual allows, or in the sign of a zero."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), ufunc
    if want.dtype.kind not in "fc":
        return got != want
    limits, is_real = np.finfo(want.dtype), want.dtype.kind == "f"
    if not is_real:
        relative = absolute = 16 * limits.eps
    elif has_complex_operands or ufunc.__name__ in TRANSCENDENTAL:
        relative, absolute = 6 * limits.eps, limits.smallest_subnormal
    else:
        relative = absolute = 0
    with np.errstate(all="ignore"):
        agree = np.isclose(got, want, relative, absolute, equal_nan=True)
    if is_real and ufunc not in UNDEFINED_ZERO_SIGN:
        agree &= (want != 0) | (np.signbit(got) == np.signbit(want))
    return ~agree


def faults(values):
    chosen = tuple(each for each in NUMPY_UFUNCS if has_loop(each, values.dtype))
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))

    def run(x, y):
        exponents = y & 63 if y.dtype.kind == "i" else y
        return [f(x) if f.nin == 1 else f(x, exponents if f is np.power else y) for f in chosen]

    with np.errstate(all="ignore"):
        expected = run(x, y)
    found = {}
    for ufunc, *results in zip(chosen, malt.compile(run)(x, y), expected):
        for got, want in zip(*results) if ufunc.nout > 1 else [results]:
            for i in np.flatnonzero(disagreements(ufunc, got, want, x.dtype.kind == "c")):
                inputs = tuple(each[i].item() for each in (x, y)[: ufunc.nin])
                found.setdefault(ufunc.__name__, {})[repr(inputs)] = got[i].item(), want[i].item()
    return found


@sweep("dtype", ["?", "i1", "i8", "u8", "f2", "f8", "c16"], quick=["f8"])
def test_special_values(dtype):
    found = faults(special_values(dtype))
    if dtype == "u8":  # C leaves the conversion of infinity undefined
        found.get("reciprocal", {}).pop("(0,)", None)
    assert not any(found.values())


def test_complex_limits():
    def run(z):
        return (
            np.exp(-abs(z.real) + z * 0),
            np.sign(z),
            np.arcsin(z),
            np.arccos(z),
            np.arctanh(z),
            1 / z,
        )

    check(
        run,
        (np.array([complex(np.inf, 1), complex(2, -np.inf), 1e200 + 1e200j, complex(np.nan, 0)]),),
        rtol=ROUNDING,
    )


@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_python_scalars_are_weak(dtype):
    def run(a, flag, n, x, z):
        results = [
            (v + k, k * v, v / k, v < k, np.maximum(v, k), np.where(a, v, k))
            for v in (a, a[0])
            for k in (flag, n, x, z)
        ]
        return (
            results,
            a + np.int16(n),
            a[0] * np.float32(x),
            np.add(n, x),
            np.sqrt(n),
            a**2,
            a**0.5,
        )

    calls = [(sample(4, dtype), True, n, 0.1, 2j) for n in (3, -3, 300)]
    check(run, *calls, raises=OverflowError if dtype == "u1" else (), rtol=ROUNDING)


def test_comparisons_are_exact():
    def run(small, large, n):
        return small < n, small == 1000, large > n, large == large.astype(np.int64), small != 2**70

    check(run, *[(special_values("i1"), special_values("u8"), n) for n in (-1, 1000, 2**63 - 1)])


@pytest.mark.slow
def test_methods():
    chosen = (np.add, np.multiply, np.maximum, np.fmin, np.logical_and, np.logical_xor, np.hypot)

    def run(x):
        return [
            (f.reduce(x), f.reduce(x, 1, keepdims=True), f.accumulate(x, 1), f.outer(x[0], x[1]))
            for f in chosen
        ]

    calls = [(sample((3, 6), "i1"),), (sample((2, 0), "i1"),)]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)
    check(lambda x: np.less.reduce(x), (sample(3),), raises=TypeError)
    check(lambda x: np.subtract.reduce(x, None), (sample((2, 2)),), raises=ValueError)


@pytest.mark.slow
def test_reductions_whose_order_matters():
    def run(x):
        return (
            np.subtract.reduce(x, 1),
            np.divide.reduce(x),
            np.power.accumulate(abs(x) % 3),
            np.bitwise_and.reduce(x, None),
            np.gcd.reduce(x[:1]),
            np.logaddexp.reduce(x / 2),
        )

    check_both(run, (sample((3, 4), int),), rtol=ROUNDING)


@pytest.mark.slow
def test_at():
    def run(x, places):
        np.add.at(x, places, 1)
        np.maximum.at(x, (places, places % 2), places * 2)
        np.negative.at(x, places)
        np.multiply.at(x, slice(1, None), x[0].copy())

    calls = [(sample((4, 2)), np.array([0, 3, 3, -1])), (sample((4, 2)), np.array([0, 4]))]
    check_both(run, *calls, raises=IndexError)
    check(lambda x: np.add.at(x, [1, 2, 2], x[:3]), (sample(4),))


@pytest.mark.slow
def test_out_where_and_dtype():
    def run(x, out):
        np.add(x, 1, out=out, where=x > 0)
        np.multiply(out[:-1], 2, out[1:])
        fraction, whole = np.modf(x, out=(None, x))
        return (
            fraction,
            whole is x,
            np.add(x, x, dtype=np.float32),
            np.add(x, 0.5, dtype=int, casting="unsafe"),
        )

    calls = [(sample(5), sample(5, "f4")), (sample(5), sample(5, int)), (sample(5), sample(4))]
    check_both(run, *calls, raises=(TypeError, ValueError))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["?", "f2", "c8"])
def test_reductions(dtype):
    def run(x, mask):
        return (
            (x.sum(), x.sum((0, 2), keepdims=True), x.prod(1), np.sum(x, 0, where=mask, initial=1)),
            (x.mean(-1), x.var(0, ddof=1), x.std(), x.cumsum(1), np.count_nonzero(x, 2)),
            (
                x.max(1),
                np.min(x, where=mask, initial=1),
                x.argmax(),
                x.argmin(0),
                x.any(0),
                x.all(),
            ),
        )

    calls = [(sample(shape, dtype), sample(shape[-1], bool)) for shape in [(3, 2, 5), (3, 0, 5)]]
    check(run, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)


def test_reductions_in_a_given_dtype():
    def run(x, out):
        np.sum(x, 0, out=out)
        return (
            x.sum(dtype=np.int8),
            x.prod(dtype=np.float32),
            x.cumsum(dtype=bool),
            x.mean(dtype=np.float32),
            x.sum(dtype=bool),
        )

    calls = [(sample((3, 4), int) * 20, np.zeros(4)), (sample((3, 4)) * 20, np.zeros(4, "f4"))]
    check(run, *calls, rtol=ROUNDING)


def test_clip():
    def run(x, low):
        return (
            np.clip(x, low, 3),
            x.clip(max=low),
            np.clip(x, x[::-1], None),
            np.clip(low, 0, 1),
            np.clip(x, -1000, 1000),
        )

    calls = [(special_values("i1"), 5), (special_values("f4"), np.nan), (special_values("u1"), 0.5)]
    check(run, *calls, rtol=EITHER_ZERO)


def test_doubles_are_rounded_once_on_their_way_to_halves():
    near_ties = 1 + 2.0**-11 + np.array([-1e-12, 0, 1e-12])
    values = np.concatenate([near_ties, -near_ties, special_values("f8"), [65519.99999, 65520]])
    check(lambda x: x.astype(np.float16), (values,))


@sweep("dtype", ["i1", "u2", "i4", "i8", "u8"], quick=["i8"])
def test_division_of_an_array_by_one_integer(dtype):
    def run(x, divisor):
        return divmod(x, divisor), x // 7, x[::-1] % 100

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(0).integers(low, high, 500, dtype)
    x[:8] = low, low + 1, high, high - 1, 0, 1, 7, high // 7 * 7
    divisors = [low, low + 1, high, high // 2 + 2, 0, 1, 2, 3, max(-1, low), max(-7, low)]
    check(run, *[(x, x.dtype.type(each)) for each in divisors])
