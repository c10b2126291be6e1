"""The rarer primitives: decompositions, special functions, sparse arrays and other generators."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.lax import linalg
from jax_oracle import check_jax, without_xla
from oracle import ROUNDING, assert_same, sample

import malt

FIXED = {"modes": (False,)}
EDGES = [0, 1e-30, 0.5, 1, 2, 7.5, 30, -1, -0.5, -2, np.inf, -np.inf, np.nan]


def normal(*shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def test_paths_join_in_any_memory_order():
    def roll_out(a, starts):
        return (
            jax.vmap(lambda x: lax.fori_loop(0, 5, lambda _, x: a @ x, x))(starts),
            lax.while_loop(lambda x: x.sum() < 9, lambda x: 2 * abs(x.T), a),
            lax.cond(a[0, 0] > 0, lambda x: x.T, lambda x: x + 1, a) * 2,
        )

    check_jax(roll_out, (normal(3, 3), normal(4, 3)), rtol=ROUNDING, **FIXED)


def decompositions(a):
    tall = a[..., :-1]
    reflectors, scales = jnp.linalg.qr(tall, mode="raw")
    form, vectors = linalg.schur(a)  # which are settled only up to the vectors' phases
    schur = abs(form), vectors @ form @ vectors.conj().mT
    ordered = jnp.nan_to_num(tall)  # as LAPACK leaves open whether a NaN is a pivot
    return (
        (linalg.eig(a), schur, linalg.hessenberg(a), linalg.tridiagonal(a, lower=False)),
        linalg.householder_product(reflectors.mT, scales),
        linalg.ormqr(reflectors.mT, scales, a, left=False, transpose=True),
        (
            linalg.qr(ordered, pivoting=True),
            linalg.qr(ordered.mT, pivoting=True, full_matrices=False),
        ),
        linalg.tridiagonal_solve(a[:, 0], a[:, 1], a[:, 2], tall),
    )


@pytest.mark.slow
def test_decompositions_of_stacks():
    stack = normal(3, 4, 4)
    stack[0, 1, 2], stack[1] = np.nan, 0
    check_jax(decompositions, (stack,), rtol=ROUNDING, **FIXED)
    check_jax(decompositions, (normal(2, 4, 4, dtype=np.complex64),), rtol=1e-4, **FIXED)


@pytest.mark.slow
def test_updates_and_products():
    def update(a, v, groups):
        whole = jnp.round(3 * a)
        scales = {"lhs_scale": whole[:, :2], "rhs_scale": whole[:2]}
        return (
            linalg.cholesky_update(jnp.triu(a), v),
            linalg.symmetric_product(a, a, alpha=2.0, beta=0.5),
            linalg.tridiagonal_solve(a[0], a[1], a[2], a, perturb_singular=True),
            lax.ragged_dot(a, jnp.stack([a, -a]), groups),
            lax.scaled_dot(whole, whole, **scales, preferred_element_type=np.float32),
            (lax.approx_max_k(a, 2), lax.approx_min_k(a, 1, reduction_dimension=0)),
        )

    a, v = normal(4, 4, dtype=np.float32), normal(4, dtype=np.float32)
    check_jax(update, (a, v, np.int32([1, 2])), rtol=1e-4, **FIXED)


@pytest.mark.slow
def test_special_functions_at_their_edges():
    def special(a, b, x):
        return (
            (lax.igamma(a, x), lax.igammac(a, x), lax.betainc(a, b, x)),
            (lax.zeta(a, x), lax.polygamma(a, x), lax.bessel_i0e(x), lax.bessel_i1e(x)),
        )

    grid = tuple(each.ravel() for each in np.meshgrid(EDGES, [0, 0.5, 3, np.inf], EDGES))
    check_jax(special, grid, rtol=ROUNDING, **FIXED)


@pytest.mark.slow
def test_derivatives_are_jaxs():
    def loss(a):
        x = a[0] * a[0]
        return (
            (lax.igamma(x, 1.5) + lax.bessel_i1e(x)).sum()
            + abs(jnp.linalg.eigvals(a)).max()
            + jnp.sin(linalg.qr(a, pivoting=True)[1]).sum()
        )

    a = normal(3, 3)
    with jax.enable_x64(True):
        want = np.asarray(jax.jit(jax.grad(loss))(a))
        with without_xla():
            assert_same(np.asarray(malt.grad(loss)(a)), want, rtol=ROUNDING)


def test_a_derivative_that_jax_lacks_is_refused():
    with pytest.raises(malt.CompileError, match="rule for 'schur' not implemented"):
        malt.grad(lambda a: linalg.schur(a)[0].sum())(normal(3, 3))


def test_collectives_under_vmap():
    def exchange(x):
        return (
            (lax.pmean(x, "i"), lax.pmax(x, "i"), lax.pmin(x, "i"), lax.all_gather(x, "i")),
            (lax.axis_index("i"), lax.all_to_all(x, "i", 0, 0), lax.psum_scatter(x, "i")),
            lax.ppermute(x, "i", [(0, 1), (1, 2), (2, 0)]),
        )

    def batched(x):
        return jax.vmap(exchange, axis_name="i")(x)

    check_jax(batched, (sample((3, 3)),), rtol=ROUNDING, **FIXED)


@pytest.mark.slow
def test_sparse_arrays():
    def products(x):
        matrix = sparse.BCOO.fromdense(x, nse=8)
        return matrix @ x[0], matrix.T.todense(), sparse.BCSR.from_bcoo(matrix) @ x.T

    check_jax(products, (np.maximum(normal(4, 3), 0),), rtol=ROUNDING, **FIXED)


@pytest.mark.slow
def test_other_generators_give_the_same_bits():
    def draw(state, seed):
        keys = jax.random.split(jax.random.key(seed, impl="rbg"))
        return (
            jax.random.bits(jax.random.fold_in(keys[1], 3), (5,), np.uint8),
            lax.rng_bit_generator(state, (5,), np.uint64),
            lax.rng_bit_generator(state, (3, 4), algorithm=lax.RandomAlgorithm.RNG_THREE_FRY),
        )

    check_jax(draw, (np.uint32([5, 6, 2**32 - 2, 2**32 - 1]), 3), **FIXED)


@pytest.mark.slow
def test_functions_of_matrices():
    def functions(a):
        return jax.scipy.linalg.expm(a), jax.scipy.linalg.sqrtm(a)

    check_jax(functions, (normal(3, 3, dtype=np.float32),), rtol=1e-4, wide=False, **FIXED)
