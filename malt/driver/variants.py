"""The compiled versions of one function, and the choice among them.

A call is first offered to a chain of native entries, which take plain numbers and arrays. What they
decline comes here: it is flattened, matched to a version or compiled, and run.
"""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from malt.driver import frontend
from malt.driver.pipeline import Pipeline
from malt.driver.stages import Stages
from malt.limits import deep_stack
from malt.runtime.entry import MISSING, Executable, Expected, make_entry
from malt.signature import recompilation
from malt.signature.structure import Flattener, Structure
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy
from malt.tracing.values.union import UNBOUND

if TYPE_CHECKING:
    from malt.api.compiled import CompiledFunction

_MAX_ENTRIES = 8
_MAX_VERSIONS = 256
"""For arguments of one structure. Beyond this, the one that was used longest ago is dropped."""


class _Version:
    def __init__(self, compiled: CompiledFunction, traced: Traced, leaves: list[Any]) -> None:
        self._compiled, self.traced = compiled, traced
        self.executable = self._load(arguments_overlap=False)
        self._overlapping: Callable[..., Any] | None = None
        self.entry = self._trusting_entry(self.executable, leaves, self._call_overlapping)

    @deep_stack()
    def _load(self, arguments_overlap: bool) -> Executable:
        stats = self._compiled.stats
        pipeline = Pipeline(self.traced.jaxpr, self._compiled._options, arguments_overlap)
        executable = pipeline.load(stats._allocations)
        stats.cache_hits += pipeline.was_cached
        stats.compilations += not pipeline.was_cached
        return executable

    def _trusting_entry(
        self, executable: Executable, leaves: list[Any], fallback: Callable[..., Any]
    ) -> Callable[..., Any]:
        """An entry that takes the caller's mutable objects, and then every leaf."""
        inputs = [self.expected(n, value, n + 1) for n, value in enumerate(leaves)]
        return make_entry(executable, inputs, fallback, len(leaves) + 1)

    def expected(self, number: int, value: Any, position: int | None) -> Expected:
        leaf = self.traced.leaves[number]
        layout = leaf.structure[3] if leaf.structure[0] == "array" else "any"
        return Expected(value, position, leaf.is_passed, layout, leaf.shape)

    def _call_overlapping(self, outside: list[Any], *leaves: Any) -> Any:
        """Arguments share memory, so run a version that was compiled to allow for that."""
        for leaf, value in zip(self.traced.leaves, leaves):
            if leaf.is_passed and type(value) is int and not -(2**63) <= value < 2**63:
                raise OverflowError(
                    f"the argument {value} does not fit in the 64 bits that malt gives an integer"
                )
        with self._compiled._lock:
            if self._overlapping is None:
                executable = self._load(arguments_overlap=True)
                self._overlapping = self._trusting_entry(
                    executable, list(leaves), self._call_overlapping
                )
        return self._overlapping(outside, *leaves)

    def match(self, arguments: Flattener) -> Flattener | None:
        """The arguments with all that the code captured, if the code is right for those."""
        flattener = arguments.fork()
        for source, structure in self.traced.sources:
            value = source.read()
            if structure[0] == "is":
                if value is not structure[1]:
                    return None
            elif flattener.flatten(value, captured=True) != structure:
                return None
        fits = all(leaf.accepts(value) for leaf, value in zip(self.traced.leaves, flattener.leaves))
        return flattener if fits else None


class Variants:
    def __init__(self, compiled: CompiledFunction) -> None:
        self._compiled = compiled
        self.policy = Policy(compiled._options.dynamic)
        self._versions: dict[Structure, list[_Version]] = {}
        self._installed: set[Any] = set()
        self._structures: Structure | None = None
        self.latest: Traced
        self._name = getattr(compiled, "__name__", "function")

    def has_version(self, args: tuple[Any, ...]) -> bool:
        """Whether a call with these arguments, and the same callable, would compile nothing."""
        arguments = Flattener()
        structures = tuple(map(arguments.flatten, (*args, self._compiled.py_func)))
        return any(each.match(arguments) for each in self._versions.get(((), structures), ()))

    def prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[..., Any], list[Any]]:
        """The native function that makes this call, and its arguments."""
        compiled, arguments = self._compiled, Flattener()
        positional, named = compiled._binder.bind(args, kwargs)
        values = [*positional, *named.values()]
        if not frontend.is_plain_function(compiled.py_func):
            values.append(compiled.py_func)
        structures = tuple(map(arguments.flatten, values))
        versions = self._versions.setdefault((tuple(named), structures), [])
        for version in versions:
            if (flattener := version.match(arguments)) is not None:
                versions.remove(version)
                break
        else:
            self._explain(positional, named, structures, arguments)
            start = time.perf_counter()
            traced = frontend.trace(
                compiled,
                frontend.arguments_of(compiled, positional, named),
                tuple(named),
                self.policy,
            )
            if compiled._options.keep_intermediate:
                Stages(traced, time.perf_counter() - start, compiled._options, self._name)
            flattener = arguments.fork()
            for source, structure in traced.sources:
                if structure[0] != "is":
                    flattener.flatten(source.read(), captured=True)
            version = _Version(compiled, traced, flattener.leaves)
        self.latest, self._structures = version.traced, structures
        versions[:] = [version, *versions[: _MAX_VERSIONS - 1]]
        if not flattener.objects and all(
            each[0] in ("number", "array", "constant") for each in structures
        ):
            self._install(version, args, kwargs, values, structures, flattener.leaves)
        return version.entry, [flattener.objects, *flattener.leaves]

    def _explain(
        self, positional: Any, named: dict[str, Any], structures: Structure, arguments: Flattener
    ) -> None:
        if self._structures is None:
            return
        compiled, reasons = self._compiled, self._compiled.stats.reasons
        names = [each.name or "self" for each in frontend.arguments_of(compiled, positional, named)]
        reasons.append(
            recompilation.reason(names, self._structures, structures, self.latest, arguments)
        )
        if os.environ.get("MALT_EXPLAIN", "") not in ("", "0"):
            print(f"malt: compiling `{self._name}` again: {reasons[-1]}", file=sys.stderr)
        if len(reasons) + 1 == recompilation.OFTEN and (
            place := frontend.definition_of(compiled.py_func)
        ):
            text = (
                f"`{self._name}` has been compiled {recompilation.OFTEN} times, now because "
                f"{reasons[-1]}; its `stats.reasons` lists why"
            )
            warnings.warn_explicit(text, RuntimeWarning, place.filename, place.line)

    def _install(
        self,
        version: _Version,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        values: list[Any],
        structures: Structure,
        leaves: list[Any],
    ) -> None:
        """Put a native entry for calls like this one at the head of the chain."""
        compiled, traced = self._compiled, version.traced
        guards = [(source.holder, source.name, source.read()) for source, _ in traced.sources]
        key = (version, len(args), *kwargs, *(id(value) for _, _, value in guards))
        own = sum(structure[0] != "constant" for structure in structures)
        if key in self._installed or any(
            leaf.is_passed and leaf.structure[0] == "number" for leaf in traced.leaves[own:]
        ):
            return  # a global that keeps changing would need a new entry for every call
        marks = [_Position(n) for n in range(len(args) + len(kwargs))]
        positional, named = compiled._binder.bind(
            tuple(marks[: len(args)]), dict(zip(kwargs, marks[len(args) :]))
        )
        places = [
            each.number if isinstance(each, _Position) else None
            for each in (*positional, *named.values())
        ]
        inputs, numbers = [], iter(range(len(leaves)))
        for value, structure, place in zip(values, structures, [*places, None]):
            if structure[0] == "constant":
                inputs.append(Expected(value, place, is_passed=False))
            else:
                inputs.append(version.expected(next(numbers), value, place))
        inputs += [version.expected(n, leaves[n], None) for n in numbers]
        if len(self._installed) == _MAX_ENTRIES:
            self._installed.clear()
        fallback = compiled.__call__ if self._installed else compiled._call
        guards = [
            (holder, name, MISSING if value is UNBOUND else value) for holder, name, value in guards
        ]
        compiled.__call__ = make_entry(
            version.executable, inputs, fallback, len(args), tuple(kwargs), guards
        )
        self._installed.add(key)


class _Position:
    """Stands for an argument, to see which parameter it is bound to."""

    def __init__(self, number: int) -> None:
        self.number = number
