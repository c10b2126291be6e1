"""A parameter sweep and `map_blocks` on a Dask cluster. Each worker compiles for its own CPU."""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import malt

STEPS = 2000


def logistic(x, rate):
    return rate * x * (1 - x)


@malt.compile
def lyapunov(rate):
    x, total = 0.4, 0.0
    for _ in range(STEPS):
        x = logistic(x, rate)
        total += np.log(abs(rate * (1 - 2 * x)))
    return total / STEPS


@malt.compile
def exponents(rates):
    out = np.empty_like(rates)
    for i, rate in enumerate(rates):
        out[i] = lyapunov(rate)
    return out


if __name__ == "__main__":
    with LocalCluster(n_workers=2, dashboard_address=None) as cluster, Client(cluster) as client:
        rates = [2.8, 3.2, 3.9]
        for rate, exponent in zip(rates, client.gather(client.map(lyapunov, rates))):
            print(f"rate {rate}: {'chaotic' if exponent > 0 else 'stable'}")
        grid = da.linspace(3.5, 4, 20_000, chunks=2000)
        chaotic = grid.map_blocks(exponents, dtype=float, meta=np.empty(0)) > 0
        print(f"chaotic between 3.5 and 4: {chaotic.mean().compute():.0%}")
