"""Builds the trained policy as Verilog, and lets that hold the pendulum upright.

    python examples/pendulum/fpga.py [FOLDER]

Every torque comes from the module, as Icarus Verilog runs it. The pendulum itself stays in Python.
"""

import functools
import sys
from pathlib import Path

import numpy as np
from train import plant, policy, trained_weights

import malt


def build(weights, path, **options):
    trained = malt.compile(functools.partial(policy, weights))  # its weights become constants
    return trained.lower("f32[2]").build(path, emit="verilog", **options)


def balance(design, steps):
    """The angles of a pendulum that starts far from upright."""
    state, angles = np.float32([0.8, 0]), []
    for _ in range(steps):
        angles.append(state[0])
        plant(state, design.simulate(state))
    return angles


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else ".")
    design = build(trained_weights(), folder / "policy.v", unroll=1)  # one neuron at a time
    print(design)
    print("angle in mrad:", *(f"{1000 * angle:.0f}" for angle in balance(design, 81)[::10]))
