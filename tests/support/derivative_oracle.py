"""Compares both modes of differentiation with central differences of plain Python."""

import warnings

import jax
import numpy as np
from oracle import assert_same, clone, sample

import malt


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def random_like(tree, seed):
    leaves, structure = jax.tree.flatten(tree)
    found = [sample(np.shape(x), np.result_type(x), seed + n)[()] for n, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, found)


def plainly(function, *args):
    with warnings.catch_warnings(action="ignore"), jax.enable_x64(True):
        return jax.tree.map(np.asarray, function(*map(clone, args)))


def difference_along(function, direction, x, *rest, step=1e-6):
    def at(distance):
        return plainly(function, jax.tree.map(lambda a, d: a + distance * d, x, direction), *rest)

    return (flat(at(step)) - flat(at(-step))) / (2 * step)


def check_derivatives(function, *calls, rtol=2e-6, **options):
    """Differentiate by the first argument of each call, forwards and in reverse."""

    def both(direction, cotangent, x, rest, x_again, rest_again):
        value, tangent = malt.jvp(lambda x: function(x, *rest), (x,), (direction,))
        again, pullback = malt.vjp(lambda x: function(x, *rest_again), x_again)
        return value, again, tangent, pullback(cotangent)[0]

    compiled = malt.compile(both, **options)
    for x, *rest in calls:
        want = plainly(function, x, *rest)
        direction, cotangent = random_like(x, 1), random_like(want, 50)
        copies = [clone(each) for each in (x, tuple(rest)) * 2]
        value, again, tangent, gradient = compiled(direction, cotangent, *copies)
        assert_same(flat(value), flat(want), "value", 1e-9)
        assert_same(flat(again), flat(want), "value", 1e-9)
        slopes = difference_along(function, direction, x, *rest)
        scale = max(np.abs(slopes).max(initial=0), 1e-2)
        np.testing.assert_allclose(flat(tangent), slopes, rtol, rtol * scale, err_msg="forward")
        assert jax.tree.map(np.shape, gradient) == jax.tree.map(np.shape, x)
        terms = flat(cotangent) * flat(tangent)
        through = (flat(gradient) * flat(direction)).sum().real
        assert abs(through - terms.sum().real) <= 1e-10 * np.abs(terms).sum() + 1e-13, "reverse"
    return compiled


def check_second_derivatives(function, x, *rest, rtol=1e-5, **options):
    """Compare a Hessian-vector product, taken both ways, with differences of the gradient."""
    gradient = malt.grad(function)

    def products(x, v, rest):
        forward = malt.jvp(lambda x: gradient(x, *rest), (x,), (v,))[1]
        return forward, malt.grad(lambda x: np.sum(gradient(x, *rest) * v).real)(x)

    direction = random_like(x, 1)
    want = difference_along(gradient, direction, x, *rest)
    assert np.isfinite(want).all() and want.any()
    for found in malt.compile(products, **options)(x, direction, tuple(rest)):
        np.testing.assert_allclose(flat(found), want, rtol, rtol * np.abs(want).max())
