"""Tells whether what has been lent to the interpreter stays true after the call that took it."""

from __future__ import annotations

from malt.delivery.callbacks import Term
from malt.signature import objects


class Terms(list[Term]):
    def compare(self) -> None:
        """At a point where the interpreter could use them."""
        for term in self:
            is_same = (objects.same_slots(then, objects.slots(node)) for node, then in term.nodes)
            term.has_ended = term.has_ended or not all(is_same)

    def settle(self) -> None:
        """At the end of the function."""
        self.compare()
        while self:
            self.pop().nodes = []
