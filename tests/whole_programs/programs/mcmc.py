"""Metropolis chains for a straight-line fit, with Gelman and Rubin's diagnostic."""

import numpy as np


def log_posterior(theta, x, y):
    slope, intercept, sigma = theta
    if sigma <= 0:
        return -np.inf
    residual = y - (slope * x + intercept)
    return -len(x) * np.log(sigma) - 0.5 * np.sum(residual**2) / sigma**2


def metropolis(log_p, start, draws, rng, scale=0.1):
    current = np.array(start, dtype=float)
    current_lp, accepted, chain = log_p(current), 0, []
    for _ in range(draws):
        proposal = current + scale * rng.standard_normal(len(current))
        lp = log_p(proposal)
        if np.log(rng.uniform()) < lp - current_lp:
            current, current_lp = proposal, lp
            accepted += 1
        chain.append(current.copy())
    print(f"acceptance {accepted / draws:.1%}")
    return np.array(chain)[draws // 4 :]


def main(points, draws, n_chains=3):
    rng = np.random.default_rng(7)
    x = np.linspace(0, 1, points)
    y = 2 * x + 1 + rng.normal(0, 0.3, points)
    chains = np.stack(
        [
            metropolis(lambda t: log_posterior(t, x, y), [0, 0, 1], draws, rng)
            for _ in range(n_chains)
        ]
    )
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    between = chains.mean(axis=1).var(axis=0, ddof=1)
    medians = np.median(chains.reshape(-1, 3), axis=0)
    return dict(zip(["slope", "intercept", "sigma"], medians)), np.sqrt(1 + between / within)


CALLS = [(20, 200), (35, 300)]
