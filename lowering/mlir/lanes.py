"""Lowers a loop whose state goes round in vectors.

Its body is written as scalars. Each new state is then written again on whole vectors, back to where
the lanes differ, as at their loads. LLVM joins those and drops the scalars. Left to itself, it
finds vectors only half as wide.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import Atom, identity, is_literal
from malt.ir.walk import body_of
from malt.lowering.mlir.emitter import Emitter
from malt.lowering.mlir.scalar_rules import arithmetic
from malt.lowering.mlir.writer import type_of

_ARITHMETIC = (p.add, p.sub, p.mul, p.div, p.max_, p.min_)


def are_packed(loop: JaxprEqn) -> bool:
    lanes, dtypes = loop.params.get("lanes", 0), {var.aval.dtype for var in loop.outvars}
    is_uniform = len(dtypes) == 1 and dtypes.pop().kind in "if"
    return lanes > 1 and is_uniform and not len(loop.outvars) % lanes


class _Vectors:
    def __init__(self, emitter: Emitter, loop: JaxprEqn) -> None:
        self._emitter, self._lanes = emitter, loop.params["lanes"]
        self.kind = f"vector<{self._lanes}x{type_of(loop.outvars[0].aval)}>"
        self._definitions = {var: eqn for eqn in body_of(loop).eqns for var in eqn.outvars}
        self._known: dict[object, str] = {}

    def _groups(self, atoms: Sequence[Atom]) -> list[Sequence[Atom]]:
        return [atoms[n : n + self._lanes] for n in range(0, len(atoms), self._lanes)]

    def _place(self, vector: str, lane: int) -> str:
        return f"{vector}[{self._emitter.constant(lane)} : i64] : {self.kind}"

    def taken_apart(self, vectors: Sequence[str], atoms: Sequence[Atom]) -> list[str]:
        """The names of the atoms that these vectors hold."""
        self._known.update(zip(map(tuple, self._groups(atoms)), vectors))
        places = (self._place(vector, lane) for vector in vectors for lane in range(self._lanes))
        return [self._emitter.value(f"llvm.extractelement {place}") for place in places]

    def holding(self, atoms: Sequence[Atom]) -> list[str]:
        return list(map(self._vector, self._groups(atoms)))

    def _vector(self, atoms: Sequence[Atom]) -> str:
        if (key := tuple(map(identity, atoms))) not in self._known:
            self._known[key] = self._computed(atoms) or self._gathered(atoms)
        return self._known[key]

    def _computed(self, atoms: Sequence[Atom]) -> str | None:
        eqns = [self._definitions[a] for a in atoms if not is_literal(a) and a in self._definitions]
        if len(set(map(id, eqns))) < len(atoms) or "absorbing" in (first := eqns[0]).params:
            return None
        if any(eqn.primitive is not first.primitive or eqn.params != first.params for eqn in eqns):
            return None
        if first.primitive not in _ARITHMETIC:
            return None
        operands = map(self._vector, zip(*(eqn.invars for eqn in eqns)))
        return arithmetic(self._emitter, first, ", ".join(operands), self.kind)

    def _gathered(self, atoms: Sequence[Atom]) -> str:
        emitter = self._emitter
        vector = emitter.value(f"llvm.mlir.poison : {self.kind}")
        for lane, name in enumerate(map(emitter.name, atoms)):
            vector = emitter.value(f"llvm.insertelement {name}, {self._place(vector, lane)}")
        return vector


def loop(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    body, vectors = body_of(eqn), _Vectors(emitter, eqn)
    starts = _Vectors(emitter, eqn).holding(eqn.invars[1:])
    state, results = ([emitter.fresh() for _ in starts] for _ in range(2))
    kinds = ", ".join([vectors.kind] * len(starts))
    carried = ", ".join(f"{parameter} = {value}" for parameter, value in zip(state, starts))
    trips = f"{emitter.constant(0)} to {emitter.name(eqn.invars[0])} step {emitter.constant(1)}"
    header = f"scf.for {emitter.name(body.invars[0])} = {trips} iter_args({carried}) -> ({kinds})"
    with emitter.nested(f"{', '.join(results)} = {header} : i64 {{", "}" + emitter.located):
        emitter.names.update(zip(body.invars[1:], vectors.taken_apart(state, body.invars[1:])))
        emitter.block(body, [], [var.aval for var in eqn.outvars])
        emitter.line(f"scf.yield {', '.join(vectors.holding(body.outvars))} : {kinds}")
    return vectors.taken_apart(results, eqn.outvars)
