"""Keeps the next trip of a loop from waiting for the test that might have ended it.

After `if n % d == 0: break` and `d += 1`, the new `d` is a choice between two values, which LLVM
makes by arithmetic on the condition; each trip then waits for the last one's division. So the value
that leaves the loop is carried apart, and the one that goes round is undefined where the loop ends.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import Atom, is_handle, is_literal
from malt.ir.walk import location_of, region_names, regions, state_of, with_regions, with_state

_Truths = dict[Var, bool]


def separate_exits(jaxpr: Jaxpr) -> Jaxpr:
    eqns = [with_regions(eqn, separate_exits) for eqn in jaxpr.eqns]
    eqns = [
        _Loop(eqn).rewritten() if eqn.primitive is p.while_ or eqn.params.get("guarded") else eqn
        for eqn in eqns
    ]
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _assume(truths: _Truths, atom: Atom, truth: bool) -> bool:
    """Whether that is consistent with what is known."""
    return (bool(atom.val) if is_literal(atom) else truths.setdefault(atom, truth)) == truth


class _Loop:
    def __init__(self, loop: JaxprEqn) -> None:
        self._loop = loop
        self._last_arms: set[tuple[int, bool]] = set()
        """The arms, by their branch and its condition, after which the loop is sure to end."""
        self._staying: dict[Var, Var] = {}
        """For a variable, one that is the same whenever the loop goes on."""

    def rewritten(self) -> JaxprEqn:
        loop, body, truths = self._loop, self._loop.params["body"], _Truths()
        if not _assume(truths, body.outvars[0], True) or not self._may_go_on(body, truths):
            return loop
        if not self._last_arms:
            return loop
        eqns, state = self._with_staying(body), state_of(loop)
        first = 1 if loop.params.get("guarded") else 0  # the guard itself stays as it is
        leaving = []
        for number, carried in enumerate(state[first:], first):
            if (staying := self._stays(carried.update)) is not carried.update:
                aval = carried.result.aval
                state[number] = carried._replace(update=staying, result=Var(aval))
                leaving.append(carried._replace(parameter=Var(aval)))
        return with_state(loop, state + leaving, eqns)

    def _may_go_on(self, jaxpr: Jaxpr, truths: _Truths) -> bool:
        """Work back from what must hold at the end of a region, and add to it."""
        for eqn in reversed(jaxpr.eqns):
            op, truth = eqn.primitive, truths.get(eqn.outvars[0]) if eqn.outvars else None
            if op is p.if_:
                possible = [
                    found for taken in (True, False) if (found := self._arm(eqn, taken, truths))
                ]
                if not possible:
                    return False
                truths.update(possible[0] if len(possible) == 1 else {})
            elif truth is not None and op in (p.not_, p.and_ if truth else p.or_):
                if not all(_assume(truths, atom, truth != (op is p.not_)) for atom in eqn.invars):
                    return False
        return True

    def _arm(self, branch: JaxprEqn, taken: bool, outer: _Truths) -> _Truths | None:
        """What holds if the loop goes on after this arm, or None if it cannot."""
        arm, truths = branch.params["then" if taken else "otherwise"], dict(outer)
        needs = [
            (atom, outer[var]) for atom, var in zip(arm.outvars, branch.outvars) if var in outer
        ]
        needs.append((branch.invars[0], taken))
        if all(_assume(truths, *need) for need in needs) and self._may_go_on(arm, truths):
            return truths
        self._last_arms.add((id(branch), taken))
        return None

    def _stays(self, atom: Atom) -> Atom:
        return atom if is_literal(atom) else self._staying.get(atom, atom)

    def _with_staying(self, jaxpr: Jaxpr) -> list[JaxprEqn]:
        return [self._branch(eqn) if eqn.primitive is p.if_ else eqn for eqn in jaxpr.eqns]

    def _branch(self, branch: JaxprEqn) -> JaxprEqn:
        arms = regions(branch)
        is_last = [(id(branch), taken) in self._last_arms for taken in (True, False)]
        bodies = [
            list(arm.eqns) if last else self._with_staying(arm) for arm, last in zip(arms, is_last)
        ]
        outputs, results = [list(arm.outvars) for arm in arms], list(branch.outvars)
        for result, *choices in zip(branch.outvars, *(arm.outvars for arm in arms)):
            if is_handle(result) or not (
                any(is_last) or any(self._stays(c) is not c for c in choices)
            ):
                continue
            results.append(self._staying.setdefault(result, Var(result.aval)))
            for body, output, choice, last in zip(bodies, outputs, choices, is_last):
                if last:
                    output.append(unused := Var(result.aval))
                    body.append(equation(p.undefined, [], [unused], {}, None))
                else:
                    output.append(self._stays(choice))
        rewritten = dict(zip(region_names(branch), map(region, ([], []), bodies, outputs)))
        return equation(
            p.if_, branch.invars, results, branch.params | rewritten, location_of(branch)
        )
