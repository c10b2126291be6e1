"""Times `malt.grad` beside the compiled function itself and `jax.jit(jax.grad(...))`.

    python benchmarks/run_gradients.py [NAME ...]

Each gradient is checked against JAX's, or against central differences where JAX has no port.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

import jax
import measure
import numpy as np
import results
from gradient_kernels import Kernel, kernels

import malt


def differences(kernel: Kernel) -> Any:
    x, *rest = kernel.args
    steps = 1e-6 * np.eye(len(x))
    return np.array([kernel.plain(x + d, *rest) - kernel.plain(x - d, *rest) for d in steps]) / 2e-6


def timed(kernel: Kernel, budget: float) -> dict[str, float]:
    function = malt.compile(kernel.plain, cache=False)
    versions = {"function": function, "gradient": malt.grad(function)}
    got = versions["gradient"](*kernel.args)
    function(*kernel.args)
    if kernel.ported:
        static = [n for n, each in enumerate(kernel.args) if isinstance(each, int)]
        ported = jax.jit(jax.grad(kernel.ported), static_argnums=static)
        given = [x if isinstance(x, int) else jax.device_put(x) for x in kernel.args]
        versions["jax"] = lambda *_: jax.block_until_ready(ported(*given))
        fault = measure.difference(got, versions["jax"]())
    else:
        fault = None if np.allclose(got, differences(kernel), 1e-4) else "other values"
    if fault:
        sys.exit(f"{kernel.name}: malt gives {fault}")
    unchanged = {name: lambda f=f: f(*kernel.args) for name, f in versions.items()}
    return measure.side_by_side(unchanged, (), budget)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of the names of the kernels to run")
    parser.add_argument("--budget", type=float, default=0.6, help="seconds of timing an entry")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"On {measure.hardware()}. Times are in ms.\n")
    measure.header("kernel", "size", "function", "gradient", "ratio", "JAX", "JAX / malt")
    leads = []
    for scale in (1, 10):
        for kernel in kernels(scale):
            if not options.names or any(part in kernel.name for part in options.names):
                times = timed(kernel, options.budget)
                own, peer = times["gradient"], times.get("jax")
                row = {
                    "function": times["function"],
                    "malt": own,
                    **({"JAX": peer} if peer else {}),
                }
                results.keep("gradients", f"{kernel.name} ({scale}x)", row)
                leads += [peer / own] if peer else []
                measure.row(
                    kernel.name,
                    f"{scale}x",
                    *map(measure.milliseconds, (times["function"], own)),
                    f"{own / times['function']:.1f}",
                    measure.milliseconds(peer),
                    f"{peer / own:.1f}" if peer else "–",
                )
    print(f"\nGeometric mean of JAX's time over malt's: {measure.geometric_mean(leads):.1f}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
