"""Sends each call of a recursive function through a test of the stack.

When little of it is left, the call goes on in a new stretch from the heap. So the depth of a
recursion does not depend on the thread that runs it.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.lowering.mlir.writer import POINTER, Writer
from malt.runtime.native.layout import OUT_OF_MEMORY, Context


def write_stack_test(writer: Writer, name: str, kinds: Sequence[str], result: str) -> None:
    """Define `name`, over the function itself, which is now `NAME.body`."""
    parameters = [(f"%a{number}", kind) for number, kind in enumerate(kinds)]
    context = parameters[0]
    writer.declare_llvm(f"{name}.body", kinds, result)
    writer.declare_llvm("malt_more_stack", [POINTER, POINTER], POINTER, "no_unwind")
    writer.declare_llvm("malt_less_stack", [POINTER, POINTER], "", "no_unwind")

    def give(value: str) -> None:
        writer.line(f"llvm.return {value} : {result}")

    with writer.llvm_function(f"internal @{name}", parameters, result, "always_inline, no_unwind"):
        field = f"llvm.getelementptr {context[0]}[{Context.FLOOR}] : ({POINTER}) -> {POINTER}, i64"
        floor = writer.value(f"llvm.load {writer.value(field)} : {POINTER} -> {POINTER}")
        here = writer.value(f"llvm.intr.stacksave : {POINTER}")
        is_low = writer.value(f'llvm.icmp "ult" {here}, {floor} : {POINTER}')
        writer.line(f"llvm.cond_br {is_low} weights([1, 100000]), ^low, ^high")
        writer.line("^high:")
        give(writer.call_llvm(f"{name}.body", parameters, result))
        writer.line("^low:")
        give(writer.call_llvm(f"{name}.deeper", parameters, result))

    attributes = 'no_inline, no_unwind, passthrough = ["cold"]'
    with writer.llvm_function(f"internal @{name}.deeper", parameters, result, attributes):
        # With a buffer of a size that LLVM cannot know, the frame is reached through its pointer.
        two = writer.value("llvm.mlir.constant(2 : i64) : i64")
        address = writer.value(f"llvm.ptrtoint {context[0]} : {POINTER} to i64")
        count = writer.value(
            f"llvm.add {writer.value(f'llvm.and {address}, {two} : i64')}, {two} : i64"
        )
        saved = (writer.value(f"llvm.alloca {count} x i64 : (i64) -> {POINTER}"), POINTER)
        top = writer.call_llvm("malt_more_stack", [context, saved], POINTER)
        null = writer.value(f"llvm.mlir.zero : {POINTER}")
        is_missing = writer.value(f'llvm.icmp "eq" {top}, {null} : {POINTER}')
        writer.line(f"llvm.cond_br {is_missing}, ^missing, ^found")
        writer.line("^missing:")
        give(_with_status(writer, OUT_OF_MEMORY, result))
        writer.line("^found:")
        old = writer.value(f"llvm.intr.stacksave : {POINTER}")
        writer.line(f"llvm.intr.stackrestore {top} : {POINTER}")
        values = ", ".join(value for value, _ in parameters)
        call = f"llvm.call @{name}.body({values}) {{no_inline}} : ({', '.join(kinds)}) -> {result}"
        given = writer.value(call)
        writer.line(f"llvm.intr.stackrestore {old} : {POINTER}")
        writer.call_llvm("malt_less_stack", [context, saved], "")
        give(given)


def _with_status(writer: Writer, status: int, result: str) -> str:
    value = writer.value(f"llvm.mlir.constant({status} : i32) : i32")
    if result == "i32":
        return value
    unused = writer.value(f"llvm.mlir.poison : {result}")
    return writer.value(f"llvm.insertvalue {value}, {unused}[0] : {result}")
