"""Makes a C function that calls a compiled one. Its own code only turns arguments into words."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from malt.runtime import llvm, loader
from malt.runtime.forms import Writer
from malt.runtime.native.from_c import Parameter, Plan, called_from_c
from malt.runtime.native.layout import ENTRY
from malt.runtime.native.translator import DOUBLE, FLOAT, I64, POINTER, VOID, Builder, Unit

if TYPE_CHECKING:
    from _ctypes import CFuncPtr as CFunction
else:
    CFunction = ctypes._CFuncPtr

_KINDS = {"f": Parameter.FLOAT, "i": Parameter.SIGNED, "u": Parameter.UNSIGNED}
_NAN = int(np.float64("nan").view(np.int64))


@dataclass(frozen=True)
class CType:
    """A number, a pointer to an array, or without a dtype a `void *`."""

    dtype: np.dtype | None
    sizes: tuple[int, ...] | None = None
    """As `Parameter` has them."""

    @property
    def kind(self) -> int:
        if self.dtype is None:
            return Parameter.ADDRESS
        if self.sizes is not None:
            return Parameter.ARRAY
        return _KINDS.get(self.dtype.kind, Parameter.BOOLEAN)

    @property
    def in_ctypes(self) -> Any:
        if self.dtype is None:
            return ctypes.c_void_p
        number = np.ctypeslib.as_ctypes_type(self.dtype)
        return number if self.sizes is None else ctypes.POINTER(number)

    @property
    def in_llvm(self) -> ir.Type:
        if self.dtype is None or self.sizes is not None:
            return POINTER
        if self.dtype.kind == "f":
            return DOUBLE if self.dtype.itemsize == 8 else FLOAT
        return ir.IntType(8 * self.dtype.itemsize)


def pointer_to(
    function: Callable[..., object], parameters: Sequence[CType], result: CType | None
) -> CFunction:
    writer = Writer()
    records = [
        {
            Parameter.KIND: each.kind,
            Parameter.DTYPE: writer.object(each.dtype),
            Parameter.RANK: len(each.sizes or ()),
            Parameter.SIZES: writer.words(each.sizes or ()),
        }
        for each in parameters
    ]
    plan = {
        Plan.FUNCTION: writer.object(function),
        Plan.CALL: writer.object(sys.intern("__call__")),
        Plan.COUNT: len(records),
        Plan.PARAMETERS: writer.records(Parameter.SIZE, records),
        Plan.RESULT: result.kind if result else Parameter.NOTHING,
        Plan.INTERRUPT: writer.object(KeyboardInterrupt),
        Plan.FAILURE: _NAN if result and result.kind == Parameter.FLOAT else 0,
    }
    text = _adapter(writer.records(Plan.SIZE, [plan]), parameters, result)
    library = loader.Library([llvm.Module(text, llvm.host(), level=2).object_code()], (), {})
    gives = None if result is None else result.in_ctypes
    prototype = ctypes.CFUNCTYPE(gives, *(each.in_ctypes for each in parameters))
    pointer: Any = prototype(library.entry)
    pointer._kept = library, writer.kept
    return pointer


def _adapter(plan: int, parameters: Sequence[CType], result: CType | None) -> str:
    unit = Unit()
    gives = VOID if result is None else result.in_llvm
    is_narrow = isinstance(gives, ir.IntType) and gives.width < 64
    # Some callers expect a narrow result to fill its register.
    kind = ir.FunctionType(I64 if is_narrow else gives, [each.in_llvm for each in parameters])
    builder = unit.define(ENTRY, kind)
    words = builder.reserve_words(len(parameters))
    for number, (value, each) in enumerate(zip(builder.function.args, parameters)):
        builder.store(_as_word(builder, value, each), builder.word(words, number))
    callee = ir.Function(unit.module, ir.FunctionType(I64, [I64, POINTER]), called_from_c.name)
    word = builder.call(callee, [I64(plan), words])
    if result is None:
        builder.ret_void()
    elif result.kind == Parameter.FLOAT:
        builder.ret(builder.fptrunc(builder.bitcast(word, DOUBLE), gives))
    elif is_narrow:
        builder.ret(_as_word(builder, builder.trunc(word, gives), result))
    else:
        builder.ret(builder.from_word(word, gives))
    return llvm.text_of(unit.module)


def _as_word(builder: Builder, value: ir.Value, kind: CType) -> ir.Value:
    if kind.kind == Parameter.FLOAT:
        return builder.to_word(builder.fpext(value, DOUBLE))
    if value.type == POINTER:
        return builder.to_word(value)
    return (builder.sext if kind.kind == Parameter.SIGNED else builder.zext)(value, I64)
