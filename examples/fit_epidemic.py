"""Fit an SEIR model to reported cases, then estimate the risk of a new outbreak.

SciPy's optimiser and its ODE solver run in the interpreter, and call back into machine code.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import malt

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Params:
    beta: float = 0.5
    sigma: float = 1 / 4
    gamma: float = 1 / 6
    population: int = 50_000

    @property
    def r0(self):
        return self.beta / self.gamma


def seir(t, y, p):
    susceptible, exposed, infectious, _ = y
    infections = p.beta * susceptible * infectious / p.population
    onsets, recoveries = p.sigma * exposed, p.gamma * infectious
    return [-infections, infections - onsets, onsets - recoveries, recoveries]


def incidence(p, days):
    sol = solve_ivp(
        seir,
        (0, days),
        [p.population - 20, 10, 10, 0],
        args=(p,),
        t_eval=np.arange(days + 1),
        rtol=1e-8,
        atol=1e-8,
    )
    if not sol.success:
        raise RuntimeError(f"integration failed: {sol.message}")
    return -np.diff(sol.y[0])


def gillespie(p, rng, threshold=150):
    s, e, i, t = p.population - 1, 0, 1, 0.0
    while e + i > 0 and p.population - s < threshold:
        rates = (p.beta * s * i / p.population, p.sigma * e, p.gamma * i)
        total = sum(rates)
        t += rng.exponential(1 / total)
        u = rng.random() * total
        if u < rates[0]:
            s, e = s - 1, e + 1
        elif u < rates[0] + rates[1]:
            e, i = e - 1, i + 1
        else:
            i -= 1
    return e + i > 0, t


@malt.compile
def analyse(cases, n_runs, seed=0):
    base = Params()

    def residuals(x):
        model = incidence(replace(base, beta=x[0], gamma=x[1]), len(cases))
        return np.sqrt(model + 1) - np.sqrt(cases + 1)

    fit = least_squares(residuals, x0=[0.5, 0.2], bounds=(0.01, 2.0), diff_step=1e-5)
    beta, gamma = (round(float(v), 3) for v in fit.x)
    best = replace(base, beta=beta, gamma=gamma)
    logger.info("R0 = %.2f after %d evaluations", best.r0, fit.nfev)
    rng = np.random.default_rng(seed)
    runs = [gillespie(best, rng) for _ in range(n_runs)]
    times = [t for outbreak, t in runs if outbreak]
    return {"r0": best.r0, "p_outbreak": len(times) / n_runs, "median_days": np.median(times)}


if __name__ == "__main__":
    reported = np.random.default_rng(1).poisson(incidence(Params(beta=0.45, gamma=0.18), 140))
    found = analyse(reported, 2000)
    print(f"R0 {found['r0']:.1f}; one case starts an outbreak with p = {found['p_outbreak']:.1f}")
