"""What is known about integers at a point of the program.

This is what removes bounds checks, overflow checks and the wrapping of negative indices, and
what shows that `x[2:]` and `x[:-2]` are equally long. All forms stand for exact integers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from malt.ir.jax_api import Var
from malt.ir.linear import Form, Forms, Linear
from malt.ir.types import Atom

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
MAX_SIZE = 2**56
"""No axis is longer: the caller checks arguments, and allocation checks new arrays."""

_DEEPEST_CASES = 12
"""A longer chain of choices is only a range, or each proof would walk all of it."""
_SEARCH_STEPS = 60


class Facts(Forms[Var]):
    def __init__(self) -> None:
        super().__init__({})  # the builder defines each form as it emits the arithmetic
        self._age: dict[Var, int] = {}
        self._range: dict[Var, tuple[int, int]] = {}
        self._cases: dict[Var, list[Form]] = {}
        self._depths: dict[Var, int] = {}
        self._quotients: dict[Var, tuple[Form, int]] = {}
        self._bounds: dict[tuple[Var, bool], list[Form]] = {}
        self._assumed: list[list[Form]] = []
        self._everywhere: dict[tuple[Var, bool], list[Form]] = {}
        self._steps = 0

    def term(self, var: Var) -> Var:
        self._age[var] = len(self._age)
        if var not in self._range:
            limits = np.iinfo(var.aval.dtype)
            self._range[var] = (int(limits.min), int(limits.max))
        return var

    def limit(self, var: Var, low: int, high: int) -> None:
        """Record the range of a new variable."""
        self._range[var] = (max(low, INT_MIN), min(high, INT_MAX))
        self.form(var)

    def one_of(self, var: Var, cases: list[Form]) -> None:
        """Record that a new variable always equals one of these."""
        ranges = [self.interval(case) for case in cases]
        self.limit(var, min(low for low, _ in ranges), max(high for _, high in ranges))
        depth = 1 + max((self._depths.get(x, 0) for case in cases for x in case.terms), default=0)
        self._depths[var] = depth
        if depth <= _DEEPEST_CASES:
            self._cases[var] = cases

    def quotient(self, var: Var, dividend: Form, divisor: int) -> None:
        """Record that a new variable is `dividend // divisor`, for a positive divisor."""
        self._quotients[var] = (dividend, divisor)

    def _extreme(self, var: Var, is_lowest: bool) -> Form:
        low, high = self._range[var]
        return Linear(low if is_lowest else high)

    def _undivided(self, form: Form, var: Var) -> list[Form]:
        """A form that is no larger, and has `n` for `2 * (n // 2)`, if the variable is such."""
        dividend, divisor = self._quotients.get(var, (None, 1))
        times, rest = divmod(factor := form.terms[var], divisor)
        if dividend is None or rest:
            return []
        most_lost = divisor - 1 if factor > 0 else 0
        return [form.replace(var, Linear()) + (dividend - most_lost) * times]

    def assume(self, form: Form) -> None:
        """Take `form >= 0` as true until the enclosing `forget`."""
        if not form.terms:
            return
        var = max(form.terms, key=self._age.__getitem__)
        factor = form.terms[var]
        if abs(factor) != 1:
            return
        bounds = self._bounds.setdefault((var, factor > 0), [])
        bounds.append((form - Linear.of(var) * factor) * -factor)
        self._assumed.append(bounds)
        # With `max(n - 2, 0) >= 1`, say, only one case is left, and it meets the bound too.
        cases = self._cases.get(var, ())
        left = [case for case in cases if not self.holds(-form.replace(var, case) - 1)]
        if len(left) == 1:
            for difference in (left[0] - Linear.of(var), Linear.of(var) - left[0]):
                bounds = self._bounds.setdefault((var, difference.terms[var] > 0), [])
                bounds.append(left[0])
                self._assumed.append(bounds)
            self.assume(form.replace(var, left[0]))

    def assume_everywhere(self, form: Form) -> None:
        """Take `form >= 0` as true in every block, until `forget_everywhere`."""
        var = max(form.terms, key=self._age.__getitem__)
        if abs(factor := form.terms[var]) == 1:
            bound = (form - Linear.of(var) * factor) * -factor
            self._everywhere.setdefault((var, factor > 0), []).append(bound)

    def forget_everywhere(self) -> None:
        self._everywhere.clear()

    def sufficient(self, form: Form, examples: Mapping[Var, int]) -> Form | None:
        """A form in the example variables that is not negative for them, and then nor is `form`."""
        pending = [form]
        for _ in range(_SEARCH_STEPS):
            if not pending:
                break
            form = pending.pop()
            if others := [var for var in form.terms if var not in examples]:
                var = max(others, key=self._age.__getitem__)
                from_below = form.terms[var] > 0
                bounds = [
                    self._extreme(var, from_below),
                    *self._bounds.get((var, from_below), ()),
                ]
                pending += [form.replace(var, bound) for bound in bounds]
                pending += self._undivided(form, var)
            elif (
                form.terms
                and form.constant + sum(examples[v] * k for v, k in form.terms.items()) >= 0
            ):
                return form
        return None

    def assume_fits(self, atom: Atom) -> None:
        """Record that an exact result has been checked for overflow."""
        form = self.form(atom)
        self.assume(form - INT_MIN)
        self.assume(-form + INT_MAX)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Do without what has been assumed on the path to here."""
        outer, self._bounds, self._assumed = (self._bounds, self._assumed), {}, []
        try:
            yield
        finally:
            self._bounds, self._assumed = outer

    def mark(self) -> int:
        return len(self._assumed)

    def forget(self, mark: int) -> None:
        while len(self._assumed) > mark:
            self._assumed.pop().pop()

    def interval(self, form: Form) -> tuple[int, int]:
        """Bounds that hold wherever the variables exist."""
        low = high = form.constant
        for var, factor in form.terms.items():
            ends = [end * factor for end in self._range[var]]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def holds(self, form: Form) -> bool:
        """Whether `form >= 0` can be proved here."""
        self._steps = _SEARCH_STEPS
        return self._search(form)

    def fits(self, form: Form, low: int = INT_MIN, high: int = INT_MAX) -> bool:
        return self.holds(form - low) and self.holds(-form + high)

    def _search(self, form: Form) -> bool:
        """Eliminate the newest variable by each of its bounds in turn."""
        low, high = self.interval(form)
        if low >= 0 or high < 0 or self._steps <= 0:
            return low >= 0
        self._steps -= 1
        var = max(form.terms, key=self._age.__getitem__)
        from_below = form.terms[var] > 0
        key = (var, from_below)
        if any(map(self._search, self._undivided(form, var))):
            return True
        for bound in reversed([*self._everywhere.get(key, ()), *self._bounds.get(key, ())]):
            if self._search(form.replace(var, bound)):
                return True
        if var in self._cases and all(
            self._search(form.replace(var, case)) for case in self._cases[var]
        ):
            return True
        return self._search(form.replace(var, self._extreme(var, from_below)))
