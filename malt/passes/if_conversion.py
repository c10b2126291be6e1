"""Turns a short branch into a `select` when only its run-time checks would stop LLVM from doing so.

In `n // 2 if n % 2 == 0 else 3 * n + 1` the overflow check makes the second arm a real branch, and
the data decides it. With both arms computed, the only branch left is the one that is never taken.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.types import Atom, is_handle, is_literal, scalar
from malt.ir.walk import location_of, regions, with_regions

_MAX_EQUATIONS = 12
_CHEAP = (p.add, p.sub, p.mul, p.neg, p.not_, p.and_, p.or_, p.xor, p.overflows, p.max_, p.min_)


def convert_branches(jaxpr: Jaxpr) -> Jaxpr:
    eqns: list[JaxprEqn] = []
    for eqn in jaxpr.eqns:
        if eqn.primitive is p.if_ and _qualifies(eqn):
            eqns += _flattened(eqn)
        else:
            eqns.append(with_regions(eqn, convert_branches))
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _is_harmless(eqn: JaxprEqn) -> bool:
    """Whether it is quick, and defined for any operands."""
    if eqn.primitive is p.shift_right:
        return is_literal(eqn.invars[1])
    if eqn.primitive is p.exit_:
        return eqn.params["message"].label == "OverflowError"
    return eqn.primitive in _CHEAP


def _qualifies(branch: JaxprEqn) -> bool:
    inside = [eqn for arm in regions(branch) for eqn in arm.eqns]
    return (
        len(inside) <= _MAX_EQUATIONS
        and any(eqn.primitive is p.exit_ for eqn in inside)
        and all(map(_is_harmless, inside))
        and not any(map(is_handle, branch.outvars))
    )


def _flattened(branch: JaxprEqn) -> list[JaxprEqn]:
    (condition,), arms, opposite = branch.invars, regions(branch), Var(scalar(BOOL))
    eqns = [equation(p.not_, [condition], [opposite], {}, None)]
    for arm, is_taken in zip(arms, (condition, opposite)):
        for eqn in arm.eqns:
            if eqn.primitive is p.exit_:
                eqns += _exit_if_taken(eqn, is_taken)
                continue
            # The arm that is not taken may overflow, so its arithmetic must wrap.
            params = {key: value for key, value in eqn.params.items() if key != "exact"}
            eqns.append(equation(eqn.primitive, eqn.invars, eqn.outvars, params, location_of(eqn)))
    for result, *choices in zip(branch.outvars, *(arm.outvars for arm in arms)):
        eqns.append(equation(p.select, [condition, *choices], [result], {}, None))
    return eqns


def _exit_if_taken(check: JaxprEqn, is_taken: Atom) -> list[JaxprEqn]:
    """The rare condition comes first, so that the usual trip tests nothing else."""
    (overflows, *values), fits = check.invars, Var(scalar(BOOL))
    leave = equation(p.exit_, [is_taken, *values], [], check.params, location_of(check))
    arms = {"then": region([], [], []), "otherwise": region([], [leave], [])}
    return [
        equation(p.not_, [overflows], [fits], {}, None),
        equation(p.if_, [fits], [], {**arms, "likely": True}, None),
    ]
