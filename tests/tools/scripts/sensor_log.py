"""Reads a CSV of temperatures, removes spikes, smooths it and plots it."""

import csv
import sys

import matplotlib.pyplot as plt
import numpy as np


def write_sample(path, n=20_000):
    rng = np.random.default_rng(0)
    with open(path, "w", newline="") as file:
        rows = ((t, 20 + np.sin(t / 900) + rng.normal() / 5) for t in range(n))
        csv.writer(file).writerows(rows)


def load(path):
    return np.loadtxt(path, delimiter=",")[:, 1]


def despike(x, limit=0.6):
    for i in range(1, len(x) - 1):
        middle = (x[i - 1] + x[i + 1]) / 2
        if abs(x[i] - middle) > limit:
            x[i] = middle


def kalman(x, q=1e-4, r=0.04):
    estimate, p = x[0], 1.0
    out = np.empty_like(x)
    for i, z in enumerate(x):
        gain = (p + q) / (p + q + r)
        estimate += gain * (z - estimate)
        p = (1 - gain) * (p + q)
        out[i] = estimate
    return out


def plot(raw, smooth):
    plt.plot(raw)
    plt.plot(smooth)
    plt.ylabel("°C")
    plt.show()


def main():
    path = sys.argv[1] if len(sys.argv) > 1 else "log.csv"
    write_sample(path)
    x = load(path)
    despike(x)
    smooth = kalman(x)
    print(f"mean {smooth.mean():.3f}")
    plot(x, smooth)


if __name__ == "__main__":
    main()
