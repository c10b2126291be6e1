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


def test_a_pullback_sees_arrays_as_they_were():
    def function(x, weights):
        def loss(x):
            return jnp.sum(x * weights) if x[0] > 0 else x[0]

        _, back = jax.vjp(loss, x)
        weights[:] = 5
        return back(jnp.float32(1))[0]

    assert malt.compile(function)(jnp.ones(2), np.float32([2, 3])).tolist() == [2, 3]


def test_stacking_a_list_that_has_grown():
    def function(x):
        seen = []
        while x[0] < 5:
            seen.append(x := x * 2)
        return jnp.stack(seen, axis=1)

    compiled = malt.compile(function)
    assert compiled(jnp.array([1.0, 3.0])).tolist() == [[2, 4, 8], [6, 12, 24]]
    with pytest.raises(ValueError, match="at least one array"):
        compiled(jnp.array([7.0, 3.0]))


def draws(x, rng):
    return jax.grad(lambda x: x * rng.normal() if x > 0 else x)(x)


def overflows(x, rng):
    return jax.grad(lambda x: (x, 2**40 + (1 if x > 0 else 0)), has_aux=True)(x)


@pytest.mark.parametrize("function", [draws, overflows])
def test_what_one_primitive_cannot_do(function):
    with pytest.raises(malt.CompileError, match=r"test_jax_control.py:\d+"):
        malt.compile(function)(jnp.float32(1), np.random.default_rng(0))
