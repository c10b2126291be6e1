"""Decides which arrays need never exist, as their elements can be computed where they are read.

A `generate` is fused when it is only ever loaded from, nothing writes what it reads before the
last of those loads, and little work is repeated. Consumers are decided before their producers,
so that each decision sees the loops in which the element would finally be computed.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.costs import cost_of
from malt.ir.dtypes import FLOAT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linear import Forms, Linear
from malt.ir.types import is_handle, is_literal
from malt.ir.walk import (
    body_of,
    equations,
    handle_of,
    has_answer,
    index_of,
    is_array_operation,
    regions,
    trip_counts,
    written_by,
)
from malt.passes.inlining import inline

_MAX_COPIES = 12
_MAX_REPEATED_COST = 8


@dataclass(frozen=True, eq=False)
class _Loop:
    eqn: JaxprEqn
    index: Var | None
    is_trivial: bool


@dataclass(frozen=True)
class _Symbol:
    """An integer that is not a linear function of others."""

    key: Hashable
    indices: frozenset[Var]
    """The loop indices that it depends on."""
    position: int
    """It does not change after this point of the program."""


@dataclass(frozen=True)
class _Site:
    """Where in the final program a load happens."""

    position: int
    loops: tuple[_Loop, ...]
    index: tuple[Linear[_Symbol], ...]


_Moves = list[tuple[JaxprEqn, list[_Site]]]


class _Indices(Forms[_Symbol]):
    """Indices as forms of symbols. What is defined after `start` is computed anew at `site`."""

    def __init__(
        self,
        definitions: Mapping[Var, JaxprEqn],
        symbols: Mapping[Var, _Symbol],
        site: _Site | None,
        start: int,
    ) -> None:
        super().__init__(definitions)
        self._symbols, self._site, self._start = symbols, site, start

    def term(self, var: Var) -> _Symbol:
        symbol = self._symbols[var]
        if self._site is None or symbol.position <= self._start:
            return symbol
        sources = (self._known.get(i) or Linear.of(self._symbols[i]) for i in symbol.indices)
        return _Symbol((var, self._site), _indices(*sources), self._site.position)

    def product(self, var: Var, a: Linear[_Symbol], b: Linear[_Symbol]) -> _Symbol:
        position = max(symbol.position for form in (a, b) for symbol in form.terms)
        return _Symbol(frozenset((a, b)), _indices(a, b), position)


def fuse(jaxpr: Jaxpr, arguments_overlap: bool, saves_memory: bool = False) -> Jaxpr:
    """Assumes that no dead code is left, which would count as a use. It leaves some."""
    fused = fusable(jaxpr, arguments_overlap, saves_memory)
    return inline(jaxpr, fused) if fused else jaxpr


def fusable(jaxpr: Jaxpr, arguments_overlap: bool, saves_memory: bool = False) -> set[Var]:
    """The results of the `generate` equations that should be inlined.

    With `saves_memory` there are no vectors to lose, so all is fused that repeats no work.
    """
    return _Analysis(jaxpr, Aliasing(jaxpr, arguments_overlap), saves_memory).decide()


class _Analysis:
    def __init__(self, jaxpr: Jaxpr, aliasing: Aliasing, saves_memory: bool) -> None:
        self._saves_memory = saves_memory
        self._aliasing, self._arguments = aliasing, list(filter(is_handle, jaxpr.invars))
        self._start: dict[int, int] = {}
        self._end: dict[int, int] = {}
        self._loops: dict[int, tuple[_Loop, ...]] = {}
        self._definition: dict[Var, JaxprEqn] = {}
        self._symbols: dict[Var, _Symbol] = {}
        self._loads: dict[Var, list[JaxprEqn]] = defaultdict(list)
        self._escaping: set[Var] = set()
        self._writes: list[tuple[int, Var, JaxprEqn]] = []
        self._producers: list[JaxprEqn] = []
        self._moved: dict[int, list[_Site]] = {}
        """The sites of the loads inside fused producers."""
        self._symbols.update({var: _Symbol(var, frozenset(), 0) for var in jaxpr.invars})
        self._scan(jaxpr, ())

    def _scan(self, jaxpr: Jaxpr, loops: tuple[_Loop, ...]) -> None:
        for eqn in jaxpr.eqns:
            op, position = eqn.primitive, len(self._start) + 1
            self._start[id(eqn)], self._loops[id(eqn)] = position, loops
            if op is p.load:
                self._loads[handle_of(eqn)].append(eqn)
            else:
                self._escaping.update(atom for atom in eqn.invars if is_handle(atom))
            targets = [handle_of(eqn)] if op is p.unshare else written_by(eqn)
            targets += eqn.outvars[-1:] if has_answer(eqn) else ()  # which may be any shared array
            targets += self._arguments if eqn.params.get("indirect") else ()
            self._writes += [(position, target, eqn) for target in targets]
            if op is p.generate and not any(loop.eqn.primitive is p.generate for loop in loops):
                self._producers.append(eqn)
            for inner in regions(eqn):
                self._scan(inner, loops + self._enter(eqn, inner, position))
            self._end[id(eqn)] = len(self._start)
            indices = frozenset().union(
                *(self._symbols[a].indices for a in eqn.invars if not is_literal(a))
            )
            if regions(eqn) and op is not p.generate:
                indices |= {loop.index for loop in loops if loop.index}
            for var in eqn.outvars:
                self._definition[var], self._symbols[var] = eqn, _Symbol(var, indices, position)
        self._escaping.update(atom for atom in jaxpr.outvars if is_handle(atom))

    def _enter(self, eqn: JaxprEqn, body: Jaxpr, position: int) -> tuple[_Loop, ...]:
        op = eqn.primitive
        counts = trip_counts(eqn)
        for number, var in enumerate(body.invars):
            index = var if number < len(counts) else body.invars[0]
            self._symbols[var] = _Symbol(var, frozenset([index]), position)
        if op is p.while_:
            return (_Loop(eqn, None, False),)
        return tuple(
            _Loop(eqn, var, is_literal(n) and n.val <= 1) for var, n in zip(body.invars, counts)
        )

    def _forms(self, site: _Site | None = None, start: int = 0) -> _Indices:
        return _Indices(self._definition, self._symbols, site, start)

    def _sites_of(self, load: JaxprEqn) -> list[_Site]:
        if id(load) in self._moved:
            return self._moved[id(load)]
        index = tuple(map(self._forms().form, index_of(load)))
        return [_Site(self._start[id(load)], self._loops[id(load)], index)]

    def decide(self) -> set[Var]:
        fused = set()
        for producer in reversed(self._producers):
            (array,) = producer.outvars
            if array in self._escaping:
                continue
            # Loads of one element in one loop are computed once, and must be good until the last.
            every = [site for load in self._loads[array] for site in self._sites_of(load)]
            every.sort(key=lambda site: site.position)
            sites = list({(site.loops, site.index): site for site in every}.values())
            if not self._is_worthwhile(producer, sites):
                continue
            moved = self._loads_moved(producer, sites)
            is_last = not any(id(load) in self._moved for load in self._loads[array])
            if moved is not None and not (is_last and self._stranded(moved) > 1):
                fused.add(array)
                self._moved.update((id(load), places) for load, places in moved)
        return fused

    def _loads_moved(self, producer: JaxprEqn, sites: list[_Site]) -> _Moves | None:
        """Where the producer's own loads would happen, unless one would then see a write."""
        loads = [eqn for eqn in equations(body_of(producer)) if eqn.primitive is p.load]
        moved = [(load, [self._moved_to(load, producer, s) for s in sites]) for load in loads]
        is_safe = all(self._is_safe(producer, handle_of(e), s) for e, own in moved for s in own)
        return moved if is_safe else None

    def _stranded(self, moved: _Moves) -> int:
        """How many of the terms of a formula could not follow it there.

        For `u[1:-1] += f(u)`, one temporary for the whole is better than one for each term.
        """
        count, pending = 0, list(moved)
        while pending:
            load, sites = pending.pop()
            array = handle_of(load)
            term = self._definition.get(array)
            if term and term.primitive is p.generate and array not in self._escaping:
                if len(self._loads[array]) == 1 and self._is_worthwhile(term, sites):
                    deeper = self._loads_moved(term, sites)
                    count += deeper is None
                    pending += deeper or ()
        return count

    def _moved_to(self, load: JaxprEqn, producer: JaxprEqn, site: _Site) -> _Site:
        forms = self._forms(site, self._start[id(producer)])
        for var, form in zip(body_of(producer).invars, site.index):
            forms.define(var, form)
        index = tuple(map(forms.form, index_of(load)))
        inner = self._loops[id(load)][len(self._loops[id(producer)]) + len(site.index) :]
        return _Site(site.position, site.loops + inner, index)

    def _is_worthwhile(self, producer: JaxprEqn, sites: list[_Site]) -> bool:
        body = list(equations(body_of(producer)))
        ops = {eqn.primitive for eqn in body}
        if self._saves_memory and p.fetch not in ops and p.contract not in ops:
            if self._is_free(body) or self._is_read_once(producer, sites):
                return True
        # An inner loop would keep its consumer from vectorising, and saves little memory traffic.
        if p.fetch in ops or p.contract in ops or any(op.state for op in ops):
            return False
        cost = sum(map(cost_of, body))
        if p.load not in ops and cost <= 1:
            return True
        if len(sites) > _MAX_COPIES or cost * (len(sites) - 1) > _MAX_REPEATED_COST:
            return False
        for site in sites:
            varying = _indices(*site.index)
            for loop in site.loops[len(self._loops[id(producer)]) :]:
                if not loop.is_trivial and loop.index not in varying:
                    return False
                if p.math in ops and not is_array_operation(loop.eqn):
                    return False
        return True

    def _is_free(self, body: list[JaxprEqn]) -> bool:
        """Whether an element costs only a load, which may widen it, or be of a constant."""
        work = [e for e in body if e.primitive is not p.convert or _converts_floats(e)]
        loads = [eqn for eqn in work if eqn.primitive is p.load]
        if len(loads) != 1 or len(body) > 2:
            return False
        source = self._definition.get(handle_of(loads[0]))
        is_constant = source is not None and source.primitive is p.constant
        return len(work) == 1 or (is_constant and loads[0].outvars[0].aval.dtype == FLOAT)

    def _is_read_once(self, producer: JaxprEqn, sites: list[_Site]) -> bool:
        """Whether one load reads no more elements than there are, as a pooling does."""
        if len(sites) != 1 or not all(map(is_literal, producer.invars)):
            return False
        trips = 1
        for loop in sites[0].loops[len(self._loops[id(producer)]) :]:
            counts = dict(zip(body_of(loop.eqn).invars, trip_counts(loop.eqn)))
            if loop.index not in counts or not is_literal(count := counts[loop.index]):
                return False
            trips *= int(count.val)
        return trips <= math.prod(size or 0 for size in producer.outvars[0].aval.shape)

    def _is_safe(self, producer: JaxprEqn, handle: Var, site: _Site) -> bool:
        """Whether a load gives the same at `site` as it would have where `producer` stands."""
        nest = site.loops[len(self._loops[id(producer)]) :]
        end = self._end[id(nest[0].eqn)] if nest else site.position
        first = bisect.bisect(self._writes, self._start[id(producer)], key=lambda write: write[0])
        for position, target, write in self._writes[first:]:
            if position > end:
                break
            if write.primitive is p.call and write.params["callee"].has_tables:
                return False
            if self._aliasing.may_alias(handle, target):
                if target is not handle or write.primitive is not p.store:
                    return False
                if self._aliasing.may_overlap_itself(handle) or not self._spares(write, site, nest):
                    return False
        return True

    def _spares(self, store: JaxprEqn, site: _Site, nest: tuple[_Loop, ...]) -> bool:
        """Whether a store to the same handle never changes an element that is still to be read."""
        written = list(map(self._forms().form, index_of(store)))
        loops = self._loops[id(store)]
        outer = len(site.loops) - len(nest)
        begins = min(
            [
                self._start[id(store)],
                site.position,
                *(self._start[id(each[0].eqn)] for each in (nest, loops[outer:]) if each),
            ]
        )

        def is_steady(form: Linear[_Symbol]) -> bool:
            return all(symbol.position < begins for symbol in form.terms)

        pairs = list(zip(site.index, written))
        if any(is_steady(a) and not (a - b).terms and a != b for a, b in pairs):
            return True
        in_same_nest = loops == site.loops and all(
            each.eqn.params.get("elementwise") for each in nest
        )
        return (
            in_same_nest
            and self._start[id(store)] > site.position
            and all(a == b or (is_steady(a) and is_steady(b)) for a, b in pairs)
        )


def _converts_floats(eqn: JaxprEqn) -> bool:
    return any(atom.aval.dtype.kind == "f" for atom in (*eqn.invars, *eqn.outvars))


def _indices(*forms: Linear[_Symbol]) -> frozenset[Var]:
    return frozenset().union(*(symbol.indices for form in forms for symbol in form.terms))
