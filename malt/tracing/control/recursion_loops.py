"""Emits a call of a recursive function as one loop, which keeps its frames in arrays.

Derivatives and builds then need to know nothing of recursion. Each function is cut into pieces at
its calls, and the branches and loops around those are cut with it. A trip of the loop runs one
piece, and gives the number of the next. A variable that passes between pieces lives in a frame.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.callee import Callee
from malt.ir.dtypes import BOOL, INT
from malt.ir.jax_api import JaxprEqn, Var, equation, region
from malt.ir.linking import Bodies, callees_from, calls_in
from malt.ir.operations import Op
from malt.ir.types import Atom, Aval, Handle, is_handle, is_inexact, literal, scalar
from malt.ir.walk import FreeVariables, body_of, regions, state_of
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, trusted
from malt.tracing.core.copying import Copier
from malt.tracing.core.scalar import Scalar, Size, atom_of, cast, python_value
from malt.tracing.values.storage import new_column

_END = -1
_FIRST_FRAMES = 16


@dataclass
class _Piece:
    number: int
    eqns: list[JaxprEqn] = field(default_factory=list)
    received: dict[Var, Var] = field(default_factory=dict)
    """The results of the call before it, each with the variable through which it comes."""
    moves: list[tuple[Var, Atom]] = field(default_factory=list)
    """What it sets at its end, in the frame in which the next piece runs."""
    following: Atom = field(default_factory=lambda: literal(_END))
    step: int = 0
    """1 if it ends in a call, and -1 if in a return."""

    def add(self, op: Op, aval: Aval, *operands: Atom) -> Var:
        self.eqns.append(equation(op, operands, [result := Var(aval)], {}, None))
        return result

    def choose(self, condition: Atom, yes: _Piece, no: _Piece) -> None:
        numbers = literal(yes.number), literal(no.number)
        self.following = self.add(p.select, scalar(INT), condition, *numbers)


class _Cutter:
    def __init__(self, callees: Sequence[Callee], bodies: Bodies) -> None:
        self.pieces: list[_Piece] = []
        self.bodies = bodies
        self.starts = {callee: self._new() for callee in callees}
        self.results = {callee: list(map(Var, callee.results)) for callee in callees}
        self.back = Var(scalar(INT))
        """The number of the piece that a return leads to."""
        for callee in callees:
            last = self._cut(bodies[callee].eqns, self.starts[callee])
            last.moves = list(zip(self.results[callee], bodies[callee].outvars))
            last.following, last.step = self.back, -1

    def _new(self) -> _Piece:
        self.pieces.append(_Piece(len(self.pieces)))
        return self.pieces[-1]

    def _cut(self, eqns: Sequence[JaxprEqn], piece: _Piece) -> _Piece:
        """Gives the piece in which they end."""
        for eqn in eqns:
            if not any(calls_in(region([], [eqn], []))):
                piece.eqns.append(eqn)
                continue
            after = self._new()
            if eqn.primitive is p.call:
                self._call(eqn, piece, after)
            elif eqn.primitive is p.if_:
                self._branch(eqn, piece, after)
            else:
                self._loop(eqn, piece, after)
            piece = after
        return piece

    def _call(self, eqn: JaxprEqn, before: _Piece, after: _Piece) -> None:
        callee = eqn.params["callee"]
        before.moves = [
            *zip(self.bodies[callee].invars, eqn.invars),
            (self.back, literal(after.number)),
        ]
        before.following, before.step = literal(self.starts[callee].number), 1
        after.received = dict(zip(eqn.outvars, self.results[callee]))

    def _branch(self, eqn: JaxprEqn, before: _Piece, after: _Piece) -> None:
        arms = self._new(), self._new()
        before.choose(eqn.invars[0], *arms)
        for start, arm in zip(arms, regions(eqn)):
            last = self._cut(arm.eqns, start)
            last.moves, last.following = list(zip(eqn.outvars, arm.outvars)), literal(after.number)

    def _loop(self, eqn: JaxprEqn, before: _Piece, after: _Piece) -> None:
        head, body, state = self._new(), body_of(eqn), state_of(eqn)
        last = self._cut(body.eqns, head)
        for start, parameter, update, result in state:
            before.moves += [(parameter, start), (result, start)]
            last.moves += [(parameter, update), (result, update)]
        if eqn.primitive is p.while_:
            before.following = literal(head.number)
            return last.choose(body.outvars[0], head, after)
        following = last.add(p.add, scalar(INT), body.invars[0], literal(1))
        for piece, index, values in (
            (before, literal(0), eqn.invars[1:]),
            (last, following, body.outvars),
        ):
            piece.moves.append((body.invars[0], index))
            goes_on = piece.add(p.lt, scalar(BOOL), index, eqn.invars[0])
            if eqn.params.get("guarded"):
                goes_on = piece.add(p.and_, scalar(BOOL), goes_on, values[0])
            piece.choose(goes_on, head, after)


class _Frames:
    """One stack for the integers, one for each other dtype, and one for each type of handle."""

    def __init__(self, variables: Sequence[Var]) -> None:
        groups: dict[Aval, list[Var]] = defaultdict(list)
        for var in variables:
            groups[var.aval if is_handle(var) or is_inexact(var) else scalar(INT)].append(var)
        self._avals, self._widths = list(groups), [len(group) for group in groups.values()]
        self.slots = {
            var: (stack, slot)
            for stack, group in enumerate(groups.values())
            for slot, var in enumerate(group)
        }

    def new_stacks(self, frames: Size) -> list[Atom]:
        return [new_column(a, frames * width).buffer for a, width in zip(self._avals, self._widths)]

    def enlarged(self, stacks: Sequence[Atom], frames: Size) -> list[Atom]:
        larger = self.new_stacks(2 * frames)
        for old, new, aval, width in zip(stacks, larger, self._avals, self._widths):
            nests.for_each([frames * width], lambda n: _put(new, n, _get(old, n, aval)))
        return larger

    def load(self, stacks: Sequence[Atom], frame: Size, var: Var) -> Atom:
        stack, slot = self.slots[var]
        return _get(stacks[stack], frame * self._widths[stack] + slot, var.aval)

    def store(self, stacks: Sequence[Atom], frame: Size, var: Var, value: Atom) -> None:
        stack, slot = self.slots[var]
        _put(stacks[stack], frame * self._widths[stack] + slot, value)


def _get(stack: Atom, position: Size, aval: Aval) -> Atom:
    if isinstance(aval, Handle):
        return current().builder.emit(p.fetch, [stack, atom_of(position)], [aval])[0]
    return cast(Array(stack).load(position), aval.dtype).atom


def _put(stack: Atom, position: Size, value: Atom) -> None:
    if is_handle(value):
        current().builder.emit(p.stash, [stack, value, atom_of(position)])
    else:
        Array(stack).store([position], Scalar(value))


def as_loop(callee: Callee, operands: Sequence[Atom], bodies: Bodies) -> list[Atom]:
    """Emit what a `call` would do, and give its results."""
    callees = dict.fromkeys([callee, *callees_from(bodies[callee], bodies)])
    with trusted():
        return _Machine(_Cutter(list(callees), bodies)).run(callee, operands)


class _Machine:
    def __init__(self, cutter: _Cutter) -> None:
        self._cutter, self._builder = cutter, current().builder
        self._needs = {piece.number: self._needed_by(piece) for piece in cutter.pieces}
        shared = dict.fromkeys(var for needs in self._needs.values() for var in needs)
        shared |= dict.fromkeys(var for results in cutter.results.values() for var in results)
        self._frames = _Frames([var for var in shared if not self._builder.is_outermost(var)])

    @staticmethod
    def _needed_by(piece: _Piece) -> list[Var]:
        outputs = [piece.following, *(value for _, value in piece.moves)]
        free = FreeVariables().of_region(region(list(piece.received), piece.eqns, outputs))
        return [*free, *piece.received.values()]

    def run(self, callee: Callee, operands: Sequence[Atom]) -> list[Atom]:
        """The caller has frame 0."""
        builder, frames, cutter = self._builder, self._frames, self._cutter
        stacks = frames.new_stacks(_FIRST_FRAMES)
        self._set(
            stacks, 1, [*zip(cutter.bodies[callee].invars, operands), (cutter.back, literal(_END))]
        )
        starts = [
            literal(cutter.starts[callee].number),
            literal(1),
            literal(_FIRST_FRAMES),
            *stacks,
        ]
        avals = [atom.aval for atom in starts]
        with builder.inside(Block()) as block:
            state = [builder.parameter(aval) for aval in avals]
            number, frame, capacity = map(python_value, state[:3])
            room = nests.raw_if(
                frame + 1 < capacity,
                lambda: state[2:],
                lambda: [atom_of(2 * capacity), *frames.enlarged(state[3:], capacity)],
                likely=True,
            )
            following, step = self._switch(number, cutter.pieces, room[1:], frame)
            goes_on = python_value(following) != _END
            body = block.finish(
                [atom_of(goes_on), following, atom_of(frame + python_value(step)), *room]
            )
        stacks = [*builder.emit(p.while_, starts, avals, body=body)[3:]]
        return [frames.load(stacks, 0, var) for var in cutter.results[callee]]

    def _set(self, stacks: Sequence[Atom], frame: Size, moves: Sequence[tuple[Var, Atom]]) -> None:
        for var, value in moves:
            if var in self._frames.slots:
                self._frames.store(stacks, frame, var, value)

    def _switch(
        self, number: Size, pieces: list[_Piece], stacks: Sequence[Atom], frame: Size
    ) -> list[Atom]:
        if len(pieces) == 1:
            return self._piece(pieces[0], stacks, frame)
        half = len(pieces) // 2
        return nests.raw_if(
            number < pieces[half].number,
            lambda: self._switch(number, pieces[:half], stacks, frame),
            lambda: self._switch(number, pieces[half:], stacks, frame),
        )

    def _piece(self, piece: _Piece, stacks: Sequence[Atom], frame: Size) -> list[Atom]:
        copier, frames = Copier(keeps_rules=True), self._frames
        for var in self._needs[piece.number]:
            copier.bind([var], [frames.load(stacks, frame, var) if var in frames.slots else var])
        copier.bind(list(piece.received), list(map(copier.read, piece.received.values())))
        copier.block(region([], piece.eqns, []))
        made = [*piece.received, *(var for eqn in piece.eqns for var in eqn.outvars)]
        self._set(stacks, frame, [(var, copier.read(var)) for var in made])
        self._set(stacks, frame + piece.step, [(var, copier.read(a)) for var, a in piece.moves])
        return [copier.read(piece.following), literal(piece.step)]
