"""Trains a small network to hold a pendulum upright, and builds it for a Cortex-M4.

    python examples/pendulum/train.py [FOLDER]

The gradient goes through the whole simulation. `main.c` calls the two libraries that this writes.
"""

import functools
import sys
from pathlib import Path

import numpy as np

import malt

STEP, STRONGEST = 0.05, 12.0


def policy(weights, state):
    """The torque for an angle and its rate."""
    hidden, bias, last = weights
    return STRONGEST * np.tanh(np.tanh(state @ hidden + bias) @ last)


def plant(state, torque):
    """Moves the pendulum on by one step, in place."""
    state[1] += STEP * (9.81 * np.sin(state[0]) + torque)
    state[0] += STEP * state[1]


def cost(weights, starts):
    total = 0.0
    for start in starts:
        state = start.copy()
        for _ in range(60):
            torque = policy(weights, state)
            plant(state, torque)
            total += state[0] ** 2 + 0.1 * state[1] ** 2 + 0.001 * torque**2
            if abs(state[0]) > 3:  # it has fallen
                break
    return total / len(starts)


@malt.compile
def train(weights, rng):
    for _ in range(400):
        starts = rng.uniform(-1, 1, (16, 2)).astype(np.float32)
        for array, slope in zip(weights, malt.grad(cost)(weights, starts)):
            array -= 0.01 * slope / (1e-6 + np.linalg.norm(slope))
    return cost(weights, starts)


def trained_weights():
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in ((2, 16), 16, 16)]
    print(f"cost after training: {train(weights, rng):.1f}")
    return weights


if __name__ == "__main__":
    folder, weights = Path(sys.argv[1] if sys.argv[1:] else "."), trained_weights()
    board = {"emit": "static", "target": "thumbv7em-none-eabihf"}
    trained = malt.compile(functools.partial(policy, weights))  # its weights become constants
    print(trained.lower("f32[2]").build(folder / "libpolicy.a", **board))
    print(malt.compile(plant).lower("f32[2]", "f32").build(folder / "libplant.a", **board))
