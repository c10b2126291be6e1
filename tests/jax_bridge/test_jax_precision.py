"""JAX's own precision and types, for calls that pass its arrays."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_oracle import check_eagerly, check_jax, numbers
from oracle import ROUNDING

import malt


def test_a_call_with_a_jax_array_follows_jaxs_setting():
    @malt.compile
    def draw(key):
        return jax.random.uniform(key), jnp.eye(2) * 0.5, jnp.asarray(2.0)

    for wide in False, True, False:
        with jax.enable_x64(wide):
            for got, want in zip(draw(jax.random.key(3)), draw.py_func(jax.random.key(3))):
                assert type(got) is type(want) and got.aval == want.aval and (got == want).all()
    assert len(draw.stats.reasons) == 1


@pytest.mark.parametrize(
    ("x64", "argument", "kind", "dtype"),
    [
        (None, np.float32(1), np.ndarray, np.float64),
        (True, np.float32(1), np.ndarray, np.float64),
        (False, np.ones(1), jax.Array, np.float32),
        (True, jnp.ones(1), jax.Array, np.float64),
    ],
)
def test_x64_says_it_outright(x64, argument, kind, dtype):
    result = malt.compile(lambda x: jnp.ones(1) + x, x64=x64)(argument)
    assert isinstance(result, kind) and result.dtype == dtype


def test_x64_is_checked():
    with pytest.raises(TypeError, match="x64 must be"):
        malt.compile(abs, x64=32)


def test_results_can_be_fed_back_and_are_unpacked_natively():
    @malt.compile
    def decay(state):
        state *= 0.5
        return state

    states = [jnp.array([8.0])]
    for _ in range(3):
        states.append(decay(states[-1]))
    assert np.ravel(states).tolist() == [8, 4, 2, 1]
    count, called = sys.getrefcount(states[0]), set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
    decay(states[0])
    sys.setprofile(None)
    after = sys.getrefcount(states[0])
    assert "flatten" not in called and after == count


def test_numpy_and_python_numbers_are_narrowed_where_they_meet_jax():
    def mix(x, wide, count):
        total = 0.0
        for i in range(count):
            total += x[i] * wide[i]
        last, _ = lax.scan(lambda h, v: (jnp.tanh(h * v), None), jnp.zeros(()) + 1, wide)
        return total, last, jnp.arange(count), jnp.nonzero(x > 0), jnp.ones(np.array([2, 1])), wide

    check_eagerly(mix, (numbers(3), np.arange(3.0), 2))
    with pytest.raises(OverflowError):
        malt.compile(lambda x, n: x + n)(jnp.ones(1, int), 2**40)


def test_bfloat16():
    def run(x, b):
        narrow = x.astype(jnp.bfloat16)
        product = jnp.dot(narrow, b, preferred_element_type=jnp.float32)
        bits = lax.bitcast_convert_type(b, jnp.uint16)
        return narrow * b + 1, product, bits, lax.reduce_precision(x * 1e5, 5, 10)

    check_eagerly(run, (numbers(4), numbers(4, seed=1).astype(jnp.bfloat16)), rtol=1e-6)


def test_configuration_blocks():
    def run(a):
        with jax.default_matmul_precision("highest"), jax.named_scope("square"):
            square = a @ a
        with jax.enable_x64(True):
            return square, jnp.ones(1)

    check_jax(run, (numbers(2, 2),), jit=False, modes=[False], wide=False, rtol=ROUNDING)
