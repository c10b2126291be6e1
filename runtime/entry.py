"""Makes a Python callable of compiled code, by writing the table that the dispatcher follows."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.runtime import error_state, loader
from malt.runtime.native import cpython as py
from malt.runtime.native import signals, threads
from malt.runtime.native.dispatch import Box, Guard, Input, Message, Table
from malt.runtime.native.layout import SPARES, WORD, Boxed, Context, descriptor_words, scalar_words
from malt.runtime.tracebacks import hide_own_frames

MISSING = object()
"""What a guard expects of a dict that must not have the key."""

Entry = Callable[..., object]
TRUSTED_PREFIX = 2
"""How many arguments of an entry without guards come before its inputs."""

_SPARES = (ctypes.c_int64 * SPARES)()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_SPARES))  # results may be freed after this module is
_PYTHON_FORMS = {"b": Box.BOOL, "i": Box.INT, "f": Box.FLOAT, "c": Box.COMPLEX}
_FORMS = {"scalar": Box.SCALAR, "array": Box.ARRAY, "raw": Box.RAW}
_SHAPES = {
    None: Message.DELIVERED,
    "none": Message.NONE,
    "value": Message.VALUE,
    "tuple": Message.TUPLE,
}
_LAYOUTS = {
    "C": (py.C_CONTIGUOUS, Input.ANY),
    "F": (py.F_CONTIGUOUS, Input.TRANSPOSED),
    "rows": (0, Input.ROWS),
    "any": (0, Input.ANY),
}


@dataclass(frozen=True)
class Expected:
    """One input of an entry: the argument at `position`, or always `example` if that is None."""

    example: Any
    position: int | None
    is_passed: bool = True
    """If not, the input must be the example, and the code does not receive it."""
    layout: str = "any"
    shape: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class Executable:
    """Loaded code, and what its caller must know."""

    library: loader.Library
    messages: Sequence[Any]
    """Each has `boxes`, `direct` and `deliver`; or, if it stands for a call, its `lines`."""
    apart: Sequence[tuple[int, int]]
    """The pairs of parameters whose memory must not overlap."""
    releases_gil: bool
    allocations: ctypes.c_int64
    raised_flags: frozenset[str]
    """Those of NumPy's floating-point errors for which it raises."""


class _Writer:
    """Lays records out in memory, and keeps alive whatever they point to."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def object(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def words(self, values: Sequence[int]) -> int:
        return self.buffer((ctypes.c_int64 * (len(values) or 1))(*values))

    def buffer(self, array: Any) -> int:
        self.kept.append(array)
        return ctypes.addressof(array)

    def records(self, size: int, records: Sequence[dict[int, int]]) -> int:
        return self.words([record.get(field, 0) for record in records for field in range(size)])


_LASTING = _Writer()


def make_entry(
    executable: Executable,
    inputs: Sequence[Expected],
    fallback: Entry,
    positional: int,
    keywords: tuple[str, ...] | None = None,
    guards: Sequence[tuple[Any, str, Any]] | None = None,
) -> Entry:
    """A native callable. A guard is a dict or an object, a name, and the value that it must have.

    With no `guards` the inputs are trusted to match, and a call starts with two other arguments:
    what `deliver` gets as `outside`, and the locks that it holds, as `locks.take` wants them.
    """
    writer, specs, slot = _Writer(), [], 0
    for expected in inputs:
        spec, words = _input(expected, writer)
        specs.append({**spec, Input.SLOT: slot})
        slot += words
    passed = [number for number, expected in enumerate(inputs) if expected.is_passed]
    messages = executable.messages
    checks = [_guard(*guard, writer) for guard in guards or ()]
    table = {
        Table.CODE: executable.library.entry,
        Table.POSITIONAL: positional,
        Table.KEYWORDS: writer.object(keywords) if keywords else 0,
        Table.INPUT_COUNT: len(specs),
        Table.INPUTS: writer.records(Input.SIZE, specs),
        Table.GUARD_COUNT: len(checks),
        Table.GUARDS: writer.records(Guard.SIZE, checks),
        Table.PAIR_COUNT: len(executable.apart),
        Table.PAIRS: writer.words([passed[each] for pair in executable.apart for each in pair]),
        Table.MESSAGES: writer.records(Message.SIZE, [_message(m, writer) for m in messages]),
        Table.FRAME_WORDS: slot,
        Table.OUTBOX_WORDS: max((sum(map(_words, m.boxes)) for m in messages), default=0),
        Table.RELEASES_GIL: executable.releases_gil,
        Table.IS_CHECKED: guards is not None,
        Table.FALLBACK: writer.object(fallback),
        Table.DELIVER: writer.object(functools.partial(_deliver, messages)),
        Table.THREADS: threads.pool_address(),
        Table.WATCH: signals.watch_address(),
        Table.ERRORS: error_state.errors_address(),
        Table.RAISED_FLAGS: error_state.as_number(executable.raised_flags),
        Table.SPARES: writer.buffer(_SPARES),
        Table.ALLOCATIONS: ctypes.addressof(executable.allocations),
    }
    holder = (writer.records(len(table), [table]), writer.kept, executable)
    return _new_function(ctypes.byref(_method()), holder, None)


def _deliver(
    messages: Sequence[Any],
    number: int,
    values: object,
    outside: object,
    caught: object,
    context: int,
    is_final: bool | None,
) -> object:
    """`caught` is the last exception that the call has taken from Python."""
    callers, trail = [], ctypes.c_int64.from_address(context + WORD * Context.TRAIL).value
    while trail:
        trail, call = (ctypes.c_int64 * 2).from_address(trail)
        callers += messages[call].lines

    def array_at(handle: int, box: Boxed) -> np.ndarray:
        return _box_array()(context, _box_address(box), handle, bool(is_final))

    try:
        return messages[number].deliver(values, outside, caught, callers, array_at)
    except BaseException as error:
        hide_own_frames(error)
        raise


def _input(expected: Expected, writer: _Writer) -> tuple[dict[int, int], int]:
    """An input's record, and how many words it takes in the frame."""
    value = expected.example
    if expected.position is None:
        spec = {Input.FIXED: writer.object(value)}
    else:
        spec = {Input.POSITION: expected.position}
    if not expected.is_passed:
        kind = Input.EQUAL if type(value) in (int, str) else Input.SAME
        return {**spec, Input.KIND: kind, Input.EXPECTED: writer.object(value)}, 0
    if not isinstance(value, np.ndarray):
        dtype = np.dtype(type(value))
        spec[Input.KIND] = {int: Input.INTEGER, bool: Input.BOOLEAN}.get(type(value), Input.VALUE)
        spec |= {Input.EXPECTED: writer.object(type(value)), Input.ITEM_BYTES: dtype.itemsize}
        return spec, scalar_words(dtype)
    contiguity, layout = _LAYOUTS[expected.layout]
    spec |= {
        Input.KIND: Input.ARRAY,
        Input.EXPECTED: writer.object(value.dtype),
        Input.RANK: value.ndim,
        Input.SHAPE: writer.words([-1 if size is None else size for size in expected.shape]),
        Input.ITEM_BYTES: value.itemsize,
        Input.FLAG_MASK: (contiguity or py.C_CONTIGUOUS | py.F_CONTIGUOUS)
        | py.ALIGNED
        | py.WRITEABLE,
        Input.FLAGS: contiguity | py.ALIGNED | (py.WRITEABLE if value.flags.writeable else 0),
        Input.LAYOUT: layout,
    }
    return spec, descriptor_words(value.ndim)


def _guard(holder: Any, name: str, value: Any, writer: _Writer) -> dict[int, int]:
    return {
        Guard.HOLDER: writer.object(holder),
        Guard.NAME: writer.object(name),
        Guard.EXPECTED: 0 if value is MISSING else writer.object(value),
        Guard.IS_ITEM: isinstance(holder, dict),
    }


def _words(box: Boxed) -> int:
    if box.form in ("array", "raw"):
        return descriptor_words(box.rank)
    return scalar_words(box.dtype)


def _box(box: Boxed, writer: _Writer) -> dict[int, int]:
    return {
        Box.FORM: _FORMS[box.form] if box.form in _FORMS else _PYTHON_FORMS[box.dtype.kind],
        Box.DTYPE: writer.object(box.dtype),
        Box.RANK: box.rank,
        Box.ITEM_BYTES: box.dtype.itemsize,
        Box.FLAGS: py.WRITEABLE if box.writeable else 0,
        Box.WORDS: _words(box),
    }


@functools.cache
def _box_address(box: Boxed) -> int:
    return _LASTING.records(Box.SIZE, [_box(box, _LASTING)])


@functools.cache
def _box_array() -> Callable[[int, int, int, bool], np.ndarray]:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_int64] * 4)
    return signature(loader.runtime_symbol("malt_box_array"))


def _message(message: Any, writer: _Writer) -> dict[int, int]:
    boxes = [_box(box, writer) for box in message.boxes]
    return {
        Message.SHAPE: _SHAPES[message.direct],
        Message.COUNT: len(boxes),
        Message.BOXES: writer.records(Box.SIZE, boxes),
    }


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


@functools.cache
def _method() -> _MethodDef:
    address = loader.runtime_symbol("malt_dispatch")
    method = _MethodDef(b"compiled", address, _METH_FASTCALL_WITH_KEYWORDS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # its functions may outlive this module
    return method
