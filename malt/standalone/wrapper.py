"""Writes the functions that a library exports, as LLVM IR, with the runtime that they need."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from llvmlite import ir

from malt.ir.facts import MAX_SIZE
from malt.lowering.mlir.workspace import Plan
from malt.runtime import llvm
from malt.runtime.embedded import arena, hooks, text
from malt.runtime.embedded.hooks import Hooks
from malt.runtime.embedded.text import Sink
from malt.runtime.native import host, memory
from malt.runtime.native.layout import (
    ENTRY,
    OUT_OF_MEMORY,
    Context,
    Header,
    descriptor_words,
    scalar_words,
)
from malt.runtime.native.translator import (
    DOUBLE,
    FLOAT,
    I8,
    I32,
    I64,
    POINTER,
    Builder,
    Unit,
    function_type,
)
from malt.runtime.native.words import Native
from malt.standalone import describing, header
from malt.standalone.interface import Interface, Slot, identifier
from malt.tracing.boundary.plain_messages import PlainMessage

_ENTRY = Native(ENTRY, "ipp")
_NULL = POINTER(None)
_GIVEN = ir.LiteralStructType([*[POINTER] * Hooks.SIZE, ir.ArrayType(I8, header.MESSAGE_BYTES)])
"""The context that the header declares: the hooks, and then the message."""
_CALLED_BY_KERNELS = (
    memory.allocate,
    memory.retain,
    memory.release,
    memory.is_unique,
    memory.grow,
    memory.hold_references,
    memory.new_record,
    hooks.send,
)
_THROUGH_HOOKS = {
    host.acquire: hooks.acquire,
    host.resize: hooks.resize,
    host.give_back: hooks.give_back,
    host.take_spare: hooks.take_spare,
    host.leave_spare: hooks.leave_spare,
    host.retire: hooks.retire,
    host.recycle: hooks.recycle,
}
_WITHOUT_LIBC = {
    hooks.system_allocate: hooks.no_memory,
    hooks.system_free: hooks.no_free,
    hooks.system_print: hooks.no_print,
}
_WITHOUT_HEAP = {
    memory.allocate: arena.allocate,
    memory.retain: arena.retain,
    memory.release: arena.release,
    memory.is_unique: arena.is_unique,
    memory.finish: arena.finish,
}


class Workspace(NamedTuple):
    """The memory of code that uses no heap."""

    plan: Plan
    is_given: bool
    """By the caller. If not, it is on the stack."""


def module_text(
    interface: Interface,
    messages: Sequence[PlainMessage],
    apart: Sequence[tuple[int, int]],
    prefix: str,
    target: llvm.Target,
    workspace: Workspace | None,
    shows_results: bool,
) -> str:
    instead = dict(_THROUGH_HOOKS)
    if target.is_bare:
        instead |= _WITHOUT_LIBC
    elif "linux" in target.triple:
        instead[hooks.system_allocate] = hooks.linux_allocate
    if workspace is not None:
        instead |= _WITHOUT_HEAP
    unit = Unit(instead, attributes=["minsize", "optsize"])
    describing.write_describe(unit, messages)
    _Call(unit, prefix, interface, messages, workspace).write(apart)
    _write_free(unit, prefix, has_heap=workspace is None)
    _write_version(unit, prefix)
    if interface.state:
        _write_init(unit, prefix, interface)
    if shows_results:
        slots = [*interface.results, *interface.parameters]
        describing.write_show(unit, {slot.dtype for slot in slots})
    for function in _CALLED_BY_KERNELS:
        unit.export(function)
    return llvm.text_of(unit.module)


def _define_int_function(unit: Unit, name: str, parameters: Sequence[ir.Type]) -> Builder:
    builder = unit.define(name, ir.FunctionType(I32, parameters))
    builder.function.return_value.add_attribute("signext")
    return builder


def _write_version(unit: Unit, prefix: str) -> None:
    _define_int_function(unit, f"{prefix}_version", []).ret(I32(header.INTERFACE_VERSION))


def _write_init(unit: Unit, prefix: str, interface: Interface) -> None:
    builder = unit.define(f"{prefix}_init", function_type("vp"))
    (state,) = builder.function.args
    for first, offset in zip(interface.state.values(), _state_offsets(interface)):
        place, data = builder.gep(state, [I32(offset)], source_etype=I8), first.tobytes()
        size = I32(len(data)).inttoptr(POINTER)  # which is how the runtime declares a `size_t`
        if any(data):
            table = unit.constant(ir.Constant(ir.ArrayType(I8, len(data)), bytearray(data)))
            builder.call_native(host.move, place, table, size)
        else:
            builder.call_native(host.fill, place, 0, size)
    builder.ret_void()


def _state_offsets(interface: Interface) -> list[int]:
    return list(itertools.accumulate((x.nbytes for x in interface.state.values()), initial=0))


def _write_free(unit: Unit, prefix: str, has_heap: bool) -> None:
    builder = unit.define(f"{prefix}_free", function_type("vpp"))
    given, data = builder.function.args
    if has_heap:
        context = builder.reserve_words(Context.OUTBOX)
        _open_context(builder, context, given)
        with builder.if_then(builder.icmp_unsigned("!=", data, _NULL)):
            block = builder.load(builder.word(data, Header.BLOCK), typ=POINTER)
            builder.call_native(host.give_back, context, block)
    builder.ret_void()


def _open_context(builder: Builder, context: ir.Value, given: ir.Value) -> None:
    """Start the runtime's context, with the hooks of the caller's, which may be null."""
    table = builder.reserve_words(Hooks.SIZE)
    builder.store(ir.Constant(ir.ArrayType(I64, Hooks.SIZE), None), table)
    builder.call_native(memory.start, context)
    builder.store(builder.to_word(table), builder.word(context, Context.TABLE))
    with builder.if_then(builder.icmp_unsigned("!=", given, _NULL)):
        for index in range(Hooks.SIZE):
            hook = builder.load(builder.field(given, _GIVEN, index), typ=POINTER)
            builder.store(builder.to_word(hook), builder.word(table, index))


def _write_close(unit: Unit) -> ir.Function:
    """`close(context, sink, status)` frees what is left, ends the message, and gives the status."""
    builder = unit.define("close", function_type("ippi"))
    builder.function.linkage = "internal"
    builder.function.attributes.add("noinline")
    context, sink, status = builder.function.args
    builder.call_native(memory.finish, context)
    capacity = builder.word(sink, Sink.CAPACITY)
    with builder.if_then(builder.icmp_unsigned("!=", builder.load(capacity, typ=I64), I64(0))):
        builder.store(I64(header.MESSAGE_BYTES), capacity)
        builder.call_native(text.put, sink, 0)
    builder.ret(status)
    return builder.function


def _parameter_type(slot: Slot) -> ir.Type:
    if not slot.is_by_value:
        return POINTER
    if slot.dtype.kind == "f":
        return DOUBLE if slot.dtype.itemsize == 8 else FLOAT
    return ir.IntType(8 * slot.dtype.itemsize)


class _Extent(NamedTuple):
    """The memory of an argument."""

    start: ir.Value
    end: ir.Value
    is_filled: ir.Value


class _Call:
    """Writes `<prefix>_call`, which checks its arguments, runs the kernel and reports the end."""

    def __init__(
        self,
        unit: Unit,
        prefix: str,
        interface: Interface,
        messages: Sequence[PlainMessage],
        workspace: Workspace | None,
    ) -> None:
        self._interface, self._messages, self._workspace = interface, messages, workspace
        self._close = _write_close(unit)

        types: dict[str, ir.Type] = {}
        if interface.state:
            types[interface.own_name("state")] = POINTER
        if workspace is not None and workspace.is_given:
            types[interface.own_name("workspace")] = POINTER
        types |= dict.fromkeys(interface.sizes, I64)
        types |= {slot.name: _parameter_type(slot) for slot in interface.parameters}
        types |= {slot.name: POINTER for slot in interface.results}
        builder = _define_int_function(unit, f"{prefix}_call", [POINTER, *types.values()])
        self._builder = builder
        self._given, *arguments = builder.function.args
        self._arguments = dict(zip(types, arguments))
        for name, argument in self._arguments.items():
            argument.name = identifier(name)
        state = interface.own_name("state")
        self._members = [replace(x, name=f"{state}->{x.name}") for x in interface.state]
        for slot, offset in zip(self._members, _state_offsets(interface)):
            start = self._arguments[state]
            self._arguments[slot.name] = builder.gep(start, [I32(offset)], source_etype=I8)

        fixed_results = [slot for slot in interface.results if not slot.is_open]
        self._passed = [*interface.parameters, *self._members, *fixed_results]
        """The kernel's arguments."""
        self._offsets = list(itertools.accumulate(map(self._words_of, self._passed), initial=0))
        self._frame = builder.reserve_words(self._offsets[-1])
        ends = (describing.outbox_offsets(message)[-1] for message in messages)
        self._context = builder.reserve_words(max(ends, default=Context.OUTBOX))
        on_stack = workspace.plan.size if workspace and not workspace.is_given else 0
        self._room = builder.reserve(ir.ArrayType(I8, on_stack), align=arena.ALIGNMENT)
        self._sink = builder.reserve_words(Sink.SIZE)
        """It fills the caller's message."""

    def write(self, apart: Sequence[tuple[int, int]]) -> None:
        """`apart` has the positions of the kernel's arguments that must not overlap."""
        builder = self._builder
        _open_context(builder, self._context, self._given)
        is_given = builder.icmp_unsigned("!=", self._given, _NULL)
        room = builder.select(is_given, I64(header.MESSAGE_BYTES - 1), I64(0))
        message = builder.field(self._given, _GIVEN, Hooks.SIZE)
        builder.call_native(text.open_sink, self._sink, message, room)
        pairs = [(self._passed[a], self._passed[b]) for a, b in apart if a != b]
        self._check([pair for pair in pairs if not set(pair) <= set(self._members)])
        if self._workspace is not None:
            self._open_workspace(*self._workspace)
        for slot, offset in zip(self._passed, self._offsets):
            place = builder.word(self._frame, offset)
            if self._is_number(slot):
                self._pass_number(slot, place)
            else:
                self._pass_array(slot, place)
        self._report(builder.call_native(_ENTRY, self._context, self._frame))

    def _open_workspace(self, plan: Plan, is_given: bool) -> None:
        builder = self._builder
        if is_given:
            name = self._interface.own_name("workspace")
            start = builder.to_word(self._arguments[name])
            is_askew = builder.trunc(builder.and_(start, I64(arena.ALIGNMENT - 1)), I32)
            is_wrong = builder.or_(
                builder.icmp_unsigned("!=", is_askew, I32(0)),
                builder.icmp_unsigned("<", start, I64(min(plan.size, 1))),
            )
            self._refuse_if(
                is_wrong, f"`{name}` is NULL, or not aligned to {arena.ALIGNMENT} bytes"
            )
        else:
            start = builder.to_word(self._room)
        builder.store(start, builder.word(self._context, Context.SPARES))
        if plan.arena_bytes:
            rest = builder.inttoptr(builder.add(start, I64(plan.placed_bytes)), POINTER)
            builder.call_native(arena.open_arena, self._context, rest, plan.arena_bytes)

    def _is_number(self, slot: Slot) -> bool:
        """For the kernel, the place of a result is an array even if it has no axes."""
        return slot.shape is None and slot in self._interface.parameters

    def _words_of(self, slot: Slot) -> int:
        if self._is_number(slot):
            return scalar_words(slot.dtype)
        return descriptor_words(len(slot.shape or ()))

    def _sizes(self, slot: Slot) -> list[ir.Value]:
        return [
            self._arguments[size] if isinstance(size, str) else I64(size)
            for size in slot.shape or ()
        ]

    def _leave(self, status: int, message: str = "") -> None:
        """Return, with any further text for the caller's message."""
        builder = self._builder
        if message:
            describing.put_text(builder, self._sink, message)
        builder.ret(builder.call(self._close, [self._context, self._sink, I32(status)]))

    def _refuse_if(self, is_wrong: ir.Value, message: str) -> None:
        with self._builder.if_then(is_wrong):
            self._leave(header.BAD_ARGUMENTS, f"ValueError: {message}")

    def _check(self, pairs: list[tuple[Slot, Slot]]) -> None:
        builder = self._builder
        for size in self._interface.sizes:
            is_too_large = builder.icmp_unsigned(">", self._arguments[size], I64(MAX_SIZE))
            self._refuse_if(is_too_large, f"the size `{size}` is out of range")
        extents = {
            slot: self._checked_extent(slot)
            for slot in (*self._interface.parameters, *self._members, *self._interface.results)
            if self._arguments[slot.name].type == POINTER
        }
        for first, second in pairs:
            a, b = extents[first], extents[second]
            conditions = [
                builder.icmp_unsigned("<", a.start, b.end),
                builder.icmp_unsigned("<", b.start, a.end),
                a.is_filled,
                b.is_filled,
            ]
            message = f"`{first.name}` and `{second.name}` overlap, and one is written to"
            self._refuse_if(functools.reduce(builder.and_, conditions), message)

    def _checked_extent(self, slot: Slot) -> _Extent:
        """Only an empty array may be null."""
        builder = self._builder
        sizes = [] if slot.is_open else self._sizes(slot)
        length = functools.reduce(builder.mul, sizes, I64(slot.dtype.itemsize))
        start = builder.to_word(self._arguments[slot.name])
        is_filled = builder.icmp_unsigned("!=", length, I64(0))
        is_null = builder.icmp_unsigned("==", start, I64(0))
        if slot not in self._members[1:]:
            name = slot.name.partition("->")[0]
            self._refuse_if(builder.and_(is_null, is_filled), f"`{name}` is NULL")
        return _Extent(start, builder.add(start, length), is_filled)

    def _pass_number(self, slot: Slot, place: ir.Value) -> None:
        value = self._arguments[slot.name]
        if not slot.is_by_value:
            value = self._builder.load(value, typ=ir.ArrayType(I8, slot.dtype.itemsize))
        self._builder.store(value, place)

    def _pass_array(self, slot: Slot, place: ir.Value) -> None:
        """Write a descriptor as the entry reads it, with each field in a word."""
        builder, sizes = self._builder, self._sizes(slot)
        strides = [I64(1)] if sizes else []
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        owner, data, offset = _NULL, self._arguments[slot.name], I64(0)
        for index, field in enumerate([owner, data, offset, *sizes, *strides]):
            builder.store(field, builder.word(place, index))

    def _report(self, status: ir.Value) -> None:
        """Turn the kernel's status into the caller's."""
        builder = self._builder
        for number, message in enumerate(self._messages):
            if message.label == "return":
                with builder.if_then(builder.icmp_signed("==", status, I32(number))):
                    self._hand_over(message)
                    self._leave(header.OK)
        with builder.if_then(builder.icmp_signed("==", status, I32(OUT_OF_MEMORY))):
            self._leave(header.NO_MEMORY, "MemoryError: out of memory")
        builder.call_native(hooks.describe, self._context, status, self._sink)
        self._leave(header.RAISED)

    def _hand_over(self, message: PlainMessage) -> None:
        """Give the caller the buffers of the results whose sizes are open."""
        builder = self._builder
        opened = [slot for slot in self._interface.results if slot.is_open]
        for slot, offset in zip(opened, describing.outbox_offsets(message)):
            rank, result = len(slot.shape or ()), self._arguments[slot.name]
            place = builder.word(self._context, offset)
            data, sizes = describing.read_descriptor(builder, place, rank)
            builder.call_native(memory.disown, self._context, data)
            builder.store(data, result)
            axes = ir.ArrayType(I64, rank)
            shape = builder.field(result, ir.LiteralStructType([POINTER, axes]), 1)
            builder.store(builder.load(sizes, typ=axes), shape)
