"""Moves large loops with independent trips into parts that several threads can run.

It takes the outermost such loop of each nest: an array operation, or one of the user's own. Each
trip computes just what it would alone, so results do not depend on the number of threads or on
timing. A part that allocates or raises is `separate`: it has a context of its own, and the error
of the earliest trip wins. Later trips may have run by then, so it writes only what an error hides.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.costs import cost_of
from malt.ir.dependence import Loop
from malt.ir.dtypes import FLOAT, INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.operations import Op
from malt.ir.placement import stack_buffers
from malt.ir.types import (
    Atom,
    Aval,
    Handle,
    as_var,
    handle_type,
    is_handle,
    is_literal,
    literal,
    scalar,
)
from malt.ir.walk import (
    FreeVariables,
    body_of,
    equations,
    handle_of,
    location_of,
    region_names,
    regions,
    trip_counts,
    with_regions,
    written_by,
)
from malt.runtime.native.layout import PART_OUTBOX

WORTHWHILE = 150_000
"""Operations, about 20 microseconds of them, from which a second thread pays."""
_UNKNOWN_TRIPS, _WHILE_TRIPS = 16, 100
_FEWEST_SEPARATE, _FEWEST_APART = 8, 8
_MOST_LOOPS = 100
"""With more, every independent loop becomes a part, as LLVM is quadratic in a function's length."""

_Work = tuple[float, list[Var]]
"""A number, times some sizes that are known only at run time."""


def _is_crowded(jaxpr: Jaxpr) -> bool:
    return _nests(jaxpr) > _MOST_LOOPS


def _nests(jaxpr: Jaxpr) -> int:
    return sum(max(sum(map(_nests, regions(e))), 1 if trip_counts(e) else 0) for e in jaxpr.eqns)


def parallelise(jaxpr: Jaxpr, arguments_overlap: bool, uses_threads: bool) -> Jaxpr:
    if not uses_threads and not _is_crowded(jaxpr):
        return jaxpr
    aliasing = Aliasing(jaxpr, arguments_overlap)
    return _Planner(jaxpr, aliasing, uses_threads).rewritten(jaxpr, set(), 0)


class _Planner:
    def __init__(self, jaxpr: Jaxpr, aliasing: Aliasing, uses_threads: bool) -> None:
        self._uses_threads, self._is_crowded = uses_threads, _is_crowded(jaxpr)
        self._aliasing, self._free = aliasing, FreeVariables()
        self._on_stack = stack_buffers(jaxpr)
        self._evened: dict[int, float] = {}
        self._definitions = {
            var: eqn
            for eqn in equations(jaxpr)
            for var in (body_of(eqn).invars[:1] if eqn.primitive is p.for_ else eqn.outvars)
        }

    def rewritten(self, jaxpr: Jaxpr, varying: set[Var], depth: int) -> Jaxpr:
        """`varying` holds what depends on the index of a loop around this region."""
        eqns: list[JaxprEqn] = []
        if depth:
            self._even_out(jaxpr)
        for eqn in jaxpr.eqns:
            counts = trip_counts(eqn)
            if not varying.isdisjoint(atom for atom in eqn.invars if not is_literal(atom)):
                varying.update(eqn.outvars)
            if counts and self._is_large(eqn, varying, depth) and self._is_independent(eqn):
                eqns += self._outlined(eqn)
            elif eqn.primitive is p.generate or not region_names(eqn):
                eqns.append(eqn)
            else:
                varying.update(body_of(eqn).invars[:1] if counts else ())
                deeper = depth + 1 if eqn.primitive.is_loop else depth
                eqns.append(with_regions(eqn, lambda inner: self.rewritten(inner, varying, deeper)))
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    def _even_out(self, jaxpr: Jaxpr) -> None:
        """Give the array operations of one size in a loop their mean work.

        Then all or none of them are threaded, and their arrays stay in the same cores' caches.
        """
        groups = defaultdict(list)
        for eqn in jaxpr.eqns:
            if eqn.primitive is p.generate or "elementwise" in eqn.params:
                factor, sizes = self._work(eqn, self._free.of(eqn))
                groups[round(math.log2(_elements(eqn))), len(sizes)].append((eqn, factor))
        for group in groups.values():
            mean = sum(factor for _, factor in group) / len(group)
            self._evened.update((id(eqn), mean) for eqn, _ in group)

    def _whole_work(self, eqn: JaxprEqn) -> _Work:
        factor, sizes = self._work(eqn, self._free.of(eqn))
        return self._evened.get(id(eqn), factor), sizes

    def _work(self, eqn: JaxprEqn, known: Container[Var]) -> _Work:
        """About how many operations it takes: a number, times some of the `known` sizes."""
        if not regions(eqn):
            return cost_of(eqn), []
        inner = [self._work(each, known) for arm in regions(eqn) for each in arm.eqns]
        sizes = max((each for _, each in inner), key=len, default=[])
        factor = 1.0 + sum(cost for cost, each in inner if len(each) == len(sizes))
        for count in trip_counts(eqn):
            trips, more = self._estimate(count, known) or (_UNKNOWN_TRIPS, [])
            factor, sizes = factor * trips, [*sizes, *more]
        return factor * (_WHILE_TRIPS if eqn.primitive is p.while_ else 1), sizes

    def _estimate(self, atom: Atom, known: Container[Var]) -> _Work | None:
        """The typical value of a trip count, in the same form."""
        if is_literal(atom):
            return int(atom.val), []
        if atom in known:
            return 1, [atom]
        eqn = self._definitions.get(atom)
        if eqn is None or eqn.primitive not in (p.for_, p.add, p.sub, p.max_, p.min_, p.div):
            return None
        first = self._estimate(eqn.invars[0], known)
        if eqn.primitive is p.for_:  # its index
            return first and (first[0] / 2, first[1])
        if eqn.primitive is p.div:
            if first is None or not is_literal(divisor := eqn.invars[1]):
                return None
            return first[0] / max(int(divisor.val), 1), first[1]
        second = self._estimate(eqn.invars[1], known)
        if eqn.primitive is p.min_:
            return second or first
        found = [each for each in (first, second) if each]
        return max(found, key=lambda each: (len(each[1]), each[0]), default=None)

    def _is_large(self, eqn: JaxprEqn, varying: set[Var], depth: int) -> bool:
        count = eqn.invars[0]
        factor, sizes = self._whole_work(eqn)
        if is_literal(count) and count.val < 2:
            return False
        if self._is_crowded and depth < 2 and _elements(eqn) * 16 ** len(sizes) >= _FEWEST_APART:
            return True
        if not sizes or eqn.params.get("outlined"):
            return factor >= WORTHWHILE or "outlined" in eqn.params
        # The size is tested at run time, at the cost of a call: too much for an innermost row.
        return len(sizes) > 1 or (depth < 2 and sizes[0] not in varying)

    def _is_separate(self, eqn: JaxprEqn) -> bool:
        return any(
            each.primitive in (p.exit_, p.stash, p.fetch, p.call)
            or (each.primitive.allocates and each.outvars[0] not in self._on_stack)
            or any(is_handle(atom) for arm in regions(each) for atom in arm.outvars)
            for each in equations(body_of(eqn))
        )

    def _is_independent(self, eqn: JaxprEqn) -> bool:
        inside = list(equations(body_of(eqn)))
        own = {e.outvars[0] for e in inside if e.primitive.allocates or e.primitive is p.undefined}
        own |= self._aliasing.made_by(inside)

        def is_shared(handle: Var) -> bool:
            return not own.issuperset(self._aliasing.origins([handle]))

        targets = {handle_of(each) for each in inside if each.primitive is p.store}
        targets = set(filter(is_shared, targets))
        for each in inside:
            op = each.primitive
            if op is p.call and not self._may_call(each, targets, is_shared):
                return False
            if op in (p.send, p.contract) or (
                op in (p.stash, p.fetch) and is_shared(handle_of(each))
            ):
                return False
            if op is p.stash and "owner" in each.params and is_shared(as_var(each.invars[1])):
                return False  # a thread borrows such a handle, without its owner
            if op is p.extern and not each.params.get("reentrant"):
                return False
            if op is p.extern and any(is_handle(a) and is_shared(a) for a in each.invars):
                return False
        if any(map(self._aliasing.may_overlap_itself, targets)):
            return False
        if self._is_separate(eqn) and not self._may_be_separate(eqn, inside, targets):
            return False
        if eqn.primitive is p.generate:
            return True
        if eqn.params.get("elementwise"):
            return not eqn.outvars
        copied = [handle_of(each) for each in inside if each.primitive is p.unshare]
        if any(self._aliasing.may_alias(a, b) for a in copied for b in targets):
            return False
        return Loop(eqn, self._aliasing, is_shared).is_independent

    def _may_call(
        self, call: JaxprEqn, targets: set[Var], is_shared: Callable[[Var], bool]
    ) -> bool:
        """Whether it writes only the trip's own arrays, and reads none that the loop writes."""
        callee, operands = call.params["callee"], filter(is_handle, call.invars)
        if not callee.is_reentrant or callee.has_tables or any(map(is_shared, written_by(call))):
            return False
        return not any(self._aliasing.may_alias(a, b) for a in operands for b in targets)

    def _may_be_separate(self, eqn: JaxprEqn, inside: list[JaxprEqn], targets: set[Var]) -> bool:
        exits = [each.invars[1:] for each in inside if each.primitive is p.exit_]
        if is_literal(eqn.invars[0]) and eqn.invars[0].val < _FEWEST_SEPARATE:
            return False
        if any(2 * len(values) > PART_OUTBOX or any(map(is_handle, values)) for values in exits):
            return False
        may_raise = exits or any(each.primitive is p.call for each in inside)
        return not may_raise or not any(self._aliasing.arguments_behind(list(targets)))

    def _outlined(self, eqn: JaxprEqn) -> list[JaxprEqn]:
        before: list[JaxprEqn] = []
        within: list[JaxprEqn] = []
        location, body = location_of(eqn), body_of(eqn)

        def add(
            eqns: list[JaxprEqn], op: Op, inputs: list[Atom], aval: Aval, **params: bool
        ) -> Var:
            eqns.append(equation(op, inputs, [result := Var(aval)], params, location))
            return result

        factor, sizes = self._whole_work(eqn)
        is_serial = not self._uses_threads or (not sizes and factor < WORTHWHILE)
        work: Atom = literal(factor, FLOAT)
        for size in sizes:
            work = add(
                before, p.mul, [work, add(before, p.convert, [size], scalar(FLOAT))], scalar(FLOAT)
            )
        start, stop, offset = (Var(scalar(INT)) for _ in range(3))
        length = add(within, p.sub, [stop, start], scalar(INT), exact=True)
        shift = equation(p.add, [start, offset], body.invars[:1], {"exact": True}, None)
        shifted = region([offset, *body.invars[1:]], [shift, *body.eqns], body.outvars)
        if eqn.primitive is p.for_:
            within.append(equation(p.for_, [length], [], {**eqn.params, "body": shifted}, location))
            written = {handle_of(each) for each in equations(body) if each.primitive is p.store}
        else:
            (array,), shape = eqn.outvars, [length, *eqn.invars[1:]]
            before.append(equation(p.alloc, eqn.invars, [array], {}, location))
            strides: list[Atom] = [literal(1)]
            for inner in reversed(shape[1:]):
                strides.insert(0, add(within, p.mul, [strides[0], inner], scalar(INT), exact=True))
            first = add(within, p.mul, [start, strides[0]], scalar(INT), exact=True)
            aval = Handle(
                array.aval.dtype, (None, *array.aval.shape[1:]), handle_type(array).strides
            )
            rows = add(within, p.view, [array, first, *shape, *strides], aval)
            within.append(equation(p.fill, [rows, *shape], [], {"body": shifted}, location))
            written = {array}
        part = region([start, stop], within, [])
        handles = [var for var in self._free.of_region(part) if is_handle(var)]
        disjoint = not any(
            a in written and a is not b and self._aliasing.may_alias(a, b)
            for a in handles
            for b in handles
        )
        params = {"disjoint": disjoint, "separate": self._is_separate(eqn), "serial": is_serial}
        launch = equation(p.parallel, [eqn.invars[0], work], [], {"body": part, **params}, location)
        return [*before, launch]


def _elements(eqn: JaxprEqn) -> int:
    """The product of the counts that are known, in the largest nest that an equation is."""
    inner = (_elements(each) for body in regions(eqn) for each in body.eqns)
    counts = (max(int(count.val), 1) for count in trip_counts(eqn) if is_literal(count))
    return math.prod(counts) * max(inner, default=1)
