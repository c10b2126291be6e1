"""Decides which arrays need never exist, as their elements can be computed where they are read.

A `generate` is fused when it is only ever loaded from, nothing writes what it reads before the
last of those loads, and little work is repeated. Consumers are decided before their producers,
so that each decision sees the loops in which the element would finally be computed.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing, written_by
from malt.ir.costs import cost_of, trip_counts
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linear import Linear, combine
from malt.ir.types import Atom, is_handle, is_literal
from malt.ir.walk import equations, regions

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

    key: Any
    indices: frozenset[Var]
    """The loop indices that it depends on."""
    position: int
    """It does not change after this point of the program."""


@dataclass(frozen=True)
class _Site:
    """Where in the final program a load happens."""

    position: int
    loops: tuple[_Loop, ...]
    index: tuple[Linear, ...]


_Moves = list[tuple[JaxprEqn, list[_Site]]]


def fusable(jaxpr: Jaxpr, aliasing: Aliasing) -> set[Var]:
    """The results of the `generate` equations that should be inlined."""
    return _Analysis(jaxpr, aliasing).decide()


class _Analysis:
    def __init__(self, jaxpr: Jaxpr, aliasing: Aliasing) -> None:
        self._aliasing = aliasing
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
                self._loads[eqn.invars[0]].append(eqn)
            else:
                self._escaping.update(atom for atom in eqn.invars if is_handle(atom))
            targets = eqn.invars if op is p.unshare else written_by(eqn)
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

    def _form(
        self, atom: Atom, known: dict[Var, Linear], site: _Site | None = None, start: int = 0
    ) -> Linear:
        """An index as a linear form. What is defined after `start` is computed anew at `site`."""
        if is_literal(atom):
            return Linear(int(atom.val))
        if atom not in known:
            eqn, symbol = self._definition.get(atom), self._symbols[atom]
            if eqn is not None and eqn.params.get("exact"):
                a, b = (self._form(each, known, site, start) for each in eqn.invars)
                known[atom] = _combined(eqn.primitive, a, b)
            elif site is not None and symbol.position > start:
                sources = (self._form(index, known) for index in symbol.indices)
                known[atom] = Linear.of(_Symbol((atom, site), _indices(*sources), site.position))
            else:
                known[atom] = Linear.of(symbol)
        return known[atom]

    def _sites_of(self, load: JaxprEqn) -> list[_Site]:
        if id(load) in self._moved:
            return self._moved[id(load)]
        known: dict[Var, Linear] = {}
        index = tuple(self._form(atom, known) for atom in load.invars[1:])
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
        loads = [eqn for eqn in equations(producer.params["body"]) if eqn.primitive is p.load]
        moved = [(load, [self._moved_to(load, producer, s) for s in sites]) for load in loads]
        is_safe = all(self._is_safe(producer, e.invars[0], s) for e, own in moved for s in own)
        return moved if is_safe else None

    def _stranded(self, moved: _Moves) -> int:
        """How many of the terms of a formula could not follow it there.

        For `u[1:-1] += f(u)`, one temporary for the whole is better than one for each term.
        """
        count, pending = 0, list(moved)
        while pending:
            load, sites = pending.pop()
            array = load.invars[0]
            term = self._definition.get(array)
            if term and term.primitive is p.generate and array not in self._escaping:
                if len(self._loads[array]) == 1 and self._is_worthwhile(term, sites):
                    deeper = self._loads_moved(term, sites)
                    count += deeper is None
                    pending += deeper or ()
        return count

    def _moved_to(self, load: JaxprEqn, producer: JaxprEqn, site: _Site) -> _Site:
        known = dict(zip(producer.params["body"].invars, site.index))
        start = self._start[id(producer)]
        index = tuple(self._form(atom, known, site, start) for atom in load.invars[1:])
        return _Site(site.position, site.loops, index)

    def _is_worthwhile(self, producer: JaxprEqn, sites: list[_Site]) -> bool:
        body = list(equations(producer.params["body"]))
        ops = {eqn.primitive for eqn in body}
        # An inner loop would keep its consumer from vectorising, and saves little memory traffic.
        if not ops.isdisjoint((p.for_, p.while_, p.fetch)):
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
                if p.math in ops and not _is_array_operation(loop.eqn):
                    return False
        return True

    def _is_safe(self, producer: JaxprEqn, handle: Var, site: _Site) -> bool:
        """Whether a load gives the same at `site` as it would have where `producer` stands."""
        nest = site.loops[len(self._loops[id(producer)]) :]
        end = self._end[id(nest[0].eqn)] if nest else site.position
        first = bisect.bisect(self._writes, self._start[id(producer)], key=lambda write: write[0])
        for position, target, write in self._writes[first:]:
            if position > end:
                break
            if self._aliasing.may_alias(handle, target):
                if target is not handle or write.primitive is not p.store:
                    return False
                if self._aliasing.may_overlap_itself(handle) or not self._spares(write, site, nest):
                    return False
        return True

    def _spares(self, store: JaxprEqn, site: _Site, nest: tuple[_Loop, ...]) -> bool:
        """Whether a store to the same handle never changes an element that is still to be read."""
        known: dict[Var, Linear] = {}
        written = [self._form(atom, known) for atom in store.invars[2:]]
        loops = self._loops[id(store)]
        outer = len(site.loops) - len(nest)
        begins = min(
            [
                self._start[id(store)],
                site.position,
                *(self._start[id(each[0].eqn)] for each in (nest, loops[outer:]) if each),
            ]
        )

        def is_steady(form: Linear) -> bool:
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


def _is_array_operation(loop: JaxprEqn) -> bool:
    return (
        loop.primitive is p.generate or "elementwise" in loop.params or "reduction" in loop.params
    )


def _indices(*forms: Linear) -> frozenset[Var]:
    return frozenset().union(*(symbol.indices for form in forms for symbol in form.terms))


def _combined(op: p.Op, a: Linear, b: Linear) -> Linear:
    if (form := combine(op, a, b)) is not None:
        return form
    position = max(symbol.position for form in (a, b) for symbol in form.terms)
    return Linear.of(_Symbol(frozenset((a, b)), _indices(a, b), position))
