"""Builds a jaxpr one equation at a time, sharing equal computations and folding known ones."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir import simplify
from malt.ir.dtypes import BOOL, INT
from malt.ir.facts import MAX_SIZE, Facts
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Effect, Op
from malt.ir.types import Atom, Aval, as_var, identity, is_inexact, is_literal, literal, scalar
from malt.ir.walk import FreeVariables, location_of
from malt.limits import MOST_DEPTH, too_deep


class OutOfScope(Exception):
    """An equation uses a variable of a region that has ended."""


@dataclass(eq=False)
class Block:
    """A region under construction."""

    inputs: list[Var] = field(default_factory=list)
    eqns: list[JaxprEqn] = field(default_factory=list)
    known: dict[Hashable, Atom] = field(default_factory=dict)
    """Values that have been computed, or conditions that have been decided, in this block."""
    is_open: bool = False

    def finish(self, outputs: Sequence[Atom]) -> Jaxpr:
        return region(self.inputs, self.eqns, outputs)

    def close(self, outputs: Sequence[Atom]) -> Jaxpr:
        """The region with the outer variables that it uses as further inputs."""
        captured = FreeVariables().of_region(self.finish(outputs))
        return region([*self.inputs, *captured], self.eqns, outputs)


class Builder:
    def __init__(self, locate: Callable[[], Location | None] = lambda: None) -> None:
        self.root = Block(is_open=True)
        self.facts = Facts()
        self.definitions: dict[Var, JaxprEqn] = {}
        self.locate = locate
        self.count = 0
        self.writes = 0
        """How many equations so far may have changed memory."""
        self.shares_reals = True
        """Whether equal computations on floats are emitted once, as those on integers are."""
        self._stack = [self.root]
        self._home: dict[Var, Block] = {}

    @property
    def block(self) -> Block:
        return self._stack[-1]

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Append to a new block, or to one that was left earlier from the current one."""
        if len(self._stack) > MOST_DEPTH:
            raise too_deep(self.locate())
        mark, block.is_open = self.facts.mark(), True
        self._stack.append(block)
        try:
            yield block
        finally:
            self._stack.pop()
            block.is_open = False
            self.facts.forget(mark)

    @contextlib.contextmanager
    def at(self, block: Block) -> Iterator[None]:
        """Append to an enclosing block, ahead of the regions that are open in it."""
        stack, self._stack = self._stack, self._stack[: self._stack.index(block) + 1]
        try:
            yield
        finally:
            self._stack = stack

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Go back to the root, and know nothing of the path from there to here."""
        stack, self._stack = self._stack, [self.root]
        for block in stack[1:]:
            block.is_open = False
        try:
            with self.facts.suspended():
                yield
        finally:
            self._stack = stack
            for block in stack:
                block.is_open = True

    def can_reach(self, block: Block) -> bool:
        """Whether `at` can append to it."""
        return block in self._stack

    def is_outermost(self, atom: Atom) -> bool:
        return is_literal(atom) or self._home.get(atom) is self.root

    def absorb(self, block: Block) -> None:
        """Append the equations of a block without inputs that was left from the current one."""
        self.adopt(block.eqns)
        self._stack[-1].known.update(block.known)

    def is_visible(self, atom: Atom) -> bool:
        return is_literal(atom) or (atom in self._home and self._home[atom].is_open)

    def is_outer(self, atom: Atom) -> bool:
        """Whether the atom outlives the current block."""
        return self.is_visible(atom) and (
            is_literal(atom) or self._home[atom] is not self._stack[-1]
        )

    def outside(self) -> Callable[[Atom], bool]:
        """A test of whether an atom is visible from the current block, for use in those inside."""
        blocks = set(self._stack)
        return lambda atom: is_literal(atom) or self._home.get(atom) in blocks

    def adopt(self, eqns: Sequence[JaxprEqn]) -> None:
        """Append equations that were made without the builder."""
        self._stack[-1].eqns += eqns
        self._home.update((var, self._stack[-1]) for eqn in eqns for var in eqn.outvars)

    def parameter(self, aval: Aval) -> Var:
        """A new input of the current block."""
        self._stack[-1].inputs.append(var := self._new(aval))
        return var

    def index(self, count: Atom) -> Var:
        """A new input of the current block that counts from 0 up to `count`."""
        var, end = self.parameter(scalar(INT)), self.facts.form(count)
        self.facts.limit(var, 0, max(self.facts.interval(end)[1] - 1, 0))
        self.facts.assume(end - 1)
        self.facts.assume(end - 1 - self.facts.form(var))
        return var

    def emit(
        self, op: Op, inputs: Sequence[Atom], avals: Sequence[Aval] = (), /, **params: object
    ) -> list[Var]:
        """Append an equation as it is."""
        return self._append(op, inputs, avals, params, self.locate())

    def imitate(
        self, eqn: JaxprEqn, inputs: Sequence[Atom], avals: Sequence[Aval] = (), /, **params: object
    ) -> list[Var]:
        """Append an equation like this one, whose results are followed by any of these types."""
        avals = [*(var.aval for var in eqn.outvars), *avals]
        return self._append(eqn.primitive, inputs, avals, eqn.params | params, location_of(eqn))

    def _append(
        self,
        op: Op,
        inputs: Sequence[Atom],
        avals: Sequence[Aval],
        params: dict[str, object],
        location: Location | None,
    ) -> list[Var]:
        if not all(map(self.is_visible, inputs)):
            raise OutOfScope
        self.count += 1
        outputs = [self._new(aval) for aval in avals]
        eqn = equation(op, inputs, outputs, params, location)
        self._stack[-1].eqns.append(eqn)
        if op.effect is Effect.WRITE and op is not p.exit_:
            self.writes += 1
        self.definitions.update(dict.fromkeys(outputs, eqn))
        return outputs

    def pure(self, op: Op, dtype: np.dtype, /, *inputs: Atom, **params: object) -> Atom:
        """The scalar result of an operation without effects, simplified."""
        result = simplify.simplified(self, op, dtype, inputs, params)
        if result is None:
            result = self.shared(op, scalar(dtype), inputs, params)
        return self.decided(result) if dtype == BOOL else result

    def shared(self, op: Op, aval: Aval, inputs: Sequence[Atom], params: dict[str, object]) -> Var:
        """The result of an equal equation if there is one in scope, or else of a new one."""
        key = (op, aval, *map(identity, inputs), *params.items())
        if (earlier := self.recall(key)) is not None:
            return as_var(earlier)
        (result,) = self.emit(op, inputs, [aval], **params)
        if self.shares_reals or not is_inexact(result):
            self.remember(key, result)
        simplify.learn_result(self, op, result, inputs)
        return result

    def size(self, handle: Var, axis: int) -> Atom:
        if (static := handle.aval.shape[axis]) is not None:
            return literal(static)
        result = self.pure(p.dim, INT, handle, axis=axis)
        self.facts.limit(as_var(result), 0, MAX_SIZE)
        return result

    def recall(self, key: Hashable) -> Atom | None:
        for block in reversed(self._stack):
            if (found := block.known.get(key)) is not None:
                return found
        return None

    def remember(self, key: Hashable, atom: Atom) -> None:
        self._stack[-1].known[key] = atom

    def decided(self, condition: Atom) -> Atom:
        """The condition, or a literal if the path to here has settled it."""
        found = None if is_literal(condition) else self.recall(condition)
        return condition if found is None else found

    def assume(self, condition: Atom, truth: bool = True) -> None:
        """Take a condition as settled for the rest of the current block."""
        if not is_literal(condition):
            self.remember(condition, literal(truth, BOOL))
            simplify.learn_condition(self, condition, truth)

    def _new(self, aval: Aval) -> Var:
        var = Var(aval)
        self._home[var] = self._stack[-1]
        return var
