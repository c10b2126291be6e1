"""The primitives behind jax.numpy, jax.nn, jax.lax and jax.random."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
import pytest
from jax import lax
from jax_oracle import as_jax, check_jax
from oracle import ROUNDING, sample

MATRIX, INDICES = sample((4, 5)), np.array([3, -1, 0, 7, -9, 0])


@pytest.mark.slow
def test_gather():
    def read(x, i):
        x = jnp.asarray(x)
        return (
            (x[i], x[:, i], x[i, i], x[i[:, None], i], x[1, i], x[i, 1:3]),
            (jnp.take(x, i, axis=1), x.at[i].get(mode="fill", fill_value=2.0)),
            (jnp.take(x, i, mode="clip"), jnp.take(i, i), jnp.take(x, i, axis=0, mode="wrap")),
            jnp.take_along_axis(x, jnp.argmax(x, 1, keepdims=True), 1),
            jax.vmap(lambda row: row[i])(x),
        )

    check_jax(read, (MATRIX, INDICES))


@pytest.mark.slow
def test_scatter():
    def write(x, i):
        x = jnp.asarray(x)
        return (
            (x.at[i].set(2.0), x.at[i].add(x[0]), x.at[:, i].multiply(3), x.at[i, i].min(0.1)),
            (x.at[i].max(0.2, mode="clip"), x.at[i].subtract(1), x.at[i[:1]].apply(jnp.sin)),
            (x.at[i].divide(2), x.at[1].power(2), x),
            jax.ops.segment_sum(i, i, num_segments=4),
            jnp.bincount(i, length=5),
            jax.vmap(lambda row, k: row.at[k].set(9.0))(x, jnp.argmin(x, 1)),
        )

    check_jax(write, (MATRIX, INDICES), rtol=ROUNDING)


def test_windows_are_clamped():
    def windows(x, i):
        return (
            lax.dynamic_slice(x, (i, 1), (2, 3)),
            lax.dynamic_update_slice(x, jnp.ones((2, 2)), (1, i)),
            lax.dynamic_index_in_dim(x, i),
        )

    check_jax(windows, (MATRIX, 1), (MATRIX, 9), (MATRIX, -1), (MATRIX, -20))


@pytest.mark.slow
def test_rearranging():
    def rearrange(x):
        return (
            (jnp.pad(x, 2), jnp.pad(x, ((1, 0), (0, 3)), constant_values=7)),
            lax.pad(x, 0.5, [(1, -2, 1), (-3, 2, 2)]),
            (jnp.stack([x, x + 1], 1), jnp.tile(x, (2, 1, 3)), jnp.repeat(x, 2, 0)),
            (jnp.tril(x), jnp.flip(x), jnp.hstack([x, x]), jnp.outer(x[0], x[1])),
        )

    def cut(x):
        return jnp.split(x, [1, 3], 1), jnp.unstack(x), jnp.pad(x, 2, "reflect"), jnp.diag(x)

    check_jax(rearrange, (MATRIX,))
    check_jax(cut, (MATRIX,))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_accumulations_and_sorting(dtype):
    def run(x):
        x = jnp.asarray(x)
        return (
            (jnp.cumsum(x), jnp.cumprod(x, 0), lax.cummax(x, 1, reverse=True), lax.cummin(x, 0)),
            lax.cumlogsumexp(x.astype(np.float32), 1),
            lax.reduce(x, x.dtype.type(0), lambda a, b: jnp.maximum(abs(a), abs(b)), (0,)),
            (jnp.argsort(x, 0, descending=True), lax.top_k(x, 2)),
        )

    check_jax(run, (sample((4, 5), dtype),), rtol=ROUNDING)


def test_sort_by_several_keys():
    def run(a, b):
        return lax.sort((a, b), num_keys=2), jnp.sort(b)

    check_jax(run, (np.array([1, 0, 1, 0, 1]), np.array([np.nan, 2, -1, -np.inf, 0])), modes=[True])


@pytest.mark.slow
def test_bits():
    def run(x, n):
        narrow = lax.bitcast_convert_type(x, np.uint16)
        return (
            (narrow, lax.bitcast_convert_type(narrow, np.float64)),
            (lax.bitcast_convert_type(x, np.int64), lax.mulhi(n, n[::-1]), jnp.signbit(x)),
            (jnp.frexp(x), jnp.ldexp(x, 3), jnp.copysign(1.0, x)),
        )

    check_jax(run, (MATRIX, np.array([-(2**62) - 5, 77, 2**61 + 12345])))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_special_functions(dtype):
    def run(x):
        return lax.erf(x), lax.erfc(x), lax.erf_inv(x), lax.lgamma(x * 3), lax.digamma(x * 3 + 4)

    edge = 1 - np.finfo(dtype).eps
    values = np.array([0, 1e-9, -0.3, 0.7, 0.9995, -0.999999, edge, 1, -1, 2, np.nan], dtype)
    check_jax(run, (values,), modes=[True], rtol=ROUNDING)


@pytest.mark.slow
def test_activations():
    def run(x, labels):
        nn = jax.nn
        return (
            (nn.relu(x), nn.gelu(x), nn.silu(x), nn.elu(x), nn.softplus(x), nn.leaky_relu(x)),
            (nn.softmax(x), nn.log_softmax(x, 0), nn.logsumexp(x, 1), nn.standardize(x)),
            (nn.one_hot(labels, 4), jnp.var(x, 0), jnp.linalg.norm(x), jnp.einsum("ij,kj", x, x)),
        )

    check_jax(run, (MATRIX.astype(np.float32), INDICES), rtol=ROUNDING)


@pytest.mark.slow
def test_pooling_and_its_derivatives():
    def pool(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 2), "SAME")

    def run(x):
        return (
            pool(x),
            lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), ((1, 0), (0, 2)), (2, 1), (1, 2)),
            lax.reduce_window(x, 1.0, lax.mul, (4, 5), (1, 1), "SAME"),
            jax.grad(lambda v: jnp.sum(pool(v) ** 2))(x),
            jax.jvp(pool, (x,), (x * 2,)),
        )

    check_jax(run, (MATRIX,), rtol=ROUNDING)


@pytest.mark.slow
def test_convolution():
    def layer(x, w):
        return lax.conv_general_dilated(
            x, w, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    def run(x, w):
        images, filters = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1)
        return (
            layer(x, w),
            jax.grad(lambda *args: jnp.sum(layer(*args) ** 2), (0, 1))(x, w),
            lax.conv_general_dilated(
                images, filters[:, :1], (1, 1), ((1, -1), (2, 0)), (2, 1), (1, 2), None, 2
            ),
            lax.conv_general_dilated(images, filters, (1, 1), "VALID", batch_group_count=2),
        )

    check_jax(run, (sample((2, 5, 6, 2)), sample((3, 2, 2, 4))), modes=[False], rtol=ROUNDING)
    check_jax(layer, (sample((2, 5, 6, 2)), sample((3, 2, 2, 4))), modes=[True], rtol=ROUNDING)


@pytest.mark.slow
def test_random_bits_are_jaxs():
    def draw(key, seed):
        random = jax.random
        first, second = random.split(key)
        keys = random.split(random.fold_in(second, seed), (2, 3))
        return (
            (keys, keys[1, seed], random.key(-seed), random.PRNGKey(np.int32(-3)), first == second),
            [random.bits(first, (3, 2), dtype) for dtype in (np.uint8, np.uint32, np.uint64)],
            (random.uniform(first), random.randint(second, (5,), -seed, 10)),
            jax.vmap(lambda each: random.bernoulli(each, 0.3, (4,)))(keys[0]),
        )

    check_jax(draw, (jax.random.key(7), 2), jit=False, modes=[False])
    check_jax(lambda key: jax.random.split(key), (jax.random.PRNGKey(7),), modes=[True])


@pytest.mark.slow
def test_random_distributions():
    def draw(key, x):
        random = jax.random
        return (
            (random.normal(key, x.shape), random.normal(key, (9,), np.float32)),
            (random.categorical(key, x), random.permutation(key, 6), random.choice(key, 5, (3,))),
            random.gamma(key, abs(x[0, 0])),
        )

    check_jax(draw, (jax.random.key(1), as_jax(MATRIX)), jit=False, modes=[False], rtol=ROUNDING)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_linear_algebra(dtype):
    def run(a, b):
        linalg, positive = jax.scipy.linalg, a @ a.conj().T + jnp.eye(len(a), dtype=a.dtype)
        return (
            (jnp.linalg.solve(a, b), jnp.linalg.inv(a), jnp.linalg.slogdet(a), linalg.lu(b)),
            (jnp.linalg.cholesky(positive), jnp.linalg.cholesky(-positive)),
            linalg.cho_solve(linalg.cho_factor(positive), b),
            linalg.solve_triangular(a, b, trans="C", lower=True),
            (jnp.linalg.qr(b), jnp.linalg.eigvalsh(positive), jnp.linalg.svdvals(b)),
        )

    args = sample((4, 4), dtype), sample((4, 2), dtype, 1)
    check_jax(run, args, rtol=1e-3 if dtype == np.complex64 else 1e-9, modes=[dtype == np.float64])


def test_decompositions_give_nan_instead_of_raising():
    def run(a):
        (values, vectors), (u, s, vh) = jnp.linalg.eigh(a), jnp.linalg.svd(a)
        return values, abs(vectors), s, abs(u), abs(vh)

    stack = sample((2, 3, 3))
    stack[1] = np.nan
    check_jax(run, (stack,), modes=[False], rtol=ROUNDING)


@pytest.mark.slow
def test_fourier_transforms():
    def run(x):
        return jnp.fft.fft(x), jnp.fft.irfft(jnp.fft.rfft(x), 5), jnp.fft.ifft2(x)

    check_jax(run, (MATRIX,), modes=[False], rtol=ROUNDING)
