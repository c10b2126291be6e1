"""Constants, addresses and tables of handles, without a look inside a `memref`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.types import handle_type, is_handle
from malt.ir.walk import handle_of
from malt.lowering.mlir.memory_rules import allocate
from malt.lowering.mlir.portable.emitter import CELL_TYPE, PortableEmitter, overrides
from malt.lowering.mlir.writer import element_type, type_of


def _global(emitter: PortableEmitter, value: np.ndarray, kind: str) -> str:
    symbol, data = f"@table{len(emitter.declarations)}", value.tobytes().hex()
    declaration = f'  memref.global "private" constant {symbol} : {kind} = dense<"0x{data}">'
    emitter.declarations[symbol] = declaration
    return emitter.value(f"memref.get_global {symbol} : {kind}")


@overrides(p.constant)
def _constant(emitter: PortableEmitter, eqn: JaxprEqn) -> str:
    return _global(emitter, eqn.params["value"], type_of(eqn.outvars[0].aval))


def _handle(emitter: PortableEmitter, var: Var, base: str, field: Callable[[int], str]) -> str:
    """`field` gives what the type leaves open, among the offset, the sizes and the strides."""
    aval, rank = handle_type(var), len(var.aval.shape)
    offset, *extents = (
        field(number) if fixed is None else str(fixed)
        for number, fixed in enumerate([0 if aval.dense else None, *aval.shape, *aval.strides])
    )
    sizes, strides = ", ".join(extents[:rank]), ", ".join(extents[rank:])
    layout = f"offset: [{offset}], sizes: [{sizes}], strides: [{strides}]"
    types = f"memref<{element_type(aval.dtype)}> to {type_of(aval)}"
    return emitter.value(f"memref.reinterpret_cast {base} to {layout} : {types}")


@overrides(p.undefined)
def _undefined(emitter: PortableEmitter, eqn: JaxprEqn) -> str:
    """A zero, or a handle whose open sizes are 0, as those of a tape are at first."""
    (var,) = eqn.outvars
    if not is_handle(var):
        return emitter.constant(0, var.aval.dtype)
    base = emitter.at_top(f"memref.alloca() : memref<{element_type(var.aval.dtype)}>")
    return _handle(emitter, var, base, lambda _: emitter.index(0))


@overrides(p.address)
def _address(emitter: PortableEmitter, eqn: JaxprEqn) -> str:
    (handle,) = eqn.invars
    source = f"{emitter.name(handle)} : {type_of(handle.aval)}"
    start = emitter.value(f"memref.extract_aligned_pointer_as_index {source} -> index")
    width = emitter.index(handle.aval.dtype.itemsize)
    offset = emitter.value(f"arith.muli {emitter.metadata(handle)[1]}, {width} : index")
    first = emitter.value(f"arith.addi {start}, {offset} : index")
    return emitter.value(f"arith.index_cast {first} : index to i64")


@overrides(p.alloc)
def _alloc(emitter: PortableEmitter, eqn: JaxprEqn) -> str:
    """Each row of a table starts as an empty handle that nobody owns."""
    (rows,) = eqn.outvars
    emitter.names[rows] = name = allocate(emitter, rows, eqn.invars)
    if rows in emitter.shelves:
        element = element_type(emitter.item_dtype(rows))
        nothing = emitter.at_top(f"memref.alloca() : memref<{element}>")
        unowned = _global(emitter, np.zeros((), INT), CELL_TYPE)
        with emitter.each_row(rows) as row:
            _shelve(emitter, rows, row, nothing, unowned)
        words = f"outs({name} : {type_of(rows.aval)})"
        emitter.line(f"linalg.fill ins({emitter.constant(0)} : i64) {words}")
    return name


def _shelve(emitter: PortableEmitter, rows: Var, row: str, base: str, cell: str) -> None:
    for value, place in zip((base, cell), emitter.on_shelves(rows, row)):
        emitter.line(f"memref.store {value}, {place}")


def _word(emitter: PortableEmitter, rows: Var, row: str, number: int) -> str:
    return f"{emitter.name(rows)}[{row}, {emitter.index(number)}] : {type_of(rows.aval)}"


@overrides(p.stash)
def _stash(emitter: PortableEmitter, eqn: JaxprEqn) -> None:
    """The row itself holds the offset, the sizes and the strides."""
    rows, (_, handle, position, cell) = handle_of(eqn), eqn.invars
    row = emitter.as_index(position)
    base, *fields = emitter.metadata(handle)
    emitter.count_up(emitter.name(cell))
    emitter.drop(rows, row)
    _shelve(emitter, rows, row, base, emitter.name(cell))
    for number, field in enumerate(fields):
        word = emitter.value(f"arith.index_cast {field} : index to i64")
        emitter.line(f"memref.store {word}, {_word(emitter, rows, row, number)}")


@overrides(p.fetch)
def _fetch(emitter: PortableEmitter, eqn: JaxprEqn) -> list[str]:
    rows, row = handle_of(eqn), emitter.as_index(eqn.invars[1])

    def field(number: int) -> str:
        word = emitter.value(f"memref.load {_word(emitter, rows, row, number)}")
        return emitter.value(f"arith.index_cast {word} : i64 to index")

    base, cell = (emitter.value(f"memref.load {at}") for at in emitter.on_shelves(rows, row))
    emitter.count_up(cell)
    return [_handle(emitter, eqn.outvars[0], base, field), cell]
