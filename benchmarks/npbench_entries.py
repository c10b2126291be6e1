"""Measures one entry of the NPBench table: one kernel, at one preset, under one compiler."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import measure
import numpy as np

import malt

# Their stock inputs are fixed points, on which doing nothing would pass.
PERTURBED = ("heat_3d", "seidel_2d")
PORTS = {"numba-parallel": "numba_np", "numba-prange": "numba_npr", "jax": "jax"}
"""NPBench's hand-written versions, and the suffixes of their files."""


def start(checkout: Path, peers: list[str], built: Path | None) -> None:
    """Prepare a worker. One trivial function is compiled, so that imports are not counted."""
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(checkout))
    sys.path += [str(built)] if built else []
    sys.dont_write_bytecode = True
    malt.compile(lambda x: x + 1, cache=False)(np.ones(2))
    if any(peer.startswith("numba") for peer in peers):
        import numba

        numba.njit(lambda x: x + 1)(np.ones(2))


@functools.cache
def _info(name: str) -> dict[str, Any]:
    return json.loads(Path(sys.path[0], "bench_info", f"{name}.json").read_text())["benchmark"]


def _module(name: str, suffix: str) -> types.ModuleType:
    info = _info(name)
    package = info["relative_path"].replace("/", ".")
    return importlib.import_module(f"npbench.benchmarks.{package}.{info['module_name']}{suffix}")


def _kernel(name: str, suffix: str) -> Callable[..., Any]:
    return getattr(_module(name, f"_{suffix}"), _info(name)["func_name"])


@functools.lru_cache(1)
def _arguments(name: str, preset: str) -> list[Any]:
    info = _info(name)
    values = dict(info["parameters"][preset])
    if setup := info.get("init"):
        initialise = getattr(_module(name, ""), setup["func_name"])
        made = initialise(*(values[key] for key in setup["input_args"]))
        names = setup["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made]))
    args = [values[key] for key in info["input_args"]]
    for array in args if name in PERTURBED else ():
        if isinstance(array, np.ndarray):
            array += np.random.default_rng(0).random(array.shape)
    return args


def own(name: str, preset: str, budget: float, dynamic: bool) -> dict[str, Any]:
    """The entries of NumPy and malt, or the reason why malt has none."""
    kernel, args = _kernel(name, "numpy"), _arguments(name, preset)
    versions = {"numpy": kernel, "malt": malt.compile(kernel, cache=False)}
    if dynamic:
        versions["dynamic"] = malt.compile(kernel, cache=False, dynamic=True)
    entries, want = {}, None
    for label, function in versions.items():
        copies = measure.fresh(args)
        try:
            first, result = measure.once(function, copies)
        except malt.CompileError as error:
            return {"fault": f"refused: {error.cause}"}
        want = want or (result, copies)
        if measure.difference((result, copies), want):
            moved = measure.nudged(args)
            if fault := measure.difference((result, copies), want, (kernel(*moved), moved)):
                return {"fault": fault}
        entries[label] = {"first": first}
    del want, result, copies
    for label, seconds in measure.side_by_side(versions, args, budget).items():
        entries[label]["time"] = seconds
    for label in ("numpy", "malt"):
        entries[label]["memory"] = measure.peak_memory(versions[label], args)
    return entries


@functools.cache
def _under_numba(name: str) -> Callable[..., Any]:
    """The NumPy kernel with `njit` on it and on its helpers, and no other change."""
    import numba

    namespace = dict(vars(_module(name, "_numpy")))
    for key, value in namespace.items():
        if inspect.isfunction(value):
            twin = types.FunctionType(value.__code__, namespace, argdefs=value.__defaults__)
            namespace[key] = numba.njit(twin)
    return namespace[_info(name)["func_name"]]


def _peer(name: str, label: str) -> Callable[..., Any]:
    if label == "pythran":
        module = importlib.import_module(f"{_info(name)['module_name']}_pythran")
        return getattr(module, _info(name)["func_name"])
    return _under_numba(name) if label == "numba" else _kernel(name, PORTS[label])


def peer(name: str, preset: str, budget: float, label: str) -> dict[str, float] | None:
    """A peer's entry, if it has a version of this kernel that runs."""
    args = _arguments(name, preset)
    try:
        if label == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            args = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in args]
        function = _peer(name, label)
        first, _ = measure.once(function, measure.fresh(args))
    except Exception:  # a version that is missing or fails simply has no figure
        return None
    return {"first": first, "time": measure.side_by_side({label: function}, args, budget)[label]}
