"""What polling for Ctrl-C costs tight loops, and how soon it stops an endless one."""

import os
import signal
import threading
import time
from unittest import mock

import numpy as np
import results
from measure import fresh, geometric_mean, hardware, header, milliseconds, row, side_by_side

import malt
from malt.passes import sequence


def collatz(limit):
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
        longest = max(longest, steps)
    return longest


def leibniz(n):
    total, sign = 0.0, 1.0
    for i in range(n):
        total, sign = total + sign / (2 * i + 1), -sign
    return total


def pointer_chase(following, steps):
    position = 0
    while steps:
        position, steps = following[position], steps - 1
    return position


def escape_times(n):
    total = 0
    for i in range(n):
        c, x, y, trips = -2 + 2.5 * i / n, 0.0, 0.0, 0
        while x * x + y * y < 4 and trips < 100:
            x, y, trips = x * x - y * y + c, 2 * x * y + 0.1, trips + 1
        total += trips
    return total


def insertion_sort(x):
    for i in range(1, len(x)):
        j, value = i, x[i]
        while j and x[j - 1] > value:
            x[j], j = x[j - 1], j - 1
        x[j] = value


def _seconds_to_stop() -> float:
    endless, sent = malt.compile(leibniz), []
    endless(1)
    timer = threading.Timer(
        0.33, lambda: (sent.append(time.perf_counter()), os.kill(os.getpid(), signal.SIGINT))
    )
    try:
        timer.start()
        endless(2**60)
    except KeyboardInterrupt:
        pass
    return time.perf_counter() - sent[0]


def main() -> None:
    rng, ratios = np.random.default_rng(0), []
    kernels = {
        collatz: [20_000],
        leibniz: [2_000_000],
        pointer_chase: [rng.permutation(1000), 2_000_000],
        escape_times: [20_000],
        insertion_sort: [rng.random(4000)],
    }
    print(f"On {hardware()}. Times are in ms.\n")
    header("loop", "with polls", "without", "ratio")
    for function, args in kernels.items():
        versions = {name: malt.compile(function) for name in ("with", "without")}
        versions["with"](*fresh(args))
        with mock.patch.object(sequence, "with_polls", lambda jaxpr: jaxpr):
            versions["without"](*fresh(args))
        times = side_by_side(versions, args, budget=1.0)
        results.keep("interrupts", function.__name__, times)
        ratios.append(times["with"] / times["without"])
        row(function.__name__, *map(milliseconds, times.values()), f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f}.")
    print(f"Slowest of 10 stops: {max(_seconds_to_stop() for _ in range(10)):.2f} s.")


if __name__ == "__main__":
    main()
