"""A NumPy solver that works in place and stops when it has converged, compiled unchanged."""

import time

import numpy as np

import malt


def relax(plate, tolerance):
    """Average each inner point's neighbours until nothing moves. Gives the number of sweeps."""
    for sweep in range(1, 100_000):
        mean = 0.25 * (plate[2:, 1:-1] + plate[:-2, 1:-1] + plate[1:-1, 2:] + plate[1:-1, :-2])
        change = np.sum((mean - plate[1:-1, 1:-1]) ** 2)
        plate[1:-1, 1:-1] = mean
        if change < tolerance:
            return sweep
    raise RuntimeError(f"no convergence: the last change was {change:.1e}")


def hot_edge():
    plate = np.zeros((60, 60))
    plate[0] = 100.0
    return plate


if __name__ == "__main__":
    compiled = malt.compile(relax)
    compiled(hot_edge(), 1.0)  # the first call compiles
    for name, solve in (("NumPy", relax), ("malt", compiled)):
        plate, start = hot_edge(), time.perf_counter()
        sweeps = solve(plate, 1e-6)
        seconds = time.perf_counter() - start
        print(
            f"{name}: centre {plate[30, 30]:.6f} after {sweeps} sweeps, in {1e3 * seconds:.0f} ms"
        )
