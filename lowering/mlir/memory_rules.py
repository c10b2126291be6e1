"""Lowers buffers, views, loads and stores to the `memref` dialect."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT
from malt.ir.facts import MAX_SIZE
from malt.ir.jax_api import JaxprEqn, Var
from malt.ir.types import (
    Atom,
    Aval,
    Handle,
    as_var,
    handle_type,
    is_handle,
)
from malt.lowering.mlir.emitter import CONTEXT, Emitter, lowers
from malt.lowering.mlir.writer import descriptor_type, element_type, type_of
from malt.runtime.native.layout import OUT_OF_MEMORY, SHELF, TAPES, Context, Header

_BYTE = np.dtype(np.int8)


def to_memory(emitter: Emitter, name: str, dtype: np.dtype) -> str:
    return emitter.value(f"arith.extui {name} : i1 to i8") if dtype.kind == "b" else name


def from_memory(emitter: Emitter, name: str, dtype: np.dtype) -> str:
    if dtype.kind != "b":
        return name
    return emitter.value(f"arith.cmpi ne, {name}, {emitter.constant(0, _BYTE)} : i8")


def _allocate(emitter: Emitter, aval: Aval, sizes: Sequence[str]) -> str:
    """A heap buffer. `sizes` are the `index` values of the axes that the type leaves open."""
    fixed = math.prod(size for size in aval.shape if size is not None) * aval.dtype.itemsize
    if len(sizes) > 1 or fixed >= 2**7:  # otherwise the count of bytes cannot wrap
        real = np.dtype(np.float32) if emitter.is_narrow else FLOAT  # its doubles may be software
        total, kind = emitter.constant(min(fixed, 2 * MAX_SIZE), real), f"f{8 * real.itemsize}"
        for size in sizes:
            size = emitter.value(f"arith.index_cast {size} : index to i64")
            size = emitter.value(f"arith.sitofp {size} : i64 to {kind}")
            total = emitter.value(f"arith.mulf {total}, {size} : {kind}")
        if sizes or fixed > MAX_SIZE:
            limit = emitter.constant(MAX_SIZE, real)
            emitter.exit_if(
                emitter.value(f"arith.cmpf ogt, {total}, {limit} : {kind}"), OUT_OF_MEMORY
            )
    name = emitter.value(f"memref.alloc({', '.join(sizes)}) : {type_of(aval)}")
    if not sizes and fixed < emitter.trusted_bytes:
        return name
    start = emitter.value(
        f"memref.extract_aligned_pointer_as_index {name} : {type_of(aval)} -> index"
    )
    emitter.exit_if(
        emitter.value(f"arith.cmpi eq, {start}, {emitter.index(0)} : index"), OUT_OF_MEMORY
    )
    return name


@lowers(p.alloc)
def _alloc(emitter: Emitter, eqn: JaxprEqn) -> str:
    name = allocate(emitter, eqn.outvars[0], eqn.invars)
    if eqn.params.get("references") and eqn.outvars[0] not in emitter.on_stack:
        words = (emitter.name(eqn.invars[1]), "i64")
        emitter.call(
            "malt_hold_references", [emitter.owner_pointer(name, eqn.outvars[0].aval), words]
        )
    return name


def allocate(emitter: Emitter, var: Var, shape: Sequence[Atom]) -> str:
    emitter.sizes.update({(var, axis): size for axis, size in enumerate(shape)})
    if var in emitter.offsets:
        return _in_workspace(emitter, var)
    if var in emitter.on_stack:
        alignment = 8 if emitter.is_narrow else 32
        return emitter.at_top(f"memref.alloca() {{alignment = {alignment}}} : {type_of(var.aval)}")
    sizes = [emitter.as_index(atom) for atom, size in zip(shape, var.aval.shape) if size is None]
    return _allocate(emitter, var.aval, sizes)


def _in_workspace(emitter: Emitter, var: Var) -> str:
    """It has no owner."""
    aval, kind = handle_type(var), descriptor_type(var.aval)
    word = f"llvm.getelementptr {CONTEXT}[{Context.SPARES}] : (!llvm.ptr) -> !llvm.ptr, i64"
    start = emitter.value(f"llvm.load {emitter.value(word)} invariant : !llvm.ptr -> !llvm.ptr")
    place = f"llvm.getelementptr inbounds {start}[{emitter.offsets[var]}]"
    known = {"1": emitter.value(f"{place} : (!llvm.ptr) -> !llvm.ptr, i8")}
    for axis, pair in enumerate(zip(aval.shape, aval.strides)):
        known[f"3, {axis}"], known[f"4, {axis}"] = map(emitter.constant, pair)
    fields = emitter.value(f"llvm.mlir.zero : {kind}")
    for position, value in known.items():
        fields = emitter.value(f"llvm.insertvalue {value}, {fields}[{position}] : {kind}")
    return emitter.from_descriptor(fields, aval)


def lent(emitter: Emitter, name: str, aval: Aval) -> str:
    """A handle without an owner, so that no reference to it is counted."""
    fields, nobody = emitter.descriptor(name, aval), emitter.value("llvm.mlir.zero : !llvm.ptr")
    fields = emitter.value(f"llvm.insertvalue {nobody}, {fields}[0] : {descriptor_type(aval)}")
    return emitter.from_descriptor(fields, aval)


@lowers(p.constant)
def _constant(emitter: Emitter, eqn: JaxprEqn) -> str:
    aval, symbol = eqn.outvars[0].aval, f"@table{emitter.fresh().lstrip('%')}"
    data = np.ascontiguousarray(eqn.params["value"]).tobytes().hex()
    emitter.declarations[symbol] = (
        f'  memref.global "private" constant {symbol} : {type_of(aval)} = dense<"0x{data}">'
    )
    return lent(emitter, emitter.value(f"memref.get_global {symbol} : {type_of(aval)}"), aval)


@lowers(p.undefined)
def _undefined(emitter: Emitter, eqn: JaxprEqn) -> str:
    aval = eqn.outvars[0].aval
    if not is_handle(eqn.outvars[0]):
        return emitter.value(f"ub.poison : {type_of(aval)}")
    return emitter.from_descriptor(emitter.value(f"llvm.mlir.zero : {descriptor_type(aval)}"), aval)


def _metadata(emitter: Emitter, name: str, aval: Aval) -> str:
    """Names `base, offset, *sizes, *strides` as `<result>#<position>`."""
    result, count = emitter.fresh(), 1 + 2 * len(aval.shape)
    types = ", ".join([f"memref<{element_type(aval.dtype)}>", *["index"] * count])
    operation = f"memref.extract_strided_metadata {name} : {type_of(aval)} -> {types}"
    emitter.line(f"{result}:{count + 1} = {operation}")
    return result


@lowers(p.view)
def _view(emitter: Emitter, eqn: JaxprEqn) -> str:
    (source, offset, *extents), aval = eqn.invars, eqn.outvars[0].aval
    fields = _metadata(emitter, emitter.name(source), source.aval)
    base, start, rank = f"{fields}#0", f"{fields}#1", len(aval.shape)
    if aval.dtype != source.aval.dtype:
        old, new = Handle.dense_of(source.aval.dtype, ()), Handle.dense_of(aval.dtype, ())
        base = emitter.from_descriptor(emitter.descriptor(base, old), new)
        ratio = emitter.index(source.aval.dtype.itemsize // aval.dtype.itemsize)
        start = emitter.value(f"arith.muli {start}, {ratio} : index")
    start = emitter.value(f"arith.addi {start}, {emitter.as_index(offset)} : index")
    listed = [
        emitter.as_index(atom) if static is None else str(static)
        for atom, static in zip(extents, (*aval.shape, *handle_type(eqn.outvars[0]).strides))
    ]
    emitter.sizes.update({(eqn.outvars[0], axis): extents[axis] for axis in range(rank)})
    sizes, strides = ", ".join(listed[:rank]), ", ".join(listed[rank:])
    layout = f"offset: [{start}], sizes: [{sizes}], strides: [{strides}]"
    types = f"memref<{element_type(aval.dtype)}> to {type_of(aval)}"
    return emitter.value(f"memref.reinterpret_cast {base} to {layout} : {types}")


@lowers(p.dim, p.stride)
def _extent(emitter: Emitter, eqn: JaxprEqn) -> str:
    (handle,), axis = eqn.invars, eqn.params["axis"]
    name, aval = emitter.name(handle), handle.aval
    if eqn.primitive is p.dim:
        emitter.sizes[handle, axis] = eqn.outvars[0]
        value = emitter.value(f"memref.dim {name}, {emitter.index(axis)} : {type_of(aval)}")
    else:
        value = f"{_metadata(emitter, name, aval)}#{2 + len(aval.shape) + axis}"
    return emitter.value(f"arith.index_cast {value} : index to i64")


def pointer_to(emitter: Emitter, handle: Atom) -> str:
    """An `!llvm.ptr` to the first element."""
    fields, kind = (
        emitter.descriptor(emitter.name(handle), handle.aval),
        descriptor_type(handle.aval),
    )
    data, offset = (emitter.value(f"llvm.extractvalue {fields}[{n}] : {kind}") for n in (1, 2))
    element = f"!llvm.array<{handle.aval.dtype.itemsize} x i8>"
    return emitter.value(
        f"llvm.getelementptr {data}[{offset}] : (!llvm.ptr, i64) -> !llvm.ptr, {element}"
    )


@lowers(p.address)
def _address(emitter: Emitter, eqn: JaxprEqn) -> str:
    return emitter.value(f"llvm.ptrtoint {pointer_to(emitter, eqn.invars[0])} : !llvm.ptr to i64")


def _place(emitter: Emitter, handle: Atom, index: Sequence[Atom]) -> str:
    position = ", ".join(map(emitter.as_index, index))
    return f"{emitter.name(handle)}[{position}] : {type_of(handle.aval)}"


@lowers(p.load)
def _load(emitter: Emitter, eqn: JaxprEqn) -> str:
    handle, *index = eqn.invars
    return from_memory(
        emitter, emitter.value(f"memref.load {_place(emitter, handle, index)}"), handle.aval.dtype
    )


@lowers(p.store)
def _store(emitter: Emitter, eqn: JaxprEqn) -> None:
    handle, value, *index = eqn.invars
    stored = to_memory(emitter, emitter.name(value), handle.aval.dtype)
    emitter.line(f"memref.store {stored}, {_place(emitter, handle, index)}{emitter.located}")


@lowers(p.unshare)
def _unshare(emitter: Emitter, eqn: JaxprEqn) -> str:
    (source,), aval = eqn.invars, eqn.outvars[0].aval
    name = emitter.name(source)

    def copy() -> str:
        sizes = [
            emitter.value(f"memref.dim {name}, {emitter.index(axis)} : {type_of(source.aval)}")
            for axis, size in enumerate(aval.shape)
            if size is None
        ]
        result = _allocate(emitter, aval, sizes)
        emitter.line(
            f"linalg.copy ins({name} : {type_of(source.aval)}) outs({result} : {type_of(aval)})"
        )
        return result

    if source not in emitter.dying or source.aval != aval:
        return copy()
    emitter.dying.remove(source)
    unique = emitter.call("malt_is_unique", [emitter.owner_pointer(name, aval)], "i64")
    condition, result = emitter.value(f"arith.trunci {unique} : i64 to i1"), emitter.fresh()
    with emitter.nested(f"{result} = scf.if {condition} -> ({type_of(aval)}) {{", "} else {"):
        emitter.line(f"scf.yield {name} : {type_of(aval)}")
    with emitter.nested(""):
        copied = copy()
        emitter.release(source)
        emitter.line(f"scf.yield {copied} : {type_of(aval)}")
    return result


@lowers(p.grow)
def _grow(emitter: Emitter, eqn: JaxprEqn) -> str:
    (source, size), aval = eqn.invars, eqn.outvars[0].aval
    emitter.dying.remove(as_var(source))
    width, kind = emitter.constant(aval.dtype.itemsize), descriptor_type(aval)
    needed = emitter.value(f"arith.muli {emitter.name(size)}, {width} : i64")
    old = emitter.owner_pointer(emitter.name(source), source.aval)
    spare = emitter.constant(SHELF + aval.dtype.num % TAPES)
    arguments = [(CONTEXT, "!llvm.ptr"), old, (needed, "i64"), (spare, "i64")]
    data = emitter.call("malt_grow", arguments, "!llvm.ptr")
    null = emitter.value("llvm.mlir.zero : !llvm.ptr")
    emitter.exit_if(emitter.value(f'llvm.icmp "eq" {data}, {null} : !llvm.ptr'), OUT_OF_MEMORY)
    place = f"llvm.getelementptr {data}[{Header.CAPACITY}] : (!llvm.ptr) -> !llvm.ptr, i64"
    capacity = emitter.value(f"llvm.load {emitter.value(place)} : !llvm.ptr -> i64")
    length = emitter.value(f"arith.divui {capacity}, {width} : i64")
    fields = emitter.value(f"llvm.mlir.zero : {kind}")
    for position, value in (
        ("0", data),
        ("1", data),
        ("3, 0", length),
        ("4, 0", emitter.constant(1)),
    ):
        fields = emitter.value(f"llvm.insertvalue {value}, {fields}[{position}] : {kind}")
    return emitter.from_descriptor(fields, aval)
