"""Writes the function that turns a build's messages into text, with the runtime's formatters."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from malt.ir.dtypes import DTYPES, part_of
from malt.ir.types import Handle
from malt.runtime.embedded import array_text, hooks, text
from malt.runtime.embedded.text import Sink
from malt.runtime.native.layout import WORD, Context, Descriptor, descriptor_words, scalar_words
from malt.runtime.native.translator import I8, I32, I64, POINTER, Builder, Unit, function_type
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


def read_descriptor(builder: Builder, place: ir.Value, rank: int) -> tuple[ir.Value, ir.Value]:
    """Where the data of a new array is, and where its sizes are."""
    axes = ir.ArrayType(I64, rank)
    descriptor = ir.LiteralStructType([POINTER, POINTER, I64, axes, axes])
    data = builder.field(place, descriptor, Descriptor.DATA)
    sizes = builder.field(place, descriptor, Descriptor.SIZES)
    return builder.load(data, typ=POINTER), sizes


def put_text(builder: Builder, sink: ir.Value, characters: str) -> None:
    data = bytearray(characters.encode(errors="backslashreplace"))
    address = builder.unit.constant(ir.Constant(ir.ArrayType(I8, len(data)), data))
    builder.call_native(text.put_text, sink, address, len(data))


def write_describe(unit: Unit, messages: Sequence[PlainMessage]) -> None:
    """Define `hooks.describe`. Nothing may have called it yet."""
    builder = unit.define(hooks.describe.name, function_type(hooks.describe.signature))
    context, wanted, sink = builder.function.args
    formatter = _Formatter(builder, sink)
    for number, message in enumerate(messages):
        if message.text:
            with builder.if_then(builder.icmp_signed("==", wanted, I32(number))):
                formatter.put_message(message, context)
                builder.ret_void()
    builder.ret_void()


def write_show(unit: Unit, dtypes: set[np.dtype]) -> None:
    """`malt_show`, with which an executable prints results of these dtypes."""
    builder = unit.define("malt_show", function_type("viipip"))
    kind, size, data, rank, shape = builder.function.args
    sink = builder.reserve_words(Sink.SIZE)
    line = builder.reserve(ir.ArrayType(I8, hooks.LINE))
    no_hooks = unit.constant(ir.Constant(ir.ArrayType(I64, hooks.Hooks.SIZE), None))
    builder.call_native(hooks.open_printer, sink, line, no_hooks)
    code = builder.add(builder.shl(kind, I32(8)), size)
    for dtype in sorted(dtypes & DTYPES, key=str):
        is_this_dtype = builder.icmp_signed("==", code, I32(ord(dtype.kind) << 8 | dtype.itemsize))
        with builder.if_then(is_this_dtype):
            with builder.if_else(builder.icmp_signed("==", rank, I32(0))) as (number, array):
                with number:
                    _put_number(builder, sink, data, dtype, Spec())
                with array:
                    _put_array(builder, sink, data, dtype, builder.zext(rank, I64), shape)
    builder.call_native(hooks.drain, sink)
    builder.ret_void()


class _Formatter:
    """Writes messages to a sink. A number that is to be padded goes through a second sink first."""

    def __init__(self, builder: Builder, sink: ir.Value) -> None:
        self._builder, self._sink = builder, sink
        self._field = builder.reserve_words(Sink.SIZE)
        self._characters = builder.reserve(ir.ArrayType(I8, text.NUMBER_BYTES))

    def put_message(self, message: PlainMessage, context: ir.Value) -> None:
        builder, sink = self._builder, self._sink
        builder.store(I64(message.stream), builder.word(sink, Sink.STREAM))
        offsets = outbox_offsets(message)
        for part in message.text:
            if isinstance(part, str):
                put_text(builder, sink, part)
                continue
            position, spec = part
            aval, place = message.avals[position], builder.word(context, offsets[position])
            if isinstance(aval, Handle):
                rank = len(aval.shape)
                data, sizes = read_descriptor(builder, place, rank)
                _put_array(builder, sink, data, aval.dtype, I64(rank), sizes)
            elif spec.width or spec.separator:
                self._put_padded(place, aval.dtype, spec)
            else:
                _put_number(builder, sink, place, aval.dtype, spec)

    def _put_padded(self, place: ir.Value, dtype: np.dtype, spec: Spec) -> None:
        builder = self._builder
        builder.call_native(text.open_sink, self._field, self._characters, text.NUMBER_BYTES)
        _put_number(builder, self._field, place, dtype, spec)
        layout = text.packed(spec.fill), ord(spec.align), spec.width, text.packed(spec.separator)
        builder.call_native(text.put_padded, self._sink, self._field, *layout)


def _put_number(
    builder: Builder, sink: ir.Value, place: ir.Value, dtype: np.dtype, spec: Spec
) -> None:
    part, sign = part_of(dtype), text.packed(spec.sign)
    if dtype.kind == "b":
        builder.call_native(text.put_boolean, sink, place)
    elif dtype.kind == "c":
        cutoff = _cutoff(lambda x: str(dtype.type(x)), part)
        has_brackets = int(spec.form != "bare")
        builder.call_native(text.put_complex, sink, place, part.itemsize, cutoff, has_brackets)
    elif dtype.kind == "f":
        cutoff = _cutoff(lambda x: str(dtype.type(x)), part)
        notation = ord(spec.form[:1] or "r"), spec.precision, sign, cutoff
        builder.call_native(text.put_real, sink, place, dtype.itemsize, *notation)
        if spec.form.endswith("%"):
            builder.call_native(text.put, sink, ord("%"))
    else:
        is_signed, base = int(dtype.kind == "i"), _BASES[spec.form or "d"]
        ten = ord("A" if spec.form == "X" else "a")
        builder.call_native(
            text.put_integer, sink, place, dtype.itemsize, is_signed, base, ten, sign
        )


def _put_array(
    builder: Builder,
    sink: ir.Value,
    data: ir.Value,
    dtype: np.dtype,
    rank: ir.Value,
    sizes: ir.Value,
) -> None:
    style = ir.Constant.literal_array([I64(word) for word in _style(dtype)])
    address = builder.unit.constant(style, align=WORD)
    builder.call_native(array_text.put_array, sink, address, data, rank, sizes)


def _cutoff(show: Callable[[float], str], part: np.dtype) -> int:
    """The power of ten from which this version of NumPy writes an exponent."""
    powers = range(1, min(17, int(np.log10(float(np.finfo(part).max))) + 1))
    return next((power for power in powers if "e" in show(10.0**power)), 16)


def _style(dtype: np.dtype) -> list[int]:
    """The words of an `array_text.Style`: NumPy's print options, as they are during the build."""
    part, options = part_of(dtype), np.get_printoptions()
    power = _cutoff(lambda x: str(np.array([x], part)), part) if part.kind == "f" else 0
    return [
        ord(dtype.kind),
        part.itemsize,
        min(options["precision"], 17),
        options["linewidth"],
        min(options["threshold"], 2**62),
        options["edgeitems"],
        int(options["suppress"]),
        *struct.unpack("q", struct.pack("d", 10.0**power)),
    ]
