"""Times malt beside `jax.jit` on models of Flax, Optax and Diffrax, checking each result.

    MALT_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 taskset -c 0 python benchmarks/run_jax.py

It needs the extra `models`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import diffrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import measure
import numpy as np
import optax
import results

import malt

_KEY = jax.random.key(0)
_MODULES = {
    "policy, one observation": (
        nn.Sequential([nn.Dense(64), nn.tanh, nn.Dense(64), nn.tanh, nn.Dense(4)]),
        (16,),
    ),
    "dense network, a batch": (
        nn.Sequential([nn.Dense(256), nn.relu, nn.Dense(256), nn.relu, nn.Dense(10)]),
        (128, 64),
    ),
    "convolutions": (
        nn.Sequential([nn.Conv(8, (3, 3)), nn.relu, nn.Conv(16, (3, 3), 2), nn.relu]),
        (8, 28, 28, 1),
    ),
    "GRU": (nn.RNN(nn.GRUCell(32)), (4, 50, 8)),
    "attention": (nn.MultiHeadDotProductAttention(4), (4, 64, 64)),
}


def training(module: nn.Module, optimiser: optax.GradientTransformation) -> Callable[..., Any]:
    def step(params: Any, state: Any, x: jax.Array) -> Any:
        slopes = jax.grad(lambda params: jnp.mean(module.apply(params, x) ** 2))(params)
        changes, state = optimiser.update(slopes, state)
        return optax.apply_updates(params, changes), state

    return step


def oscillator(start: jax.Array) -> jax.Array:
    term = diffrax.ODETerm(lambda t, y, _: jnp.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]]))
    steps = diffrax.PIDController(rtol=1e-5, atol=1e-6)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, 9, 0.1, start, stepsize_controller=steps
    ).ys


def programs() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    optimiser = optax.sgd(0.01, momentum=0.9)
    for name, (module, shape) in _MODULES.items():
        params = module.init(_KEY, x := jax.random.normal(_KEY, shape))
        yield name, module.apply, (params, x)
        yield f"{name}: training", training(module, optimiser), (params, optimiser.init(params), x)
    yield "adaptive ODE", oscillator, (jnp.array([2.0, 0.0]),)


def waited_for(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: jax.block_until_ready(function(*args))


def main() -> None:
    malt.compile(jnp.sin)(jnp.ones(2))  # which keeps imports out of the first calls below
    measure.header("program", "malt, ms", "jax.jit", "jax.jit / malt", "first call: malt", "jit")
    for name, function, args in programs():
        versions = {
            "malt": waited_for(malt.compile(function, cache=False)),
            "jax.jit": waited_for(jax.jit(function)),
        }
        first, found = zip(*(measure.once(each, args) for each in versions.values()))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-3), *found)
        times = measure.side_by_side(versions, args, 0.6)
        results.keep(
            "jax", name, {**times, **{f"first call of {x}": t for x, t in zip(times, first)}}
        )
        ratio = f"{times['jax.jit'] / times['malt']:.2f}"
        cells = map(measure.milliseconds, times.values())
        measure.row(name, *cells, ratio, *map(measure.milliseconds, first))


if __name__ == "__main__":
    main()
