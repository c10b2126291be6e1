"""The parts of CPython's and NumPy's C interfaces that the runtime and compiled code use."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from malt.runtime.native.words import Indirect, Native, Word, native

incref = Native("Py_IncRef", "vp")
decref = Native("Py_DecRef", "vp")
none = Native("_Py_NoneStruct", "v")
true = Native("_Py_TrueStruct", "v")
no_memory = Native("PyErr_NoMemory", "p")
has_error = Native("PyErr_Occurred", "p")
clear_error = Native("PyErr_Clear", "v")
error_is = Native("PyErr_ExceptionMatches", "ip")
interrupt = Native("PyErr_SetInterrupt", "v")
report_error = Native("PyErr_WriteUnraisable", "vp")
fetch_error = Native("PyErr_Fetch", "vppp")
restore_error = Native("PyErr_Restore", "vppp")
normalise_error = Native("PyErr_NormalizeException", "vppp")
set_traceback = Native("PyException_SetTraceback", "ipp")
context_value = Native("PyContextVar_Get", "ippp")
recursion_limit = Native("Py_GetRecursionLimit", "i")
check_signals = Native("PyErr_CheckSignals", "i")
long_as_pointer = Native("PyLong_AsVoidPtr", "pp")
long_value = Native("PyLong_AsLongLongAndOverflow", "lpp")
new_long = Native("PyLong_FromLongLong", "pl")
low_bits = Native("PyLong_AsUnsignedLongLongMask", "lp")
float_value = Native("PyFloat_AsDouble", "dp")
is_subtype = Native("PyType_IsSubtype", "ipp")
is_true = Native("PyObject_IsTrue", "ip")
new_unsigned = Native("PyLong_FromUnsignedLongLong", "pl")
new_bool = Native("PyBool_FromLong", "pl")
new_float = Native("PyFloat_FromDouble", "pd")
new_complex = Native("PyComplex_FromDoubles", "pdd")
new_tuple = Native("PyTuple_New", "pl")
untrack = Native("PyObject_GC_UnTrack", "vp")
tuple_size = Native("PyTuple_Size", "lp")
tuple_item = Native("PyTuple_GetItem", "ppl")
set_tuple_item = Native("PyTuple_SetItem", "iplp")
new_list = Native("PyList_New", "pl")
list_item = Native("PyList_GetItem", "ppl")
new_string = Native("PyUnicode_FromKindAndData", "pipl")
string_length = Native("PyUnicode_GetLength", "lp")
write_codes = Native("PyUnicode_AsUCS4", "pppli")
bytes_data = Native("PyBytes_AsString", "pp")
next_entry = Native("PyDict_Next", "ipppp")
stored_attribute = Native("PyObject_GenericGetAttr", "ppp")
dict_item = Native("PyDict_GetItem", "ppp")
get_attribute = Native("PyObject_GetAttr", "ppp")
compare = Native("PyObject_RichCompareBool", "ippi")
vectorcall = Native("PyObject_Vectorcall", "ppplp")
release_gil = Native("PyEval_SaveThread", "p")
restore_gil = Native("PyEval_RestoreThread", "vp")
ensure_gil = Native("PyGILState_Ensure", "i")
return_gil = Native("PyGILState_Release", "vi")
own_thread_state = Native("PyGILState_GetThisThreadState", "p")
PY_EQ = 2
GIL_WAS_HELD = 0

array_type = Native("PyArray_Type", "v")
new_scalar = Native("PyArray_Scalar", "pppp")
new_array = Native("PyArray_NewFromDescr", "pppipppip")
copy_array = Native("PyArray_NewCopy", "ppi")
set_base = Native("PyArray_SetBaseObject", "ipp")
_NUMPY_API = {array_type: 2, new_scalar: 60, copy_array: 85, new_array: 94, set_base: 282}
_GET_ARRAY_FUNCTIONS = 365
_ARRAY_FUNCTIONS = {"sort": 33, "argsort": 36}
"""Word offsets in a dtype's `PyArray_ArrFuncs`."""
C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400
KEEP_ORDER = 2

_HEAD = object.__basicsize__ // 8


class Object:
    """Word offsets in objects. A float, a complex and a NumPy scalar hold their value first."""

    TYPE, VALUE = _HEAD - 1, _HEAD
    DATA, RANK, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(_HEAD, _HEAD + 7)
    ALLOCATOR = _HEAD + 9
    LENGTH, ITEMS = _HEAD, _HEAD + 1
    """A tuple, a list and a dict have the first, and a list has the second."""


_call_loop = Indirect("call_loop", "vppppp")


@native("vppl")
def run_loop(loop: Word, table: Word, count: Word) -> None:
    """Of a ufunc. The table has the addresses of so many arrays, their length, and their steps."""
    _call_loop(loop[0], table, table + 8 * count, table + 8 * (count + 1), loop[1])


def symbols() -> dict[str, int]:
    """The address of everything above."""
    table = _numpy_table()
    return {
        each.name: table[_NUMPY_API[each]]
        if each in _NUMPY_API
        else ctypes.cast(ctypes.pythonapi[each.name], ctypes.c_void_p).value or 0
        for each in globals().values()
        if type(each) is Native and each.source is None
    }


def dtype_function(name: str) -> int:
    """The address of NumPy's default `sort_CODE` or `argsort_CODE`, or 0 if it has none."""
    action, _, code = name.partition("_")
    getter = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    functions = getter(_numpy_table()[_GET_ARRAY_FUNCTIONS])(np.dtype(code))
    return functions[_ARRAY_FUNCTIONS[action]] or 0


def _numpy_table() -> Any:
    """NumPy exports its functions through this."""
    _check_layout()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return ctypes.cast(pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))


def _check_layout() -> None:
    probe, number = np.zeros((2, 3)), np.int64(7)
    words = ctypes.cast(id(probe), ctypes.POINTER(ctypes.c_uint64))
    if not (
        sys.implementation.name == "cpython"
        and ctypes.sizeof(ctypes.c_void_p) == 8
        and (words[Object.TYPE], words[Object.DATA]) == (id(np.ndarray), probe.ctypes.data)
        and words[Object.DTYPE] == id(probe.dtype)
        and "mem_handler" in repr(ctypes.cast(words[Object.ALLOCATOR], ctypes.py_object).value)
        and ctypes.c_int64.from_address(id(number) + 8 * Object.VALUE).value == 7
    ):
        raise RuntimeError("malt needs 64-bit CPython, and the object layout of NumPy 2")
