"""Sieves primes, tallies their gaps and finds the longest Collatz chain."""

import math
from collections import Counter


def primes_below(limit):
    is_prime = [True] * limit
    is_prime[0] = is_prime[1] = False
    for p in range(2, math.isqrt(limit) + 1):
        if is_prime[p]:
            for multiple in range(p * p, limit, p):
                is_prime[multiple] = False
    return [p for p, flag in enumerate(is_prime) if flag]


def main(limit):
    primes = primes_below(limit)
    gaps = Counter(b - a for a, b in zip(primes, primes[1:]))
    lengths = {1: 1}
    for start in range(2, limit):
        path, n = [], start
        while n not in lengths:
            path.append(n)
            n = 3 * n + 1 if n % 2 else n // 2
        for k, m in enumerate(reversed(path), 1):
            lengths[m] = lengths[n] + k
    return gaps.most_common(3), max(range(1, limit), key=lengths.get)


CALLS = [(200,), (500,)]
