"""Sends each call of a part through a function that hands it to threads if its work is large.

A part takes the context, the work, the start, the stop, and then what it captures. For threads,
its arguments go into a frame, from which `NAME.chunk` reads them for each range.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.lowering.mlir.writer import POINTER, Typed, Writer
from malt.passes.parallel import WORTHWHILE

_CONTEXT, _WORK, _START, _STOP, _CAPTURED = range(5)


def write_launcher(writer: Writer, name: str, kinds: Sequence[str], is_separate: bool) -> None:
    """Define `name`, over the part itself, which is now `NAME.range`.

    A part that `is_separate` gives a status, and each of its chunks gets a context of its own.
    """
    result = "i32" if is_separate else ""
    runner = "malt_run_separately" if is_separate else "malt_run_in_parts"
    frame_type = f"!llvm.struct<({', '.join(kinds)})>"
    parameters = [(f"%a{number}", kind) for number, kind in enumerate(kinds)]
    stored = list(range(_CAPTURED, len(kinds)))
    if not is_separate:
        stored.insert(0, _CONTEXT)
    writer.declare_llvm(f"{name}.range", kinds, result)
    writer.declare_llvm(runner, [POINTER, POINTER, POINTER, "i64"], result, "no_unwind")

    def field(frame: str, number: int) -> str:
        place = f"{frame}[0, {number}] : ({POINTER}) -> {POINTER}, {frame_type}"
        return writer.value(f"llvm.getelementptr {place}")

    def end_with(callee: str, arguments: Sequence[Typed]) -> None:
        status = writer.call_llvm(callee, arguments, result)
        writer.line(f"llvm.return {status} : i32" if is_separate else "llvm.return")

    with writer.llvm_function(f"internal @{name}", parameters, result, "always_inline, no_unwind"):
        one = writer.value("llvm.mlir.constant(1 : i32) : i32")
        frame = writer.value(f"llvm.alloca {one} x {frame_type} : (i32) -> {POINTER}")
        least = writer.value(f"llvm.mlir.constant({WORTHWHILE}.0 : f64) : f64")
        is_large = writer.value(f'llvm.fcmp "oge" {parameters[_WORK][0]}, {least} : f64')
        writer.line(f"llvm.cond_br {is_large}, ^threads, ^alone")
        writer.line("^alone:")
        end_with(f"{name}.range", parameters)
        writer.line("^threads:")
        for number in stored:
            value, kind = parameters[number]
            writer.line(f"llvm.store {value}, {field(frame, number)} : {kind}, {POINTER}")
        chunk = writer.value(f"llvm.mlir.addressof @{name}.chunk : {POINTER}")
        end_with(
            runner, [parameters[_CONTEXT], (chunk, POINTER), (frame, POINTER), parameters[_STOP]]
        )

    given = [("%frame", POINTER), parameters[_START], parameters[_STOP]]
    if is_separate:
        given.append(parameters[_CONTEXT])
    with writer.llvm_function(f"internal @{name}.chunk", given, result, "no_inline, no_unwind"):
        arguments = list(parameters)
        arguments[_WORK] = (writer.value("llvm.mlir.constant(0.0 : f64) : f64"), "f64")
        for number in stored:
            load = f"llvm.load {field('%frame', number)} : {POINTER} -> {kinds[number]}"
            arguments[number] = (writer.value(load), kinds[number])
        end_with(f"{name}.range", arguments)
