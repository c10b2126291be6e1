"""Functions to differentiate by their first argument, in NumPy and, where possible, in JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True)
class Kernel:
    name: str
    plain: Callable[..., Any]
    args: tuple[Any, ...]
    ported: Callable[..., Any] | None = None
    """It takes the same arguments. Its integers are static."""


def relax(x, steps):
    y = x.copy()
    n, k = len(y), 0
    while k < steps:
        i = k * 7919 % n
        y[i] = 0.9 * y[i] + 0.1 * np.sin(y[i - 1] * y[i])
        k += 1
    return np.sum(y * y)


def relax_jax(x, steps):
    def update(k, y):
        i = k * 7919 % len(x)
        return y.at[i].set(0.9 * y[i] + 0.1 * jnp.sin(y[i - 1] * y[i]))

    return jnp.sum(lax.fori_loop(0, steps, update, x) ** 2)


def substitute(b, lower):
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return np.sum(x * x)


def substitute_jax(b, lower):
    def row(i, x):
        return x.at[i].set((b[i] - lower[i] @ x) / lower[i, i])

    return jnp.sum(lax.fori_loop(0, len(b), row, jnp.zeros(len(b))) ** 2)


def substitute_by_matrix(lower, b):
    return substitute(b, lower)


def heat(start, steps):
    u, w = start.copy(), start.copy()
    for _ in range(steps):
        w[1:-1, 1:-1] = 0.2 * (
            u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        )
        u, w = w, u
    return np.sum(u * u)


def heat_jax(start, steps):
    def step(_, u):
        total = u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].set(0.2 * total)

    return jnp.sum(lax.fori_loop(0, steps, step, start) ** 2)


def _burgers_rate(u):
    return 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.05 * u[1:-1] * (u[2:] - u[:-2])


def burgers(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1] += _burgers_rate(u)
    return np.sum(u * u)


def burgers_jax(start, steps):
    u = lax.fori_loop(0, steps, lambda _, u: u.at[1:-1].add(_burgers_rate(u)), start)
    return jnp.sum(u * u)


def _predation(y, rates):
    return np.array([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[2] * y[0] - rates[3])])


def adaptive(rates, end):
    """The Bogacki-Shampine pair."""
    y, t, h = np.array([1.0, 0.5]), 0.0, 0.01
    while t < end:
        h = min(h, end - t)
        k1 = _predation(y, rates)
        k2 = _predation(y + h / 2 * k1, rates)
        k3 = _predation(y + 3 * h / 4 * k2, rates)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = _predation(new, rates)
        error = np.linalg.norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72)
        if error < 1e-7:
            y, t = new, t + h
        h *= min(2.0, max(0.2, 0.9 * (1e-7 / (error + 1e-30)) ** (1 / 3)))
    return np.sum(y * y)


def perceptron(layers, x, target, xp=np):
    for weights, bias in layers[:-1]:
        x = xp.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return xp.mean((x @ weights + bias - target) ** 2)


def kernels(scale: int) -> Iterator[Kernel]:
    """`scale` multiplies the work."""
    rng, root = np.random.default_rng(0), scale**0.5
    yield Kernel("element updates", relax, (rng.random(1000 * scale), 10_000 * scale), relax_jax)
    n = int(300 * root)
    lower, b = np.tril(rng.random((n, n))) + n * np.eye(n), rng.random(n)
    yield Kernel("triangular solve", substitute, (b, lower), substitute_jax)
    by_matrix = lambda lower, b: substitute_jax(b, lower)  # noqa: E731
    yield Kernel("triangular solve, by the matrix", substitute_by_matrix, (lower, b), by_matrix)
    yield Kernel("heat stencil", heat, (rng.random((int(100 * root),) * 2), 100), heat_jax)
    yield Kernel("Burgers stencil", burgers, (rng.random(2000 * scale), 200), burgers_jax)
    yield Kernel("adaptive ODE", adaptive, (np.array([1.5, 1.0, 1.0, 3.0]), 10.0 * scale))
    widths = [16, 64, 64, 4]
    layers = [
        (rng.normal(size=pair) / 8, rng.normal(size=pair[1])) for pair in zip(widths, widths[1:])
    ]
    batch = rng.normal(size=(64 * scale, 16)), rng.normal(size=(64 * scale, 4))
    yield Kernel("MLP", perceptron, (layers, *batch), functools.partial(perceptron, xp=jnp))
