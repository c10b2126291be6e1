"""Changes counts of references in line, for programs that fetch handles in their inner loops."""

from __future__ import annotations

from collections.abc import Callable

from malt.lowering.mlir.writer import POINTER, Writer
from malt.runtime.native.layout import MAX_ARGUMENTS, Header

_PARAMETERS = [("%context", POINTER), ("%owner", POINTER)]


def retain(writer: Writer, context: str, owner: str) -> None:
    def count_up(place: str, count: str, one: str) -> None:
        _store(writer, writer.value(f"llvm.add {count}, {one} : i64"), place)

    _call(writer, "retain.inline", count_up, context, owner)


def release(writer: Writer, context: str, owner: str) -> None:
    def count_down(place: str, count: str, one: str) -> None:
        is_last = writer.value(f'llvm.icmp "eq" {count}, {one} : i64')
        writer.line(f"llvm.cond_br {is_last} weights([1, 20]), ^last, ^shared")
        writer.line("^last:")
        writer.call_llvm("malt_release", _PARAMETERS, "")
        writer.line("llvm.return")
        writer.line("^shared:")
        _store(writer, writer.value(f"llvm.sub {count}, {one} : i64"), place)

    writer.declare_llvm("malt_release", [POINTER, POINTER], "", "no_unwind, will_return")
    _call(writer, "release.inline", count_down, context, owner)


def _store(writer: Writer, count: str, place: str) -> None:
    writer.line(f"llvm.store {count}, {place} : i64, {POINTER}")


def _call(
    writer: Writer, name: str, change: Callable[[str, str, str], None], context: str, owner: str
) -> None:
    if name not in writer.declarations:
        writer.declarations[name] = ""
        with writer.llvm_function(f"internal @{name}", _PARAMETERS, "", "always_inline, no_unwind"):
            address = writer.value(f"llvm.ptrtoint %owner : {POINTER} to i64")
            least = writer.value(f"llvm.mlir.constant({MAX_ARGUMENTS} : i64) : i64")
            is_counted = writer.value(f'llvm.icmp "uge" {address}, {least} : i64')
            writer.line(f"llvm.cond_br {is_counted}, ^counted, ^done")
            writer.line("^counted:")
            field = f"%owner[{Header.REFERENCES}] : ({POINTER}) -> {POINTER}, i64"
            place = writer.value(f"llvm.getelementptr {field}")
            count = writer.value(f"llvm.load {place} : {POINTER} -> i64")
            change(place, count, writer.value("llvm.mlir.constant(1 : i64) : i64"))
            writer.line("llvm.br ^done")
            writer.line("^done:")
            writer.line("llvm.return")
    writer.call_llvm(name, [(context, POINTER), (owner, POINTER)], "")
