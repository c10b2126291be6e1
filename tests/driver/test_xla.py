"""XLA's calls of compiled code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import malt

TABLE = np.array([1.0, 10.0])


@malt.compile
def halved(x):
    if x < 0:
        raise ValueError(f"{float(x)} is negative")
    while x > TABLE[0]:
        x = x / 2
    return x


def test_a_call_its_gradient_and_its_batch_are_native():
    function = jax.jit(jax.vmap(jax.value_and_grad(halved)))
    x = jnp.array([0.5, 3.0])
    text = function.lower(x).as_text()
    assert "malt_call" in text and "callback" not in text
    assert np.array(function(x)).tolist() == [[0.5, 0.75], [1, 0.25]]


def test_an_error_reaches_the_caller_with_its_line():
    function = jax.jit(halved)
    with pytest.raises(Exception, match=r"(?s)test_xla.py.*ValueError: -2.0 is negative"):
        function(-2.0).block_until_ready()
    assert function(3.0) == 0.75


def test_code_that_prints_is_a_callback(capsys):
    @malt.compile
    def shown(x):
        print("got", x)
        return x + 1

    assert jax.jit(shown)(1.0) == 2 and capsys.readouterr().out == "got 1.0\n"


def test_an_argument_is_neither_changed_in_vain_nor_stale():
    class Settings:
        gain = 1.0

    @malt.compile
    def count(tally):
        tally["calls"] += 1

    with pytest.raises(malt.CompileError, match="changes a global or an argument"):
        jax.jit(count)({"calls": jnp.zeros(())})
    settings, scaled = Settings(), malt.compile(lambda settings, x: settings.gain * x)
    for gain in (2.0, 3.0):
        settings.gain = gain
        assert jax.grad(lambda x: scaled(settings, x))(1.0) == settings.gain


def test_keys_and_bfloat16_come_back_as_such():
    function = malt.compile(lambda key, x: (jax.random.split(key)[0], x * 2))
    key, x = jax.jit(function)(jax.random.key(0), jnp.ones(2, jnp.bfloat16))
    assert key == jax.random.split(jax.random.key(0))[0] and x.dtype == jnp.bfloat16
