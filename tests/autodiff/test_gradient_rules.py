"""The derivative of each function of the library."""

import cmath
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from derivative_oracle import check_derivatives, check_second_derivatives
from oracle import refusal, sample
from scipy import special
from tiers import sweep

import malt
from malt.library.numpy.maths import ufuncs


def _ufuncs(code):
    """Those of NumPy and SciPy that take and give numbers of this type."""
    malt.compile(lambda x: special.erf(x))(1.0)  # which registers SciPy's
    return [
        f
        for f in ufuncs.supported()
        if any(t.startswith(f"{code * f.nin}->") and t[-f.nout] in "dD" for t in f.types)
    ]


def _on_operands(function, x):
    operands = [x[0] + 1 if function is np.arccosh else x[0], x[1]][: function.nin]
    result = function(*operands)
    return result[0] if function.nout > 1 else result


@pytest.mark.slow
@pytest.mark.parametrize("code", "dD")
def test_every_ufunc(code):
    functions = [f for f in _ufuncs(code) if f is not np.spacing]
    functions = [
        f
        for f in functions
        if code == "d" or hasattr(np, f.__name__) and f is getattr(np, f.__name__)
    ]
    assert len(functions) > 30
    x = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4))
    x = x + 1j * sample((2, 4)) if code == "D" else x
    check_derivatives(lambda x: [_on_operands(f, x) for f in functions], (x,))


def at_special_points(x):
    z = x[0] + 1j * x[1]
    return (
        np.logaddexp(x[0], x[1]), np.logaddexp2(x[0], x[1]), special.logsumexp(x),
        special.logit(x[0] + 0.5), special.log_expit(x[0]), special.xlogy(x[0], x[1] + 2),
        special.erfinv(x[0]), special.ndtri(x[0] + 0.5), special.log_ndtr(x[0]),
        special.softmax(x), special.log_softmax(x), special.expit(x - 800), np.sinc(x),
        x**2, (x + 2) ** x, np.hypot(x[0], x[1] + 1), np.arctan2(x[0], x[1] + 1),
        np.exp(z), np.sin(z), np.cosh(z), np.sqrt(z + 1), np.arcsin(z), np.arctanh(z), 1 / (z + 1j),
        (z + 1) ** (z + 2), np.angle(z + 1), abs(z + 1), np.linalg.norm(x + [0, 1]),
    )  # fmt: skip


@pytest.mark.slow
def test_where_a_kernel_has_a_special_case():
    check_derivatives(at_special_points, (np.zeros(2),))


def from_math(x):
    a, b = float(x[0]), float(x[1])
    return (
        math.atan2(a, b),
        math.erf(a),
        math.erfc(a),
        math.cbrt(a),
        math.copysign(a, -b),
        math.gamma(a),
        math.lgamma(a),
        math.fmod(b, a),
        math.remainder(b, a),
        math.pow(a, b),
        math.log(a, b + 1),
        math.hypot(a, b, 2.0),
        math.ldexp(a, 3),
        math.fsum([a, b, a * b]),
        a % 0.2,
        a**b,
        max(a, b),
        abs(-a),
        round(a, 1),
        cmath.exp(complex(a, b)),
        cmath.phase(a + 1j * b),
    )


@pytest.mark.slow
def test_math():
    check_derivatives(from_math, (np.array([0.31, 0.83]),))


ARRAY_FUNCTIONS = {
    "reductions": lambda x: (
        x.sum(0),
        x.prod(1),
        x.max(),
        x.min(0),
        x.mean(),
        x.std(1),
        np.ptp(x),
        np.cumsum(x, 1),
        np.cumprod(x),
        np.nanmax(x, 1),
        np.maximum.accumulate(x),
        np.average(x, 0, x**2),
        np.cov(x),
        np.max(x, where=x < 0.5, initial=-9),
        x[x < 0.3].max(),
        np.corrcoef(x),
    ),
    "order": lambda x: (
        np.sort(x),
        np.median(x),
        np.percentile(x, [10, 60], 1),
        np.unique(x),
        x.clip(-0.5, x[0, 0]),
        np.take_along_axis(x, x.argsort(0), 0),
        np.partition(x, 2)[:, 2],
        np.nanmedian(x, 0),
    ),
    "moving": lambda x: (
        np.roll(x, 2),
        np.pad(x, 2, "reflect"),
        np.tile(x, 2),
        np.repeat(x, 2, 0),
        np.triu(x),
        np.concatenate([x, x * x]),
        x[[0, 0, 2]],
        x.T.reshape(-1),
        np.diag(x[0]),
        np.kron(x, x),
    ),
    "calculus": lambda x: (
        np.diff(x),
        np.gradient(x[0]),
        np.trapezoid(x, x * x),
        np.polyval(x[0], x[1]),
        np.interp(x[0], np.sort(x[1]), x[2]),
        np.convolve(x[0], x[1]),
        np.cross(x[0, :3], x[1, :3]),
        np.linspace(x[0, 0], x[0, 1], 4),
        np.bincount(np.array([0, 2, 2, 1, 0]), x[0]),
        np.histogram(np.arange(5), 2, weights=x[0])[0],
        np.einsum("ij,kj,kl->il", x, x, x),
    ),
}


@sweep("name", ARRAY_FUNCTIONS, quick=["moving"])
def test_array_functions(name):
    check_derivatives(ARRAY_FUNCTIONS[name], (sample((3, 5)),))


def test_ties_are_shared_as_in_jax():
    x = np.array([2.0, 1.0, 2.0, 2.0])
    np.testing.assert_allclose(malt.grad(np.max)(x), [1 / 3, 0, 1 / 3, 1 / 3])
    np.testing.assert_allclose(malt.grad(lambda x: np.maximum(x, 2).sum())(x), [0.5, 0, 0.5, 0.5])


def products(x):
    a, v = np.tile(x, (30, 40)), np.tile(x[0], 40)
    stack = a.reshape(3, 30, -1)
    return (
        a @ v,
        a[:, 0] @ a,
        a @ a.T,
        a.T @ a[:, :9],
        stack @ stack.mT,
        stack[:1] @ stack.mT,
        np.vdot(v, v),
    )


def systems(x):
    a = x[:, :3] + 2 * np.eye(3)
    stack = np.stack([a, a @ a])
    return (
        np.linalg.solve(a, x),
        np.linalg.solve(stack, x[:, 0]),
        np.linalg.inv(a),
        np.linalg.det(stack),
        tuple(np.linalg.slogdet(a)),
        np.linalg.matrix_power(a, -2),
        scipy.linalg.solve_triangular(a, x, lower=True),
        scipy.linalg.solve_triangular(a, x[:, 1], "C", unit_diagonal=True),
    )


def hermitian(x):
    a = x[:, :3] + 6 * np.eye(3)
    values, vectors = np.linalg.eigh(a)
    return (
        np.linalg.cholesky(a),
        np.linalg.cholesky(a, upper=True),
        values,
        np.linalg.eigvalsh(a, "U"),
        vectors * np.exp(values / 9) @ vectors.conj().T,
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), x),
    )


def factors(x):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return (
        tuple(np.linalg.qr(x)),
        tuple(np.linalg.qr(x.T)),
        np.linalg.qr(x.T, "r"),
        u * s**2 @ vh,
        np.linalg.svd(x).S,
        np.linalg.pinv(x.T),
        np.linalg.norm(x, 2),
        np.linalg.lstsq(x.T[:, :2], x[2])[:2],
        np.linalg.lstsq(x, x[:, :2] ** 2)[0],
    )


def transforms(x):
    return (
        np.fft.fft(x, 7),
        np.fft.ifft2(x, norm="ortho"),
        np.fft.rfft(x.real),
        np.fft.rfft(x.real, axis=0),
        np.fft.irfft(x),
        np.fft.irfft(x, 5, norm="forward"),
    )


@sweep("function", [products, systems, hermitian, factors, transforms], quick=[products])
def test_linear_algebra(function):
    check_derivatives(function, (sample((3, 4), complex),))


@pytest.mark.slow
def test_real_linear_algebra_at_run_time_sizes():
    def function(x):
        a = x @ x.T + np.eye(len(x))
        return np.linalg.solve(a, x[:, 0]) @ np.linalg.cholesky(a), np.linalg.eigvalsh(a)

    check_derivatives(function, (sample((3, 4)),), (sample((150, 2)) / 9,), dynamic=True)


@pytest.mark.slow
def test_general_eigenvalues():
    def radius(a):
        return np.abs(np.linalg.eigvals(a)).max()

    check_derivatives(radius, (np.array([[1.0, -3.0], [2.0, 0.5]]),), (np.triu(sample((2, 2))),))
    with pytest.raises(malt.CompileError, match="eig"):
        malt.grad(lambda a: np.abs(np.linalg.eig(a).eigenvectors).sum())(sample((2, 2)))


def test_det_of_a_singular_matrix():
    got = malt.grad(np.linalg.det)(np.array([[1.0, 2.0], [2.0, 4.0]]))
    np.testing.assert_allclose(got, [[4, -2], [-2, 1]])


@pytest.mark.slow
def test_second_derivatives_of_rules():
    def loss(x):
        a = x @ x.T + np.eye(3)
        parts = (
            np.linalg.solve(a, x),
            np.linalg.cholesky(a),
            np.linalg.eigvalsh(a),
            abs(np.fft.fft(x)),
        )
        smooth = special.logsumexp(x) + special.gammaln(a[0, 0]) + x.max() ** 2 + np.linalg.det(a)
        return smooth + sum(np.sum(np.sin(part)) for part in parts)

    check_second_derivatives(loss, sample((3, 4)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_keep_their_dtype(dtype):
    x = sample(5, dtype)
    got = malt.grad(lambda x: np.sum(np.sin(x.astype(float) * 2).astype(dtype) * x))(x)
    assert got.dtype == dtype
    wide = x.astype(float)
    np.testing.assert_allclose(got, np.sin(2 * wide) + 2 * wide * np.cos(2 * wide), 0, 5e-3)


def test_draws_are_differentiated_by_location_and_scale():
    def draws(x):
        rng = np.random.default_rng(1)
        return [
            rng.normal(x[0], x[1], 3),
            rng.uniform(-x[0], x[1]),
            rng.gamma(2.0, x[0]),
            rng.lognormal(x[0], x[1]),
        ]

    check_derivatives(draws, (np.array([0.5, 1.5]),))
    error = refusal(malt.grad(lambda a: np.random.default_rng(0).beta(a, 2.0)), 1.0)
    assert "`beta` has no derivative" in str(error) and "beta(a, 2.0)" in str(error)


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvps(lambda t, y, x: t * x)


def jax_loops(x):
    state, outputs = jax.lax.scan(lambda c, v: (jnp.sin(c * v) + clipped(v), c), 1.0, x)
    y = jax.lax.fori_loop(1, 5, lambda i, y: y.at[i].mul(y[i - 1]), x)
    return state + outputs.sum() + jax.lax.cond(x[0] > 0, jnp.sum, jnp.prod, y)


def jax_rules(x):
    y = 3 * clipped(x) ** 2 + straight_through(x) + jax.lax.stop_gradient(x) * x
    return jnp.sum(
        y + jax.nn.relu(x - x[0]) + jax.nn.softplus(x) + jax.nn.softmax(x) * x + jax.nn.gelu(x)
    )


def jax_algebra(x):
    a = jnp.outer(x, jnp.cos(x)) + 3 * jnp.eye(len(x))
    s = a @ a.T
    parts = (
        jnp.linalg.solve(a, x),
        jnp.linalg.cholesky(s),
        jnp.linalg.eigh(s)[0],
        jnp.linalg.slogdet(a)[1],
    )
    return sum(jnp.sum(jnp.sin(part)) for part in (*parts, jnp.sort(x), abs(jnp.fft.rfft(x))))


def jax_complex(x):
    return jnp.sum(abs(jnp.exp(x * 1j) * x - 2) ** 2 + (x * x).imag)


@pytest.mark.parametrize(
    ("function", "dtype", "dynamic"),
    [
        (jax_loops, float, False),
        pytest.param(jax_rules, float, True, marks=pytest.mark.slow),
        pytest.param(jax_algebra, float, False, marks=pytest.mark.slow),
        (jax_complex, complex, False),
    ],
)
def test_agrees_with_jax(function, dtype, dynamic):
    x = sample(6, dtype)
    with jax.enable_x64(True):
        want = jax.jit(jax.grad(function))(x)
    np.testing.assert_allclose(
        malt.compile(malt.grad(function), dynamic=dynamic)(x), want, 1e-9, 1e-12
    )


@pytest.mark.slow
def test_jax_while_loop_and_updates_in_place():
    def function(x):
        y = jnp.asarray(x)
        for i in range(1, len(x)):
            y = y.at[i].set(jnp.sin(y[i] + y[i - 1]))
        return jax.lax.while_loop(lambda y: jnp.sum(y * y) < 50, lambda y: y * (1.5 + y * y), y)

    check_derivatives(function, (sample(5),))


def test_custom_vjp_has_no_forward_mode():
    with pytest.raises(malt.CompileError, match="no derivative in forward mode"):
        malt.jvp(lambda x: clipped(x), (1.0,), (1.0,))
    np.testing.assert_array_equal(malt.jacobian(lambda x: 5 * clipped(x))(np.ones(2)), np.eye(2))
