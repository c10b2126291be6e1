"""Lowers the operations that keep handles in memory: in the rows of a table, or in a record."""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import RECORD, Atom, is_literal
from malt.lowering.mlir import counting
from malt.lowering.mlir.emitter import CONTEXT, Emitter, lowers
from malt.lowering.mlir.memory_rules import pointer_to
from malt.lowering.mlir.writer import POINTER, descriptor_type
from malt.runtime.native.layout import OUT_OF_MEMORY


def _at(emitter: Emitter, handle: Atom, position: str, words: int = 1) -> str:
    address = f"{pointer_to(emitter, handle)}[{position}]"
    step = f"!llvm.array<{words} x i64>"
    return emitter.value(f"llvm.getelementptr {address} : ({POINTER}, i64) -> {POINTER}, {step}")


def _record_at(emitter: Emitter, pointer: str) -> str:
    kind = descriptor_type(RECORD)
    fields = emitter.value(f"llvm.mlir.zero : {kind}")
    for position in 0, 1:
        fields = emitter.value(f"llvm.insertvalue {pointer}, {fields}[{position}] : {kind}")
    return emitter.from_descriptor(fields, RECORD)


@lowers(p.record)
def _record(emitter: Emitter, eqn: JaxprEqn) -> str:
    sizes = [(emitter.constant(eqn.params[name]), "i64") for name in ("words", "owners")]
    data = emitter.call("malt_new_record", [(CONTEXT, POINTER), *sizes], POINTER)
    null = emitter.value(f"llvm.mlir.zero : {POINTER}")
    emitter.exit_if(emitter.value(f'llvm.icmp "eq" {data}, {null} : {POINTER}'), OUT_OF_MEMORY)
    for word in range(eqn.params["owners"]):
        place = emitter.value(f"llvm.getelementptr {data}[{word}] : ({POINTER}) -> {POINTER}, i64")
        emitter.line(f"llvm.store {emitter.constant(0)}, {place} : i64, {POINTER}")
    return _record_at(emitter, data)


def _places(emitter: Emitter, eqn: JaxprEqn) -> tuple[str, str | None]:
    """Where the owner is kept, and where the whole descriptor is, if anywhere."""
    table, position = eqn.invars[0], eqn.invars[-1]
    if "owner" not in eqn.params:
        row = _at(emitter, table, emitter.name(position), table.aval.shape[1] or 0)
        return row, row
    owner = _at(emitter, table, emitter.constant(eqn.params["owner"]))
    is_record = is_literal(position) and position.val < 0
    return owner, None if is_record else _at(emitter, table, emitter.name(position))


@lowers(p.stash)
def _stash(emitter: Emitter, eqn: JaxprEqn) -> None:
    (owner, whole), handle = _places(emitter, eqn), eqn.invars[1]
    name = emitter.name(handle)
    emitter.retain(name, handle.aval)
    old = emitter.value(f"llvm.load {owner} : {POINTER} -> {POINTER}")
    if owner != whole:
        new, _ = emitter.owner_pointer(name, handle.aval)
        emitter.line(f"llvm.store {new}, {owner} : {POINTER}, {POINTER}")
    if whole is not None:
        fields = emitter.descriptor(name, handle.aval)
        emitter.line(f"llvm.store {fields}, {whole} : {descriptor_type(handle.aval)}, {POINTER}")
    counting.release(emitter, CONTEXT, old)


@lowers(p.fetch)
def _fetch(emitter: Emitter, eqn: JaxprEqn) -> str:
    (owner, whole), aval = _places(emitter, eqn), eqn.outvars[0].aval
    if whole is None:
        name = _record_at(emitter, emitter.value(f"llvm.load {owner} : {POINTER} -> {POINTER}"))
    else:
        fields = emitter.value(f"llvm.load {whole} : {POINTER} -> {descriptor_type(aval)}")
        name = emitter.from_descriptor(fields, aval)
    emitter.retain(name, aval)
    return name
