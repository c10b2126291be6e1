"""Kernels on which malt has not been tuned. Replace any that comes to guide an optimisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def black_scholes(spot, strike, years):
    d1 = (np.log(spot / strike) + 0.07 * years) / (0.2 * np.sqrt(years))
    d2 = d1 - 0.2 * np.sqrt(years)
    return spot / (1 + np.exp(-1.7 * d1)) - strike * np.exp(-0.05 * years) / (1 + np.exp(-1.7 * d2))


def k_means(points, centres):
    labels = np.zeros(len(points), np.int64)
    for _ in range(5):
        for i in range(len(points)):
            labels[i] = np.argmin(((centres - points[i]) ** 2).sum(axis=1))
        for k in range(len(centres)):
            centres[k] = points[labels == k].sum(axis=0) / max((labels == k).sum(), 1)
    return centres


def life(board, steps):
    for _ in range(steps):
        rows = board[:-2] + board[1:-1] + board[2:]
        near = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
        board[1:-1, 1:-1] = (near == 3) | ((near == 4) & (board[1:-1, 1:-1] == 1))
    return board


def warping_distance(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


def viterbi(moves, emissions):
    score = emissions[0].copy()
    for t in range(1, len(emissions)):
        following = np.empty_like(score)
        for state in range(len(score)):
            following[state] = np.max(score + moves[state]) + emissions[t, state]
        score = following
    return score


def conjugate_gradients(b, steps):
    x, r, p, product = np.zeros_like(b), b.copy(), b.copy(), np.zeros_like(b)
    for _ in range(steps):
        product[1:-1] = 2.5 * p[1:-1] - p[2:] - p[:-2]
        square = np.sum(r * r)
        alpha = square / np.sum(p * product)
        x += alpha * p
        r -= alpha * product
        p = r + np.sum(r * r) / square * p
    return x


def rolling_scores(x, width):
    scores = np.empty(len(x) - width)
    for i in range(len(scores)):
        window = x[i : i + width]
        scores[i] = (x[i + width] - window.mean()) / window.std()
    return scores


def julia(size, limit):
    counts = np.zeros((size, size), np.int64)
    for i in range(size):
        for j in range(size):
            z, n = complex(3 * i / size - 1.5, 3 * j / size - 1.5), 0
            while n < limit and z.real**2 + z.imag**2 < 4:
                z, n = z * z + (-0.8 + 0.156j), n + 1
            counts[i, j] = n
    return counts


def kernels() -> dict[Callable[..., Any], tuple[Any, ...]]:
    random = np.random.default_rng(0).random
    return {
        black_scholes: tuple(1 + random(500_000) for _ in range(3)),
        k_means: (random((10_000, 8)), random((16, 8))),
        life: ((random((500, 500)) < 0.3).astype(np.int32), 20),
        warping_distance: (random(500), random(500)),
        viterbi: (random((48, 48)), random((500, 48))),
        conjugate_gradients: (np.pad(random(100_000), 1), 30),
        rolling_scores: (random(10_000), 200),
        julia: (200, 200),
    }
