"""What one compiled version takes for granted, and the test of whether a call meets that."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from malt.errors import CompileError
from malt.ir.dtypes import Extent
from malt.signature import objects
from malt.signature.columns import codes_of
from malt.signature.source import Source
from malt.signature.structure import Flattener, Identity, Structure

LeafName = tuple[str, int]
"""An argument or a captured variable, and the position of a number or an array inside it.

Strings count down from -1.
"""


@dataclass(frozen=True)
class Leaf:
    """What compiled code assumes of one number or array, beyond its structure."""

    name: LeafName
    structure: Structure
    is_passed: bool
    value: object = None
    """For a number that is not passed, the value that was compiled in."""
    shape: tuple[Extent, ...] = ()
    labels: tuple[tuple[int, str], ...] = ()
    """The axes that have names."""

    def accepts(self, value: object) -> bool:
        if not self.is_passed:
            return objects.identical(self.value, value)
        return not self.shape or all(
            want in (None, have) for want, have in zip(self.shape, getattr(value, "shape", ()))
        )


@dataclass(frozen=True)
class Assumptions:
    """The code's parameters are the leaves that are passed: the arguments', then the sources'."""

    leaves: list[Leaf]
    sources: list[tuple[Source, Structure | Identity]]
    """What it reads outside."""
    roots: list[tuple[bool, Structure]]
    """What the tracer flattened, in its order."""

    @cached_property
    def strings(self) -> list[int]:
        """The positions of the strings that are passed."""
        return [
            n
            for n, leaf in enumerate(self.leaves)
            if leaf.is_passed and leaf.structure[0] == "text"
        ]

    def passed(self, leaves: list[object]) -> list[object]:
        """The leaves as compiled code takes them."""
        found: list[Any] = leaves.copy()
        for position in self.strings:
            found[position] = codes_of(found[position])
        return found

    def watched(self) -> list[tuple[object, str, object]]:
        """Where the code has read data outside, and for a list or a dict its class."""
        found: list[tuple[object, str, object]] = []
        for source, structure in self.sources:
            value = source.read()
            if structure[0] != "is" and not callable(value) and not inspect.ismodule(value):
                is_sized = type(value) in (list, dict) and structure[0] != "reference"
                found.append((source.holder, source.name, type(value) if is_sized else None))
        return found

    def match(self, arguments: Flattener) -> Flattener | None:
        """The arguments with all that the code captured, if the code is right for those."""
        flattener = arguments.fork()
        for source, structure in self.sources:
            value = source.read()
            if structure[0] == "is":
                if value is not structure[1]:
                    return None
            elif flattener.flatten(value, captured=True) != structure:
                return None
        fits = all(leaf.accepts(value) for leaf, value in zip(self.leaves, flattener.leaves))
        return flattener if fits else None

    def first_inputs(self, arguments: Flattener) -> Flattener:
        """Like `match`, for the call that has just been traced.

        Compiled code trusts each input to be what its parameter says. So this makes sure that a
        call flattens the same values as the tracer did, in the same order.
        """
        flattener = arguments.fork()
        for source, structure in self.sources:
            if structure[0] != "is":
                flattener.flatten(source.read(), captured=True)
        if [root[0] for root in self.roots] != [root[0] for root in flattener.roots]:
            raise AssertionError("the tracer has not taken its inputs in the order of a call")
        passed = (pair for pair in zip(self.leaves, flattener.leaves) if pair[0].is_passed)
        if self.roots != flattener.roots or not all(leaf.accepts(x) for leaf, x in passed):
            raise CompileError(
                "an argument or a global changed while this function was being compiled",
                "keep other threads, and code that JAX runs itself, from changing them meanwhile",
            )
        if len(self.leaves) != len(flattener.leaves):
            raise AssertionError("the code has other parameters than a call has inputs")
        return flattener
