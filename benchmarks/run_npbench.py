"""Runs NPBench's NumPy kernels, unmodified, under `malt.compile`, and checks and times them.

    python benchmarks/run_npbench.py CHECKOUT [--preset S] [--peer numba]... [KERNEL ...]

Results and every argument afterwards are compared with NumPy's. The disk cache is
off. Exits 0 if malt matches NumPy on every kernel.
"""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import measure
import numpy as np

import malt

# Their stock inputs are fixed points, on which doing nothing would pass.
PERTURBED = ("heat_3d", "seidel_2d")
PORTS = {
    "numba": "numba_n",
    "numba-parallel": "numba_np",
    "numba-prange": "numba_npr",
    "jax": "jax",
}


def load(info: dict[str, Any], suffix: str, name: str) -> Any:
    module = f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}"
    return getattr(importlib.import_module(module + suffix), name)


def arguments(name: str, info: dict[str, Any], preset: str) -> list[Any]:
    values = dict(info["parameters"][preset])
    if setup := info.get("init"):
        made = load(info, "", setup["func_name"])(*(values[key] for key in setup["input_args"]))
        names = setup["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made]))
    args = [values[key] for key in info["input_args"]]
    for array in args if name in PERTURBED else ():
        if isinstance(array, np.ndarray):
            array += np.random.default_rng(0).random(array.shape)
    return args


def run_port(
    info: dict[str, Any], port: str, args: list[Any], budget: float
) -> tuple[float, float] | None:
    """The first and the median call of NPBench's own port, if it has one that runs."""
    try:
        function: Callable[..., Any] = load(info, f"_{PORTS[port]}", info["func_name"])
        if port == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            args = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in args]
        first, _ = measure.once(function, measure.fresh(args))
    except Exception:  # a port that is missing or fails simply has no figure
        return None
    return first, measure.median_time(function, args, budget)


def run_kernel(name: str, options: argparse.Namespace) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(options.checkout))
    sys.dont_write_bytecode = True
    info = json.loads((options.checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    kernel, args = load(info, "_numpy", info["func_name"]), arguments(name, info, options.preset)
    plain, own = measure.fresh(args), measure.fresh(args)
    want = kernel(*plain)
    malt.compile(lambda x: x + 1, cache=False)(np.ones(2))  # so that imports are not counted
    compiled = malt.compile(kernel, cache=False, dynamic=options.dynamic or None)
    try:
        first, got = measure.once(compiled, own)
    except malt.CompileError as error:
        return {"fault": f"refused: {error.cause}"}
    result = {"fault": measure.difference(got, want) or measure.difference(own, plain)}
    result["malt"] = first, measure.median_time(compiled, args, options.budget)
    result["numpy"] = None, measure.median_time(kernel, args, options.budget)
    if options.peer:
        import numba

        numba.njit(lambda x: x + 1)(np.ones(2))
        result |= {port: run_port(info, port, args, options.budget) for port in options.peer}
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        choices=list(PORTS),
        help="time this port of NPBench's too",
    )
    parser.add_argument("--dynamic", action="store_true", help="compile with dynamic=True")
    parser.add_argument(
        "--budget", type=float, default=0.5, help="seconds of timing for each entry"
    )
    options = parser.parse_intermixed_args()
    names = options.kernels or sorted(
        path.stem for path in options.checkout.glob("bench_info/*.json")
    )
    if not names:
        parser.error(
            f"{options.checkout} is not a checkout of NPBench: it has no bench_info folder"
        )
    peers = ["numpy", *options.peer]
    print(f"Preset {options.preset} on {measure.hardware()}. Times are in ms.\n")
    measure.header("kernel", "malt", *peers, "best peer / malt", "first call")
    results = {}
    # The JAX ports turn on 64-bit mode for the whole process, so each then gets its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        1, context, max_tasks_per_child=1 if "jax" in options.peer else None
    ) as pool:
        for name in names:
            result = pool.submit(run_kernel, name, options).result()
            if result["fault"]:
                measure.row(name, result["fault"])
                continue
            results[name] = result
            times = [result[key] and result[key][1] for key in ("malt", *peers)]
            ratio = min(filter(None, times[1:])) / times[0]
            measure.row(
                name,
                *map(measure.milliseconds, times),
                f"{ratio:.2f}",
                measure.milliseconds(result["malt"][0]),
            )
    print(f"\n{len(results)} of {len(names)} kernels match NumPy.")
    print("Geometric means of each peer's time over malt's:")
    summarise(list(results.values()), peers)
    return int(len(results) < len(names))


def _mean_ratio(results: list[dict[str, Any]], peer: str, call: int) -> float:
    return measure.geometric_mean(each[peer][call] / each["malt"][call] for each in results)


def summarise(results: list[dict[str, Any]], peers: list[str]) -> None:
    for peer in peers:
        shared = [result for result in results if result[peer]]
        line = f"- {peer}: {_mean_ratio(shared, peer, 1):.2f} on {len(shared)} kernels"
        print(line if peer == "numpy" else f"{line}; first call {_mean_ratio(shared, peer, 0):.1f}")
    best = (min(r[peer][1] for peer in peers if r[peer]) / r["malt"][1] for r in results)
    print(f"- the best of these for each kernel: {measure.geometric_mean(best):.2f}")


if __name__ == "__main__":
    sys.exit(main())
