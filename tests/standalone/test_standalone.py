"""What standalone executables compute and print, on this machine."""

import os
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from binaries import VALGRIND, check_program, require, run, saved, signature
from conformance import CASES, gradients
from oracle import sample

import malt

pytestmark = pytest.mark.usefixtures("c_compiler")


def _is_plain(args):
    arrays = [each for each in args if isinstance(each, np.ndarray)]
    shared = any(np.may_share_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    numeric = all(
        isinstance(each, np.ndarray | np.generic | int | float | complex) for each in args
    )
    return numeric and not shared and all(each.flags.writeable for each in arrays)


def _cases():
    """The conformance calls that files can make, by their types. By default, a sample of them."""
    found = []
    for case in (*CASES, *gradients.CASES):
        by_types = {}
        for args in filter(_is_plain, (make() for make in case.calls)):
            by_types.setdefault(tuple(map(signature, args, range(9))), []).append(args)
        found += [pytest.param(case, calls, id=str(case)) for calls in by_types.values()]
    return found if os.environ.get("MALT_TEST_ALL_BINARIES") else found[::12]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "calls"), _cases())
def test_conformance_under_valgrind(case, calls, tmp_path):
    require("valgrind")
    check_program(
        case.function, *calls, folder=tmp_path, runner=VALGRIND, raises=case.raises, rtol=case.rtol
    )


@pytest.mark.slow
def test_the_array_of_a_list_has_one_type(tmp_path):
    def positives(x):
        places = [i for i in range(len(x)) if x[i] > 0]
        return np.array(places), np.array([[i, x[i]] for i in places])

    check_program(positives, (sample(9),), folder=tmp_path)
    np.save(tmp_path / "none.npy", np.zeros(2))
    subprocess.run(
        [tmp_path / "program", tmp_path / "none.npy", "--out", tmp_path / "e"], check=True
    )
    results = [np.load(tmp_path / "e" / f"result{n}.npy") for n in (0, 1)]
    assert [(each.dtype, each.shape) for each in results] == [(int, (0,)), (float, (0, 0))]


def algebra(a, b):
    square = a @ a.conj().T + np.eye(len(a))
    factor = np.linalg.cholesky(square)
    return (
        b.T @ a,
        np.linalg.solve(square - 2 * np.eye(len(a))[::-1], b),
        np.linalg.inv(square) @ b[:, 0],
        np.linalg.slogdet(square)[1],
        np.linalg.cholesky(square, upper=True),
        scipy.linalg.solve_triangular(factor, b, "C", lower=True),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [float, complex])
def test_linear_algebra_without_blas(dtype, tmp_path):
    sizes = [(3, 2, 1), (131, 261, 7), (0, 3, 2)]
    calls = [(sample((n, m), dtype), sample((n, k), dtype, 1)) for n, m, k in sizes]
    check_program(algebra, *calls, folder=tmp_path, rtol=1e-8)


@pytest.mark.slow
def test_singular_matrices_raise(tmp_path):
    def function(a):
        return np.linalg.inv(a), np.linalg.cholesky(a)

    check_program(
        function, (np.ones((2, 2)),), (-np.eye(2),), folder=tmp_path, raises=np.linalg.LinAlgError
    )


WEIGHTS = np.asfortranarray(sample((3, 4)))


def loss(x):
    while x @ x < 20:
        x = x * 1.5 + np.tanh(WEIGHTS.T @ (WEIGHTS @ x))
    return np.sum(abs(np.fft.fft(x)))


@pytest.mark.slow
def test_gradients_transforms_and_jax_random(tmp_path):
    def function(x, seed, scale=2.0):
        noise = jax.random.normal(jax.random.key(seed), (4,))
        return scale * malt.grad(loss)(x + np.asarray(noise)), jnp.sum(noise)

    malt.compile(function).lower("f64[4]", "i64").build(tmp_path / "program")
    args = sample(4), 7
    assert not run(["./program"], tmp_path, *saved(args, tmp_path), "--out=a/b").returncode
    for number, want in enumerate(malt.compile(function)(*args)):
        np.testing.assert_allclose(np.load(tmp_path / f"a/b/result{number}.npy"), want, 1e-10)


def prints_numbers(values, whole):
    for x in values:
        print(
            x, f"{x!r} {x:.3f} {x:12.4e} {x:+g} {x:<9.3} {x:*^14,.1f} {x:010.0f} {x:.1%} {x:.20g}"
        )
        print(np.float32(x), f"{np.float32(x)}", np.float16(x), complex(x, -1), x * 1j, sep="|")
        print("%5.2f and %s, 100%%" % (x, x), (float(x), [x > 0], {"k": np.complex64(x)}))  # noqa: UP031
    for n in whole:
        found = None if n < 0 else int(n)
        print(
            f"{n:d} {n:+06d} {n:_} {n:x} {n:b} {n:.2f}",
            np.uint64(n),
            found,
            end=";\n",
        )


@pytest.mark.slow
def test_numbers_print_as_in_python(tmp_path, capsys):
    bits = np.random.default_rng(0).integers(0, 2**63, 150).view(float)
    edges = [0.0, -0.0, np.nan, -np.inf, 5e-324, 1e23, 1e16, 9999999999999998.0, 1e-4, 2.0**-14]
    ties = [0.5, 1.5, 2.5, 0.0005, 0.125, 999.9996, 99999.95, 65504.0, 6e-8, 2.0**70, 1e6, 1e3]
    values = np.array([*edges, *ties, *bits, *sample(50) * 10.0 ** np.arange(-12, 13).repeat(2)])
    whole = np.array([0, 7, -1234567, 2**63 - 1, -(2**63)])
    (finished,) = check_program(prints_numbers, (values, whole), folder=tmp_path)
    assert finished.stdout.splitlines() == capsys.readouterr().out.splitlines()


def prints_arrays(x):
    print(x, x[0], x[:, :, 0] * 1e-5, x.astype(np.float32), x > 0, sep="\n")
    print(f"{np.round(x[0, :1] * 100)} and {x[0] + 1j * x[-1]}")
    print(
        np.nan_to_num(x[-1] * 999).clip(-1e9, 1e9).astype(np.int32),
        x[:, :0],
        x[0, 0].astype(np.float16),
    )


@pytest.mark.slow
def test_arrays_print_as_in_numpy(tmp_path, capsys):
    odd = np.array([[[0.5, np.nan, -np.inf, 100.25, 0.0]], [[1e3, 2, -3, 4e120, 5]]])
    arrays = sample((2, 2, 30)), sample((11, 10, 12)), odd, odd[:1], np.ones((1, 1, 1)) * 1e7
    finished = check_program(prints_arrays, *((x,) for x in arrays), folder=tmp_path)
    assert (
        "".join(each.stdout for each in finished).splitlines()
        == capsys.readouterr().out.splitlines()
    )


@pytest.mark.slow
def test_errors_name_the_line(tmp_path):
    def function(x, i):
        if x[i] < 0:
            raise ValueError(f"{x[i]:.1f} is 100% negative, in {x}")
        return x[:i]

    x = np.array([1.0, -2.0])
    first, second, _ = check_program(
        function, (x, 1), (x, 2), (x, 0), folder=tmp_path, raises=(IndexError, ValueError)
    )
    line = function.__code__.co_firstlineno
    assert first.stderr.endswith(
        f"ValueError: -2.0 is 100% negative, in [ 1. -2.] (test_standalone.py:{line + 2})\n"
    )
    assert (
        f"index 2 is out of bounds for axis 0 with size 2 (test_standalone.py:{line + 1})"
        in second.stderr
    )


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + np.random.rand(), "random numbers are not available"),
        (lambda x: np.random.default_rng().normal(x), "nothing to seed a generator with"),
        (lambda x: np.random.default_rng(0).poisson(x), "`poisson` draws are not available"),
        (lambda x: np.linalg.eig(np.diag(x)), "LAPACK's `dgeev`"),
        (lambda x: jax.debug.callback(print, x), "no Python to run `jax.debug.callback`"),
        (lambda x: print(repr(x)), "cannot print the repr of a `ndarray`"),
        (lambda x: print(f"{x[0]}".center(9)), "cannot print `center`"),
        (lambda x: "yes" if x[0] else "no", "cannot return a `str`"),
        (lambda x: x if x[0] else None, "types of the results depend on run-time values"),
    ],
)
def test_refusals_give_the_line_and_leave_the_output(function, words, tmp_path):
    (tmp_path / "program").write_text("earlier")
    with pytest.raises(malt.CompileError, match=rf"(?s)test_standalone.py:\d+: .*{words}"):
        malt.compile(function).lower("f64[4]").build(tmp_path / "program")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def merge_sorted(a):
    if len(a) < 2:
        return a.copy()
    return np.sort(np.concatenate([merge_sorted(a[::2]), merge_sorted(a[1::2])]))


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


@pytest.mark.slow
def test_recursion_exceptions_and_generators(tmp_path):
    def f(x, n):
        items = (v for v in merge_sorted(x) if v > 0)
        try:
            total = next(items) + next(items) * x[n]
        except (StopIteration, IndexError):
            total = 0
        return total, depth_of(n)

    calls = [(sample(9), n) for n in (2, 500, -1)]
    check_program(f, *calls, (-np.ones(2), 0), folder=tmp_path, raises=RecursionError)
