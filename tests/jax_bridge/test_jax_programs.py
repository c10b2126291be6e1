"""JAX's transformations and control flow, run-time sizes, and JAX mixed with Python and NumPy."""

import collections
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from jax_oracle import as_jax, check_jax, without_xla
from oracle import ROUNDING, refusal, sample

import malt

VECTOR = sample(5)


@pytest.mark.slow
def test_creation_with_run_time_sizes():
    def make(n, sizes):
        return (
            (jnp.zeros(n), jnp.ones((n, 2), np.int8), jnp.full(sizes[0], 3), jnp.empty(n).shape),
            (jnp.arange(n), jnp.arange(1, n, 2), jnp.eye(n), jnp.linspace(0, 1, n)),
            (jnp.full(n, 2.0) * np.float32(2), jnp.arange(2 * n).reshape(n, 2)),
            jax.random.bits(jax.random.key(0), (sizes[0],)),
        )

    calls = [(n, np.array([n])) for n in (3, 0, -1)]
    check_jax(make, *calls, jit=False, modes=[True], once=True, raises=TypeError, rtol=ROUNDING)


@pytest.mark.slow
def test_functions_that_jax_cannot_trace_on_symbols():
    def run(x):
        grid = jnp.cumsum(abs(x))
        return (
            (jnp.searchsorted(grid, x), jnp.interp(x, grid, x), jnp.convolve(x, jnp.ones(2))),
            (jnp.gradient(x), jnp.cov(x, x * x), jnp.asarray(x).reshape(2, -1)),
        )

    def shift(x):
        return jnp.diff(x), jnp.roll(x, -2), jnp.asarray(x)[1:], jnp.sum(x), jnp.tile(x, 2)

    calls = [(sample(4, np.int32),), (sample(6, np.int32),), (sample(5, np.int32),)]
    check_jax(run, *calls, modes=[True], once=True, raises=TypeError, rtol=ROUNDING)
    check_jax(
        shift, (sample(4),), (sample(0),), (sample(1),), modes=[True], once=True, rtol=ROUNDING
    )


@pytest.mark.slow
def test_sizes_that_depend_on_data():
    def run(x):
        return x[x > 0], jnp.nonzero(x > 0), jnp.where(x < 0), jnp.unique(x)

    check_jax(run, (as_jax(np.array([2, -1, 2, 0])),), jit=False, modes=[True])


def test_a_wrong_assumption_about_sizes_is_an_error():
    def gradient(x, y):
        return jax.grad(lambda v: jnp.sum(v * y))(x)

    compiled = malt.compile(gradient, dynamic=True)
    np.testing.assert_array_equal(compiled(VECTOR, VECTOR), VECTOR)
    with pytest.raises(TypeError):
        compiled(VECTOR, VECTOR[:3])
    with pytest.raises(malt.CompileError, match="dynamic=False"):
        compiled(VECTOR, VECTOR[:1])


@pytest.mark.slow
def test_integers_that_jax_needs_are_specialised():
    def run(x, k):
        return jnp.rot90(x, k), jnp.sum(x, axis=k), jnp.linalg.norm(x[0], k)

    check_jax(run, (sample((2, 3)), 0), (sample((2, 3)), 1), jit=False, modes=[True], rtol=ROUNDING)


@pytest.mark.slow
def test_values_that_jax_needs_inside_a_transformation():
    def by_size(x):
        return jax.grad(lambda v: jnp.sum(v * v) if v.shape[0] % 2 == 1 else jnp.sum(v))(x)

    def by_argument(x, n, squares):
        def product(v):
            return lax.fori_loop(0, n, lambda i, c: c * v[i], 1.0) + (v @ v if squares else 0)

        return jax.grad(product)(x)

    check_jax(by_size, (VECTOR,), (VECTOR[:4],), modes=[True], rtol=ROUNDING)
    check_jax(
        by_argument, (VECTOR, 3, True), (VECTOR, 2, False), jit=False, modes=[True], rtol=ROUNDING
    )


def test_empty_arrays():
    def run(x):
        total = lax.scan(lambda c, a: (c + a, c), 0.0, x)
        return total, jnp.max(x, initial=0.0), jnp.cumsum(x), jnp.pad(x, 1), jnp.dot(x, x)

    check_jax(run, (VECTOR[:0],))
    check_jax(lambda x: jnp.max(x), (VECTOR[:0],), raises=ValueError)


def test_functions_that_jax_returns():
    def run(x):
        with jax.named_scope("slope"):
            y, pull_back = jax.vjp(jnp.sin, x)
        flat, unflatten = ravel_pytree({"a": x, "b": jnp.float32(x[0])})
        return pull_back(y), jax.linearize(jnp.exp, x)[1](x), unflatten(flat * 2)

    check_jax(run, (VECTOR,), modes=[True], rtol=ROUNDING)


@pytest.mark.slow
def test_control_flow():
    def run(x, n):
        total, trail = lax.scan(lambda c, a: (c + a * x[0], (c, a)), 0.0, x, reverse=True)
        return (
            (total, trail, lax.fori_loop(0, n, lambda i, c: c.at[i].add(x[i - 1]), x)),
            lax.while_loop(lambda s: s[0] < 10, lambda s: (s[0] * 2, s[1] + x), (n, x)),
            lax.cond(n > 2, jnp.sin, lambda v: v * x, x),
            lax.switch(n, [lambda: 1.0, lambda: 2.0, lambda: x[0]]),
            (lax.map(lambda a: a * x, x), lax.associative_scan(jnp.add, jnp.arange(5))),
            lax.platform_dependent(x, cpu=jnp.cos, default=jnp.sin),
        )

    check_jax(run, (as_jax(VECTOR), 1), (as_jax(VECTOR), 7), rtol=ROUNDING)


@jax.custom_jvp
def _doubled_slope(x):
    return jnp.sin(x)


_doubled_slope.defjvp(lambda x, dx: (_doubled_slope(*x), 2 * dx[0]))


@jax.custom_vjp
def _clipped_slope(x):
    return x * x


_clipped_slope.defvjp(lambda x: (x * x, x), lambda x, g: (jnp.clip(2 * x * g, -1, 1),))


@functools.partial(jax.jit, static_argnames="power")
def _scaled(x, factor, power):
    return x**power * factor


@pytest.mark.slow
def test_transformations():
    def loss(x):
        y = _doubled_slope(x) + _clipped_slope(x) + jax.checkpoint(jnp.tanh)(x)
        return jnp.sum(_scaled(y, 2.0, power=2)) + lax.scan(lambda c, a: (c * a, c), 1.0, x)[0]

    def run(x, n):
        return (
            (loss(x), jax.value_and_grad(loss)(x), _scaled(x, n, power=n)),
            (jax.hessian(lambda v: jnp.prod(v[:3]))(x), jax.jit(lambda v: v + x)(x)),
            jax.vmap(lambda a, b: jnp.where(a > 0, a, b), (0, None))(x, x),
        )

    check_jax(lambda x: run(x, 3), (as_jax(VECTOR),), rtol=ROUNDING)


@pytest.mark.slow
def test_training_compiles_once_for_all_sizes():
    def loss(layers, x, y):
        for layer in layers:
            x = jnp.tanh(x @ layer["w"] + layer["b"])
        return jnp.mean((x - y) ** 2)

    def train(layers, x, y):
        for _ in range(2):
            slopes = jax.grad(loss)(layers, x, y)
            layers = jax.tree.map(lambda p, g: p - 0.1 * g, layers, slopes)
        return layers

    def problem(rows, a, b, c):
        layers = [{"w": sample((m, n)), "b": sample(n)} for m, n in ((a, b), (b, c))]
        return layers, sample((rows, a)), sample((rows, c))

    check_jax(
        train, problem(6, 3, 4, 2), problem(3, 5, 2, 4), modes=[True], once=True, rtol=ROUNDING
    )


Pair = collections.namedtuple("Pair", "first second")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    position: jax.Array
    speed: jax.Array


def test_pytrees():
    def run(x, n):
        tree = {"a": Pair(x, [n, None]), "b": jnp.sin(x)}
        values, structure = jax.tree.flatten(tree)
        state, _ = lax.scan(
            lambda s, a: (State(s.position + s.speed, s.speed * a), None), State(0.0, 1.0), x
        )
        return (
            (jax.tree.map(lambda v: v * 2, tree), jax.tree.unflatten(structure, values[::-1])),
            (jax.tree.reduce(jnp.add, tree), len(jax.tree.leaves(tree)), state.position),
        )

    check_jax(run, (VECTOR, 3), jit=False, rtol=ROUNDING)


@pytest.mark.slow
def test_python_control_flow_around_jax():
    def run(weights, x, threshold):
        steps = 0
        while jnp.mean(abs(x)) > threshold:
            x = jnp.sin(jnp.dot(weights, x))
            steps += 1
        for value in x:
            if value > 0:
                x = x + value
        return jnp.asarray(x), steps

    weights = np.eye(5) / 2
    check_jax(run, (weights, VECTOR, 0.05), (weights, VECTOR, 9.0), jit=False, rtol=ROUNDING)


@pytest.mark.slow
def test_keys_round_a_python_loop():
    def walk(key, n):
        position = 0.0
        for _ in range(n):
            key, step = jax.random.split(key)
            position += jax.random.uniform(step)
        return key, position

    check_jax(walk, (jax.random.key(3), 4), jit=False, modes=[False])


def test_item_assignment_rebinds():
    def run(x, i):
        y = alias = jnp.asarray(x)
        x[0] = 100
        y[i] = 7
        y[i + 9] = 8
        y[1:3] += 1
        return y, alias, y[i + 9], y[-20]

    with without_xla():
        y, alias, last, first = malt.compile(run)(np.arange(4.0), 3)
    assert (y.tolist(), alias.tolist(), last, first) == ([0, 2, 3, 7], [0, 1, 2, 3], 7, 0)


@pytest.mark.parametrize("staged_by_jax", [False, True])
def test_updates_in_a_loop_copy_nothing(staged_by_jax):
    def step(i, x):
        return x.at[i].set(x[i - 1] + 1)

    def fill(n):
        x = jnp.zeros(n)
        if staged_by_jax:
            return lax.fori_loop(1, n, step, x)
        for i in range(1, n):
            x = step(i, x)
        return x

    # With a copy on each trip this would move terabytes.
    assert malt.compile(fill, dynamic=True)(1_000_000)[-1] == 999_999


@pytest.mark.slow
def test_weak_types():
    def run(x, i, scale, count):
        weak = jnp.asarray(scale)
        return (
            (x * scale, x * weak, i + count, i * scale, i / i, jnp.sin(scale) * x, x + i),
            (x.at[0].set(scale), i.at[0].add(count), jnp.where(x > 0, x, scale), i**2, -i // 2),
        )

    check_jax(
        run, (as_jax(sample(3, np.float32)), as_jax(np.int8([1, -7, 100])), 0.1, 50), rtol=ROUNDING
    )


def test_without_autograph():
    def run(x, n):
        y = lax.fori_loop(0, n, lambda i, c: c + jnp.sin(x) * i, jnp.zeros_like(x))
        return y.at[n].set(0.0), jax.grad(lambda v: jnp.sum(v**2))(y), jnp.cumsum(x)

    check_jax(run, (VECTOR, 3), autograph=False, rtol=ROUNDING)


_seen = []


def _record(value, *, label):
    _seen.append((label, value.tolist()))


def test_debug_output(capsys):
    def run(x):
        def step(total, value):
            jax.debug.print("{} then {v:.1f} {word}", total, v=value, word="ok")
            jax.debug.callback(_record, total, label="total")
            return total + value, None

        jax.debug.callback(lambda v: print("local", v), x)
        return lax.scan(step, 0.0, x)[0]

    _seen.clear()
    with without_xla():
        malt.compile(run)(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == "local [1. 2.]\n0.0 then 1.0 ok\n1.0 then 2.0 ok\n"
    assert _seen == [("total", 0.0), ("total", 1.0)]


def test_refusals():
    assert "float8" in str(refusal(lambda x: jnp.asarray(x, jnp.float8_e5m2), VECTOR))
    assert "bfloat16" in str(refusal(lambda x: np.sum(jnp.asarray(x, jnp.bfloat16)), VECTOR))
