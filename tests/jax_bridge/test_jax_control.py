"""Python's control flow under JAX's transformations, and pytrees in Python's loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_oracle import assert_same_trees, check_eagerly, numbers
from oracle import refusal

import malt


def root(a):
    r = a
    while abs(r * r - a) > 1e-6 * a:
        r = 0.5 * (r + a / r)
    return r


def test_if_under_grad():
    def slope(x, scale):
        def huber(x):
            if (size := jnp.linalg.norm(x * scale)) > 1:
                return size - 0.5, x
            return 0.5 * size**2, -x

        return jax.value_and_grad(huber, has_aux=True)(x)

    compiled = check_eagerly(slope, (numbers(3), 30.0), (numbers(3), 0.1))
    assert not compiled.stats.reasons


@pytest.mark.slow
def test_while_under_each_transformation():
    def transformed(f, a):
        return (
            jax.vmap(f)(a),
            jax.vmap(jax.grad(f))(a),
            jax.grad(lambda a: jax.vmap(lambda x: f(x * a[0]))(a).sum())(a),
            jax.hessian(lambda a: f(jnp.exp(a[0]) * a[1]))(a),
            jax.grad(lambda a: lax.scan(lambda c, x: (f(c + x), c), 1.0, a)[0])(a),
        )

    a = abs(numbers(3)) + 1
    want = jax.jit(transformed, static_argnums=0)(jnp.sqrt, a)
    assert_same_trees(malt.compile(transformed, nopython=True)(root, a), want)


def test_what_a_transformed_function_cannot_do_is_refused():
    def counting(x, count):
        def loss(x):
            if x > 0:
                count[0] += 1
            return x

        return jax.grad(loss)(x)

    assert "writes to an array" in str(refusal(counting, numbers(), np.zeros(1)))


def test_a_pytree_in_a_loop_is_traced_once_and_any_kind_is_carried():
    def run(params, count):
        shift = jax.tree_util.Partial(jnp.add, params["w"])
        for _ in range(count):
            params = jax.tree.map(jnp.cos, params)
            shift = jax.tree_util.Partial(jnp.add, shift(params["w"]))
        return params, shift(1.0)

    params = {"b": [numbers(2)], "w": numbers(2, seed=1)}
    compiled = check_eagerly(run, (params, 3), (params, 0))
    assert compiled.lower(params, 3).mlir.count("math.cos") == 2


def test_a_pytree_that_is_changed_or_compared_keeps_its_identity():
    def run(params, count):
        start = params
        for _ in range(count):
            params = jax.tree.map(jnp.cos, params)
        params["w"] = params["w"] + 1
        return start["w"], start is params

    check_eagerly(run, lambda: ({"w": numbers(2)}, 0), lambda: ({"w": numbers(2)}, 2))
