"""Writes the functions that a library exports, as LLVM IR, with the runtime that they need."""

from __future__ import annotations

import re
from collections.abc import Sequence

from malt.ir.facts import MAX_SIZE
from malt.lowering.mlir.writer import element_type
from malt.runtime.embedded import arena, hooks, text
from malt.runtime.embedded.hooks import Hooks
from malt.runtime.embedded.text import Sink
from malt.runtime.llvm import Target
from malt.runtime.native import host, memory, words
from malt.runtime.native.layout import (
    ENTRY,
    OUT_OF_MEMORY,
    Context,
    Header,
    descriptor_words,
    scalar_words,
)
from malt.standalone import describing, header
from malt.standalone.interface import Interface, Slot
from malt.standalone.ir_text import Writer
from malt.tracing.boundary.plain_messages import PlainMessage

_CONTEXT = f"{{ptr, ptr, ptr, ptr, [{header.MESSAGE_BYTES} x i8]}}"
_FLOATS = {"f32": "float", "f64": "double"}
_MEMORY = (memory.allocate, memory.retain, memory.release, memory.is_unique)
_HEAP_ONLY = (memory.grow, memory.hold_references)


def module_text(
    interface: Interface,
    messages: Sequence[PlainMessage],
    apart: Sequence[tuple[int, int]],
    prefix: str,
    target: Target,
    workspace: int | None,
    shows_results: bool,
) -> str:
    """With a `workspace` of so many bytes, the code uses no heap."""
    writer = _Wrapper(interface, messages, workspace)
    writer.write_call(prefix, apart)
    writer.write_free(prefix)
    with writer.function(f"signext i32 @{prefix}_version()"):
        writer.line(f"ret i32 {header.VERSION}")
    describing.write_describe(writer, messages)
    if shows_results:
        describing.write_show(
            writer, {s.dtype for s in (*interface.results, *interface.parameters)}
        )
    instead = {
        getattr(host, name): getattr(hooks, name)
        for name in "acquire resize give_back take_spare leave_spare retire recycle".split()
    }
    if target.is_bare:
        instead |= {hooks.system_allocate: hooks.no_memory, hooks.system_free: hooks.no_free}
        instead |= {hooks.system_print: hooks.no_print}
    elif "linux" in target.triple:
        instead |= {hooks.system_allocate: hooks.linux_allocate}
    if workspace is not None:
        for each in (*_MEMORY, memory.finish):
            instead[each] = getattr(arena, each.name.removeprefix("malt_"))
    roots = [*_MEMORY, *_HEAP_ONLY, hooks.send, *writer.needed]
    runtime = words.translate([each for each in roots if each is not hooks.describe], instead)
    runtime = re.sub(rf"^declare .*@{hooks.describe.name}\(.*$", "", runtime, flags=re.MULTILINE)
    return f"{writer.text()}\ndeclare i32 @{ENTRY}(ptr, ptr)\n{runtime}\n"


class _Wrapper(Writer):
    def __init__(
        self, interface: Interface, messages: Sequence[PlainMessage], workspace: int | None
    ) -> None:
        super().__init__()
        self._interface, self._messages, self._workspace = interface, messages, workspace

    def _open_context(self, words: int) -> None:
        """Make `%context`, with the hooks of `%given`; and `%sink`, which fills its message."""
        for name, count in (("context", words), ("hooks", Hooks.SIZE), ("sink", Sink.SIZE)):
            self.line(f"%{name} = alloca [{count} x i64]")
        self.line(f"%workspace = alloca [{self._workspace or 0} x i8], align {arena.ALIGNMENT}")
        self.line(f"store [{Hooks.SIZE} x i64] zeroinitializer, ptr %hooks")
        self.call(memory.start, "%context")
        self.line(
            f"store i64 {self._integer('%hooks')}, ptr {self.word('%context', Context.TABLE)}"
        )
        if self._workspace is not None:
            self.call(arena.open_arena, "%context", "%workspace", self._workspace)
        with self.when(self.value("icmp ne ptr %given, null")):
            for field in range(Hooks.SIZE):
                hook = self.value(f"load ptr, ptr {self._field(field)}")
                self.line(f"store i64 {self._integer(hook)}, ptr {self.word('%hooks', field)}")

    def _integer(self, pointer: str) -> str:
        return self.value(f"ptrtoint ptr {pointer} to i64")

    def _field(self, number: int) -> str:
        return self.value(f"getelementptr {_CONTEXT}, ptr %given, i32 0, i32 {number}")

    def _leave(self, status: int, message: str = "") -> None:
        """Return, with any further text for the caller's message."""
        if message:
            self.call(text.put_text, "%sink", *self.string(message))
        self.line(
            f"ret i32 {self.value(f'call i32 @close(ptr %context, ptr %sink, i32 {status})')}"
        )

    def _write_close(self) -> None:
        with self.function("internal i32 @close(ptr %context, ptr %sink, i32 %status) noinline"):
            self.call(memory.finish, "%context")
            capacity = self.word("%sink", Sink.CAPACITY)
            room = self.value(f"load i64, ptr {capacity}")
            with self.when(self.value(f"icmp ne i64 {room}, 0")):
                self.line(f"store i64 {header.MESSAGE_BYTES}, ptr {capacity}")
                self.call(text.put, "%sink", 0)
            self.line("ret i32 %status")

    def write_call(self, prefix: str, apart: Sequence[tuple[int, int]]) -> None:
        interface = self._interface
        places = [*interface.parameters, *(slot for slot in interface.results if not slot.is_open)]
        scalars = [slot for slot in interface.parameters if slot.shape is None]
        declared = [f"i64 %.{size}" for size in interface.sizes]
        for slot in (*interface.parameters, *interface.results):
            is_value = slot in scalars and slot.is_by_value
            kind = element_type(slot.dtype) if is_value else "ptr"
            declared.append(f"{_FLOATS.get(kind, kind)} %.{slot.name}")
        counts = [
            scalar_words(s.dtype) if s in scalars else descriptor_words(len(s.shape or ()))
            for s in places
        ]
        self._write_close()
        with self.function(f"signext i32 @{prefix}_call({', '.join(['ptr %given', *declared])})"):
            self.line(f"%frame = alloca [{sum(counts)} x i64]")
            ends = (describing.outbox_offsets(message)[-1] for message in self._messages)
            self._open_context(max(ends, default=Context.OUTBOX))
            is_given = self.value("icmp ne ptr %given, null")
            room = self.value(f"select i1 {is_given}, i64 {header.MESSAGE_BYTES - 1}, i64 0")
            self.call(text.open_sink, "%sink", self._field(Hooks.SIZE), room)
            self._check(scalars, [(places[a], places[b]) for a, b in apart if a != b])
            for position, (slot, typed) in enumerate(zip(places, self._typed(places, declared))):
                self._pass(
                    slot, typed, self.word("%frame", sum(counts[:position])), slot in scalars
                )
            status = self.value(f"call i32 @{ENTRY}(ptr %context, ptr %frame)")
            for number, message in enumerate(self._messages):
                if message.label == "return":
                    with self.when(self.value(f"icmp eq i32 {status}, {number}")):
                        self._hand_over(message)
                        self._leave(header.OK)
            with self.when(self.value(f"icmp eq i32 {status}, {OUT_OF_MEMORY}")):
                self._leave(header.NO_MEMORY, "MemoryError: out of memory")
            self.call(hooks.describe, "%context", status, "%sink")
            self._leave(header.RAISED)

    def _typed(self, places: list[Slot], declared: list[str]) -> list[str]:
        return [next(each for each in declared if each.endswith(f" %.{s.name}")) for s in places]

    def _sizes(self, slot: Slot) -> list[str]:
        return [f"%.{size}" if isinstance(size, str) else str(size) for size in slot.shape or ()]

    def _require(self, is_wrong: str, message: str) -> None:
        with self.when(is_wrong):
            self._leave(header.BAD_ARGUMENTS, f"ValueError: {message}")

    def _check(self, scalars: list[Slot], pairs: list[tuple[Slot, Slot]]) -> None:
        for size in self._interface.sizes:
            self._require(
                self.value(f"icmp ugt i64 %.{size}, {MAX_SIZE}"),
                f"the size `{size}` is out of range",
            )
        bounds = {}
        for slot in (*self._interface.parameters, *self._interface.results):
            if slot in scalars and slot.is_by_value:
                continue
            length = str(slot.dtype.itemsize)
            for size in () if slot.is_open else self._sizes(slot):
                length = self.value(f"mul i64 {length}, {size}")
            start, is_filled = (
                self._integer(f"%.{slot.name}"),
                self.value(f"icmp ne i64 {length}, 0"),
            )
            is_null = self.value(f"icmp eq i64 {start}, 0")
            self._require(self.value(f"and i1 {is_null}, {is_filled}"), f"`{slot.name}` is NULL")
            bounds[slot] = start, self.value(f"add i64 {start}, {length}"), is_filled
        for a, b in pairs:
            tests = [
                self.value(f"icmp ult i64 {bounds[x][0]}, {bounds[y][1]}")
                for x, y in ((a, b), (b, a))
            ]
            overlaps = tests[0]
            for test in (tests[1], bounds[a][2], bounds[b][2]):
                overlaps = self.value(f"and i1 {overlaps}, {test}")
            self._require(overlaps, f"`{a.name}` and `{b.name}` overlap, and one is written to")

    def _pass(self, slot: Slot, typed: str, place: str, is_scalar: bool) -> None:
        """Write an argument as the entry reads it: each field of a descriptor in a word."""
        if is_scalar:
            kind = f"[{slot.dtype.itemsize} x i8]"
            typed = typed if slot.is_by_value else f"{kind} {self.value(f'load {kind}, {typed}')}"
            return self.line(f"store {typed}, ptr {place}")
        sizes, strides = self._sizes(slot), ["1"]
        for size in sizes[:0:-1]:
            strides.insert(0, self.value(f"mul i64 {strides[0]}, {size}"))
        fields = ["ptr null", typed, *(f"i64 {n}" for n in ["0", *sizes, *strides[: len(sizes)]])]
        for position, field in enumerate(fields):
            self.line(f"store {field}, ptr {self.word(place, position)}")

    def _hand_over(self, message: PlainMessage) -> None:
        opened = [slot for slot in self._interface.results if slot.is_open]
        for slot, offset in zip(opened, describing.outbox_offsets(message)):
            rank = len(slot.shape or ())
            data, sizes = describing.read_descriptor(self, self.word("%context", offset), rank)
            self.call(memory.disown, "%context", data)
            self.line(f"store ptr {data}, ptr %.{slot.name}")
            kind = f"[{rank} x i64]"
            shape = self.value(f"getelementptr {{ptr, {kind}}}, ptr %.{slot.name}, i32 0, i32 1")
            self.line(f"store {kind} {self.value(f'load {kind}, ptr {sizes}')}, ptr {shape}")

    def write_free(self, prefix: str) -> None:
        with self.function(f"void @{prefix}_free(ptr %given, ptr %data)"):
            if self._workspace is None:
                self._open_context(Context.OUTBOX)
                with self.when(self.value("icmp ne ptr %data, null")):
                    block = self.value(f"load ptr, ptr {self.word('%data', Header.BLOCK)}")
                    self.call(host.give_back, "%context", block)
            self.line("ret void")
