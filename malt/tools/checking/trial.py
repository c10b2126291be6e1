"""Compiles one recorded function, and compares it with plain Python on copies of its arguments."""

from __future__ import annotations

import contextlib
import io
import os
import random
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import malt
from malt.errors import Location
from malt.signature import objects
from malt.tools.checking.recording import Record, copied
from malt.tracing.values import walk

_TIMING_SECONDS = 0.2


@dataclass
class Verdict:
    function: str
    line: int
    calls: int
    seconds: float
    compiles: bool = False
    same: bool | None = None
    """None if plain Python does not agree with itself, or there was nothing to compare."""
    speedup: float | None = None
    decorate: bool = False
    problem: str | None = None
    place: str | None = None
    source: str | None = None
    hint: str | None = None
    python_lines: list[str] = field(default_factory=list)
    """Those that call into the interpreter."""


class _World:
    """The script's globals and the generators of random numbers, to be put back before each run."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self._namespace, self._names = namespace, dict(namespace)
        self._random = random.getstate(), np.random.get_state()
        own = tuple(value for name, value in namespace.items() if not name.startswith("__"))
        self._saved = [(each, _contents(each)) for each in walk.reachable(own)]

    def restore(self) -> None:
        self._namespace.update(self._names)
        random.setstate(self._random[0])
        np.random.set_state(self._random[1])
        for each, contents in self._saved:
            if isinstance(each, np.ndarray) and contents is not None:
                each[...] = contents
            elif isinstance(each, np.random.Generator):
                each.bit_generator.state = contents
            elif isinstance(each, np.random.RandomState):
                each.set_state(contents)
            elif contents is not None and not objects.same_slots(contents, objects.slots(each)):
                objects.set_slots(each, contents)

    def arrays(self) -> list[np.ndarray]:
        return [
            each.copy()
            for each, saved in self._saved
            if isinstance(each, np.ndarray) and saved is not None
        ]


def _contents(value: object) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy() if value.flags.writeable and type(value) is np.ndarray else None
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return objects.slots(value) if objects.is_mutable(value) else None


def agree(a: object, b: object, seen: frozenset[int] = frozenset()) -> bool:
    """To within the rounding that reordered sums allow."""
    if isinstance(a, int | float | complex | np.generic) or hasattr(a, "__array_namespace__"):
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape or a.dtype.kind not in "fc" or b.dtype.kind not in "iufc":
            return bool(np.array_equal(a, b))
        tolerance = np.finfo(a.dtype).eps ** 0.5
        scale = np.abs(a[np.isfinite(a)]).max(initial=0)
        return bool(np.allclose(b, a, tolerance, tolerance * scale, equal_nan=True))
    if isinstance(a, tuple | set) or objects.is_mutable(a):
        if type(a) is not type(b) or isinstance(a, set) or id(a) in seen:
            return id(a) in seen or a == b
        x, y = walk.items_of(a), walk.items_of(b)
        return x.keys() == y.keys() and all(agree(x[k], y[k], seen | {id(a)}) for k in x)
    return a == b if isinstance(a, str | bytes | type | None) else type(a) is type(b)


def _shown(place: Location) -> str:
    return str(place).removeprefix(os.getcwd() + os.sep)


def try_out(record: Record) -> Verdict:
    function = record.function
    verdict = Verdict(
        record.name, function.__code__.co_firstlineno, record.calls, sum(record.seconds.values())
    )
    if record.arguments is None:
        verdict.problem = "the script did not call it"
        return verdict
    world = _World(function.__globals__)
    compiled: Any = malt.compile(function)
    raised: list[Exception] = []

    def run(version: Callable[..., object]) -> tuple[float, tuple[object, ...]]:
        world.restore()
        args, kwargs = copied(record.arguments)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()
            try:
                result = version(*args, **kwargs)
            except malt.CompileError:
                raise
            except Exception as error:  # which the other version must raise too
                result, raised[:] = type(error), [error]
            return time.perf_counter() - start, (result, args, kwargs, world.arrays())

    def fastest(version: Callable[..., object], first: float) -> float:
        deadline = time.perf_counter() + _TIMING_SECONDS - first
        while time.perf_counter() < deadline:
            first = min(first, run(version)[0])
        return first

    try:  # Python's version runs only once malt has shown that it touches no file
        compiled._prepare(*copied(record.arguments))
        traced = compiled._variants.latest.facts
        verdict.python_lines = list(map(_shown, traced.python_lines))
        if traced.effects:
            verdict.compiles, verdict.problem = True, "not run again, as this may have effects"
            verdict.place, verdict.source = _shown(traced.effects[0]), traced.effects[0].text
            verdict.hint = "time it yourself with `malt run --compile`"
            return verdict
        if traced.python_lines:  # its callbacks and some of its loops are compiled as it runs
            run(compiled)
        (own, got), (plain, want) = run(compiled), run(function)
        if got[0] is OverflowError and want[0] is not OverflowError:
            run(compiled)
            frame = traceback.extract_tb(raised[0].__traceback__)[-1]
            raise malt.CompileError(
                "an integer grows beyond the 64 bits that malt gives it",
                "reduce it as you go, or use a float",
                Location(frame.filename, frame.lineno or 0),
            )
        verdict.compiles, verdict.same = True, agree(want, got)
        if not verdict.same and not agree(want, run(function)[1]):
            verdict.same, verdict.problem = None, "plain Python gives another result on each run"
        elif not verdict.same:
            verdict.problem = "the results differ by more than rounding"
            verdict.hint = "a chaotic computation magnifies rounding; otherwise, please report this"
        verdict.speedup = fastest(function, plain) / fastest(compiled, own)
    except malt.CompileError as error:
        verdict.problem, verdict.hint = error.cause, error.hint
        if error.location:
            verdict.place = _shown(error.location)
            verdict.source = error.location.text
    world.restore()
    return verdict
