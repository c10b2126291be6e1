"""Traces a function twice: for sizes and indices like those of the example call, and for any.

Most run-time decisions go the same way on every call: an index is in bounds, a slice needs no
clamping, two sizes are equal and nothing is broadcast. Where the example arguments show that, and
a linear condition on the arguments is enough to prove it, the first version assumes the condition.
One test on entry picks the version, and its loops are then as plain as those for fixed sizes.
Under `dynamic=True`, a version for the example's short axes may come before the two.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.linear import Form, Linear
from malt.ir.types import is_literal
from malt.ir.walk import equations
from malt.tracing.boundary.outside import Outside
from malt.tracing.control.branches import trace_path
from malt.tracing.core.context import current, state, trusted
from malt.tracing.core.scalar import Condition, Size, atom_of, maximum, minimum, python_value, same
from malt.tracing.core.work import Inlined, Shared
from malt.tracing.values.snapshot import Snapshot

_SHORT, _LARGE = 16, 1000
_MAX_FACTORS = 2**10
_LIMIT = 2**48
"""The first version also takes the arguments in its conditions to be no larger than this."""


@dataclass
class Speculation:
    is_on: bool = False
    """Whether the first version is being traced."""
    conditions: list[Form] = field(default_factory=list)
    pays: bool = False
    """Whether some condition speeds up an innermost loop, and so is worth a second version."""
    checked_blocks: list[Block] = field(default_factory=list)
    """The blocks from which a bounds check may have gone."""

    def note_loop(self, body: Jaxpr) -> None:
        if not self.is_on:
            return
        inside = list(equations(body))
        if not any(eqn.primitive.is_loop for eqn in inside):
            present = {id(eqn) for eqn in inside}
            self.pays |= any(
                id(eqn) in present for block in self.checked_blocks for eqn in block.eqns[:1]
            )
        self.checked_blocks.clear()


def _examples() -> dict[Var, int]:
    return state(Outside).parameters.examples


def example_of(value: Size) -> int | None:
    """What an integer is in the call that is being compiled, if that follows from its arguments."""
    form, examples = current().builder.facts.form(atom_of(value)), _examples()
    if not form.terms.keys() <= examples.keys():
        return None
    return form.constant + sum(examples[var] * factor for var, factor in form.terms.items())


def expect(larger: Size, smaller: Size, margin: int = 0) -> bool:
    """Assume `larger >= smaller + margin` in the first version, if the examples agree.

    Gives whether that relation may now rest on an assumption.
    """
    trace = current()
    if not state(Speculation).is_on or (isinstance(larger, int) and isinstance(smaller, int)):
        return False
    facts, conditions = trace.builder.facts, state(Speculation).conditions
    form = facts.form(atom_of(larger)) - facts.form(atom_of(smaller)) - margin
    if facts.holds(form):
        return bool(conditions)
    condition = facts.sufficient(form, _examples())
    if condition is None or sum(map(abs, condition.terms.values())) > _MAX_FACTORS:
        return False
    values = (condition.constant, *(_examples()[var] for var in condition.terms))
    if max(map(abs, values)) > _LIMIT:
        return False
    limits = [Linear.of(var) * sign + _LIMIT for var in condition.terms for sign in (1, -1)]
    for each in (*limits, condition):
        if facts.interval(each)[0] < 0 and each not in conditions:
            facts.assume_everywhere(each)
            conditions.append(each)
    return True


def expect_in_bounds(index: Size, size: Size) -> None:
    if expect(index, 0) | expect(size, index, margin=1):
        state(Speculation).checked_blocks.append(current().builder.block)


def expect_equal(a: Size, b: Size) -> None:
    trace = current()
    if not state(Speculation).is_on or (isinstance(a, int) and isinstance(b, int)):
        return
    facts = trace.builder.facts
    difference = facts.form(atom_of(a)) - facts.form(atom_of(b))
    if same(a, b) or all(facts.sufficient(d, _examples()) for d in (difference, -difference)):
        state(Speculation).pays |= expect(a, b) | expect(b, a)


def _short_axes() -> dict[Var, int]:
    """The open axes that look like channels or coordinates: short ones, in a call that is large."""
    trace = current()
    found: dict[Var, int] = {}
    elements = 0
    for array in state(Outside).parameters.arrays:
        atoms = [atom_of(size) for size in array.sizes]
        lengths = [atom.val if is_literal(atom) else _examples()[atom] for atom in atoms]
        elements += math.prod(lengths)
        found |= {a: n for a, n in zip(atoms, lengths) if not is_literal(a) and 0 < n <= _SHORT}
    return (
        found
        if trace.options.dynamic and elements >= _LARGE and not trace.options.standalone
        else {}
    )


def in_versions(body: Callable[[], None]) -> None:
    """Trace the body of the compiled function, which ends in an exit."""
    if lengths := _short_axes():
        _with_lengths(lengths, body)
    _in_two_versions(body)


def _with_lengths(lengths: dict[Var, int], body: Callable[[], None]) -> None:
    """Add a version in which some axes have their example lengths, so that their loops unroll."""
    trace = current()
    arrays = [(each, each.sizes, each.buffer_shape) for each in state(Outside).parameters.arrays]
    with trusted():
        holds = functools.reduce(operator.and_, (python_value(v) == n for v, n in lengths.items()))

    def fixed(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
        return tuple(
            n if isinstance(n, int) or is_literal(n.atom) else lengths.get(n.atom, n) for n in sizes
        )

    def version() -> None:
        trace.builder.assume(atom_of(holds))
        _in_two_versions(body, may_give_up=True)

    for array, sizes, buffer_shape in arrays:
        array.sizes, array.buffer_shape = fixed(sizes), fixed(buffer_shape)
    block = _traced_apart(body, version)
    for array, sizes, buffer_shape in arrays:
        array.sizes, array.buffer_shape = sizes, buffer_shape
    trace.builder.emit(p.if_, [atom_of(holds)], then=block.finish([]), otherwise=Block().finish([]))


def _traced_apart(body: Callable[[], None], version: Callable[[], object]) -> Block:
    trace = current()
    with Snapshot(body) as snapshot, trace.without(Shared), trace.without(Inlined):
        return trace_path(snapshot, version, is_conditional=False).block


def _in_two_versions(body: Callable[[], None], may_give_up: bool = False) -> None:
    """With `may_give_up`, calls that the first version does not take go on to what follows."""
    trace, builder = current(), current().builder
    if not _examples() or trace.options.is_bare:  # where flash counts for more
        return body()
    with trace.without(Speculation):
        speculation = state(Speculation)
        speculation.is_on = True
        first = _traced_apart(body, body)
    builder.facts.forget_everywhere()
    if speculation.conditions and not speculation.pays and not may_give_up:
        return body()
    holds: Condition = True
    with trusted():
        for condition in speculation.conditions:
            holds = _and_also(holds, condition)
    if holds is True:
        return builder.block.eqns.extend(first.eqns)
    arms = {"then": first.finish([]), "otherwise": Block().finish([])}
    builder.emit(p.if_, [atom_of(holds)], **arms, speculative=not may_give_up)
    if not may_give_up:
        body()


def _and_also(earlier: Condition, condition: Form) -> Condition:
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
