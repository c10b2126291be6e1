"""The compiled versions of one function, and the choice among them.

A call is first offered to a chain of native entries, one for each version that has been used.
What they decline comes here: it is flattened, matched to a version or compiled, and run.
"""

from __future__ import annotations

import functools
import time
import warnings
import weakref
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from malt.delivery.workshop import Role
from malt.driver import entries, progress
from malt.driver.copying import Copying
from malt.driver.function import Function
from malt.driver.importing import load_compiler
from malt.driver.shelf import Shelf
from malt.driver.version import NEEDS_A_TRACE, Version, explain, explain_not_stored
from malt.driver.workshop import Parts, run_part
from malt.errors import CompileError, Location
from malt.options import debug_folder
from malt.runtime import cache
from malt.runtime.entry import Entry, make_entry
from malt.runtime.error_state import raised_flags
from malt.runtime.inputs import Place
from malt.runtime.native.tables import Input
from malt.signature import generators, packages, recompilation
from malt.signature.census import Nameless
from malt.signature.columns import CONTAINERS
from malt.signature.structure import Columns, Flattener, Structure
from malt.tracing.core.policy import Policy

_MAX_ENTRIES, _MOST_LENGTHS = 8, 2
_MOST_LEAVES = 400
"""A loop that is lent more than this leaves its containers with the interpreter."""
_MAX_VERSIONS = 256
"""For arguments of one structure. Beyond this, the one that was used longest ago is dropped."""

Call = tuple[Entry, list[object]]
"""A native function, and its arguments."""
_Structures = tuple[Structure, ...]


class Variants:
    def __init__(
        self,
        function: Function,
        slow_path: Entry | None = None,
        policy: Policy | None = None,
        always_traces: bool = False,
    ) -> None:
        """A call that no native entry takes goes to `slow_path`, which is to `prepare` it."""
        self._function = function
        self._slow_path = slow_path or self._call
        self.front = self._slow_path
        """The head of the chain."""
        self._policy = policy or Policy(function.options.dynamic, workshop=self._new_workshop())
        self._usual, self._copying = self._policy, Copying(is_needed=function.options.nopython)
        self._versions: dict[Hashable, list[Version]] = {}
        self._installed: set[Hashable] = set()
        self._declined = weakref.WeakSet[Version]()
        """The versions whose inputs only Python can take apart."""
        self._lengths: set[tuple[int, ...]] = set()
        self._structures: _Structures | None = None
        self.latest: Version
        options = function.options
        shows_stages = options.keep_intermediate or function.shows_source or debug_folder()
        self._is_stored = options.cache and not shows_stages and not always_traces
        if place := function.definition:
            packages.claim_package(place.filename)
        cache.look_in_package(str(getattr(function.python, "__module__", "")))

    def _new_workshop(self) -> Parts:
        options = self._function.options.for_other_arguments()

        def new_variants(place: Location | None, role: Role, slow_path: Entry) -> Variants:
            policy = Policy(options.dynamic, role=role, workshop=workshop)
            return Variants(Function(run_part, options, place), slow_path, policy)

        workshop = Parts(self._function.stats._tally, new_variants)
        return workshop

    @property
    def lock(self) -> AbstractContextManager[object]:
        return self._function.lock

    @property
    def has_native_entry(self) -> bool:
        return bool(self._installed)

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

    def _prepare(
        self, args: tuple[object, ...], kwargs: dict[str, object], unfit: Version | None = None
    ) -> Call:
        """A version from the disk may have turned out to be `unfit` for this call."""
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
        if unfit in versions:
            versions.remove(unfit)
        for version in versions:
            if (inputs := version.assumptions.match(arguments)) is not None:
                versions.remove(version)
                seconds = time.perf_counter() - start
                break
        else:
            self._explain(positional, named, structures, arguments, unfit is not None)
            shelf = self._shelf(positional, named, structures)
            found = self._stored(shelf) if shelf and not unfit else None
            version, inputs = found or self._compiled(positional, named, values, shelf)
            structures = tuple(structure for _, structure in inputs.roots[: len(values)])
            key = (tuple(named), structures, flags, inputs.columns)
            versions = self._versions.setdefault(key, [])
            self._note_lengths(inputs.objects, version)
        self.latest, self._structures = version, structures
        versions[:] = [version, *versions[: _MAX_VERSIONS - 1]]
        self._install(version, args, kwargs, values, structures)
        used = [inputs.objects[position] for position in version.facts.generators]
        entry = self._copying.timed(version.entry, inputs.objects, seconds)
        if version.may_need_a_trace:
            entry = functools.partial(self._try, entry, (args, kwargs, version))
        return entry, [
            inputs.objects,
            generators.locks_of(used),
            *version.assumptions.passed(inputs.leaves),
        ]

    def _try(self, entry: Entry, call: tuple[Any, ...], *inputs: object) -> object:
        if (result := entry(*inputs)) is not NEEDS_A_TRACE:
            return result
        with self._function.lock:
            entry, others = self._prepare(*call)
        return entry(*others)

    def _shelf(
        self, positional: tuple[object, ...], named: dict[str, object], structures: _Structures
    ) -> Shelf | None:
        function = self._function
        if not self._is_stored:
            return None
        try:
            arguments = function.arguments(positional, named)
            return Shelf(function, self._policy, arguments, tuple(named), structures)
        except Nameless as reason:
            explain_not_stored(function, reason)
            return None

    def _stored(self, shelf: Shelf) -> tuple[Version, Flattener] | None:
        function, policy = self._function, self._policy
        if (found := shelf.find()) is None:
            explain(f"tracing `{function.name}`: {shelf.why_not}")
            if len(shelf.near_misses) > 1:  # its runs differ as its calls might
                for leaves in shelf.near_misses:
                    policy.recall(leaves)
            return None
        policy.columns = found.inputs.columns
        policy.recall(found.assumptions.leaves)
        function.stats.cache_hits += 1
        return Version(function, found.assumptions, found.facts, found.products), found.inputs

    def _compiled(
        self,
        positional: tuple[object, ...],
        named: dict[str, object],
        values: list[object],
        shelf: Shelf | None,
    ) -> tuple[Version, Flattener]:
        function = self._function
        with progress.shown(function.name):
            load_compiler()
            from malt.driver import compiler

            traced = compiler.trace(function, positional, named, self._policy)
            arguments = Flattener(self._policy.columns)  # the trace may have changed the way
            for value in values:
                arguments.flatten(value)
            inputs = traced.assumptions.first_inputs(arguments)
            built = [compiler.build(function, traced, arguments_overlap=False)]
            facts = compiler.facts_of(traced)
            version = Version(function, traced.assumptions, facts, built, traced)
        if shelf is not None:
            try:
                if traced.tie_to_process:
                    raise Nameless(traced.tie_to_process)
                version.keep_at(shelf.place_for(traced.assumptions))
            except Nameless as reason:
                explain_not_stored(function, reason)
        return version, inputs

    def _note_lengths(self, copied: Sequence[Any], version: Version) -> None:
        """Containers whose lengths keep changing go in columns from now on."""
        self._lengths.add(tuple(len(each) for each in copied if type(each) in CONTAINERS))
        if len(self._lengths) >= _MOST_LENGTHS and self._policy.columns is Columns.LARGE:
            self._policy.columns = Columns.MOST
        elif len(self._lengths) > 2 * _MOST_LENGTHS and version.facts.python_lines:
            self._policy.columns = Columns.HOSTED  # their items do not fit in columns

    def _explain(
        self,
        positional: tuple[object, ...],
        named: dict[str, object],
        structures: _Structures,
        arguments: Flattener,
        has_overlap: bool,
    ) -> None:
        if self._structures is None:
            return
        function, last = self._function, self.latest.assumptions
        names = [each.name or "self" for each in function.arguments(positional, named)]
        if has_overlap:
            reason = "its arguments share memory"
        elif not self._policy.copies_data and not self.latest.facts.python_lines:
            reason = "its calls spend their time on copying containers that it hardly uses"
        elif self.latest.facts.raised_flags != self._policy.raised_flags:
            reason = "NumPy is to raise for other floating-point errors"
        else:
            reason = recompilation.reason(names, self._structures, structures, last, arguments)
        function.stats.reasons.append(reason)
        explain(f"compiling `{function.name}` again: {reason}")
        is_often = len(function.stats.reasons) + 1 == recompilation.OFTEN
        if is_often and (place := function.definition):
            text = (
                f"`{function.name}` has been compiled {recompilation.OFTEN} times, now because "
                f"{reason}; its `stats.reasons` lists why"
            )
            warnings.warn_explicit(text, RuntimeWarning, place.filename, place.line)

    def _install(
        self,
        version: Version,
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
