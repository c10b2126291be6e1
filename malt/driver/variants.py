"""The compiled versions of one function, and the choice among them.

A call is first offered to a chain of native entries, one for each version that has been used.
What they decline comes here: it is flattened, matched to a version or compiled, and run.
"""

from __future__ import annotations

import sys
import time
import warnings
import weakref
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from malt.driver import entries, frontend, progress
from malt.driver.copying import Copying
from malt.driver.function import Function
from malt.driver.pipeline import Pipeline
from malt.driver.stages import Stages
from malt.driver.workshop import Parts
from malt.errors import CompileError, Location
from malt.limits import deep_stack
from malt.options import is_set
from malt.runtime.entry import TRUSTED_PREFIX, Entry, Executable, make_entry
from malt.runtime.error_state import raised_flags
from malt.runtime.inputs import Place
from malt.runtime.native.tables import Input
from malt.runtime.tracebacks import hide_own_frames
from malt.signature import generators, recompilation
from malt.signature.columns import CONTAINERS
from malt.signature.structure import Columns, Flattener, Structure
from malt.tracing.control import calls
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy, Role

_MAX_ENTRIES, _MOST_LENGTHS = 8, 2
_MOST_LEAVES = 400
"""A loop that is lent more than this leaves its containers with the interpreter."""
_MAX_VERSIONS = 256
"""For arguments of one structure. Beyond this, the one that was used longest ago is dropped."""

Call = tuple[Entry, list[object]]
"""A native function, and its arguments."""
_Structures = tuple[Structure, ...]


class _Version:
    def __init__(self, function: Function, traced: Traced) -> None:
        self._function, self.traced, self.assumptions = function, traced, traced.assumptions
        self.executables = [self._load(arguments_overlap=False)]
        """The second, if there is one, is for arguments that share memory."""
        self._overlapping: Entry | None = None
        self.entry = self._trusting_entry(self.executables[0])

    @deep_stack()
    def _load(self, arguments_overlap: bool) -> Executable:
        stats = self._function.stats
        arguments_overlap |= self.traced.has_hidden_arrays
        pipeline = Pipeline(self.traced.jaxpr, self._function.options, arguments_overlap)
        executable = pipeline.load(stats._tally, self.traced)
        if pipeline.was_cached:
            stats.cache_hits += 1
        else:
            stats.compilations += 1
        return executable

    def _trusting_entry(self, executable: Executable) -> Entry:
        inputs = [
            (Place(Input.ARGUMENT, TRUSTED_PREFIX + number), entries.expected_of(leaf))
            for number, leaf in enumerate(self.assumptions.leaves)
        ]
        return make_entry(executable, inputs, self._call_overlapping, TRUSTED_PREFIX + len(inputs))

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
                    self.executables.append(self._load(arguments_overlap=True))
                self._overlapping = self._trusting_entry(self.executables[1])
        try:
            return self._overlapping(*inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise


def _call_first(function: object, /, *args: object, **kwargs: object) -> object:
    """What is traced for a part that is compiled apart."""
    return calls.call(function, *args, **kwargs)


class Variants:
    def __init__(
        self, function: Function, slow_path: Entry | None = None, policy: Policy | None = None
    ) -> None:
        """A call that no native entry takes goes to `slow_path`, which is to `prepare` it."""
        self._function = function
        self._slow_path = slow_path or self._call
        self.front = self._slow_path
        """The head of the chain."""
        self._policy = policy or Policy(function.options.dynamic, workshop=self._new_workshop())
        self._usual, self._copying = self._policy, Copying(is_needed=function.options.nopython)
        self._versions: dict[Hashable, list[_Version]] = {}
        self._installed: set[Hashable] = set()
        self._declined = weakref.WeakSet[_Version]()
        """The versions whose inputs only Python can take apart."""
        self._lengths: set[tuple[int, ...]] = set()
        self._structures: _Structures | None = None
        self.latest: Traced

    def _new_workshop(self) -> Parts:
        options = self._function.options.for_other_arguments()

        def new_variants(place: Location | None, role: Role, slow_path: Entry) -> Variants:
            policy = Policy(options.dynamic, role=role, workshop=workshop)
            return Variants(Function(_call_first, options, place), slow_path, policy)

        workshop = Parts(self._function.stats._tally, new_variants)
        return workshop

    @property
    def lock(self) -> AbstractContextManager[object]:
        return self._function.lock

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
        if self._copying.is_wasted and self._policy.copies_data:
            self._policy = self._without_copies()
        try:
            return self._prepare(args, kwargs)
        except CompileError:
            if self._policy.copies_data and (
                self._copying.is_needed or not self._policy.role.is_a_loop
            ):
                raise
        # Each of the two ways stands in for the other, once.
        self._policy = self._without_copies() if self._policy.copies_data else self._usual
        self._copying.is_needed = True
        return self._prepare(args, kwargs)

    def _without_copies(self) -> Policy:
        role = replace(self._usual.role, has_learned=False)
        policy = Policy(self._usual.dynamic, role=role, workshop=self._usual.workshop)
        policy.columns, policy.copies_data = Columns.HOSTED, False
        return policy

    def _prepare(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        function, arguments = self._function, Flattener(self._policy.columns)
        start, seconds = time.perf_counter(), 0.0
        positional, named = function.binder.bind(args, kwargs)
        values = [*positional, *named.values()]
        if not function.is_plain:
            values.append(function.python)
        structures = tuple(map(arguments.flatten, values))
        if self._policy.role.is_a_loop and len(arguments.leaves) > _MOST_LEAVES:
            self._policy.columns = Columns.HOSTED
            structures = tuple(map((arguments := Flattener(Columns.HOSTED)).flatten, values))
        self._policy.raised_flags = flags = raised_flags()
        versions = self._versions.setdefault(
            (tuple(named), structures, flags, arguments.columns), []
        )
        for version in versions:
            if (inputs := version.assumptions.match(arguments)) is not None:
                versions.remove(version)
                seconds = time.perf_counter() - start
                break
        else:
            self._explain(positional, named, structures, arguments)
            with progress.shown(function.name):
                traced = self._trace(positional, named)
                arguments = Flattener(self._policy.columns)  # the trace may have changed the way
                structures = tuple(map(arguments.flatten, values))
                key = (tuple(named), structures, flags, arguments.columns)
                versions = self._versions.setdefault(key, [])
                inputs = traced.assumptions.first_inputs(arguments)
                version = _Version(function, traced)
            self._note_lengths(inputs.objects)
        self.latest, self._structures = version.traced, structures
        versions[:] = [version, *versions[: _MAX_VERSIONS - 1]]
        self._install(version, args, kwargs, values, structures)
        used = [inputs.objects[position] for position in version.traced.generators]
        return self._copying.timed(version.entry, inputs.objects, seconds), [
            inputs.objects,
            generators.locks_of(used),
            *version.assumptions.passed(inputs.leaves),
        ]

    def _note_lengths(self, copied: Sequence[Any]) -> None:
        """Containers whose lengths keep changing go in columns from now on."""
        self._lengths.add(tuple(len(each) for each in copied if type(each) in CONTAINERS))
        if len(self._lengths) >= _MOST_LENGTHS and self._policy.columns is Columns.LARGE:
            self._policy.columns = Columns.MOST
        elif len(self._lengths) > 2 * _MOST_LENGTHS and self.latest.python_lines:
            self._policy.columns = Columns.HOSTED  # their items do not fit in columns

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
        if not self._policy.copies_data and not self.latest.python_lines:
            reason = "its calls spend their time on copying containers that it hardly uses"
        elif self.latest.raised_flags != self._policy.raised_flags:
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
    ) -> None:
        """Put a native entry for calls like this one at the head of the chain."""
        key = (version, len(version.executables), len(args), *kwargs)
        if key in self._installed or version in self._declined:
            return
        marks = [_Position(n) for n in range(len(args) + len(kwargs))]
        positional, named = self._function.binder.bind(
            tuple(marks[: len(args)]), dict(zip(kwargs, marks[len(args) :]))
        )
        places = [
            Place(Input.ARGUMENT, mark.number)
            if isinstance(mark, _Position)
            else Place(Input.FIXED, value)
            for mark, value in zip((*positional, *named.values(), None), values)
        ]
        found = entries.describe(version.assumptions, zip(places, values, structures))
        if found is None:
            return self._declined.add(version)
        if len(self._installed) == _MAX_ENTRIES:
            self._installed.clear()
            self.front = self._slow_path
        for executable in reversed(version.executables):
            self.front = make_entry(
                executable, found[0], self.front, len(args), tuple(kwargs), found[1]
            )
        self._installed.add(key)


@dataclass(frozen=True)
class _Position:
    """Stands for an argument, to see which parameter it is bound to."""

    number: int
