"""Writes equations for a pass, which needs none of the tracer's facts.

code = Code(location)
code.loop(count, lambda i: code.store(y, code.load(x, code.add(i, 1)), i))
code.eqns
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence

import numpy as np

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT, part_of
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.linear import Form
from malt.ir.operations import Op
from malt.ir.types import Atom, Aval, Handle, handle_type, is_literal, literal, scalar
from malt.ir.walk import location_of, region_names

Names = MutableMapping[Var, Atom]
"""What stands for each variable in a copy. Any other stands for itself."""
Integer = Atom | int
Body = Callable[..., Sequence[Atom] | None]

_FOLDS: dict[Op, Callable[[int, int], int]] = {
    p.add: operator.add,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.div: operator.floordiv,
    p.min_: min,
    p.max_: max,
}


def as_atom(value: Integer) -> Atom:
    return literal(value) if isinstance(value, int) else value


def fixed(value: Integer) -> int | None:
    """Its value, if that is known."""
    return value if isinstance(value, int) else int(value.val) if is_literal(value) else None


def renamed(atoms: Iterable[Atom], names: Names) -> list[Atom]:
    return [atom if is_literal(atom) else names.get(atom, atom) for atom in atoms]


class Code:
    def __init__(
        self,
        location: Location | None = None,
        defines: Mapping[Atom, Var] | None = None,
        relocates: bool = False,
    ) -> None:
        """`defines` gives variables that copies are to define, in place of new ones for these.

        If it `relocates`, copies have this location instead of their own.
        """
        self.eqns: list[JaxprEqn] = []
        self.location, self.defines, self._relocates = location, defines or {}, relocates

    def emit(
        self, op: Op, inputs: Iterable[Integer], avals: Iterable[Aval] = (), /, **params: object
    ) -> list[Var]:
        results = list(map(Var, avals))
        self.eqns.append(equation(op, list(map(as_atom, inputs)), results, params, self.location))
        return results

    # Scalars

    def apply(self, op: Op, first: Atom, /, *others: Integer, **params: object) -> Var:
        """An operation whose result has the type of its first operand."""
        return self.emit(op, [first, *others], [first.aval], **params)[0]

    def test(self, op: Op, /, *operands: Integer, **params: object) -> Var:
        return self.emit(op, operands, [scalar(BOOL)], **params)[0]

    def _integer(self, op: Op, a: Integer, b: Integer, **params: bool) -> Atom:
        if (left := fixed(a)) is not None and (right := fixed(b)) is not None:
            return literal(_FOLDS[op](left, right))
        return self.apply(op, as_atom(a), b, **params)

    def add(self, a: Integer, b: Integer) -> Atom:
        """Of integers that are known to fit, as for `sub` and `mul`."""
        return as_atom(a) if fixed(b) == 0 else self._integer(p.add, a, b, exact=True)

    def sub(self, a: Integer, b: Integer) -> Atom:
        return self._integer(p.sub, a, b, exact=True)

    def mul(self, a: Integer, b: Integer) -> Atom:
        return as_atom(a) if fixed(b) == 1 else self._integer(p.mul, a, b, exact=True)

    def div(self, a: Integer, b: Integer) -> Atom:
        """Of a number that is not negative by one that is positive."""
        return self._integer(p.div, a, b)

    def min(self, a: Integer, b: Integer) -> Atom:
        return self._integer(p.min_, a, b)

    def max(self, a: Integer, b: Integer) -> Atom:
        return self._integer(p.max_, a, b)

    def evaluate(self, form: Form, names: Mapping[Var, Atom] | None = None) -> Atom:
        """It wraps, as only the whole is known to fit."""
        total: Atom = literal(form.constant)
        for var, factor in form.terms.items():
            term = (names or {}).get(var, var)
            term = term if factor == 1 else self._integer(p.mul, term, factor)
            total = term if fixed(total) == 0 else self._integer(p.add, total, term)
        return total

    def sum(self, a: Atom, b: Atom) -> Atom:
        """Of any two numbers of one dtype."""
        if a.aval.dtype.kind != "c":
            return self.apply(p.add, a, b)
        half = [scalar(part_of(a.aval.dtype))]
        parts = [
            self.sum(*(self.emit(op, [z], half)[0] for z in (a, b))) for op in (p.real, p.imag)
        ]
        return self.emit(p.complex_, parts, [a.aval])[0]

    # Memory

    def allocate(self, dtype: np.dtype, *sizes: Integer) -> Var:
        return self.emit(p.alloc, sizes, [Handle.dense_of(dtype, list(map(fixed, sizes)))])[0]

    def size(self, handle: Atom, axis: int) -> Atom:
        if (static := handle.aval.shape[axis]) is not None:
            return literal(static)
        return self.emit(p.dim, [handle], [scalar(INT)], axis=axis)[0]

    def stride(self, handle: Atom, axis: int) -> Atom:
        if (static := handle_type(handle).strides[axis]) is not None:
            return literal(static)
        return self.emit(p.stride, [handle], [scalar(INT)], axis=axis)[0]

    def load(self, handle: Atom, *index: Integer) -> Var:
        return self.emit(p.load, [handle, *index], [scalar(handle.aval.dtype)])[0]

    def store(self, handle: Atom, value: Atom, *index: Integer) -> None:
        self.emit(p.store, [handle, value, *index])

    # Control

    @contextlib.contextmanager
    def _apart(self) -> Iterator[list[JaxprEqn]]:
        outer, self.eqns = self.eqns, []
        yield self.eqns
        self.eqns = outer

    def region(self, avals: Iterable[Aval], body: Body) -> Jaxpr:
        """What `body` writes for inputs of these types, and what it gives."""
        inputs = list(map(Var, avals))
        with self._apart() as eqns:
            outputs = body(*inputs) or ()
        return region(inputs, eqns, outputs)

    def loop(
        self, count: Integer, body: Body, starts: Sequence[Atom] = (), /, **params: object
    ) -> list[Var]:
        """`body(index, *state)` gives the next state, whose types are those of the starts."""
        avals = [start.aval for start in starts]
        inner = self.region([scalar(INT), *avals], body)
        return self.emit(p.for_, [count, *starts], avals, **{**params, "body": inner})

    def nest(self, counts: Sequence[Atom], body: Body, /, *outer: Atom, **params: object) -> None:
        """`body(*index)` for every index, in C order."""
        if not counts:
            body(*outer)
        else:
            self.loop(
                counts[0], lambda i: self.nest(counts[1:], body, *outer, i, **params), **params
            )

    def loop_like(
        self,
        like: JaxprEqn,
        count: Integer,
        body: Body,
        starts: Sequence[Atom] = (),
        **marks: object,
    ) -> list[Var]:
        """A loop with the state's types, the flags and the line of another."""
        avals = [var.aval for var in like.outvars]
        params = {**like.params, **marks, "body": self.region([scalar(INT), *avals], body)}
        with self.located(like):
            return self.emit(p.for_, [count, *starts], avals, **params)

    def in_blocks(
        self,
        like: JaxprEqn,
        size: Integer,
        body: Body,
        starts: Sequence[Atom] = (),
        **marks: object,
    ) -> list[Var]:
        """Cut a loop into `body(first, length, *state)` for blocks of up to `size` trips."""
        count = self.max(like.invars[0], 0)

        def block(number: Atom, *state: Atom) -> Sequence[Atom] | None:
            first = self.mul(number, size)
            return body(first, self.min(self.sub(count, first), size), *state)

        avals = [var.aval for var in like.outvars]
        inner = self.region([scalar(INT), *avals], block)
        whole = self.div(self.sub(self.add(self.min(count, 2**62), size), 1), size)
        return self.emit(p.for_, [whole, *starts], avals, body=inner, **marks)

    def branch(
        self,
        condition: Atom,
        then: Body,
        otherwise: Body,
        avals: Iterable[Aval] = (),
        **params: object,
    ) -> list[Var]:
        arms = {"then": self.region((), then), "otherwise": self.region((), otherwise)}
        return self.emit(p.if_, [condition], avals, **{**params, **arms})

    def name_results(self, results: Sequence[Var]) -> None:
        """Have the last equation define these variables, which later equations use."""
        last = self.eqns.pop()
        self.eqns.append(
            equation(last.primitive, last.invars, results, last.params, location_of(last))
        )

    # Copies

    @contextlib.contextmanager
    def located(self, like: JaxprEqn) -> Iterator[None]:
        outer, self.location = self.location, location_of(like)
        yield
        self.location = outer

    def copy(self, eqns: Iterable[JaxprEqn], names: Names) -> None:
        """Append these with new variables, which are added to `names`."""
        for eqn in eqns:
            inner = {name: self._copied(eqn.params[name], names) for name in region_names(eqn)}
            results = [self.defines.get(var) or Var(var.aval) for var in eqn.outvars]
            inputs, params = renamed(eqn.invars, names), {**eqn.params, **inner}
            location = self.location if self._relocates else location_of(eqn)
            self.eqns.append(equation(eqn.primitive, inputs, results, params, location))
            names.update(zip(eqn.outvars, results))

    def _copied(self, jaxpr: Jaxpr, names: Names) -> Jaxpr:
        avals = (var.aval for var in jaxpr.invars)
        return self.region(avals, lambda *inputs: self.run(jaxpr, inputs, names))

    def run(self, jaxpr: Jaxpr, inputs: Iterable[Atom], names: Names | None = None) -> list[Atom]:
        """Append a copy of a region for these inputs, and give its outputs."""
        names = {} if names is None else names
        names.update(zip(jaxpr.invars, inputs))
        self.copy(jaxpr.eqns, names)
        return renamed(jaxpr.outvars, names)
