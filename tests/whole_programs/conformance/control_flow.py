"""Branches and loops whose path depends on run-time values."""

from dataclasses import dataclass

import numpy as np
from oracle import ROUNDING

from .case import Case


def spend_until_budget(costs, budget):
    """continue skips the rest of one trip and break skips all later trips."""
    spent = 0.0
    bought = 0
    for c in costs:
        if c <= 0.0:
            continue
        if spent + c > budget:
            break
        spent += c
        bought += 1
    return spent, bought


def find_pair_with_sum(a, target):
    """A return inside two loops leaves both, and nothing after it runs."""
    probes = 0
    for i in range(len(a)):
        for j in range(i + 1, len(a)):
            probes += 1
            if a[i] + a[j] == target:
                return i, j, probes
    probes = -probes
    return -1, -1, probes


def count_primes_below(n):
    """for-else runs when the loop ends without break, even after zero trips."""
    count = 0
    for m in range(2, n):
        for d in range(2, m // 2 + 1):
            if m % d == 0:
                break
        else:
            count += 1
    return count


def halve_until_small(x, max_steps):
    """while-else runs only if the test failed; a walrus in the test stays bound."""
    steps = 0
    while (size := abs(x)) > 1.0:
        if steps == max_steps:
            status = -1
            break
        x = x / 2
        steps += 1
    else:
        status = 1
    return status, steps, size


def skip_leading_negatives(a, i):
    """and/or do not evaluate an index that their left side has ruled out."""
    while i < len(a) and a[i] < 0:
        i += 1
    at_end_or_zero = i >= len(a) or a[i] == 0
    return i, 1 if at_end_or_zero else 0


def classify_readings(x, lo, hi):
    """Chained comparisons, elif and nested ternaries pick exactly one arm."""
    out = np.zeros(len(x), dtype=np.int64)
    for i, v in enumerate(x):
        if lo <= v < hi:
            out[i] = 1 if v < 0 else (2 if v == 0 else 3)
        elif not v >= lo:
            out[i] = -1
        else:
            out[i] = 9
    return out


def accumulator_machine(ops, operands):
    """match on a run-time integer honours or-patterns, guards and the wildcard."""
    acc = 1.0
    for op, v in zip(ops, operands):
        match op:
            case 0:
                acc += v
            case 1 | 2:
                acc *= v
            case 3 if v != 0.0:
                acc /= v
            case _:
                acc = -acc
    return acc


def last_trip_values(x, limit):
    """The loop variable and names first bound in a loop or branch outlive it."""
    for k in range(len(x)):
        square = x[k] * x[k]
        if square > limit:
            excess = square - limit
            break
    if square > limit:
        return k, excess
    return k, square


def mean_of_prefix(x, n):
    """An accumulator that starts as int 0 becomes float without truncation."""
    s = 0
    weight = 1
    for i in range(n):
        s += weight * x[i]
        weight /= 2
    return s / max(n, 1)


def strided_digits(a, start, stop, step):
    """range takes a run-time step of either sign; reversed walks backwards."""
    code = 0
    for i in range(start, stop, step):
        code = code * 10 + a[i]
    back = 0
    for pos, d in enumerate(reversed(a), start=1):
        back += pos * d
    return code, back


@dataclass
class Ball:
    height: float
    speed: float


def bounce_with_containers(height, steps):
    """Dataclass attributes, dict entries and tuples all carry state round a loop."""
    ball = Ball(height, 0.0)
    log = {"bounces": 0, "fastest": 0.0}
    extent = (height, height)
    for _ in range(steps):
        ball.speed -= 0.5
        ball.height += 0.25 * ball.speed
        if ball.height < 0.0:
            ball.height, ball.speed = -ball.height, -0.5 * ball.speed
            log["bounces"] += 1
        log["fastest"] = max(log["fastest"], abs(ball.speed))
        extent = (min(extent[0], ball.height), max(extent[1], ball.height))
    return ball.height, log["bounces"], log["fastest"], extent


def clip_with_closures(x, cap):
    """nonlocal writes under a branch persist, and a lambda sees later rebinding."""
    clipped = 0
    gain = 1.0
    amplify = lambda v: gain * v

    def clip(v, lo=-1.0, *, hi):
        """Limit a value and count each time that was needed."""
        nonlocal clipped
        if v < lo or v > hi:
            clipped += 1
            return lo if v < lo else hi
        return v

    total = 0.0
    for v in x:
        total += clip(amplify(v), hi=cap)
        gain += 0.5
    powers = [clip(total**p, hi=cap, lo=-2.0) for p in (1, 2, 3)]
    return sum(powers), total, clipped


CASES = [
    Case(
        spend_until_budget,
        [
            lambda: (np.array([2.0, -1.0, 3.0, 9.0, 0.5]), 6.0),
            lambda: (np.array([2.0, -1.0, 3.0, 9.0, 0.5]), 100.0),
            lambda: (np.array([7.0, 1.0, 1.0, 1.0, 1.0]), 6.0),
        ],
    ),
    Case(
        find_pair_with_sum,
        [
            lambda: (np.array([4, 9, 1, 6, 7]), 10),
            lambda: (np.array([4, 9, 1, 6, 7]), 99),
            lambda: (np.array([5]), 10),
        ],
    ),
    Case(count_primes_below, [lambda: (30,), lambda: (4,), lambda: (2,)]),
    Case(halve_until_small, [lambda: (-37.0, 20), lambda: (1000.0, 3), lambda: (0.25, 0)]),
    Case(
        skip_leading_negatives,
        [
            lambda: (np.array([-3, -1, 4, -2]), 0),
            lambda: (np.array([-3, -1, -4, -2]), 1),
            lambda: (np.array([-3, -1, 4, -2]), 7),
        ],
    ),
    Case(
        classify_readings,
        [
            lambda: (np.array([-5.0, -1.0, 0.0, 1.5, 2.0]), -1.0, 2.0),
            lambda: (np.array([np.nan, -1.0, 0.0, 1.5, 2.0]), 1.0, 1.0),
        ],
    ),
    Case(
        accumulator_machine,
        [
            lambda: (np.array([0, 1, 3, 2, 7]), np.array([2.0, 4.0, 8.0, 3.0, 5.0])),
            lambda: (np.array([3, 0, 3, 2, 2]), np.array([0.0, 6.0, 2.0])),
            lambda: (np.array([], dtype=np.int64), np.array([1.0])),
        ],
    ),
    Case(
        last_trip_values,
        [
            lambda: (np.array([1.0, 2.0, 5.0, 3.0]), 10.0),
            lambda: (np.array([1.0, 2.0, 5.0, 3.0]), 50.0),
            lambda: (np.array([8.0, 2.0, 5.0, 3.0]), 10.0),
        ],
    ),
    Case(
        mean_of_prefix,
        [
            lambda: (np.array([0.3, 0.45, 0.8, 1.7]), 4),
            lambda: (np.array([0.3, 0.45, 0.8, 1.7]), 1),
            lambda: (np.array([0.3, 0.45, 0.8, 1.7]), 0),
        ],
    ),
    Case(
        strided_digits,
        [
            lambda: (np.arange(1, 8), 0, 7, 3),
            lambda: (np.arange(1, 8), 6, -1, -2),
            lambda: (np.arange(1, 8), 1, 5, -1),
        ],
    ),
    Case(bounce_with_containers, [lambda: (2.1, 18), lambda: (50.0, 4), lambda: (1.0, 0)]),
    Case(
        clip_with_closures,
        [
            lambda: (np.array([0.5, -2.0, 3.0, 0.1]), 1.5),
            lambda: (np.array([0.1, 0.1, -0.1, 0.2]), 10.0),
        ],
        rtol=ROUNDING,
    ),
]
