"""The builder's algebra: folding, identities, and facts about integer results and conditions.

Floating-point arithmetic is left exactly as it was written.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.facts import INT_MAX, INT_MIN
from malt.ir.jax_api import Var
from malt.ir.linear import Form, combine
from malt.ir.operations import Op
from malt.ir.types import Atom, as_var, identity, is_literal, literal, scalar

if TYPE_CHECKING:
    from malt.ir.builder import Builder

_FOLDS: dict[Op, Callable[..., object]] = {
    p.add: np.add,
    p.sub: np.subtract,
    p.mul: np.multiply,
    p.neg: np.negative,
    p.max_: np.maximum,
    p.min_: np.minimum,
    p.and_: operator.and_,
    p.or_: operator.or_,
    p.xor: operator.xor,
    p.not_: operator.invert,
    p.lt: operator.lt,
    p.le: operator.le,
    p.eq: operator.eq,
    p.ne: operator.ne,
    p.real: np.real,
    p.imag: np.imag,
}
ARITHMETIC = (p.add, p.sub, p.mul)
_COMPARISONS = (p.lt, p.le, p.eq, p.ne)


def simplified(
    builder: Builder, op: Op, dtype: np.dtype, inputs: Sequence[Atom], params: Mapping[str, object]
) -> Atom | None:
    """Something simpler than a new equation, if there is anything."""
    first = inputs[0]
    values = [atom.val for atom in inputs if is_literal(atom)]
    if op in _FOLDS and len(values) == len(inputs):
        with np.errstate(all="ignore"):
            return literal(_FOLDS[op](*values), dtype)
    if op is p.convert:
        return _conversion(first, dtype)
    if op is p.select:
        return _selection(builder, *inputs)
    if op is p.real or op is p.imag:
        made = builder.definitions.get(as_var(first))
        if made is None or made.primitive is not p.complex_:
            return None
        return made.invars[0 if op is p.real else 1]
    if dtype == BOOL and op in (p.and_, p.or_, p.not_):
        return _logic(builder, op, inputs)
    if getattr(first.aval, "dtype", None) != INT or len(inputs) != 2:
        return None
    if op in ARITHMETIC:
        return _arithmetic(builder, op, inputs, bool(params.get("exact")))
    difference = builder.facts.form(inputs[1]) - builder.facts.form(first)
    if op in _COMPARISONS:
        return _comparison(builder, op, difference)
    if op is p.max_ or op is p.min_:
        if builder.facts.holds(difference):
            return inputs[1] if op is p.max_ else first
        if builder.facts.holds(-difference):
            return first if op is p.max_ else inputs[1]
        return None
    if op is p.div and is_literal(inputs[1]) and inputs[1].val == 1:
        return first
    return None


def exact_form(builder: Builder, op: Op, left: Atom, right: Atom) -> Form | None:
    """The mathematical value of a sum, difference or product, if that is linear."""
    return combine(op, builder.facts.form(left), builder.facts.form(right))


def cannot_overflow(builder: Builder, op: Op, left: Atom, right: Atom) -> bool:
    if (form := exact_form(builder, op, left, right)) is not None:
        return builder.facts.fits(form)
    low, high = _product_range(builder, left, right)
    return INT_MIN <= low and high <= INT_MAX


def _product_range(builder: Builder, *factors: Atom) -> tuple[int, int]:
    a, b = (builder.facts.interval(builder.facts.form(factor)) for factor in factors)
    products = [x * y for x in a for y in b]
    return min(products), max(products)


def _arithmetic(builder: Builder, op: Op, inputs: Sequence[Atom], exact: bool) -> Atom | None:
    if not exact and not cannot_overflow(builder, op, *inputs):
        return None
    form = exact_form(builder, op, *inputs)
    if form is None:
        result = builder.shared(op, scalar(INT), inputs, {"exact": True})
        builder.facts.limit(result, *_product_range(builder, *inputs))
        return result
    if not form.terms and INT_MIN <= form.constant <= INT_MAX:
        return literal(form.constant)
    if form.constant == 0 and list(form.terms.values()) == [1]:
        return next(iter(form.terms))
    if (earlier := builder.recall(form)) is not None:
        return earlier
    (result,) = builder.emit(op, inputs, [scalar(INT)], exact=True)
    builder.facts.define(result, form)
    builder.remember(form, result)
    return result


def _comparison(builder: Builder, op: Op, difference: Form) -> Atom | None:
    holds = builder.facts.holds
    if op is p.lt or op is p.le:
        margin = difference - 1 if op is p.lt else difference
        truth = True if holds(margin) else False if holds(-margin - 1) else None
    elif holds(difference - 1) or holds(-difference - 1):
        truth = op is p.ne
    else:
        truth = op is p.eq if holds(difference) and holds(-difference) else None
    return None if truth is None else literal(truth, BOOL)


def _logic(builder: Builder, op: Op, inputs: Sequence[Atom]) -> Atom | None:
    if op is p.not_:
        made = builder.definitions.get(as_var(inputs[0]))
        return made.invars[0] if made and made.primitive is p.not_ else None
    for known, other in (inputs, inputs[::-1]):
        if is_literal(known):
            return other if bool(known.val) == (op is p.and_) else known
    return inputs[0] if inputs[0] is inputs[1] else None


def _selection(builder: Builder, condition: Atom, yes: Atom, no: Atom) -> Atom | None:
    condition = builder.decided(condition)
    if is_literal(condition):
        return yes if condition.val else no
    return yes if identity(yes) == identity(no) else None


def _conversion(atom: Atom, dtype: np.dtype) -> Atom | None:
    source = atom.aval.dtype
    if source == dtype:
        return atom
    if is_literal(atom) and not (source.kind == "f" and dtype.kind in "iu"):
        with np.errstate(all="ignore"):
            return literal(atom.val.astype(dtype), dtype)
    return None


def learn_result(builder: Builder, op: Op, result: Var, inputs: Sequence[Atom]) -> None:
    """Record the range of a new int64 variable."""
    facts = builder.facts
    if op is p.view or result.aval.dtype != INT:
        return
    if op is p.convert:
        source = inputs[0].aval.dtype
        if source.kind in "iu" and source.itemsize < 8:
            facts.limit(result, int(np.iinfo(source).min), int(np.iinfo(source).max))
        elif source.kind == "b":
            facts.limit(result, 0, 1)
    elif op is p.select:
        facts.one_of(result, [facts.form(atom) for atom in inputs[1:]])
    elif op is p.max_ or op is p.min_:
        forms = [facts.form(atom) for atom in inputs]
        facts.one_of(result, forms)
        lows, highs = zip(*map(facts.interval, forms))
        pick = max if op is p.max_ else min
        facts.limit(result, pick(lows), pick(highs))
        for form in forms:
            facts.assume((facts.form(result) - form) * (1 if op is p.max_ else -1))
    elif op in (p.div, p.rem, p.shift_right, p.and_):
        _learn_quotient(builder, op, result, *(facts.form(atom) for atom in inputs))


def _learn_quotient(builder: Builder, op: Op, result: Var, a: Form, b: Form) -> None:
    """Operations that leave a number between 0 and one of their operands."""
    facts, ceilings = builder.facts, []
    if not b.terms and op is p.shift_right and 0 < b.constant < 63:
        facts.quotient(result, a, 1 << b.constant)
    elif not b.terms and op is p.div and b.constant > 1 and facts.holds(a):
        facts.quotient(result, a, b.constant)
    if op is p.and_:
        ceilings = [form for form in (a, b) if facts.holds(form)]
    elif facts.holds(a) and (op is p.shift_right or facts.holds(b)):
        ceilings = [a, b - 1] if op is p.rem else [a]
    if ceilings:
        high = min(facts.interval(form)[1] for form in ceilings)
        facts.limit(
            result,
            0,
            high // b.constant if op is p.div and b.constant > 0 and not b.terms else high,
        )
        for form in ceilings:
            facts.assume(form - facts.form(result))


def learn_condition(builder: Builder, condition: Var, truth: bool) -> None:
    """Record what follows from a condition's being true, or false."""
    made, facts = builder.definitions.get(condition), builder.facts
    if made is None:
        return
    op = made.primitive
    if op is p.not_:
        builder.assume(made.invars[0], not truth)
    elif op is (p.and_ if truth else p.or_):
        for part in made.invars:
            builder.assume(part, truth)
    elif op in _COMPARISONS and made.invars[0].aval.dtype == INT:
        difference = facts.form(made.invars[1]) - facts.form(made.invars[0])
        if op is p.lt or op is p.le:
            margin = difference - 1 if op is p.lt else difference
            facts.assume(margin if truth else -margin - 1)
            return
        for side in (difference, -difference):
            if truth == (op is p.eq):
                facts.assume(side)
            elif facts.holds(side):
                facts.assume(side - 1)
