"""What compiling gives, as data that needs no compiler, and how that is loaded."""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from dataclasses import dataclass

from malt.delivery.messages import CallSite, Message
from malt.errors import CompileError, Location
from malt.runtime import loader
from malt.runtime.entry import Executable
from malt.runtime.tally import Tally
from malt.signature.assumptions import Assumptions


@dataclass(frozen=True)
class Facts:
    """What a trace has found out about a version, beside its assumptions."""

    raised_flags: frozenset[str]
    generators: frozenset[int]
    """The positions, among the caller's objects, of those that the code draws from."""
    python_lines: list[Location]
    """Those that call into the interpreter."""
    effects: list[Location]
    """Those of them that may change something outside the process, such as a file."""


@dataclass(frozen=True)
class Product:
    """One piece of machine code."""

    entry: str
    """The name under which the cache has its contents."""
    declarations: Sequence[str]
    messages: Sequence[Message | CallSite]
    apart: Sequence[tuple[int, int]]
    releases_gil: bool

    def load(
        self, contents: bytes, assumptions: Assumptions, facts: Facts, tally: Tally
    ) -> Executable:
        """The contents hold the names of the math kernels, and the object code of each unit."""
        names, codes = marshal.loads(contents)
        kernels: dict[str, int] = {}
        for name in names:
            from malt.lowering.llvm import vector_math

            kernels |= vector_math.loaded(name)
        try:
            library = loader.Library(codes, self.declarations, kernels)
        except RuntimeError as error:
            raise CompileError(
                f"the code calls a function that this process does not have ({error})",
                "define it in the module, or call it with `malt.extend.c_function`",
            ) from None
        sources = assumptions.watched() if facts.python_lines else []
        return Executable(
            library,
            self.messages,
            self.apart,
            self.releases_gil,
            tally,
            facts.raised_flags,
            sources,
        )
