"""What calls of the IR's functions need, in the subset of `words`: stack, and their trail."""

from __future__ import annotations

from malt.runtime.native import host, memory
from malt.runtime.native.layout import WORD, Context
from malt.runtime.native.words import Word, native

_OWN_STACK = 32 << 10
"""How much of its thread's stack a recursion takes, before it goes on in the heap."""
_STRETCH = 3 << 20
_BELOW = _STRETCH // 2
"""The part of a stretch that is left for libraries and for Python."""
_ABOVE = 64 << 10
"""A caller puts arguments above the top of the stack."""


@native("vpl")
def begin_frames(context: Word, deepest: Word) -> None:
    """For a context that lies on the stack of the thread which is to use it."""
    context[Context.DEEPEST] = deepest
    context[Context.FLOOR] = context - _OWN_STACK


@native("ppp")
def more_stack(context: Word, saved: Word) -> Word:
    """The top of a new stretch, or 0. `saved` has room for what `less_stack` needs."""
    stretch = memory.allocate(context, _STRETCH)
    if not stretch:
        return 0
    saved[0] = stretch
    saved[1] = context[Context.FLOOR]
    context[Context.FLOOR] = stretch + _BELOW
    return stretch + _STRETCH - _ABOVE


@native("vpp")
def less_stack(context: Word, saved: Word) -> None:
    memory.release(context, saved[0])
    context[Context.FLOOR] = saved[1]


@native("vpl")
def note_caller(context: Word, number: Word) -> None:
    """Put the message of a call that an error is leaving at the head of the trail."""
    link = host.malloc(2 * WORD)
    if link:
        link[0] = context[Context.TRAIL]
        link[1] = number
        context[Context.TRAIL] = link


@native("vp")
def drop_trail(context: Word) -> None:
    while context[Context.TRAIL]:
        link = context[Context.TRAIL]
        context[Context.TRAIL] = link[0]
        host.free(link)
