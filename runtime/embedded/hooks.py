"""The host of a standalone build, in the subset of `words`: its caller's hooks, or else libc."""

from __future__ import annotations

from malt.runtime.embedded import text
from malt.runtime.embedded.text import Sink
from malt.runtime.native import host
from malt.runtime.native.layout import Context, Header
from malt.runtime.native.words import (
    Indirect,
    Native,
    Word,
    address_of,
    as_pointer,
    native,
    read_byte,
    stack_words,
)

_call_allocate = Indirect("call_allocate", "pppp")
_call_release = Indirect("call_release", "vppp")
_call_print = Indirect("call_print", "vppipp")
_putchar = Native("putchar", "ii")
_flush = Native("fflush", "ip")
_write = Native("write", "pipp")

describe = Native("malt_describe", "vpip")
"""`(context, number, sink)` writes a message, and sets the stream. Each build makes its own."""

LINE = 64


class Hooks:
    """The caller's, as words. `Context.TABLE` points here."""

    ALLOCATE, RELEASE, PRINT, USER, SIZE = range(5)


@native("pl")
def system_allocate(size: Word) -> Word:
    return host.malloc(size)


@native("pl")
def linux_allocate(size: Word) -> Word:
    block = host.malloc(size)
    host.use_huge_pages(block, size)
    return block


@native("vp")
def system_free(block: Word) -> None:
    host.free(block)


@native("vlpl")
def system_print(stream: Word, characters: Word, length: Word) -> None:
    """Standard output goes through C's own buffer, and so stays in order with the caller's."""
    if stream == 1:
        for position in range(length):
            _putchar(read_byte(characters + position))
    else:
        _flush(0)
        _write(stream, characters, length)


@native("pl")
def no_memory(size: Word) -> Word:
    return 0


@native("vp")
def no_free(block: Word) -> None:
    return


@native("vlpl")
def no_print(stream: Word, characters: Word, length: Word) -> None:
    return


@native("ppl")
def acquire(context: Word, size: Word) -> Word:
    hooks = context[Context.TABLE]
    if as_pointer(size) != size:  # more than a 32-bit target can address
        return 0
    if hooks[Hooks.ALLOCATE]:
        return _call_allocate(hooks[Hooks.ALLOCATE], hooks[Hooks.USER], size)
    return system_allocate(size)


@native("vpp")
def give_back(context: Word, block: Word) -> None:
    hooks = context[Context.TABLE]
    if not hooks[Hooks.ALLOCATE]:
        system_free(block)
    elif hooks[Hooks.RELEASE]:
        _call_release(hooks[Hooks.RELEASE], hooks[Hooks.USER], block)


@native("pppll")
def resize(context: Word, old: Word, kept: Word, size: Word) -> Word:
    block = acquire(context, size)
    if old:
        host.move(block, old, kept if block else 0)
        give_back(context, old)
    return block


@native("ppl")
def take_spare(context: Word, slot: Word) -> Word:
    return 0


@native("lppl")
def leave_spare(context: Word, data: Word, slot: Word) -> Word:
    return 0


@native("vpp")
def retire(context: Word, data: Word) -> None:
    give_back(context, data[Header.BLOCK])


@native("ppl")
def recycle(context: Word, capacity: Word) -> Word:
    return 0


@native("vp")
def drain(sink: Word) -> None:
    hooks = sink[Sink.OWNER]
    stream = sink[Sink.STREAM]
    if hooks[Hooks.PRINT]:
        _call_print(
            hooks[Hooks.PRINT], hooks[Hooks.USER], stream, sink[Sink.DATA], sink[Sink.LENGTH]
        )
    else:
        system_print(stream, sink[Sink.DATA], sink[Sink.LENGTH])
    sink[Sink.LENGTH] = 0


@native("vppp")
def open_printer(sink: Word, line: Word, hooks: Word) -> None:
    """`line` has room for `LINE` bytes."""
    text.open_sink(sink, line, LINE)
    sink[Sink.DRAIN] = address_of(drain)
    sink[Sink.OWNER] = hooks


@native("ipi")
def send(context: Word, number: Word) -> Word:
    sink = stack_words(Sink.SIZE)
    open_printer(sink, stack_words(LINE // 8), context[Context.TABLE])
    describe(context, number, sink)
    drain(sink)
    return 0
