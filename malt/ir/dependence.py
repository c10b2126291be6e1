"""Which trips of a loop touch the same element, from the linear forms of their indices.

For `a[i, j] = a[i - 1, j]` the distance is 1 in `i` and 0 in `j`. So the trips of `j` are
independent, and the two loops may be swapped. When in doubt, a distance is unknown.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.linear import Form, VariableForms
from malt.ir.operations import Effect
from malt.ir.types import Atom, handle_type, is_handle, is_literal
from malt.ir.walk import body_of, equations, handle_of, has_answer, index_of, regions, written_by

_MOST_ACCESSES = 400
"""Pairs are compared, so a loop with more counts as dependent."""


@dataclass(frozen=True)
class Access:
    handle: Var
    index: tuple[Form, ...]
    is_write: bool


class Step(enum.Enum):
    """How an access moves from one trip of a loop to the next."""

    NONE = enum.auto()
    ADJACENT = enum.auto()
    FAR = enum.auto()


def following(eqns: Iterable[JaxprEqn], sources: Iterable[Var]) -> set[Var]:
    """These variables, and those in the equations that are computed from them."""
    found = set(sources)

    def visit(eqn: JaxprEqn) -> bool:
        follows = any(not is_literal(atom) and atom in found for atom in eqn.invars)
        for inner in regions(eqn):
            if follows or eqn.primitive.state:  # a state may come to follow them in a later trip
                found.update(inner.invars[0 if follows or eqn.primitive is p.while_ else 1 :])
            follows |= any([visit(each) for each in inner.eqns])  # noqa: C419
            follows |= any(not is_literal(atom) and atom in found for atom in inner.outvars)
        found.update(eqn.outvars if follows else ())
        return follows

    for eqn in eqns:
        visit(eqn)
    return found


def is_plain(eqn: JaxprEqn) -> bool:
    """Whether loads and stores tell all that it does, regions included."""
    if any(map(is_handle, eqn.outvars)):
        return False
    if eqn.primitive in (p.for_, p.if_, p.while_):
        return all(is_plain(each) for inner in regions(eqn) for each in inner.eqns)
    return eqn.primitive.effect is Effect.NONE or eqn.primitive in (p.load, p.store)


def may_exit(eqns: Sequence[JaxprEqn]) -> bool:
    """Whether what follows them may count on a check among them."""
    return any(eqn.primitive in (p.exit_, p.call) for eqn in equations(region([], eqns, [])))


def may_change(eqns: Sequence[JaxprEqn], handles: Sequence[Var], aliasing: Aliasing) -> bool:
    for eqn in equations(region([], eqns, [])):
        is_opaque = eqn.primitive is p.call and eqn.params["callee"].has_tables
        if is_opaque or has_answer(eqn) or eqn.params.get("indirect"):
            return True
        targets = [handle_of(eqn)] if eqn.primitive is p.unshare else written_by(eqn)
        if any(aliasing.may_alias(a, b) for a in targets for b in handles):
            return True
    return False


class Loop:
    """A `for`, with what its trips read and write."""

    def __init__(
        self, eqn: JaxprEqn, aliasing: Aliasing, is_shared: Callable[[Var], bool] = lambda _: True
    ) -> None:
        """Arrays that are not shared are each trip's own, and are left out."""
        self.eqn, self.aliasing, self._is_shared = eqn, aliasing, is_shared
        self.body: Jaxpr = body_of(eqn)
        self.index: Var = self.body.invars[0]
        self.count: Atom = eqn.invars[0]
        self.inside = list(equations(self.body))
        self._definitions = {var: each for each in self.inside for var in each.outvars}
        self._counts = {
            body_of(each).invars[0]: each.invars[0]
            for each in self.inside
            if each.primitive is p.for_
        }
        self.forms = VariableForms(self._definitions)
        inputs = (var for each in self.inside for inner in regions(each) for var in inner.invars)
        self.defined = {*self.body.invars, *self._definitions, *inputs}

    def access(self, eqn: JaxprEqn) -> Access:
        index = tuple(map(self.forms.form, index_of(eqn)))
        return Access(handle_of(eqn), index, eqn.primitive is p.store)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        found = (self.access(eqn) for eqn in self.inside if eqn.primitive in (p.load, p.store))
        return [each for each in dict.fromkeys(found) if self._is_shared(each.handle)]

    @functools.cached_property
    def moving(self) -> set[Var]:
        """What is computed from the index or the state."""
        return following(self.body.eqns, self.body.invars)

    def step(self, access: Access) -> Step:
        strides = handle_type(access.handle).strides
        moves = [
            (var, abs(factor), stride)
            for form, stride in zip(access.index, strides)
            for var, factor in form.terms.items()
            if var in self.moving
        ]
        return (
            Step.NONE if not moves else Step.ADJACENT if moves == [(self.index, 1, 1)] else Step.FAR
        )

    def writes_to(self, handle: Var) -> bool:
        return any(a.is_write and self.aliasing.may_alias(a.handle, handle) for a in self.accesses)

    def _conflicts(self) -> Iterator[tuple[Access, Access]]:
        for a, b in itertools.combinations_with_replacement(self.accesses, 2):
            if (a.is_write or b.is_write) and self.aliasing.may_alias(a.handle, b.handle):
                yield a, b

    def carriers(self) -> set[Var]:
        """The handles through which one trip may affect another."""
        if len(self.accesses) > _MOST_ACCESSES:
            return {each.handle for each in self.accesses if self.writes_to(each.handle)}
        pairs = (
            pair for pair in self._conflicts() if not _is_nil(self._distance(*pair, self.index))
        )
        return {each.handle for pair in pairs for each in pair}

    @functools.cached_property
    def is_independent(self) -> bool:
        """As far as its state, its loads and its stores go."""
        return not self.eqn.outvars and ("independent" in self.eqn.params or not self.carriers())

    def may_swap_with(self, inner: JaxprEqn) -> bool:
        """Whether no trip of the two needs one that is earlier in this and later in the inner."""
        if len(self.accesses) > _MOST_ACCESSES:
            return False
        for a, b in self._conflicts():
            here, there = (self._distance(a, b, i) for i in (self.index, body_of(inner).invars[0]))
            if not (_is_nil(here) or _is_nil(there) or (here and there and here * there > 0)):
                return False
        return True

    def _distance(self, a: Access, b: Access, index: Var) -> Fraction | None:
        """How many trips apart two accesses meet. A fraction means never, and None unknown."""
        is_comparable = a.handle is b.handle and a.handle not in self.defined
        if not is_comparable or self.aliasing.may_overlap_itself(a.handle):
            return None
        found = [self._along(first, second, index) for first, second in zip(a.index, b.index)]
        known = [each for each in found if each is not None]
        return next(filter(_is_nil, known), known[0] if known else None)

    def _along(self, a: Form, b: Form, index: Var) -> Fraction | None:
        """The same for one axis."""
        factor, gap = a.terms.get(index, 0), a - b
        if factor != b.terms.get(index, 0) or not self.defined.issuperset(gap.terms):
            return None
        least = most = gap.constant  # of the gap, without the index
        for form, sign in (a, 1), (b, -1):
            for var in (form.terms.keys() & self.defined) - {index}:
                if (trips := self._most(self._counts.get(var))) is None:
                    return None
                reach = sign * form.terms[var] * max(trips - 1, 0)
                least, most = least + min(reach, 0), most + max(reach, 0)
        if not factor:
            return _NEVER if least > 0 or most < 0 else None
        if least == most:
            return Fraction(least, factor)
        return Fraction(0) if max(-least, most) < abs(factor) else None

    def _most(self, count: Atom | None) -> int | None:
        """An upper bound."""
        if count is None or is_literal(count):
            return None if count is None else int(count.val)
        made = self._definitions.get(count)
        if made is None or made.primitive is not p.min_:
            return None
        return min((int(each.val) for each in made.invars if is_literal(each)), default=None)


_NEVER = Fraction(1, 2)


def _is_nil(distance: Fraction | None) -> bool:
    """Whether two different trips never meet."""
    return distance is not None and (distance == 0 or distance.denominator > 1)
