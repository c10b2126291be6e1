"""Gillespie simulation of an SIR outbreak."""

from collections import namedtuple

import numpy as np

Params = namedtuple("Params", "beta gamma")


def outbreak(params, population, rng, t_max=100):
    state = {"S": population - 3, "I": 3, "R": 0}
    t = 0
    trace = [(t, state["I"])]
    while state["I"] > 0 and t < t_max:
        infection = params.beta * state["S"] * state["I"] / population
        recovery = params.gamma * state["I"]
        t += rng.exponential(1 / (infection + recovery))
        if rng.random() < infection / (infection + recovery):
            state["S"] -= 1
            state["I"] += 1
        else:
            state["I"] -= 1
            state["R"] += 1
        trace.append((t, state["I"]))
    return state, trace


def main(population, runs):
    rng = np.random.default_rng(1)
    sizes, peaks = [], []
    for _ in range(runs):
        state, trace = outbreak(Params(beta=0.4, gamma=0.15), population, rng)
        times, infected = zip(*trace)
        peaks.append(times[np.argmax(infected)])
        sizes.append(state["R"])
    major = [size for size in sizes if size > 0.1 * population]
    return np.mean(peaks), len(major) / runs, sorted(sizes)


CALLS = [(100, 5), (150, 8)]
