"""Makes a Python callable of compiled code, by writing the table that the dispatcher follows."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from malt.runtime import error_state, forms, inputs, loader
from malt.runtime.forms import Writer
from malt.runtime.inputs import MISSING, Expected, Place
from malt.runtime.native import signals, threads
from malt.runtime.native.layout import SPARES, WORD, Boxed, Context
from malt.runtime.native.tables import Box, Guard, Input, Message, Table
from malt.runtime.tally import Tally
from malt.runtime.tracebacks import hide_own_frames

Entry = Callable[..., object]
TRUSTED_PREFIX = 2
"""How many arguments of an entry without checks come before its inputs."""

_SPARES = (ctypes.c_int64 * SPARES)()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_SPARES))  # results may be freed after this module is
_LASTING = Writer()
_REFERENCE = Boxed("reference", np.dtype(np.int64), 0)


@dataclass(frozen=True)
class Executable:
    """Loaded code, and what its caller must know."""

    library: loader.Library
    messages: Sequence[Any]
    """Each is a `Message` of the tracer's; or, if it stands for a call, has its `lines`."""
    apart: Sequence[tuple[int, int]]
    """The pairs of parameters whose memory must not overlap."""
    releases_gil: bool
    tally: Tally
    raised_flags: frozenset[str]
    """Those of NumPy's floating-point errors for which it raises."""
    sources: Sequence[tuple[Any, str, Any]]
    """What it has read outside: a dict or an object, a name, and for a container its class."""
    _writer: Writer = field(default_factory=Writer)

    @functools.cached_property
    def fields(self) -> dict[int, int]:
        """Those that the tables of all its entries share."""
        messages = [_message(each, self._writer) for each in self.messages]
        sizes = [sum(map(forms.words_of, each.boxes)) for each in self.messages]
        sizes += [each.get(Message.ANSWER_WORDS, 0) for each in messages]
        return {
            Table.CODE: self.library.entry,
            Table.MESSAGES: self._writer.records(Message.SIZE, messages),
            Table.OUTBOX_WORDS: max(sizes, default=0),
            Table.RELEASES_GIL: self.releases_gil,
            Table.THREADS: threads.pool_address(),
            Table.WATCH: signals.watch_address(),
            Table.ERRORS: error_state.errors_address(),
            Table.RAISED_FLAGS: error_state.as_number(self.raised_flags),
            Table.SPARES: ctypes.addressof(_SPARES),
            Table.ALLOCATOR: id(_allocator()),
            Table.SOURCE_COUNT: len(self.sources),
            Table.SOURCES: self._writer.records(
                Guard.SIZE, [_guard(*each, self._writer) for each in self.sources]
            ),
            Table.TALLY: self.tally.address,
        }


@dataclass(frozen=True)
class Checks:
    """What an entry needs in order to test a call, and to take it apart."""

    guards: Sequence[tuple[Any, str, Any]]
    """A dict or an object, a name, and the value that it must have."""
    objects: Sequence[int]
    """The numbers of the inputs that are the caller's mutable objects."""
    gather: Callable[[tuple[object, ...]], object]
    """Gives what `deliver` takes as `outside`, from the values of all the inputs."""


def make_entry(
    executable: Executable,
    expected: Sequence[tuple[Place, Expected]],
    fallback: Entry,
    positional: int,
    keywords: tuple[str, ...] = (),
    checks: Checks | None = None,
) -> Entry:
    """A native callable.

    With no `checks` the inputs are trusted to match, and a call starts with two other arguments:
    what `deliver` gets as `outside`, and the locks that it holds, as `locks.take` wants them.
    """
    writer = Writer()
    slots = list(itertools.accumulate((each.words for _, each in expected), initial=0))
    specs = [
        {**inputs.record(each, writer, place), Input.SLOT: slot}
        for (place, each), slot in zip(expected, slots)
    ]
    passed = [number for number, (_, each) in enumerate(expected) if each.words]
    guards = [_guard(*guard, writer) for guard in checks.guards] if checks else []
    objects = checks.objects if checks else ()
    deliver = functools.partial(_deliver, executable.messages, checks.gather if checks else None)
    table = {
        **executable.fields,
        Table.POSITIONAL: positional,
        Table.KEYWORDS: writer.object(keywords) if keywords else 0,
        Table.INPUT_COUNT: len(specs),
        Table.INPUTS: writer.records(Input.SIZE, specs),
        Table.GUARD_COUNT: len(guards),
        Table.GUARDS: writer.records(Guard.SIZE, guards),
        Table.PAIR_COUNT: len(executable.apart),
        Table.PAIRS: writer.words([passed[each] for pair in executable.apart for each in pair]),
        Table.OBJECT_COUNT: len(objects),
        Table.OBJECTS: writer.words(objects),
        Table.FRAME_WORDS: slots[-1],
        Table.IS_CHECKED: checks is not None,
        Table.HAS_PARTS: any(place.access > Input.FIXED for place, _ in expected),
        Table.FALLBACK: writer.object(fallback),
        Table.DELIVER: writer.object(deliver),
    }
    holder = (writer.records(Table.SIZE, [table]), writer.kept, executable)
    return native_function("malt_dispatch", holder)


def _deliver(
    messages: Sequence[Any],
    gather: Callable[[Any], object] | None,
    number: int,
    values: object,
    outside: object,
    caught: object,
    context: int,
    shares: bool | None,
) -> object:
    """`caught` is the last exception that the call has taken from Python."""
    callers, trail = [], ctypes.c_int64.from_address(context + WORD * Context.TRAIL).value
    while trail:
        trail, call = (ctypes.c_int64 * 2).from_address(trail)
        callers += messages[call].lines

    def array_at(handle: int, box: Boxed) -> np.ndarray:
        return _box_at()(context, _box_address(box), handle, bool(shares))

    def object_at(owner: int) -> object:
        handle = ctypes.c_int64(owner)
        return _box_at()(context, _box_address(_REFERENCE), ctypes.addressof(handle), True)

    try:
        outside = gather(outside) if gather else outside
        return messages[number].deliver(values, outside, caught, callers, array_at, object_at)
    except BaseException as error:
        hide_own_frames(error)
        raise


def _guard(holder: Any, name: str, value: Any, writer: Writer) -> dict[int, int]:
    return {
        Guard.HOLDER: writer.object(holder),
        Guard.NAME: writer.object(name),
        Guard.EXPECTED: 0 if value is MISSING else writer.object(value),
        Guard.IS_ITEM: isinstance(holder, dict),
    }


@functools.cache
def _box_address(box: Boxed) -> int:
    return _LASTING.form(forms.Leaf(0), [box])


@functools.cache
def _box_at() -> Callable[[int, int, int, bool], Any]:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_int64] * 4)
    return signature(loader.runtime_symbol("malt_box_handle"))


def _message(message: Any, writer: Writer) -> dict[int, int]:
    if hasattr(message, "lines"):
        return {}
    form = message.form or forms.Node(Box.TUPLE, tuple(map(forms.Leaf, range(len(message.boxes)))))
    fields = {
        Message.BOX: writer.form(form, message.boxes),
        Message.IS_DELIVERED: message.form is None,
    }
    if request := message.request:
        answers = request.answers
        slots = list(itertools.accumulate((each.words for each in answers), initial=1))
        specs = [{**inputs.record(each, writer), Input.SLOT: n} for each, n in zip(answers, slots)]
        fields |= {
            Message.ANSWER_COUNT: len(specs),
            Message.ANSWERS: writer.records(Input.SIZE, specs),
            Message.ANSWER_WORDS: slots[-1],
            Message.COUNTER: writer.buffer(request.counter) if request.counter else 0,
            Message.WATCHES: request.watches,
            Message.NOTICES: request.notices,
            Message.HOOK: writer.object(request.tell),
        }
    return fields


class _Allocator(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


@functools.cache
def _allocator() -> object:
    """That of the arrays which own a buffer of compiled code's. It lasts as long as the process."""
    names = ("malloc", "calloc", "realloc", "free")
    functions = tuple(loader.runtime_symbol(f"malt_array_{name}") for name in names)
    parts = _Allocator(b"malt", 1, ctypes.addressof(_SPARES), functions), b"mem_handler"
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    capsule = signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.byref(parts[0]), parts[1], None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((parts, capsule)))
    return capsule


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def native_function(symbol: str, holder: tuple[object, ...]) -> Entry:
    """A function of the runtime as a builtin, which gets the holder as its first argument."""
    return _new_function(ctypes.byref(_method(symbol)), holder, None)


@functools.cache
def _method(symbol: str) -> _MethodDef:
    address = loader.runtime_symbol(symbol)
    method = _MethodDef(b"compiled", address, _METH_FASTCALL_WITH_KEYWORDS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # its functions may outlive this module
    return method
