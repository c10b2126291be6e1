"""Traces a function twice: for sizes and indices like those of the example call, and for any.

Most run-time decisions go the same way on every call: an index is in bounds, a slice needs no
clamping, two sizes are equal and nothing is broadcast. Where the example arguments show that, and
a linear condition on the arguments is enough to prove it, the first version assumes the condition.
One test on entry picks the version, and its loops are then as plain as those for fixed sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.jax_api import Var
from malt.ir.linear import Linear
from malt.tracing.branches import trace_path
from malt.tracing.context import current, trusted
from malt.tracing.scalar import Size, atom_of, maximum, minimum, python_value, same
from malt.tracing.snapshot import Snapshot

_LIMIT = 2**48
"""The first version also takes the arguments in its conditions to be no larger than this."""


@dataclass
class Speculation:
    conditions: list[Linear] = field(default_factory=list)
    pays: bool = False
    """Whether some condition speeds up a loop."""


def expect(larger: Size, smaller: Size, pays: bool = False, margin: int = 0) -> None:
    """Assume `larger >= smaller + margin` in the first version, if the examples agree."""
    trace = current()
    if trace.speculation is None or (isinstance(larger, int) and isinstance(smaller, int)):
        return
    facts = trace.builder.facts
    form = facts.form(atom_of(larger)) - facts.form(atom_of(smaller)) - margin
    if facts.holds(form):
        trace.speculation.pays |= pays and bool(form.terms and trace.speculation.conditions)
        return
    condition = facts.sufficient(form, trace.examples)
    if condition is None or sum(map(abs, condition.terms.values())) > 2**10:
        return
    if any(
        abs(value) > _LIMIT
        for value in (condition.constant, *(trace.examples[var] for var in condition.terms))
    ):
        return
    limits = [Linear.of(var) * sign + _LIMIT for var in condition.terms for sign in (1, -1)]
    for each in (*limits, condition):
        if facts.interval(each)[0] < 0 and each not in trace.speculation.conditions:
            facts.assume_everywhere(each)
            trace.speculation.conditions.append(each)
    trace.speculation.pays |= pays


def expect_equal(a: Size, b: Size) -> None:
    trace = current()
    if trace.speculation is not None and not (isinstance(a, int) and isinstance(b, int)):
        facts = trace.builder.facts
        difference = facts.form(atom_of(a)) - facts.form(atom_of(b))
        if same(a, b):
            trace.speculation.pays |= bool(trace.speculation.conditions)
        elif all(facts.sufficient(d, trace.examples) for d in (difference, -difference)):
            expect(a, b, pays=True)
            expect(b, a, pays=True)


def in_two_versions(body: Callable[[], Any]) -> None:
    """Trace the body of the compiled function, which ends in an exit."""
    trace, builder = current(), current().builder
    if not trace.examples:
        return body()
    trace.speculation = speculation = Speculation()
    with Snapshot(body) as snapshot:
        trace.depth -= 1  # this is no branch of the user's
        first = trace_path(snapshot, body).block
        trace.depth += 1
    trace.speculation = None
    builder.facts.forget_everywhere()
    if speculation.conditions and not speculation.pays:
        return body()
    with trusted():
        holds = functools.reduce(_and_also, speculation.conditions, True)
    if holds is True:
        return builder.root.eqns.extend(first.eqns)
    builder.emit(p.if_, [atom_of(holds)], then=first.finish([]), otherwise=Block().finish([]))
    body()


def _and_also(earlier: Any, condition: Linear) -> Any:
    (var, factor), *others = condition.terms.items()
    if not others and abs(factor) == 1:
        test = (
            python_value(var) >= -condition.constant
            if factor == 1
            else python_value(var) <= condition.constant
        )
    else:
        test = (
            sum(_clamped(var) * factor for var, factor in condition.terms.items())
            + condition.constant
            >= 0
        )
    return earlier & test


def _clamped(var: Var) -> Size:
    return minimum(maximum(python_value(var), -_LIMIT), _LIMIT)
