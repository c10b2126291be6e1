"""Trains a Flax policy with Optax in one compiled call, and builds it as a C library.

    pip install flax optax
    python examples/flax_policy.py [FOLDER]

The policy learns to bring a cart to rest at the origin. Training stops early, once a validation
cost no longer falls.
"""

import functools
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import malt

STEP, HORIZON, PATIENCE = 0.1, 40, 20


class Policy(nn.Module):
    @nn.compact
    def __call__(self, state):
        return 2 * nn.tanh(nn.Dense(1)(nn.tanh(nn.Dense(16)(state))))


POLICY, OPTIMISER = Policy(), optax.adam(0.03)


def cost(params, states):
    total = 0.0
    for _ in range(HORIZON):
        force = POLICY.apply(params, states)
        speed = states[:, 1:] + STEP * force
        states = jnp.hstack([states[:, :1] + STEP * speed, speed])
        total += STEP * jnp.mean(states**2 + 0.05 * force**2)
    return total


@malt.compile
def train(key):
    key, first, second = jax.random.split(key, 3)
    validation = jax.random.uniform(first, (64, 2), minval=-1)
    params = best = POLICY.init(second, validation)
    state, lowest, waited, steps = OPTIMISER.init(params), cost(params, validation), 0, 0
    while waited < PATIENCE:
        key, batch = jax.random.split(key)
        slopes = jax.grad(cost)(params, jax.random.uniform(batch, (32, 2), minval=-1))
        updates, state = OPTIMISER.update(slopes, state)
        params = optax.apply_updates(params, updates)
        waited, steps = waited + 1, steps + 1
        if (now := cost(params, validation)) < 0.999 * lowest:
            best, lowest, waited = params, now, 0
    return best, lowest, steps


if __name__ == "__main__":
    params, lowest, steps = train(jax.random.key(0))
    print(f"cost {lowest:.1f} after {steps} steps")

    trained = malt.compile(functools.partial(POLICY.apply, params))  # its weights become constants
    folder = Path(sys.argv[1] if sys.argv[1:] else ".")
    print(trained.lower("f32[2]").build(folder / "libcart.a", emit="static"))
