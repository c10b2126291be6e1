"""The versions of a function on disk, from which a later run starts without tracing.

One entry of the cache holds those for one function, options and structure of arguments. Beside its
messages, each has a manifest: the places that its trace has read, in order, each with the digest of
a census up to there. A new process reads the same places, and so rebuilds the version's guards on
its own objects. A version whose digests differ is passed over.
"""

from __future__ import annotations

import builtins
import dataclasses
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from malt.delivery import holders
from malt.driver import pickles
from malt.driver.function import Function
from malt.driver.product import Facts, Product
from malt.limits import deep_stack, recursion_limit
from malt.runtime import cache, llvm
from malt.runtime.handlers import is_from_handler
from malt.signature import entanglement, objects, packages
from malt.signature.assumptions import Assumptions, Leaf
from malt.signature.binding import Argument
from malt.signature.census import Census, Nameless, module_of
from malt.signature.objects import UNBOUND
from malt.signature.source import SIZE, Question, Source
from malt.signature.structure import Columns, Flattener, Identity, Structure
from malt.tracing.core.policy import Policy

_PREFIX = "function-"
_MOST_VERSIONS = 24
_UNSHAPING = ("cache", "max_work", "keep_intermediate", "show_transformed")
"""The options that leave the code as it is."""
_Read = tuple[Source, Structure | Identity]


class _Step(NamedTuple):
    """One of the places that a trace has read."""

    holder: int | bytes
    """Its number in the census, or else a pickle."""
    name: str
    is_identity: bool
    digest: bytes


class _Manifest(NamedTuple):
    columns: int
    given_up: frozenset[str]
    steps: tuple[_Step, ...]


class _Record(NamedTuple):
    """A version, as it is stored."""

    manifest: _Manifest
    lines: list[pickles.CodeLines]
    leaves: bytes
    rest: bytes
    entries: list[str]
    """Those that hold its machine code."""
    generality: int
    """How many of its sizes and numbers are left open."""


class _Reading(NamedTuple):
    """What this process has at the places of a manifest."""

    census: Census
    sources: list[_Read]
    inputs: Flattener


class Found(NamedTuple):
    assumptions: Assumptions
    inputs: Flattener
    facts: Facts
    products: list[tuple[Product, bytes]]


@dataclass(frozen=True)
class Summary:
    """Of the entries for one function."""

    name: str
    versions: int
    size: int
    last_use: float


class Shelf:
    """The stored versions that may fit one call. Raises `Nameless` if there can be none."""

    @deep_stack()
    def __init__(
        self,
        function: Function,
        policy: Policy,
        arguments: Sequence[Argument],
        keywords: tuple[str, ...],
        structures: tuple[Structure, ...],
    ) -> None:
        self._function, self._policy = function, policy
        self._values = [each.value for each in arguments]
        self.near_misses: list[list[Leaf]] = []
        """The leaves of the versions that differ from the call only in sizes and constants."""
        self.why_not = "the cache has no version of it for such arguments"
        options = dataclasses.asdict(dataclasses.replace(function.options, passes=()))
        if any(map(callable, function.options.passes)):
            raise Nameless("one of its `passes` is a function")
        self._start = Census(policy.workshop, holders.GENERATOR, vars(holders.GENERATOR))
        self._start.say([each for each in options.items() if each[0] not in _UNSHAPING])
        self._start.say(function.options.passes, llvm.host(), sys.flags.optimize)
        self._start.say(os.environ.get("PYTHONHASHSEED"), recursion_limit())
        self._start.say(np.get_printoptions()["legacy"])
        self._start.say(
            policy.role, policy.columns, policy.copies_data, sorted(policy.raised_flags)
        )
        self._start.say([(each.name, each.is_static, each.axes) for each in arguments], keywords)
        census = self._census_of(structures)
        self._name = _PREFIX + cache.name_for([census.digest()])

    def _census_of(self, structures: Sequence[Structure]) -> Census:
        census = self._start.fork()
        census.add(self._function.python if self._function.is_plain else None)
        census.add(tuple(structures))
        return census

    def _records(self) -> Iterator[_Record]:
        for contents in cache.copies(self._name):
            yield from pickle.loads(contents)[1]

    @deep_stack()
    def find(self) -> Found | None:
        """The least general version that is right for the call."""
        readings: dict[_Manifest, _Reading | None] = {}
        given_up = packages.given_up()
        for record in sorted(self._records(), key=lambda each: each.generality):
            try:
                packages.set_given_up(given_up | record.manifest.given_up)
                if record.manifest not in readings:
                    readings[record.manifest] = self._read(record.manifest)
                if (reading := readings[record.manifest]) and (
                    found := self._open(record, reading)
                ):
                    given_up |= record.manifest.given_up
                    return found
            except Exception as error:  # what was there for the stored version may have gone
                if is_from_handler(error):
                    raise
                self.why_not = str(error)
            finally:
                packages.set_given_up(given_up)
        return None

    def _read(self, manifest: _Manifest) -> _Reading | None:
        inputs, sources = Flattener(Columns(manifest.columns)), []
        census = self._census_of(list(map(inputs.flatten, self._values)))
        if census.digest() != manifest.steps[0].digest:
            return None
        for key, name, is_identity, digest in manifest.steps[1:]:
            holder = census.objects[key] if isinstance(key, int) else pickles.loads(key, census)
            source = Source(holder, SIZE if name == SIZE else sys.intern(name))
            _import_lazy_member(source)
            value = source.read()
            structure: Any = ("is", value) if is_identity else inputs.flatten(value, captured=True)
            sources.append((source, structure))
            if _added(census, source, structure) != digest:
                shown = "a closure variable" if name == "cell_contents" else f"`{name}`"
                self.why_not = f"{shown} has changed since it was stored"
                return None
        return _Reading(census, sources, inputs)

    def _open(self, record: _Record, reading: _Reading) -> Found | None:
        census, sources, inputs = reading
        names = [source.label for source, _ in sources]
        leaves = _renamed(pickles.loads(record.leaves, census), dict(enumerate(names)))
        if not all(leaf.accepts(x) for leaf, x in zip(leaves, inputs.leaves, strict=True)):
            self.why_not = "its stored versions are for other sizes or constants"
            self.near_misses.append(leaves)
            return None
        moves = pickles.Moves(record.lines, census.codes)
        facts, products = pickles.loads(record.rest, census, moves)
        if facts.python_lines and entanglement.is_entangled(leaves, inputs):
            raise Nameless("an object of a library now leads to one that the code would copy")
        built = []
        for product in products:
            if (contents := cache.read(product.entry)) is None:
                raise Nameless("its machine code is no longer in the cache")
            built.append((product, contents))
        return Found(Assumptions(leaves, sources, inputs.roots), inputs, facts, built)

    @deep_stack()
    def place_for(self, assumptions: Assumptions) -> Place:
        """For a version that has just been traced, before it has run and changed anything."""
        census = self._census_of([found for captured, found in assumptions.roots if not captured])
        steps = [_Step(0, "", False, census.digest())]
        sources = []
        for source, structure in _after_their_holders(assumptions.sources, census):
            holder: int | bytes | None = census.numbers.get(id(source.holder))
            if holder is None:
                holder = _pickled_holder(source, census)
            digest = _added(census, source, structure)
            steps.append(_Step(holder, source.name, structure[0] == "is", digest))
            sources.append((source, structure))
        assumptions = dataclasses.replace(assumptions, sources=sources)
        manifest = _Manifest(int(self._policy.columns), packages.given_up(), tuple(steps))
        return Place(self._name, self._function.title, census, manifest, assumptions)


def _after_their_holders(sources: Sequence[_Read], census: Census) -> Iterator[_Read]:
    """A class is guarded before the global that holds it. Only inputs must keep their order."""
    waiting: dict[int, list[_Read]] = {}
    for source, structure in sources:
        is_known = id(source.holder) in census.numbers or _has_name(source.holder)
        if structure[0] == "is" and not is_known:
            waiting.setdefault(id(source.holder), []).append((source, structure))
            continue
        yield source, structure
        while (met := next(filter(census.numbers.__contains__, waiting), None)) is not None:
            yield from waiting.pop(met)
    while waiting:
        yield from waiting.pop(next(filter(census.numbers.__contains__, waiting), [*waiting][0]))


def _added(census: Census, source: Source, structure: Any) -> bytes:
    census.note(source.holder)
    census.say(source.name, structure[0] == "is")
    if structure[0] == "is":
        census.add_identity(structure[1])
    else:
        census.add(structure)
    if isinstance(source.holder, dict) and "__builtins__" in source.holder:
        if source.read() is UNBOUND:
            census.add(vars(builtins).get(source.name))
    return census.digest()[:16]


def _import_lazy_member(source: Source) -> None:
    """Such as `np.fft`, which is not in NumPy's dict until it has been asked for."""
    if (module := module_of(source.holder)) and objects.is_library(module):
        getattr(sys.modules[module], source.name, None)


def _has_name(holder: object) -> bool:
    return isinstance(holder, holders.Holder | Question) or module_of(holder) is not None


def _pickled_holder(source: Source, census: Census) -> bytes:
    if not _has_name(source.holder):
        kind = type(source.holder).__name__
        raise Nameless(f"it reads `{source.name}` of a `{kind}` that has no name")
    return pickles.dumps(source.holder, census)


def _renamed(leaves: Sequence[Leaf], names: dict[Any, Any]) -> list[Leaf]:
    """A leaf of a source is named after an address, and is stored with the source's number."""
    return [
        dataclasses.replace(x, name=(names.get(x.name[0], x.name[0]), x.name[1])) for x in leaves
    ]


@dataclass(frozen=True)
class Place:
    """Where one version is kept."""

    _name: str
    _title: str
    _census: Census
    _manifest: _Manifest
    _assumptions: Assumptions

    @deep_stack()
    def put(self, facts: Facts, products: Sequence[Product]) -> None:
        census, leaves = self._census, self._assumptions.leaves
        numbers = {source.label: n for n, (source, _) in enumerate(self._assumptions.sources)}
        new = _Record(
            self._manifest,
            list(map(pickles.lines_of, census.codes)),
            pickles.dumps(_renamed(leaves, numbers), census),
            pickles.dumps((facts, products), census),
            [each.entry for each in products],
            sum(leaf.is_passed + leaf.shape.count(None) for leaf in leaves),
        )
        contents = cache.read(self._name)
        old = pickle.loads(contents)[1] if contents else []
        others = [x for x in old if (x.manifest, x.leaves) != (new.manifest, new.leaves)]
        cache.write(self._name, pickle.dumps((self._title, [new, *others[: _MOST_VERSIONS - 1]])))


def summaries() -> list[Summary]:
    """Of the functions in the user's cache, from the one that was used last."""
    files = {file.name: file for file in cache.files() if file.name}
    found: dict[str, tuple[list[_Record], set[str]]] = {}
    for name in files:
        contents = next(cache.copies(name, is_used=False), None) if _PREFIX in name else None
        if contents is not None:
            title, records = pickle.loads(contents)
            versions, entries = found.setdefault(title, ([], set()))
            versions += records
            entries |= {name, *(entry for each in records for entry in each.entries)} & {*files}
    return [
        Summary(
            title,
            len(versions),
            sum(files[each].size for each in entries),
            max(files[each].last_use for each in entries),
        )
        for title, (versions, entries) in found.items()
    ]
