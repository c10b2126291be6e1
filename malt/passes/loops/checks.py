"""Takes the checks of a loop's indices out of it, as for `x[start + j * stride]`.

An integer that is linear in the index lies between its values in the first trip and in the last.
So a check that passes in both passes in all. The loop gets a copy without those checks, and the
original runs if they might fail, so that it raises in the same trip as Python would.
"""

from __future__ import annotations

import functools

from malt.ir import primitives as p
from malt.ir.costs import is_costly
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.operations import Effect
from malt.ir.types import Atom, is_literal, literal
from malt.ir.walk import body_of, equations, location_of, rewritten_where_hot
from malt.ir.writing import Code, Names, fixed, renamed

_FEWEST_TRIPS, _LONGEST = 8, 150
_ARITHMETIC = (p.add, p.sub, p.mul)
_HARMLESS = (*_ARITHMETIC, p.lt, p.le, p.eq, p.ne, p.not_, p.and_, p.or_, p.overflows, p.convert)
"""What may be computed for any operands."""


def hoist_checks(jaxpr: Jaxpr) -> Jaxpr:
    def rewrite(eqn: JaxprEqn) -> list[JaxprEqn] | None:
        return _Checks(eqn).hoisted() if _is_tight(eqn) else None

    return rewritten_where_hot(jaxpr, rewrite)


def _is_tight(eqn: JaxprEqn) -> bool:
    """Whether it is an innermost loop whose checks could be a large part of its time."""
    if eqn.primitive is not p.for_ or (fixed(eqn.invars[0]) or _FEWEST_TRIPS) < _FEWEST_TRIPS:
        return False
    inside = list(equations(body_of(eqn)))
    allowed = (p.load, p.store, p.exit_, p.if_)
    return len(inside) <= _LONGEST and all(
        (each.primitive in allowed or each.primitive.effect is Effect.NONE) for each in inside
    )


class _Checks:
    def __init__(self, loop: JaxprEqn) -> None:
        self._loop, self._body = loop, body_of(loop)
        self._definitions = {var: eqn for eqn in self._body.eqns for var in eqn.outvars}
        self._steady: set[Var] = set()
        self._linear = {self._body.invars[0]}
        self._aliases: Names = {}
        """The results of the branches that are taken to go their likely way."""
        self._assumed: dict[int, bool] = {}
        """The checks and branches that can be settled beforehand, with their conditions' truth."""
        for eqn in self._body.eqns:
            self._classify(eqn)

    def _operands(self, eqn: JaxprEqn) -> list[Atom]:
        return renamed(eqn.invars, self._aliases)

    def _is_steady(self, atom: Atom) -> bool:
        if is_literal(atom) or atom in self._steady:
            return True
        return atom not in self._definitions and atom not in self._body.invars

    def _is_linear(self, atom: Atom) -> bool:
        return self._is_steady(atom) or atom in self._linear

    def _classify(self, eqn: JaxprEqn) -> None:
        op, operands = eqn.primitive, self._operands(eqn)
        if op is p.exit_ and not is_literal(operands[0]) and self._is_convex(operands[0], False):
            self._assumed[id(eqn)] = False
        elif op is p.if_ and eqn.params.get("likely") and not eqn.params["then"].eqns:
            if self._is_convex(operands[0], True):
                self._assumed[id(eqn)] = True
                outputs = renamed(eqn.params["then"].outvars, self._aliases)
                self._aliases.update(zip(eqn.outvars, outputs))
        elif op in _HARMLESS and all(map(self._is_steady, operands)):
            self._steady.update([] if eqn.params.get("fits") else eqn.outvars)
        elif op in _ARITHMETIC and self._are_linear(op is p.mul, operands):
            self._linear.update(eqn.outvars)

    def _are_linear(self, are_factors: bool, operands: list[Atom]) -> bool:
        if not all(each.aval.dtype == INT and self._is_linear(each) for each in operands):
            return False
        return not are_factors or any(map(self._is_steady, operands))

    def _is_convex(self, condition: Atom, truth: bool) -> bool:
        """Whether it has that truth in every trip, if it has in the first and the last."""
        if self._is_steady(condition):
            return True
        if (eqn := self._definitions.get(condition)) is None:  # type: ignore[arg-type]
            return False
        op, operands = eqn.primitive, self._operands(eqn)
        if op is p.not_:
            return self._is_convex(operands[0], not truth)
        if op is (p.and_ if truth else p.or_):
            return all(self._is_convex(each, truth) for each in operands)
        if op is p.overflows:
            return not truth and self._are_linear(eqn.params["op"] == "mul", operands)
        if op is p.lt and truth and self._is_steady(operands[1]) and self._signed(operands[0]):
            return True
        return op in (p.lt, p.le) and self._are_linear(False, operands)

    def _signed(self, atom: Atom) -> Atom | None:
        """The linear integer that this is the unsigned form of."""
        eqn = None if is_literal(atom) else self._definitions.get(atom)
        if eqn is None or eqn.primitive is not p.convert or atom.aval.dtype.name != "uint64":
            return None
        return self._operands(eqn)[0] if self._are_linear(False, self._operands(eqn)) else None

    def hoisted(self) -> list[JaxprEqn] | None:
        if not self._pays():
            return None
        loop, code = self._loop, Code(location_of(self._loop))
        needs: list[Atom] = []
        for index in literal(0), code.apply(p.sub, loop.invars[0], 1):
            names: Names = {self._body.invars[0]: index}
            for eqn in self._body.eqns:
                if (truth := self._assumed.get(id(eqn))) is not None:
                    found = self._computed(code, self._operands(eqn)[0], names, needs)
                    needs.append(found if truth else code.test(p.not_, found))

        def unchecked() -> list[Var]:
            return code.loop_like(
                loop, loop.invars[0], functools.partial(self._trip, code), loop.invars[1:]
            )

        def checked() -> list[Atom]:
            code.copy([loop], names := dict[Var, Atom]())
            return renamed(loop.outvars, names)

        passes = functools.reduce(functools.partial(code.test, p.and_), needs)
        avals = [var.aval for var in loop.outvars]
        code.branch(passes, unchecked, checked, avals, likely=True, remark="checks hoisted")
        code.name_results(loop.outvars)
        return code.eqns

    def _pays(self) -> bool:
        """LLVM itself takes out what is the same in every trip."""
        settled = [eqn for eqn in self._body.eqns if id(eqn) in self._assumed]
        moving = sum(not self._is_steady(self._operands(eqn)[0]) for eqn in settled)
        rest = region([], [e for e in self._body.eqns if id(e) not in self._assumed], [])
        left = sum(eqn.primitive is p.exit_ for eqn in equations(rest))
        return moving > 0 and (not left or (moving > left and not any(map(is_costly, rest.eqns))))

    def _computed(self, code: Code, atom: Atom, names: Names, needs: list[Atom]) -> Atom:
        """Its value in one trip. What makes it linear is added to `needs`."""
        if is_literal(atom) or atom in names or atom not in self._definitions:
            return renamed([atom], names)[0]
        eqn = self._definitions[atom]
        operands = [self._computed(code, each, names, needs) for each in self._operands(eqn)]
        if atom in self._linear:
            wraps = code.test(p.overflows, *operands, op=eqn.primitive.name)
            needs.append(code.test(p.not_, wraps))
        elif not self._is_steady(atom) and self._signed(atom):
            needs.append(code.test(p.le, 0, operands[0]))
        params = {name: value for name, value in eqn.params.items() if name != "exact"}
        (names[atom],) = code.emit(eqn.primitive, operands, [atom.aval], **params)
        return names[atom]

    def _trip(self, code: Code, *inputs: Atom) -> list[Atom]:
        names: Names = dict(zip(self._body.invars, inputs))
        for eqn in self._body.eqns:
            if id(eqn) not in self._assumed:
                code.copy([eqn], names)
            elif eqn.primitive is p.if_:
                names.update(zip(eqn.outvars, renamed(eqn.params["then"].outvars, names)))
        return renamed(self._body.outvars, names)
