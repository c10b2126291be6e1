"""Fits a reaction's rates with SciPy, and saves the curve."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares


def rates(y, k):
    return np.array([-k[0] * y[0], k[0] * y[0] - k[1] * y[1]])


def integrate(k, steps=400, dt=0.02):
    y, path = np.array([1.0, 0.0]), []
    for _ in range(steps):
        y = y + dt * rates(y + dt / 2 * rates(y, k), k)
        path.append(y[1])
    return np.array(path)


def residuals(k):
    return integrate(k) - measured


def fit():
    return least_squares(residuals, [0.5, 0.5]).x


measured = integrate(np.array([1.2, 0.3]))
best = fit()
np.save("rates.npy", best)
plt.plot(integrate(best))
plt.savefig("fit.png")
