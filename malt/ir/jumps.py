"""Turns jumps out of a region into branches and guarded loops, which need no rules of their own.

A jump is an `exit` whose message is a `Jump`. It carries values to the end of its region, in
channels. Afterwards each branch and loop around a jump also gives the jump's number, or 0, and the
channels; what follows runs only if that number is 0:

    if c: jump 1 (x)            number, value = if c: (1, x)
    rest                  -->                   else: rest; (2, y)
    jump 2 (y)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Op
from malt.ir.types import Atom, Aval, Handle, literal, scalar
from malt.ir.walk import body_of, equations, location_of, regions
from malt.limits import MOST_DEPTH, too_deep

_Code = tuple[list[JaxprEqn], list[Atom]]
"""Equations, and what they give: a jump's number, the channels, and then a region's own outputs."""


class Jump:
    """The message of an `exit` that leaves only a region. Its condition is true."""

    label = "jump"

    def __init__(self, target: object) -> None:
        self.target = target


def jumps_in(eqns: Sequence[JaxprEqn], target: object) -> list[Jump]:
    """Those to this target, in order, and also inside calls that have a derivative rule."""
    found = []
    for eqn in equations(region([], eqns, [])):
        message = eqn.params.get("message")
        if isinstance(message, Jump) and message.target is target:
            found.append(message)
        elif eqn.primitive is p.derived:
            found += jumps_in(body_of(eqn).eqns, target)
    return found


def without_jumps(
    eqns: Sequence[JaxprEqn],
    routes: Mapping[Jump, tuple[int, Sequence[int]]],
    channels: Sequence[Aval],
) -> _Code:
    """`routes` gives each jump a number above 0, and a channel for each of its values."""
    return _Rewriting(routes, channels).block(list(eqns), [], 0)


class _Rewriting:
    def __init__(
        self, routes: Mapping[Jump, tuple[int, Sequence[int]]], channels: Sequence[Aval]
    ) -> None:
        self._routes, self._channels = routes, list(channels)
        self._target = next(iter(routes)).target

    def block(self, eqns: list[JaxprEqn], outputs: Sequence[Atom], depth: int) -> _Code:
        first = next((n for n, eqn in enumerate(eqns) if jumps_in([eqn], self._target)), None)
        if first is None:
            return self._giving(eqns, literal(0), [*self._channels, *outputs])
        before, eqn, rest = eqns[:first], eqns[first], eqns[first + 1 :]
        if depth > MOST_DEPTH:
            raise too_deep(location_of(eqn))
        unset = [atom.aval for atom in outputs]
        if eqn.primitive is p.exit_:
            number, places = self._routes[eqn.params["message"]]
            carried = dict(zip(places, eqn.invars[1:]))
            values = [carried.get(n, aval) for n, aval in enumerate(self._channels)]
            return self._giving(before, literal(number), [*values, *unset])
        if eqn.primitive is p.if_ and not eqn.outvars and self._ends_in_jump(regions(eqn)[0]):
            then, otherwise = regions(eqn)
            jumping, given = self.block(then.eqns, [], depth + 1)
            leaving = self._giving(jumping, given[0], [*given[1:], *unset])
            going_on = self.block([*otherwise.eqns, *rest], outputs, depth + 1)
            return self._choice(before, eqn.invars[0], leaving, going_on, outputs)
        inner, (number_given, *channels) = self._giving_jumps(eqn, depth + 1)
        jumped = _add(inner, p.ne, scalar(BOOL), number_given, literal(0))
        passing_on = self._giving([], number_given, [*channels, *unset])
        going_on = self.block(rest, outputs, depth + 1)
        return self._choice([*before, *inner], jumped, passing_on, going_on, outputs)

    def _ends_in_jump(self, arm: Jaxpr) -> bool:
        return any(eqn.params.get("message") in self._routes for eqn in arm.eqns[-1:])

    def _giving(self, eqns: list[JaxprEqn], number: Atom, values: Sequence[Atom | Aval]) -> _Code:
        """A type in place of a value stands for one that will not be used."""
        eqns = list(eqns)
        atoms = [each if isinstance(each, Atom) else _unused(eqns, each) for each in values]
        return eqns, [number, *atoms]

    def _new_results(self) -> list[Var]:
        return [Var(aval) for aval in (scalar(INT), *self._channels)]

    def _choice(
        self, before: list[JaxprEqn], test: Atom, yes: _Code, no: _Code, outputs: Sequence[Atom]
    ) -> _Code:
        results = [*self._new_results(), *(Var(atom.aval) for atom in outputs)]
        arms = {"then": region([], *yes), "otherwise": region([], *no)}
        return [*before, equation(p.if_, [test], results, arms, None)], list(results)

    def _giving_jumps(self, eqn: JaxprEqn, depth: int) -> _Code:
        """A branch or a loop that defines what it did, and also the number and the channels."""
        op, results = eqn.primitive, self._new_results()
        if op is p.if_:
            arms = {
                name: region([], *self.block(arm.eqns, arm.outvars, depth))
                for name, arm in zip(op.regions, regions(eqn))
            }
            outvars = [*results, *eqn.outvars]
            return [equation(op, eqn.invars, outvars, arms, location_of(eqn))], list(results)
        if op not in (p.for_, p.while_):
            raise CompileError(
                "an error in this array operation cannot be caught",
                "test for the condition with `if`, before the operation",
                location_of(eqn),
            )
        return self._loop(eqn, results, depth), list(results)

    def _loop(self, loop: JaxprEqn, results: list[Var], depth: int) -> list[JaxprEqn]:
        """It carries the number and the channels last, and stops when the number is not 0."""
        old, is_counted = body_of(loop), loop.primitive is p.for_
        inputs, outputs = list(old.invars), list(old.outvars)
        operands, outvars = list(loop.invars), list(loop.outvars)
        if is_counted and not loop.params.get("guarded"):
            inputs.insert(1, Var(scalar(BOOL)))
            outputs.insert(0, literal(True, BOOL))
            operands.insert(1, literal(True, BOOL))
            outvars.insert(0, Var(scalar(BOOL)))
        eqns, given = self.block(old.eqns, outputs, depth)
        jump, (go_on, *state) = given[: len(results)], given[len(results) :]
        stays = _add(eqns, p.eq, scalar(BOOL), jump[0], literal(0))
        go_on = _add(eqns, p.and_, scalar(BOOL), go_on, stays)
        body = region([*inputs, *self._new_results()], eqns, [go_on, *state, *jump])
        params = {"body": body, "guarded": True} if is_counted else {"body": body}
        before, start = self._giving([], literal(0), self._channels)
        operands, outvars = [*operands, *start], [*outvars, *results]
        return [*before, equation(loop.primitive, operands, outvars, params, location_of(loop))]


def _add(eqns: list[JaxprEqn], op: Op, aval: Aval, *operands: Atom) -> Var:
    eqns.append(equation(op, operands, [result := Var(aval)], {}, None))
    return result


def _unused(eqns: list[JaxprEqn], aval: Aval) -> Atom:
    return _add(eqns, p.undefined, aval) if isinstance(aval, Handle) else literal(0, aval.dtype)
