"""A Metropolis simulation, with global settings, legacy random numbers and a results file."""

import json
import time

import numpy as np

SIZE = 16
np.random.seed(1)


def energy_change(spins, i, j):
    around = spins[i - 1, j] + spins[(i + 1) % SIZE, j] + spins[i, j - 1] + spins[i, (j + 1) % SIZE]
    return 2 * spins[i, j] * around


def sweep(spins, beta):
    for _ in range(SIZE * SIZE):
        i, j = np.random.randint(SIZE), np.random.randint(SIZE)
        change = energy_change(spins, i, j)
        if change <= 0 or np.random.rand() < np.exp(-beta * change):
            spins[i, j] *= -1


def simulate(beta, sweeps):
    start = time.time()
    spins = np.ones((SIZE, SIZE), dtype=int)
    for _ in range(sweeps):
        sweep(spins, beta)
    return {"magnetisation": abs(spins.mean()), "seconds": time.time() - start}


def unused(x):
    return x


with open("ising.json", "w") as file:
    json.dump({beta: simulate(beta, 20) for beta in (0.2, 0.6)}, file)
