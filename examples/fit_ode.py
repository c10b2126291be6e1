"""Fits the rates of a predator-prey model to noisy counts, through an adaptive-step ODE solver.

    python examples/fit_ode.py [PLOT]

The solver is plain NumPy. `malt.value_and_grad` gives `scipy.optimize.minimize` exact gradients.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import malt


def predation(y, rates):
    prey, hunters = y
    return np.array(
        [prey * (rates[0] - rates[1] * hunters), hunters * (rates[2] * prey - rates[3])]
    )


def solve(rates, start, times, tolerance=1e-7):
    """The Bogacki-Shampine method, which picks its own steps and lands on each of the times."""
    path = np.empty((len(times), 2))
    y, t, step = start.copy(), 0.0, 0.01
    for i, end in enumerate(times):
        while t < end:
            h = min(step, end - t)
            k1 = predation(y, rates)
            k2 = predation(y + h / 2 * k1, rates)
            k3 = predation(y + 3 * h / 4 * k2, rates)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = predation(new, rates)
            error = np.linalg.norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72)
            if error <= tolerance:
                y, t = new, t + h
            if h == step or error > tolerance:
                step = h * min(2.0, max(0.2, 0.9 * (tolerance / (error + 1e-30)) ** (1 / 3)))
        path[i] = y
    return path


def misfit(log_rates, start, times, counts):
    return np.mean((np.log(solve(np.exp(log_rates), start, times)) - np.log(counts)) ** 2)


if __name__ == "__main__":
    true_rates, start, times = np.array([1.5, 1.0, 1.0, 3.0]), np.ones(2), np.linspace(0.2, 8, 40)
    simulate = malt.compile(solve)
    counts = simulate(true_rates, start, times) * np.random.default_rng(0).lognormal(
        0, 0.1, (40, 2)
    )

    guess = np.log([1.3, 0.8, 1.2, 2.7])
    fit = minimize(malt.value_and_grad(misfit), guess, (start, times, counts), "L-BFGS-B", jac=True)
    rates = np.exp(fit.x)
    print(f"true rates {true_rates}, fitted {rates.round(1)}, after {fit.nfev} gradients")

    figure, fine = Figure(figsize=(7, 3.5), layout="constrained"), np.linspace(0, 8, 400)
    axes = figure.subplots()
    for column, name in enumerate(("prey", "predators")):
        axes.plot(times, counts[:, column], ".", color=f"C{column}")
        axes.plot(fine, simulate(rates, start, fine)[:, column], color=f"C{column}", label=name)
    axes.set(xlabel="time", ylabel="population", title="Counts and the fitted model")
    axes.legend()
    figure.savefig(path := sys.argv[1] if sys.argv[1:] else "fit_ode.png")
    print(f"wrote {path}")
