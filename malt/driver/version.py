"""One compiled version of a function, which has been traced or has come from the disk."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from malt.driver import entries, progress
from malt.driver.function import Function
from malt.driver.product import Facts, Product
from malt.driver.shelf import Place as PlaceOnShelf
from malt.options import is_set
from malt.runtime.entry import TRUSTED_PREFIX, Entry, Executable, make_entry
from malt.runtime.inputs import Place
from malt.runtime.native.tables import Input
from malt.runtime.tracebacks import hide_own_frames
from malt.signature.assumptions import Assumptions
from malt.signature.census import Nameless

if TYPE_CHECKING:
    from malt.tracing.control.attempts import Traced

NEEDS_A_TRACE = object()
"""What a version from the disk gives, without running, if its arguments unexpectedly overlap."""


def explain(text: str) -> None:
    if is_set("MALT_EXPLAIN"):
        print(f"malt: {text}", file=sys.stderr)


def explain_not_stored(function: Function, reason: object) -> None:
    explain(f"every run will trace `{function.name}`: {reason}")


class Version:
    def __init__(
        self,
        function: Function,
        assumptions: Assumptions,
        facts: Facts,
        built: Sequence[tuple[Product, bytes]],
        traced: Traced | None = None,
    ) -> None:
        self._function, self.traced = function, traced
        self.assumptions, self.facts = assumptions, facts
        self._products: list[Product] = []
        self._entries: list[Entry] = []
        self.executables: list[Executable] = []
        """The second, if there is one, is for arguments that share memory."""
        self._place: PlaceOnShelf | None = None
        for each in built:
            self._load(*each)
        self.entry = self._entries[0]

    @property
    def may_need_a_trace(self) -> bool:
        return self.traced is None and len(self._products) == 1 and bool(self._products[0].apart)

    def keep_at(self, place: PlaceOnShelf) -> None:
        try:
            place.put(self.facts, self._products)
            self._place = place
        except Nameless as reason:
            explain_not_stored(self._function, reason)

    def _load(self, product: Product, contents: bytes) -> None:
        tally = self._function.stats._tally
        executable = product.load(contents, self.assumptions, self.facts, tally)
        inputs = [
            (Place(Input.ARGUMENT, TRUSTED_PREFIX + number), entries.expected_of(leaf))
            for number, leaf in enumerate(self.assumptions.leaves)
        ]
        count = TRUSTED_PREFIX + len(inputs)
        self._entries.append(make_entry(executable, inputs, self._call_overlapping, count))
        self._products.append(product)
        self.executables.append(executable)

    def _call_overlapping(self, *inputs: object) -> object:
        """Arguments share memory, so run the code that was compiled to allow for that."""
        for leaf, value in zip(self.assumptions.leaves, inputs[TRUSTED_PREFIX:]):
            if leaf.is_passed and type(value) is int and not -(2**63) <= value < 2**63:
                raise OverflowError(
                    f"the argument {value} does not fit in the 64 bits that malt gives an integer"
                )
        with self._function.lock:
            if len(self._entries) == 1:
                if self.traced is None:
                    return NEEDS_A_TRACE
                self._compile_overlapping(self.traced)
        try:
            return self._entries[1](*inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def _compile_overlapping(self, traced: Traced) -> None:
        from malt.driver import compiler

        with progress.shown(self._function.name):
            self._load(*compiler.build(self._function, traced, arguments_overlap=True))
        if self._place is not None:
            self.keep_at(self._place)
