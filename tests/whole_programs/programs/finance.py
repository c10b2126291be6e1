"""An American put by least-squares Monte Carlo, beside Black and Scholes's European price."""

import math

import numpy as np


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2)))


def european_put(spot, strike, rate, vol, years):
    d1 = (math.log(spot / strike) + (rate + vol**2 / 2) * years) / (vol * math.sqrt(years))
    d2 = d1 - vol * math.sqrt(years)
    return strike * math.exp(-rate * years) * normal_cdf(-d2) - spot * normal_cdf(-d1)


def main(option, paths, steps):
    rng = np.random.default_rng(42)
    dt = option["years"] / steps
    shocks = rng.standard_normal((paths, steps))
    drift = (option["rate"] - 0.5 * option["vol"] ** 2) * dt
    prices = option["spot"] * np.exp(
        np.cumsum(drift + option["vol"] * np.sqrt(dt) * shocks, axis=1)
    )
    cash = np.maximum(option["strike"] - prices[:, -1], 0)
    for t in reversed(range(steps - 1)):
        cash *= np.exp(-option["rate"] * dt)
        payoff = option["strike"] - prices[:, t]
        in_money = payoff > 0
        if in_money.sum() < 5:
            continue
        fit = np.polyfit(prices[in_money, t], cash[in_money], 2)
        exercise = in_money & (payoff > np.polyval(fit, prices[:, t]))
        cash[exercise] = payoff[exercise]
    low, high = np.percentile(cash, [5, 95])
    return {"american": cash.mean(), "european": european_put(**option), "range": (low, high)}


OPTION = {"spot": 36.0, "strike": 40.0, "rate": 0.06, "vol": 0.2, "years": 1.0}
CALLS = [(OPTION, 300, 10), (OPTION, 500, 14)]
