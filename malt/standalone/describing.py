"""Writes the function that turns a build's messages into text, with the runtime's formatters."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import DTYPES, part_of
from malt.ir.types import Handle
from malt.runtime.embedded import array_text, hooks, text
from malt.runtime.embedded.text import Sink
from malt.runtime.native.layout import WORD, Context, descriptor_words, scalar_words
from malt.standalone.ir_text import Writer
from malt.tracing.boundary.plain_messages import PlainMessage
from malt.tracing.boundary.templates import Spec

_BASES = {"b": 2, "o": 8, "d": 10, "x": 16, "X": 16}


def outbox_offsets(message: PlainMessage) -> list[int]:
    """The word at which each value starts, and then the end."""
    sizes = (
        descriptor_words(len(aval.shape)) if isinstance(aval, Handle) else scalar_words(aval.dtype)
        for aval in message.avals
    )
    return list(itertools.accumulate(sizes, initial=Context.OUTBOX))


def descriptor_type(rank: int) -> str:
    return f"{{ptr, ptr, i64{f', [{rank} x i64]' * 2 * bool(rank)}}}"


def read_descriptor(writer: Writer, place: str, rank: int) -> tuple[str, str]:
    """Where the data of a new array is, and where its sizes are."""
    data, sizes = (
        writer.value(f"getelementptr {descriptor_type(rank)}, ptr {place}, i32 0, i32 {field}")
        for field in (1, 3)
    )
    return writer.value(f"load ptr, ptr {data}"), sizes


def write_describe(writer: Writer, messages: Sequence[PlainMessage]) -> None:
    with writer.function(f"void @{hooks.describe.name}(ptr %context, i32 %number, ptr %sink)"):
        _start(writer)
        for number, message in enumerate(messages):
            if not message.text:
                continue
            with writer.when(writer.value(f"icmp eq i32 %number, {number}")):
                writer.line(f"store i64 {message.stream}, ptr {writer.word('%sink', Sink.STREAM)}")
                offsets = outbox_offsets(message)
                for part in message.text:
                    if isinstance(part, str):
                        writer.call(text.put_text, "%sink", *writer.string(part))
                    else:
                        place = writer.word("%context", offsets[part[0]])
                        _put(writer, place, message.avals[part[0]], part[1])
                writer.line("ret void")
        writer.line("ret void")


def write_show(writer: Writer, dtypes: set[np.dtype]) -> None:
    """`malt_show`, with which an executable prints results of these dtypes."""
    parameters = "i32 %kind, i32 %size, ptr %data, i32 %rank, ptr %shape"
    with writer.function(f"void @malt_show({parameters})"):
        _start(writer)
        writer.line(f"%sink = alloca [{Sink.SIZE} x i64]")
        writer.line(f"%line = alloca [{hooks.LINE} x i8]")
        no_hooks = writer.constant(f"[{hooks.Hooks.SIZE} x i64] zeroinitializer")
        writer.call(hooks.open_printer, "%sink", "%line", no_hooks)
        code = writer.value(f"add i32 {writer.value('shl i32 %kind, 8')}, %size")
        for dtype in sorted(dtypes & DTYPES, key=str):
            with writer.when(
                writer.value(f"icmp eq i32 {code}, {ord(dtype.kind) << 8 | dtype.itemsize}")
            ):
                with writer.when(writer.value("icmp eq i32 %rank, 0")):
                    _put_number(writer, "%sink", "%data", dtype, Spec())
                with writer.when(writer.value("icmp ne i32 %rank, 0")):
                    rank = writer.value("zext i32 %rank to i64")
                    writer.call(
                        array_text.put_array,
                        "%sink",
                        _style(writer, dtype),
                        "%data",
                        rank,
                        "%shape",
                    )
        writer.call(hooks.drain, "%sink")
        writer.line("ret void")


def _start(writer: Writer) -> None:
    writer.line(f"%field = alloca [{Sink.SIZE} x i64]")
    writer.line(f"%characters = alloca [{text.NUMBER_BYTES} x i8]")


def _put(writer: Writer, place: str, aval: Any, spec: Spec) -> None:
    if isinstance(aval, Handle):
        data, sizes = read_descriptor(writer, place, len(aval.shape))
        style = _style(writer, aval.dtype)
        writer.call(array_text.put_array, "%sink", style, data, len(aval.shape), sizes)
    elif spec.width or spec.separator:
        writer.call(text.open_sink, "%field", "%characters", text.NUMBER_BYTES)
        _put_number(writer, "%field", place, aval.dtype, spec)
        layout = text.packed(spec.fill), ord(spec.align), spec.width, text.packed(spec.separator)
        writer.call(text.put_padded, "%sink", "%field", *layout)
    else:
        _put_number(writer, "%sink", place, aval.dtype, spec)


def _put_number(writer: Writer, sink: str, place: str, dtype: np.dtype, spec: Spec) -> None:
    part, sign = part_of(dtype), text.packed(spec.sign)
    if dtype.kind == "b":
        writer.call(text.put_boolean, sink, place)
    elif dtype.kind == "c":
        cutoff = _cutoff(lambda x: str(dtype.type(x)), part)
        writer.call(text.put_complex, sink, place, part.itemsize, cutoff, int(spec.form != "bare"))
    elif dtype.kind == "f":
        form, cutoff = ord(spec.form[:1] or "r"), _cutoff(lambda x: str(dtype.type(x)), part)
        writer.call(text.put_real, sink, place, dtype.itemsize, form, spec.precision, sign, cutoff)
        if spec.form.endswith("%"):
            writer.call(text.put, sink, ord("%"))
    else:
        notation = _BASES[spec.form or "d"], ord("A" if spec.form == "X" else "a"), sign
        writer.call(
            text.put_integer, sink, place, dtype.itemsize, int(dtype.kind == "i"), *notation
        )


def _cutoff(show: Any, part: np.dtype) -> int:
    """The power of ten from which this version of NumPy writes an exponent."""
    powers = range(1, min(17, int(np.log10(float(np.finfo(part).max))) + 1))
    return next((power for power in powers if "e" in show(10.0**power)), 16)


def _style(writer: Writer, dtype: np.dtype) -> str:
    """NumPy's print options, as they are when the build is made."""
    part, options = part_of(dtype), np.get_printoptions()
    power = _cutoff(lambda x: str(np.array([x], part)), part) if part.kind == "f" else 0
    words = [
        ord(dtype.kind),
        part.itemsize,
        min(options["precision"], 17),
        options["linewidth"],
        min(options["threshold"], 2**62),
        options["edgeitems"],
        int(options["suppress"]),
        *struct.unpack("q", struct.pack("d", 10.0**power)),
    ]
    return writer.constant(
        f"[{len(words)} x i64] [{', '.join(f'i64 {w}' for w in words)}], align {WORD}"
    )
