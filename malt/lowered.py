"""Every stage of one compilation, as text."""

from __future__ import annotations

import dataclasses
import re
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from malt import frontend, transpiler
from malt.errors import CompileError
from malt.ir.printing import show
from malt.ir.types import DTYPES, short_name
from malt.lowering.pipeline import Pipeline
from malt.tracing.driver import Argument
from malt.tracing.policy import Policy
from malt.tracing.scalar import PYTHON_TYPES

if TYPE_CHECKING:
    from malt.compiled import CompiledFunction

_DTYPES = {short_name(dtype): dtype for dtype in DTYPES}
SIGNATURE = re.compile(r"\s*([iufc]\d+|bool)\s*(?:\[(.*)\])?\s*")
_EXAMPLE_SIZE = 2


class Lowered:
    """The stages of a function for one set of argument types. Each is computed when first read."""

    def __init__(
        self, compiled: CompiledFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        args, kwargs = compiled._binder.bind(args, kwargs)
        given = frontend.arguments_of(compiled, args, kwargs)
        arguments = list(map(_with_example, given))
        policy, start = Policy(compiled._options.dynamic), time.perf_counter()
        self._traced = frontend.trace(compiled, arguments, tuple(kwargs), policy)
        self._trace_seconds = time.perf_counter() - start
        invented = {new.name for old, new in zip(given, arguments) if new is not old}
        for pinned in policy.pinned:
            name = pinned[0] if isinstance(pinned[0], str) else pinned[0][0]  # type: ignore[index]
            if name in invented:
                raise CompileError(
                    f"the code needs the value or the size of `{name}` at compile time",
                    "give an example value instead of a signature, or fixed sizes",
                    frontend.definition_of(compiled.py_func),
                )
        self._pipeline = Pipeline(self._traced.jaxpr, compiled._options)

    @property
    def source(self) -> str:
        """The rewritten Python of the function and of the helpers that it calls."""
        return "\n".join(map(transpiler.with_heading, self._traced.rewritten))

    @property
    def jaxpr(self) -> str:
        """The traced program, before fusion."""
        return show(self._pipeline.traced)

    @property
    def mlir(self) -> str:
        """The module in the `scf` and `linalg` dialects."""
        return self._pipeline.mlir().text()

    @property
    def mlir_opt(self) -> str:
        """The module after MLIR's passes, in the LLVM dialect."""
        return self._pipeline.lowered_mlir.text()

    @property
    def llvm_ir(self) -> str:
        """LLVM IR, after optimisation."""
        return self._pipeline.optimised.text()

    @property
    def asm(self) -> str:
        return self._pipeline.optimised.assembly()

    @property
    def report(self) -> str:
        """By line: what was fused, vectorised, threaded, sent to BLAS, copied or allocated."""
        return self._pipeline.report()

    @property
    def timings(self) -> dict[str, float]:
        """The seconds that each stage takes."""
        self._pipeline.object_code  # noqa: B018  (runs the stages that nobody has read)
        return {"trace": self._trace_seconds, **self._pipeline.timings}


def _with_example(argument: Argument) -> Argument:
    """An argument whose signature, if it is one, is replaced with a value of that type."""
    match = SIGNATURE.fullmatch(argument.value) if isinstance(argument.value, str) else None
    if match is None or argument.is_static:
        return argument
    name, axes = match.groups()
    sizes = [size.strip() for size in axes.split(",")] if axes and axes.strip() else []
    if name not in _DTYPES or not all(size.isdecimal() or size.isidentifier() for size in sizes):
        raise ValueError(
            f"`{argument.value}` is not a signature: write one of {', '.join(sorted(_DTYPES))}, "
            "and for an array its sizes or their names, as in f64[n,3]"
        )
    dtype = _DTYPES[name]
    if axes is None:
        return dataclasses.replace(argument, value=PYTHON_TYPES.get(dtype, dtype.type)(1))
    example = np.empty([int(size) if size.isdecimal() else _EXAMPLE_SIZE for size in sizes], dtype)
    named = {axis: size for axis, size in enumerate(sizes) if not size.isdecimal()}
    return dataclasses.replace(argument, value=example, axes=named)
