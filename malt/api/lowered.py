"""What `lower` gives: the stages of a function for some types, and builds of it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import as_strided

from malt.driver import frontend, progress
from malt.driver.function import Function
from malt.driver.stages import Stages
from malt.errors import CompileError
from malt.ir.dtypes import SIGNATURE, parse_signature, short_name
from malt.limits import deep_stack
from malt.options import Options
from malt.signature.binding import Argument, signature_of
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy
from malt.tracing.core.scalar import PYTHON_TYPES

if TYPE_CHECKING:
    from malt.fpga.design import Design
    from malt.standalone.building import Build

_EXAMPLE_SIZE = 100


class Lowered(Stages):
    """The stages of a function for one set of argument types."""

    def __init__(
        self, function: Function, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        if not args and not kwargs:
            args = _annotated(function.python)
        self._function, supplied = function, len(args)
        bound, named = function.binder.bind(args, kwargs)
        self._given, self._keywords = function.arguments(bound, named), tuple(named)
        self._supplied = {*map(function.binder.name_of, range(supplied)), *kwargs}
        start = time.perf_counter()
        traced = self._trace(function, self._given)
        super().__init__(traced, time.perf_counter() - start, function.options, function.name)

    def _trace(
        self,
        function: Function,
        given: list[Argument],
        deliver: Callable[[object], object] = lambda result: result,
        policy: Policy | None = None,
    ) -> Traced:
        arguments = list(map(_with_example, given))
        policy = policy or Policy(function.options.dynamic, opens_long_axes=False, notes_types=True)
        traced = frontend.trace(function, arguments, self._keywords, policy, deliver)
        invented = {new.name for old, new in zip(given, arguments) if new is not old}
        for pinned in policy.pinned:
            name = pinned[0] if isinstance(pinned[0], str) else pinned[0][0]  # type: ignore[index]
            if name in invented:
                raise CompileError(
                    f"the code needs the value or the size of `{name}` at compile time",
                    "give an example value instead of a signature, or fixed sizes",
                    function.definition,
                )
        return traced

    @property
    @deep_stack()
    def mlir_portable(self) -> str:
        """A module for other tools: standard dialects, results returned, and no runtime."""
        from malt.driver.portable import portable_mlir

        # It is traced as for bare metal, and for MLIR's passes, which want products left whole.
        options = dataclasses.replace(
            self._options, standalone="bare", parallel=False, passes=("canonicalize",)
        )
        return portable_mlir(self._tracer(options), options.fastmath, self._function.definition)

    def _tracer(self, options: Options) -> Callable[..., Traced]:
        """For code without Python, in which a default or the object of a method is built in."""
        given = [
            each if each.name in self._supplied else dataclasses.replace(each, is_static=True)
            for each in self._given
        ]
        return functools.partial(self._trace, Function(self._function.python, options), given)

    @deep_stack()
    def build(
        self,
        path: str | os.PathLike[str],
        emit: str = "exe",
        target: str | None = None,
        cpu: str | None = None,
        name: str | None = None,
        workspace: bool = False,
        *,
        unroll: int | None = None,
        stages: int | None = None,
    ) -> Build | Design:
        """Compile ahead of time, into a file that needs no Python.

        Args:
            emit: "exe"; or "shared", "static", "object" or "llvm", which come with a C header;
                or "verilog", whose result can also `simulate` the module.
            target: A triple such as "aarch64-linux-musl". By default, this machine.
            cpu: One of LLVM's names, or "native". By default, any recent CPU of the target.
            name: What a library's symbols start with, or the module's name. By default, the file's.
            workspace: For bare metal, whether the caller gives the working memory to each call.
            unroll: For Verilog, the most copies of a loop's body. By default, one for each trip.
            stages: For Verilog, the length of the pipeline. By default, it follows from the logic.
        """
        from malt.standalone import building, interface, targets

        if emit == "verilog":
            if target or cpu or workspace:
                raise ValueError("Verilog takes no `target`, `cpu` or `workspace`")
            return self._build_verilog(Path(path), name, unroll, stages)
        if unroll is not None or stages is not None:
            raise ValueError("`unroll` and `stages` are only for emitting `verilog`")
        platform, function = targets.platform_of(target, cpu), self._function.python
        building.check_request(Path(path), emit, platform, workspace)
        kind = "bare" if platform.target.is_bare else "hosted"
        options = dataclasses.replace(self._options, standalone=kind, parallel=False)
        summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
        title = f"{getattr(function, '__name__', 'function')}: {summary}".removesuffix(": ")
        with progress.shown(self._function.name):
            found = interface.interface_of(self._tracer(options), options)
            return building.build(
                found, options, Path(path), emit, platform, name, title, workspace
            )

    def _build_verilog(
        self, path: Path, name: str | None, unroll: int | None, stages: int | None
    ) -> Design:
        from malt.fpga import building
        from malt.standalone.interface import interface_of

        building.check_request(path, unroll, stages)
        options = dataclasses.replace(self._options, standalone="bare", parallel=False)
        with progress.shown(self._function.name):
            found = interface_of(self._tracer(options), options)
            return building.build(found, path, name, unroll, stages, self._function.definition)


def _annotated(function: Callable[..., object]) -> tuple[str, ...]:
    """The signatures that annotations give for the first parameters, up to one with a default."""
    found = []
    for parameter in signature_of(function, follow_wrapped=True).parameters.values():
        kind = parameter.annotation
        if kind is parameter.empty or parameter.default is not parameter.empty:
            break
        while isinstance(kind, str) and not SIGNATURE.fullmatch(kind):
            kind = eval(kind, getattr(inspect.unwrap(function), "__globals__", {}))
        if isinstance(kind, type) and issubclass(kind, int | float | complex | np.generic):
            kind = short_name(np.dtype(kind))
        elif isinstance(getattr(kind, "shape", None), tuple):  # such as JAX's `ShapedArray`
            kind = f"{short_name(np.dtype(kind.dtype))}{list(kind.shape) or ''}"
        if not isinstance(kind, str):
            break
        found.append(kind)
    return tuple(found)


def _with_example(argument: Argument) -> Argument:
    """An argument whose signature, if it is one, is replaced with a value of that type."""
    text = argument.value
    if argument.is_static or not isinstance(text, str) or not SIGNATURE.fullmatch(text):
        return argument
    dtype, sizes = parse_signature(text)
    if sizes is None:
        return dataclasses.replace(argument, value=PYTHON_TYPES.get(dtype, dtype.type)(1))
    shape = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in sizes]
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    example = as_strided(np.empty(1, dtype), shape, strides)  # tracing never reads its elements
    named = {axis: size for axis, size in enumerate(sizes) if isinstance(size, str)}
    return dataclasses.replace(argument, value=example, axes=named)
