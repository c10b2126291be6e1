"""An N-body model as a class, with command-line options and a saved figure."""

import argparse

import matplotlib.pyplot as plt
import numpy as np


class System:
    def __init__(self, n):
        angle = np.linspace(0, 6, n)
        self.x = np.stack([np.cos(angle), np.sin(angle)], axis=1) * np.arange(1, n + 1)[:, None]
        self.v = np.zeros((n, 2))
        self.time = 0.0

    def forces(self):
        f = np.zeros_like(self.x)
        for i in range(len(f)):
            for j in range(i):
                d = self.x[j] - self.x[i]
                pull = d / (d @ d + 0.1) ** 1.5
                f[i] += pull
                f[j] -= pull
        return f

    def step(self, dt):
        self.v += dt * self.forces()
        self.x += dt * self.v
        self.time += dt

    def save(self, path):
        plt.scatter(*self.x.T)
        plt.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=30)
    system = System(20)
    for _ in range(parser.parse_args().steps):
        system.step(0.01)
    system.save("orbits.png")
