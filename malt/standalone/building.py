"""One build, from a traced interface to its files."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from malt.driver.pipeline import Pipeline
from malt.errors import BuildError, CompileError, Location
from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, part_of
from malt.ir.jax_api import Jaxpr
from malt.ir.linking import every_equation
from malt.ir.types import is_handle, is_literal
from malt.ir.walk import location_of, regions
from malt.lowering.llvm import selects, vector_math
from malt.lowering.mlir.workspace import needing_a_heap
from malt.options import Options
from malt.runtime import llvm
from malt.runtime.embedded import arena
from malt.runtime.native.layout import Header
from malt.standalone import header, toolchain, wrapper
from malt.standalone.interface import Interface, identifier
from malt.standalone.intrinsics import make_portable
from malt.standalone.stack_depth import deepest_stack
from malt.standalone.targets import Platform

KINDS = ("exe", "shared", "static", "object", "llvm")
_SOFT_DOUBLE = re.compile(r"__aeabi_(d\w+|\w+2d)|__\w*df\w*")
_MAIN = Path(arena.__file__).with_name("main.c")


@dataclass(frozen=True)
class Build:
    """What `build` made. Its text is a report."""

    path: Path
    header: Path | None
    flash: int | None = None
    """For bare metal, the bytes of code and constants, without the routines that it `calls`."""
    stack: int | None = None
    """For bare metal, the most bytes of stack that a call uses."""
    uses_heap: bool = True
    calls: tuple[str, ...] = ()
    """For bare metal, what it needs of the C library and of the compiler's runtime."""
    workspace: int = 0
    """The bytes of working memory that the caller supplies."""
    state: int = 0
    """The bytes that last from call to call."""
    doubles: tuple[Location, ...] = ()
    """The lines that compute in float64, on a target that has to do that in software."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [f"wrote {self.path} ({self.path.stat().st_size:,} bytes)"]
        lines[0] += f" and {self.header}" if self.header else ""
        if self.flash is not None:
            heap = "and a heap, through the `allocate` hook" if self.uses_heap else "and no heap"
            lines.append(f"flash: {self.flash:,} bytes, without the routines that it calls")
            given = f"{self.workspace:,} of workspace, " if self.workspace else ""
            kept = f"{self.state:,} of state, " if self.state else ""
            lines.append(f"working memory: {self.stack:,} bytes of stack, {given}{kept}{heap}")
            lines.append(f"calls: {', '.join(self.calls) or 'nothing'}")
        if self.doubles:
            places = (f"{Path(each.filename).name}:{each.line}" for each in self.doubles)
            lines.append(f"float64 in software, which is slow: {', '.join(places)}")
        return "\n".join(lines)


def check_request(path: Path, emit: str, platform: Platform, workspace: bool) -> None:
    """Refuse what cannot work, before anything slow is done."""
    if emit not in KINDS:
        raise ValueError(f"cannot emit `{emit}`: the kinds are {', '.join(KINDS)}")
    is_bare, is_wasm = platform.target.is_bare, platform.target.triple.startswith("wasm")
    if (is_bare and emit in ("exe", "shared")) or (is_wasm and emit == "shared"):
        lacking = "programs that read files" if emit == "exe" else "shared libraries"
        raise ValueError(
            f"{platform.name} has no {lacking}: emit `static`, and link it to your own"
        )
    if workspace and not is_bare:
        raise ValueError(f"a workspace is for bare metal, and {platform.name} has a heap")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise BuildError(f"cannot write {path}: {cause}")
    if path.suffix in (".py", ".h"):
        raise BuildError(f"will not write a binary to {path}: give it another suffix")
    if emit in ("exe", "shared"):
        toolchain.compiler(platform)


def _without_a_workspace(jaxpr: Jaxpr) -> BuildError:
    location = next(filter(None, map(location_of, needing_a_heap(jaxpr))), None)
    cause = "a workspace needs fixed sizes, and this takes memory whose size depends on the data"
    hint = (
        "give arrays and lists fixed sizes, and the loops under a gradient fixed numbers of "
        "trips; or build without a workspace, to use the heap"
    )
    return BuildError(str(CompileError(cause, hint, location)))


def build(
    interface: Interface,
    options: Options,
    path: Path,
    emit: str,
    platform: Platform,
    name: str | None,
    title: str,
    takes_workspace: bool,
) -> Build:
    target, stem = platform.target, path.name.partition(".")[0]
    prefix = _prefix(name, stem, emit)
    pipeline = Pipeline(interface.jaxpr, options, target=target)
    if takes_workspace and pipeline.plan is None:
        raise _without_a_workspace(pipeline.jaxpr)
    workspace = wrapper.Workspace(pipeline.plan, takes_workspace) if pipeline.plan else None
    given = pipeline.plan.size if pipeline.plan and takes_workspace else None
    exports = [f"{prefix}_{verb}" for verb in ("call", "free", "version")]
    if interface.state:
        exports.append(f"{prefix}_init")
    if emit == "exe":
        exports.append("malt_show")
    outer = wrapper.module_text(
        interface, pipeline.messages, pipeline.apart, prefix, target, workspace, emit == "exe"
    )
    module = _whole(pipeline, outer, exports, target, has_arena=workspace is not None)
    header_path = None if emit == "exe" else path.with_name(f"{stem or prefix}.h")
    with _staging(path) as folder:
        (folder / "code.o").write_bytes(module.object_code())
        built = Build(path, header_path, state=sum(x.nbytes for x in interface.state.values()))
        if target.is_bare:
            built = replace(
                built,
                flash=toolchain.stored_bytes(folder),
                stack=deepest_stack(module.assembly(), exports[0], target),
                uses_heap=workspace is None,
                calls=tuple(toolchain.undefined_symbols(folder)),
                workspace=given or 0,
            )
            if any(map(_SOFT_DOUBLE.fullmatch, built.calls)):
                built = replace(built, doubles=_lines_with_doubles(pipeline.jaxpr))
        if emit == "exe":
            shutil.copyfile(_MAIN, folder / "main.c")
            (folder / "program.inc").write_text(header.program(interface, prefix, title), "utf-8")
        if emit in ("exe", "shared"):
            made = toolchain.link(
                interface.libraries, platform, folder, emit == "shared", path.name
            )
        elif emit == "static":
            made = toolchain.archive(folder, f"{prefix}.o")
        else:
            made = folder / "code.o"
            if emit == "llvm":
                made.write_text(module.text(), "utf-8")
        if header_path:
            text = header.header(interface, prefix, title, target.is_bare, given)
            (folder / "header").write_text(text, "utf-8")
            _require_replaceable(header_path)
            os.replace(folder / "header", header_path)
        os.replace(made, path)
    return built


def _lines_with_doubles(jaxpr: Jaxpr) -> tuple[Location, ...]:
    found = (
        location_of(eqn)
        for eqn in every_equation(jaxpr)
        if eqn.outvars and not regions(eqn) and eqn.primitive not in (p.load, p.select)
        if not all(map(is_literal, eqn.invars))
        if any(
            not is_handle(x) and part_of(x.aval.dtype) == FLOAT for x in (*eqn.invars, *eqn.outvars)
        )
    )
    return tuple(sorted(set(filter(None, found)), key=lambda each: (each.filename, each.line)))


def _prefix(name: str | None, stem: str, emit: str) -> str:
    """What the exported symbols start with."""
    if emit == "exe":
        return "program"
    prefix = identifier(name or stem.removeprefix("lib") or stem).rstrip("_")
    return "malt_function" if prefix == "malt" else prefix


@contextlib.contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """A folder beside the output, so that an earlier one stays until a rename replaces it."""
    try:
        with tempfile.TemporaryDirectory(prefix=".malt-", dir=path.parent) as folder:
            yield Path(folder).absolute()
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None


def _require_replaceable(path: Path) -> None:
    if path.exists() and b"Generated by malt" not in path.read_bytes():
        raise BuildError(f"{path} is not a header that malt wrote: move it, or name another output")


def _whole(
    pipeline: Pipeline, outer: str, exports: list[str], target: llvm.Target, has_arena: bool
) -> llvm.Module:
    """The kernel, the math that it turned out to use, and the wrapper with the runtime."""
    text = pipeline.llvm_text(arena.ALIGNMENT if has_arena else Header.SIZE)
    kernel = llvm.Module(text, target, prepare=make_portable, rewrite=selects.kept)
    kernel.release_kept_symbols()  # the widths that were on offer to the vectoriser
    used = filter(None, map(vector_math.kernel_named, kernel.declared_functions()))
    math = [
        vector_math.module_text(name, [width], vector_math.has_fma(target))
        for name, width in sorted(used)
    ]
    parts = [llvm.Module(each, target, 2, prepare=make_portable) for each in (*math, outer)]
    return llvm.Module.joined([kernel, *parts], exports)
