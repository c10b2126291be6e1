"""The compiled versions of one function, and the choice among them.

A call is first offered to a chain of native entries, which take plain numbers and arrays. What they
decline comes here: it is flattened, matched to a version or compiled, and run.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from malt.driver import frontend, progress
from malt.driver.function import Function
from malt.driver.pipeline import Pipeline
from malt.driver.stages import Stages
from malt.limits import deep_stack
from malt.options import is_set
from malt.runtime.entry import MISSING, TRUSTED_PREFIX, Entry, Executable, Expected, make_entry
from malt.runtime.error_state import raised_flags
from malt.runtime.tracebacks import hide_own_frames
from malt.signature import generators, recompilation
from malt.signature.columns import CONTAINERS
from malt.signature.objects import UNBOUND
from malt.signature.structure import Columns, Flattener, Structure
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy

_MAX_ENTRIES, _MOST_LENGTHS = 8, 2
_MAX_VERSIONS = 256
"""For arguments of one structure. Beyond this, the one that was used longest ago is dropped."""

Call = tuple[Entry, list[object]]
"""A native function, and its arguments."""
_Structures = tuple[Structure, ...]


class _Version:
    def __init__(self, function: Function, traced: Traced, leaves: Sequence[object]) -> None:
        self._function, self.traced, self.assumptions = function, traced, traced.assumptions
        self.executable = self._load(arguments_overlap=False)
        self._overlapping: Entry | None = None
        self.entry = self._trusting_entry(self.executable, leaves)

    @deep_stack()
    def _load(self, arguments_overlap: bool) -> Executable:
        stats = self._function.stats
        arguments_overlap |= self.traced.has_hidden_arrays
        pipeline = Pipeline(self.traced.jaxpr, self._function.options, arguments_overlap)
        executable = pipeline.load(
            stats._allocations, self.traced.holds_gil, self.traced.raised_flags
        )
        if pipeline.was_cached:
            stats.cache_hits += 1
        else:
            stats.compilations += 1
        return executable

    def _trusting_entry(self, executable: Executable, leaves: Sequence[object]) -> Entry:
        inputs = [self.expected(n, value, TRUSTED_PREFIX + n) for n, value in enumerate(leaves)]
        return make_entry(executable, inputs, self._call_overlapping, TRUSTED_PREFIX + len(leaves))

    def expected(self, number: int, value: object, position: int | None) -> Expected:
        leaf = self.assumptions.leaves[number]
        if leaf.structure[0] == "text" and leaf.is_passed:
            return Expected(value, position, True, "C", (None,))
        layout = leaf.structure[3] if leaf.structure[0] == "array" else "any"
        return Expected(value, position, leaf.is_passed, layout, leaf.shape)

    def _call_overlapping(self, *inputs: object) -> object:
        """Arguments share memory, so run a version that was compiled to allow for that."""
        leaves = inputs[TRUSTED_PREFIX:]
        for leaf, value in zip(self.assumptions.leaves, leaves):
            if leaf.is_passed and type(value) is int and not -(2**63) <= value < 2**63:
                raise OverflowError(
                    f"the argument {value} does not fit in the 64 bits that malt gives an integer"
                )
        with self._function.lock:
            if self._overlapping is None:
                with progress.shown(self._function.name):
                    executable = self._load(arguments_overlap=True)
                self._overlapping = self._trusting_entry(executable, leaves)
        try:
            return self._overlapping(*inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise


class Variants:
    def __init__(self, function: Function, slow_path: Entry | None = None) -> None:
        """A call that no native entry takes goes to `slow_path`, which is to `prepare` it."""
        self._function = function
        self._slow_path = slow_path or self._call
        self.front = self._slow_path
        """The head of the chain."""
        self._policy = Policy(function.options.dynamic)
        self._versions: dict[Hashable, list[_Version]] = {}
        self._installed: set[Hashable] = set()
        self._lengths: set[tuple[int, ...]] = set()
        self._structures: _Structures | None = None
        self.latest: Traced

    @property
    def has_native_entry(self) -> bool:
        return bool(self._installed)

    def has_version(self, args: tuple[object, ...]) -> bool:
        """Whether a call with these arguments, and the same callable, would compile nothing."""
        arguments = Flattener(self._policy.columns)
        structures = tuple(map(arguments.flatten, (*args, self._function.python)))
        versions = self._versions.get(((), structures, raised_flags(), arguments.columns), ())
        return any(each.assumptions.match(arguments) for each in versions)

    def _call(self, /, *args: object, **kwargs: object) -> object:
        with self._function.lock:
            entry, inputs = self.prepare(args, kwargs)
        return entry(*inputs)

    def prepare(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        function, arguments = self._function, Flattener(self._policy.columns)
        positional, named = function.binder.bind(args, kwargs)
        values = [*positional, *named.values()]
        if not function.is_plain:
            values.append(function.python)
        structures = tuple(map(arguments.flatten, values))
        self._policy.raised_flags = flags = raised_flags()
        versions = self._versions.setdefault(
            (tuple(named), structures, flags, arguments.columns), []
        )
        for version in versions:
            if (inputs := version.assumptions.match(arguments)) is not None:
                versions.remove(version)
                break
        else:
            self._explain(positional, named, structures, arguments)
            with progress.shown(function.name):
                traced = self._trace(positional, named)
                if self._policy.columns is not arguments.columns:  # the trace has changed them
                    arguments = Flattener(self._policy.columns)
                    key = (
                        tuple(named),
                        tuple(map(arguments.flatten, values)),
                        flags,
                        arguments.columns,
                    )
                    versions = self._versions.setdefault(key, [])
                inputs = traced.assumptions.first_inputs(arguments)
                version = _Version(function, traced, traced.assumptions.passed(inputs.leaves))
            self._note_lengths(inputs.objects)
        self.latest, self._structures = version.traced, structures
        versions[:] = [version, *versions[: _MAX_VERSIONS - 1]]
        if (
            not inputs.objects
            and not inputs.objects.bulk.groups
            and all(each[0] in ("number", "array", "constant", "text") for each in structures)
        ):
            self._install(version, args, kwargs, values, structures, inputs.leaves)
        used = [inputs.objects[position] for position in version.traced.generators]
        return version.entry, [
            inputs.objects,
            generators.locks_of(used),
            *version.assumptions.passed(inputs.leaves),
        ]

    def _note_lengths(self, copied: Sequence[Any]) -> None:
        """Containers whose lengths keep changing go in columns from now on."""
        self._lengths.add(tuple(len(each) for each in copied if type(each) in CONTAINERS))
        if len(self._lengths) >= _MOST_LENGTHS and self._policy.columns is Columns.LARGE:
            self._policy.columns = Columns.MOST

    def _trace(self, positional: tuple[object, ...], named: dict[str, object]) -> Traced:
        function, start = self._function, time.perf_counter()
        arguments = function.arguments(positional, named)
        traced = frontend.trace(function, arguments, tuple(named), self._policy)
        if function.options.keep_intermediate:
            Stages(traced, time.perf_counter() - start, function.options, function.name)
        return traced

    def _explain(
        self,
        positional: tuple[object, ...],
        named: dict[str, object],
        structures: _Structures,
        arguments: Flattener,
    ) -> None:
        if self._structures is None:
            return
        function, last = self._function, self.latest.assumptions
        names = [each.name or "self" for each in function.arguments(positional, named)]
        if self.latest.raised_flags != self._policy.raised_flags:
            reason = "NumPy is to raise for other floating-point errors"
        else:
            reason = recompilation.reason(names, self._structures, structures, last, arguments)
        function.stats.reasons.append(reason)
        if is_set("MALT_EXPLAIN"):
            print(f"malt: compiling `{function.name}` again: {reason}", file=sys.stderr)
        is_often = len(function.stats.reasons) + 1 == recompilation.OFTEN
        if is_often and (place := function.definition):
            text = (
                f"`{function.name}` has been compiled {recompilation.OFTEN} times, now because "
                f"{reason}; its `stats.reasons` lists why"
            )
            warnings.warn_explicit(text, RuntimeWarning, place.filename, place.line)

    def _install(
        self,
        version: _Version,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        values: list[object],
        structures: _Structures,
        leaves: list[object],
    ) -> None:
        """Put a native entry for calls like this one at the head of the chain."""
        assumptions = version.assumptions
        guards = [(source.holder, source.name, source.read()) for source, _ in assumptions.sources]
        key = (version, len(args), *kwargs, *(id(value) for _, _, value in guards))
        own = sum(structure[0] != "constant" for structure in structures)
        if (
            assumptions.strings
            or key in self._installed
            or any(
                leaf.is_passed and leaf.structure[0] == "number"
                for leaf in assumptions.leaves[own:]
            )
        ):
            return  # a global that keeps changing would need a new entry for every call
        marks = [_Position(n) for n in range(len(args) + len(kwargs))]
        positional, named = self._function.binder.bind(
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
            self.front = self._slow_path
        guards = [
            (holder, name, MISSING if value is UNBOUND else value) for holder, name, value in guards
        ]
        self.front = make_entry(
            version.executable, inputs, self.front, len(args), tuple(kwargs), guards
        )
        self._installed.add(key)


@dataclass(frozen=True)
class _Position:
    """Stands for an argument, to see which parameter it is bound to."""

    number: int
