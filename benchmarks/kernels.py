"""The kernels of `run_kernels.py`, each as NumPy users write it and as JAX needs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True)
class Kernel:
    name: str
    plain: Callable[..., Any]
    """Given unchanged to NumPy, Numba and malt."""
    ported: Callable[..., Any]
    args: tuple[Any, ...]


def pair_energy(pos):
    energy = 0.0
    for i in range(len(pos)):
        for j in range(i):
            r2 = 0.01
            for k in range(3):
                r2 += (pos[i, k] - pos[j, k]) ** 2
            energy += 1.0 / np.sqrt(r2)
    return energy


def pair_energy_jax(pos):
    r2 = 0.01 + ((pos[:, None] - pos[None]) ** 2).sum(axis=-1)
    return jnp.tril(1.0 / jnp.sqrt(r2), -1).sum()


def edit_distance(a, b):
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(b)):
            best = min(row[j] + 1, row[j + 1] + 1, diagonal + (a[i] != b[j]))
            diagonal, row[j + 1] = row[j + 1], best
    return row[-1]


def edit_distance_jax(a, b):
    def next_row(row, x):
        def cell(left, bound):
            return (jnp.minimum(left + 1, bound),) * 2

        _, rest = lax.scan(cell, row[0] + 1, jnp.minimum(row[1:] + 1, row[:-1] + (x != b)))
        return jnp.concatenate((row[:1] + 1, rest)), None

    return lax.scan(next_row, jnp.arange(len(b) + 1), a)[0][-1]


def heat_stencil(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, v = v, u
    return u


def heat_stencil_jax(u, steps):
    def step(_, u):
        inner = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u.at[1:-1, 1:-1].set(inner)

    return lax.fori_loop(0, steps, step, u)


def log_likelihood(x, mean, width):
    return np.sum(-0.5 * ((x - mean) / width) ** 2 - np.log(width))


def log_likelihood_jax(x, mean, width):
    return jnp.sum(-0.5 * ((x - mean) / width) ** 2 - jnp.log(width))


def gauss_seidel(a, b, x, sweeps):
    for _ in range(sweeps):
        for i in range(len(b)):
            x[i] += (b[i] - a[i] @ x) / a[i, i]
    return x


def gauss_seidel_jax(a, b, x, sweeps):
    def relax(step, x):
        i = step % len(b)
        return x.at[i].add((b[i] - a[i] @ x) / a[i, i])

    return lax.fori_loop(0, sweeps * len(b), relax, x)


def binary_search(table, queries):
    found = np.empty(len(queries), np.int64)
    for n, query in enumerate(queries):
        low, high = 0, len(table) - 1
        found[n] = -1
        while low <= high:
            middle = (low + high) // 2
            if table[middle] == query:
                found[n] = middle
                break
            if table[middle] < query:
                low = middle + 1
            else:
                high = middle - 1
    return found


def binary_search_jax(table, queries):
    place = jnp.searchsorted(table, queries).astype(jnp.int64)
    return jnp.where(table[place] == queries, place, -1)


def longest_collatz(limit):
    best, best_steps = 1, 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > best_steps:
            best, best_steps = start, steps
    return best, best_steps


def longest_collatz_jax(limit):
    def step(state):
        n, steps = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    def consider(start, best):
        _, steps = lax.while_loop(lambda state: state[0] != 1, step, (start, 0))
        return lax.cond(steps > best[1], lambda: (start, steps), lambda: best)

    return lax.fori_loop(1, limit, consider, (1, 0))


def iterative_layer(weights, inputs, threshold):
    x = inputs
    while np.mean(x) > threshold:
        x = np.sin(np.dot(weights, x))
    return x


def iterative_layer_jax(weights, inputs, threshold):
    return lax.while_loop(
        lambda x: jnp.mean(x) > threshold, lambda x: jnp.sin(jnp.dot(weights, x)), inputs
    )


def kernels() -> list[Kernel]:
    rng = np.random.default_rng(0)

    def layer(size: int) -> Kernel:
        weights = rng.random((size, size))
        args = (0.95 * weights / weights.sum(axis=1, keepdims=True), np.ones(size), 1e-3)
        return Kernel(f"iterative layer, {size}", iterative_layer, iterative_layer_jax, args)

    system = (rng.random((300, 300)) + 300 * np.eye(300), rng.random(300), np.zeros(300), 20)
    words = tuple(rng.integers(0, 4, (2, 700)))
    search = (np.arange(0, 300_000, 3), rng.integers(0, 300_000, 50_000))
    return [
        Kernel("pair energy (scalar loops)", pair_energy, pair_energy_jax, (rng.random((600, 3)),)),
        Kernel("edit distance (scalar loops)", edit_distance, edit_distance_jax, words),
        Kernel("Collatz (integer loops)", longest_collatz, longest_collatz_jax, (20_000,)),
        Kernel("heat (stencil)", heat_stencil, heat_stencil_jax, (rng.random((300, 300)), 50)),
        Kernel(
            "likelihood (reduction)",
            log_likelihood,
            log_likelihood_jax,
            tuple(rng.random((3, 10**6)) + 0.5),
        ),
        Kernel("Gauss-Seidel (in place)", gauss_seidel, gauss_seidel_jax, system),
        Kernel("binary search (branchy)", binary_search, binary_search_jax, search),
        *map(layer, (16, 256, 2048)),
    ]
