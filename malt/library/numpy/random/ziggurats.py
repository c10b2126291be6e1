"""The tables of NumPy's ziggurats, for normal and exponential draws.

A ziggurat covers a density with 256 layers of equal area. Its tables follow from where the tail
starts, but their last bits depend on how they were once computed. So they are derived here, and
then looked up in the installed NumPy.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from malt.tracing.core.context import refuse

LAYERS = 256


@dataclass(frozen=True)
class Density:
    """One that falls from 1 at 0."""

    height: Callable[[float], float]
    inverse: Callable[[float], float]
    area_beyond: Callable[[float], float]
    tail: float
    """Where the lowest layer's tail starts, such that the highest layer ends at height 1."""
    bits: tuple[int, int]
    """How many bits of a draw place it within its layer, for float32 and for float64."""


NORMAL = Density(
    lambda x: math.exp(-x * x / 2),
    lambda y: math.sqrt(-2 * math.log(y)),
    lambda x: math.sqrt(math.pi / 2) * math.erfc(x / math.sqrt(2)),
    3.6541528853610088,
    (23, 52),
)
EXPONENTIAL = Density(
    lambda x: math.exp(-x),
    lambda y: -math.log(y),
    lambda x: math.exp(-x),
    7.69711747013105,
    (23, 53),
)


@dataclass(frozen=True)
class Ziggurat:
    """Layer 0 is the lowest, and the others go down from the top."""

    steps: np.ndarray
    """The width of each layer, divided by the number of places in it."""
    inner: np.ndarray
    """How many of its places lie wholly under the density."""
    heights: np.ndarray
    """The density at its edge, and for layer 0 at the top."""


@functools.cache
def ziggurat(density: Density, dtype: np.dtype) -> Ziggurat:
    area = density.tail * density.height(density.tail) + density.area_beyond(density.tail)
    rising = [density.tail]
    while len(rising) < LAYERS - 1:
        rising.append(density.inverse(area / rising[-1] + density.height(rising[-1])))
    edges = np.array([0, *rising[::-1]])
    widths = np.array([area / density.height(density.tail), *edges[1:]])
    places = 2.0 ** density.bits[dtype == np.float64]
    return Ziggurat(
        _numpys(widths / places, dtype),
        _numpys(np.roll(edges, 1) / widths * places, np.dtype(f"u{dtype.itemsize}")),
        _numpys(np.array([density.height(x) for x in edges]), dtype),
    )


def _numpys(derived: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The table in NumPy's machine code that equals this one but for rounding."""
    code = Path(str(importlib.import_module("numpy.random._generator").__file__)).read_bytes()
    numbers = np.frombuffer(code, dtype, len(code) // dtype.itemsize)
    with np.errstate(all="ignore"):
        for start in np.flatnonzero(np.isclose(numbers[:-LAYERS], derived[0], 1e-6, 0)):
            if np.allclose(found := numbers[start : start + LAYERS], derived, 1e-6, 0):
                return found.copy()
    refuse(
        "a standalone build cannot find the tables with which this NumPy draws these numbers",
        "use jax.random, or pass the numbers in",
    )
