"""Compares compiled JAX code with JAX itself, and requires that malt starts no XLA compilation."""

import contextlib

import jax
import numpy as np
from oracle import assert_raises_like, assert_same, clone, expecting

import malt

_QUICKLY = {"xla_backend_optimization_level": 0}
_compilations = []


def _listen(event, duration, **_):
    if event.endswith("backend_compile_duration"):
        _compilations.append(event)


jax.monitoring.register_event_duration_secs_listener(_listen)


@contextlib.contextmanager
def without_xla():
    before = len(_compilations)
    yield
    assert len(_compilations) == before, "XLA compiled something"


def _comparable(value):
    if not isinstance(value, jax.Array):
        return value
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return ("key", np.asarray(jax.random.key_data(value)))
    return np.asarray(value)


def check_jax(
    function,
    *calls,
    jit=True,
    modes=(False, True),
    once=False,
    wide=True,
    raises=(),
    rtol=0,
    **options,
):
    """Compare with fixed and with run-time sizes. With `once`, one compilation serves all calls.

    JAX runs the function under `jax.jit` if `jit` is set, which is quicker than op by op.
    `wide` is its setting for 64 bits. `raises` and `rtol` are those of `oracle.check`.
    """
    compiled = {mode: malt.compile(function, dynamic=mode, **options) for mode in modes}
    reference = jax.jit(function, compiler_options=_QUICKLY) if jit else function
    with expecting(raises) as run_plainly, jax.enable_x64(wide):
        for args in calls:
            error, want = run_plainly(reference, *_copies(args))
            for each in compiled.values():
                if error is not None:
                    assert_raises_like(error, each, *_copies(args))
                    continue
                with without_xla():
                    got = each(*_copies(args))
                assert_same(*(jax.tree.map(_comparable, x) for x in (got, want)), rtol=rtol)
    if once:
        assert compiled[True].stats.compilations + compiled[True].stats.cache_hits == 1


def _copies(args):
    return [clone(each) if isinstance(each, np.ndarray) else each for each in args]


def as_jax(value):
    with jax.enable_x64(True):
        return jax.device_put(value)


def numbers(*shape, seed=0):
    return jax.device_put(np.random.default_rng(seed).normal(size=shape).astype(np.float32))


def assert_same_trees(got, want, rtol=1e-4):
    """With the same classes, and JAX arrays in the same places."""
    (leaves, structure), (others, wanted) = jax.tree.flatten(got), jax.tree.flatten(want)
    assert structure == wanted
    for leaf, other in zip(leaves, others):
        assert type(leaf) is type(other), f"{leaf!r} != {other!r}"
        if isinstance(other, jax.Array):
            assert leaf.dtype == other.dtype, f"{leaf!r} != {other!r}"
            if other.dtype == jax.numpy.bfloat16:
                leaf, other = (np.asarray(each, np.float32) for each in (leaf, other))
        if not callable(other):
            assert_same(_comparable(leaf), _comparable(other), rtol=rtol)


def check_eagerly(function, *calls, compiled=None, rtol=1e-4):
    """Compare with JAX run op by op, in its own setting. A call may be what makes one."""
    compiled = compiled or malt.compile(function, nopython=True)
    for call in calls:
        plain, args = (call(), call()) if callable(call) else (call, call)
        want = function(*plain)
        assert_same_trees(compiled(*args), want, rtol)
        assert_same_trees(args, plain, rtol)
    return compiled
