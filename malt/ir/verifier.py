"""Checks IR against the declarations of its operations.

It runs after tracing and after every pass when `MALT_VERIFY=1` is set, as it is in the tests.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Effect, Op
from malt.ir.type_rules import IllFormed, require
from malt.ir.types import Atom, is_handle, is_literal
from malt.ir.walk import equations, location_of, regions, written_by


def verify(jaxpr: Jaxpr, author: str, is_differentiated: bool = False) -> None:
    """Raise `IllFormed` for the first broken rule, and blame the stage or pass named `author`."""
    verifier = _Verifier(is_differentiated)
    try:
        verifier.region(jaxpr)
    except IllFormed as error:
        place = ""
        if verifier.open:
            eqn = verifier.open[-1]
            place = f"in `{eqn.primitive.name}` from {location_of(eqn) or 'no line'}, "
        raise IllFormed(f"`{author}` left ill-formed IR: {place}{error}") from None


class _Verifier:
    def __init__(self, is_differentiated: bool) -> None:
        self.open: list[JaxprEqn] = []
        """The equation that is being checked, after those around it."""
        self._is_differentiated = is_differentiated
        self._defined: set[Var] = set()
        self._visible: set[Var] = set()

    def region(self, jaxpr: Jaxpr) -> None:
        self._define(jaxpr.invars)
        for eqn in jaxpr.eqns:
            self.open.append(eqn)
            self._equation(eqn)
            self.open.pop()
        self._use(jaxpr.outvars, "an output")
        self._visible.difference_update(jaxpr.invars, *(eqn.outvars for eqn in jaxpr.eqns))

    def _define(self, variables: Sequence[Var]) -> None:
        for var in variables:
            require(isinstance(var, Var), "a literal is defined")
            require(var not in self._defined, "a variable is defined twice")
            self._defined.add(var)
            self._visible.add(var)

    def _use(self, atoms: Sequence[Atom], role: str) -> None:
        for atom in atoms:
            is_known = is_literal(atom) or atom in self._visible
            require(is_known, f"{role} is used before it is defined, or after its region has ended")

    def _equation(self, eqn: JaxprEqn) -> None:
        op = eqn.primitive
        require(isinstance(op, Op), "the operation is not malt's")
        require(op.is_lowered or self._is_differentiated, "it has outlived differentiation")
        self._use(eqn.invars, "an operand")
        _check_parameters(eqn)
        op.rule(eqn)
        for inner in regions(eqn):
            self.region(inner)
        if op is p.derived:
            _Verifier(is_differentiated=True).region(eqn.params["body"])
        if op in (p.function, p.contract):
            _Verifier(is_differentiated=False).region(eqn.params["body"])
        if op is p.generate or op is p.fill:
            _check_purity(eqn.params["body"])
        self._define(eqn.outvars)


def _check_parameters(eqn: JaxprEqn) -> None:
    op = eqn.primitive
    for name in op.regions:
        require(isinstance(eqn.params.get(name), Jaxpr), f"the region `{name}` is missing")
    for name, declared in op.parameters.items():
        require(name in eqn.params or not declared.is_required, f"`{name}` is missing")
    for name, value in eqn.params.items():
        if name not in op.regions:
            require(name in op.parameters, f"`{name}` is not one of its parameters")
            kind = op.parameters[name].kind
            require(isinstance(value, kind), f"`{name}` is not a `{kind.__name__}`")
    for position in eqn.params.get("writes", ()):
        is_there = 0 <= position < len(eqn.invars) and is_handle(eqn.invars[position])
        require(is_there, f"it writes through operand {position}, which is not a handle")


def _check_purity(body: Jaxpr) -> None:
    """Fusion moves, repeats and drops such a body, so it may write only arrays that it makes."""
    own = {var for eqn in equations(body) for var in eqn.outvars}
    for eqn in equations(body):
        if eqn.primitive.effect is Effect.WRITE and eqn.primitive is not p.derived:
            targets = written_by(eqn)
            is_private = targets and own.issuperset(targets)
            require(is_private, f"the `{eqn.primitive.name}` in its body is a side effect")
