"""Completes a module in MLIR's LLVM dialect with what `scf` and `memref` cannot say.

That is the C entry, the runtime's allocator, the launch of threads, malt's math kernels, and which
pointers are `noalias`. Users' passes have run by now, and see none of it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from malt.errors import CompileError
from malt.ir.jax_api import Var
from malt.ir.types import is_handle
from malt.lowering.llvm.launches import write_launcher
from malt.lowering.llvm.math_calls import use_kernels
from malt.lowering.llvm.stacks import write_stack_test
from malt.lowering.mlir.bindings import Module
from malt.lowering.mlir.emitter import KERNEL, Part, Routine
from malt.lowering.mlir.writer import POINTER, Writer, memory_effects
from malt.runtime.llvm import Target
from malt.runtime.native.layout import ENTRY, Header, descriptor_words, scalar_words

_OTHER_ALLOCATORS = frozenset(
    ["aligned_alloc", "_mlir_memref_to_llvm_alloc", "_mlir_memref_to_llvm_aligned_alloc"]
)
"""What MLIR can call in place of `malloc`."""
_UNSIGNED_NO_WRAP = re.compile(r'("[^"\n]*")| nuw(?= nsw )|(?<= inbounds) nuw(?= )')


def finish(
    module: Module,
    parameters: Sequence[Var],
    parts: Mapping[str, Part],
    routines: Mapping[str, Routine],
    is_disjoint: bool,
    target: Target,
    alignment: int = Header.SIZE,
) -> list[str]:
    """Gives the names of the math kernels that the module now calls.

    Args:
        is_disjoint: Whether no array parameter that is written overlaps another.
        alignment: That of the buffers which the allocator gives.
    """
    writer = Writer()
    allocators = {"malloc": "malt_allocate", "free": "malt_release"}
    if others := _OTHER_ALLOCATORS.intersection(module.function_names()):
        raise CompileError(
            f"a pass allocates with `{min(others)}`, and malt's runtime cannot own such memory",
            "leave `finalize-memref-to-llvm` to malt, or run it without options",
        )
    module.pass_context(allocators, callers={KERNEL, *parts, *routines})
    _declare_allocator(writer, alignment)
    kernels = use_kernels(module, writer, target)
    if not target.is_bare:  # most copies outside parts are short, and a call would cost more
        for name in {KERNEL, *routines}.intersection(module.function_names()):
            module.forbid_builtin(name, "memcpy")
    for name in filter(parts.__contains__, module.function_names()):
        kinds, part = module.parameter_types(name), parts[name]
        module.make_private(name, noalias=_data_pointers(kinds) if part.is_disjoint else [])
        if not part.is_serial:
            module.rename_definition(name, f"{name}.range")
            write_launcher(writer, name, kinds, part.is_separate)
    for name in filter(routines.__contains__, module.function_names()):
        kinds, routine = module.parameter_types(name), routines[name]
        noalias = _data_pointers(kinds) if routine.is_disjoint else []
        module.make_private(name, noalias, "always_inline" if routine.is_copy else None)
        if routine.is_recursive:
            write_stack_test(writer, name, kinds, module.result_type(name))
            module.rename_definition(name, f"{name}.body")
    kinds = module.parameter_types(KERNEL)
    module.make_private(KERNEL, noalias=[0, *_data_pointers(kinds)] if is_disjoint else [0])
    _write_entry(writer, parameters, kinds)
    module.link(writer.module())
    return kernels


def llvm_text(module: Module, with_lines: bool = False) -> str:
    """A finished module as LLVM IR.

    MLIR always marks the arithmetic of a `memref`'s addresses as `nuw`, which is false for a
    negative stride. So that word is removed, outside strings.
    """
    return _UNSIGNED_NO_WRAP.sub(r"\1", module.llvm_ir(with_lines))


def _data_pointers(kinds: Sequence[str]) -> list[int]:
    """After the context, each handle brings two pointers: to its owner, and to its data."""
    pointers = [position for position, kind in enumerate(kinds) if kind == POINTER]
    return pointers[2::2]


def _declare_allocator(writer: Writer, alignment: int) -> None:
    buffer = f"({POINTER} {{llvm.noalias, llvm.align = {alignment} : i64}})"
    returns = "no_unwind, will_return"
    own_memory = memory_effects(arguments="readwrite", inaccessible="readwrite")
    writer.declare_llvm("malt_allocate", [POINTER, "i64"], buffer, f"{returns}, {own_memory}")
    writer.declare_llvm("malt_grow", [POINTER, POINTER, "i64", "i64"], buffer, returns)
    writer.declare_llvm("malt_release", [POINTER, POINTER], "", returns)


def _write_entry(writer: Writer, parameters: Sequence[Var], kinds: Sequence[str]) -> None:
    """The C function, which reads the kernel's arguments from an array of words."""
    widths = []
    for var in parameters:
        if is_handle(var):
            widths += [1] * descriptor_words(len(var.aval.shape))
        else:
            widths.append(scalar_words(var.aval.dtype))
    writer.declare_llvm(KERNEL, kinds, "i32")
    given = [("%context", POINTER), ("%words", POINTER)]
    with writer.llvm_function(f"@{ENTRY}", given, "i32", "no_unwind"):
        arguments, word = given[:1], 0
        for kind, width in zip(kinds[1:], widths, strict=True):
            place = writer.value(
                f"llvm.getelementptr %words[{word}] : ({POINTER}) -> {POINTER}, i64"
            )
            value = writer.value(
                f"llvm.load {place} : {POINTER} -> {'i8' if kind == 'i1' else kind}"
            )
            if kind == "i1":
                value = writer.value(f"llvm.trunc {value} : i8 to i1")
            arguments.append((value, kind))
            word += width
        writer.line(f"llvm.return {writer.call_llvm(KERNEL, arguments, 'i32')} : i32")
