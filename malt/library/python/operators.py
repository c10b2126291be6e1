"""Python's operators on run-time scalars and arrays."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from malt.ir.dtypes import BOOL
from malt.library.core import float_errors, limbs, registry
from malt.library.core.arguments import prepared
from malt.library.core.broadcasting import into
from malt.library.core.coercion import as_index
from malt.library.numpy.maths import ufuncs
from malt.library.python import arithmetic, mixed_operators, wide_integers
from malt.signature import objects
from malt.tracing.boundary import purity
from malt.tracing.control import interpreter
from malt.tracing.control.iteration import Generator, Range
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, fail, natively
from malt.tracing.core.naming import type_name
from malt.tracing.core.rejections import SYMBOLS, require_types
from malt.tracing.core.scalar import (
    Scalar,
    as_numpy_is_told,
    as_scalar,
    cast,
    dtype_of,
    is_number,
    is_python,
    known,
)
from malt.tracing.core.staged import BINARY, COMPARISONS, Numeric, Staged
from malt.tracing.values import containers
from malt.tracing.values.jax_value import JaxValue, is_jax
from malt.tracing.values.lists import List
from malt.tracing.values.mixed import Mixed
from malt.tracing.values.union import Union, split, split_unions
from malt.tracing.values.wide import Wide, is_integer

UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def operate(name: str, *operands: Any) -> Any:
    again = functools.partial(operate, name)
    if not all(isinstance(each, Numeric) or is_number(each) for each in operands):
        if any(isinstance(x, Union) and interpreter.holds_remote(x) for x in operands):
            return split_unions(again, *operands)
        if interpreter.holds_remote(operands) or any(map(purity.is_other_number, operands)):
            is_repeated = name in ("mul", "imul") and isinstance(operands[0], list | tuple)
            if not is_repeated and not (name == "mul" and isinstance(operands[1], list | tuple)):
                return interpreter.operate(name, *operands)
    in_place = name[0] == "i" and name[1:] in BINARY
    name = name[1:] if in_place else name
    if any(isinstance(each, Mixed) for each in operands):
        return _with_mixed(name, operands, again, in_place)
    if any(map(wide_integers.is_wide, operands)) and any(
        isinstance(each, Staged) for each in operands
    ):
        if (result := _with_wide(name, operands, again)) is not None:
            return result
    out = operands[0] if in_place and isinstance(operands[0], Array) else None
    if any(isinstance(each, enum.Enum) and isinstance(each, int) for each in operands):
        kind: Any = int if any(map(is_python, operands)) else np.int64  # only a plain `int` is weak
        operands = tuple(kind(x) if isinstance(x, enum.Enum) else x for x in operands)
    if all(map(is_number, operands)):
        values = [known(each) for each in operands]
        if arithmetic.stays_pythons(*values) and any(isinstance(x, Scalar) for x in values):
            values[1] = arithmetic.as_python(as_scalar(values[1]))
        if not any(isinstance(each, Scalar) for each in values):
            with as_numpy_is_told():
                return natively(arithmetic.python_operator(name), *values)
        if all(map(is_python, values)):
            if wide_integers.becomes_wide(name, *values):
                return wide_integers.operate(name, *values)
            with float_errors.ignored():
                return arithmetic.operate(name, *values)
    elif out is None and any(is_jax(x) or objects.is_jax_object(x) for x in operands):
        return current().jax.operate(name, *operands)
    elif not all(isinstance(x, Array | np.ndarray) or is_number(x) or is_jax(x) for x in operands):
        if (special := _with_other_types(name, *operands)) is not None:
            return special
    if name == "matmul":
        return into(
            out,
            float_errors.of_function("matmul", registry.FUNCTIONS[np.matmul].function, *operands),
        )
    if (
        name == "pow"
        and isinstance(operands[0], Array)
        and type(operands[1]) is int
        and operands[1] == 2
    ):
        return ufuncs.call(np.square, operands[0], out=out)
    return ufuncs.call(UFUNCS[name], *operands, out=out, _is_operator=True)


def _with_mixed(
    name: str, operands: Sequence[Any], again: Callable[..., Any], in_place: bool
) -> Any:
    if all(isinstance(each, Mixed | Array | Wide) or is_number(each) for each in operands):
        return mixed_operators.operate(name, UFUNCS.get(name), operands, again)
    if any(map(is_jax, operands)):
        return split(again, *prepared(np.add, list(operands)))
    function = arithmetic.python_operator(f"i{name}" if in_place else name)
    return split(function, *operands)


def _with_wide(name: str, operands: Sequence[Any], again: Callable[..., Any]) -> Any:
    """None if the operands need no help."""
    if all(map(is_integer, operands)):
        return wide_integers.operate(name, *operands)
    other = next(each for each in operands if not wide_integers.is_wide(each))
    if not any(isinstance(each, Wide) for each in operands):
        return None
    if not is_number(other) and not isinstance(other, Array):
        if isinstance(other, list | tuple | str | JaxValue):
            return again(*(limbs.narrowed(x) if isinstance(x, Wide) else x for x in operands))
        return name == "ne" if name in ("eq", "ne") and other is None else NotImplemented
    dtype = np.result_type(dtype_of(other), 0.0 if name == "truediv" else 0)
    if name in COMPARISONS and dtype.kind in "iu" and is_number(other):
        return known(cast(wide_integers.operate(name, *operands), BOOL))
    if name in COMPARISONS and (dtype.kind in "iu" or is_python(other)):
        return again(
            *(wide_integers.compared(x, other) if isinstance(x, Wide) else x for x in operands)
        )
    is_weak = is_python(other)
    return again(
        *(
            Scalar(limbs.as_dtype(x, dtype).atom, is_weak) if isinstance(x, Wide) else x
            for x in operands
        )
    )


def _with_other_types(name: str, left: Any, right: Any) -> object:
    """The result if one operand is not a number or an array; None if it is to be made an array."""
    own, other = (left, right) if isinstance(left, Scalar | Array) else (right, left)
    if isinstance(own, Scalar) and name == "mul" and own.dtype.kind in "iub":
        if isinstance(other, str):
            return current().library.on_strings(name, left, right)
        if isinstance(other, tuple):
            times = as_index(own)
            return containers.make(
                tuple,
                lambda: other * int(times),
                Generator(Range(0, times, 1), lambda _: other, nested=True),
            )
        if isinstance(other, list):
            items: Any = List(other) if type(other) is list else other
            return items * own
    if isinstance(other, list | tuple | range) and not is_python(own):
        return None
    if other is None or isinstance(other, str | list | tuple | dict):
        if name in ("eq", "ne") and isinstance(own, Scalar):
            return name == "ne"
        if name in ("eq", "ne"):
            return nests.generate(own.sizes, lambda *_: name == "ne")
        require_types(arithmetic.python_operator(name), left, right)
        _reject(name, left, right)
    if is_python(own) and objects.is_record(type(other)) and name in BINARY:
        if other is left or not hasattr(other, f"__r{name}__"):  # so it has had its turn
            _reject(name, left, right)
    return NotImplemented


def _reject(name: str, left: object, right: object) -> NoReturn:
    kinds = f"'{type_name(left)}' and '{type_name(right)}'"
    fail(TypeError, f"unsupported operand type(s) for {SYMBOLS.get(name, f'{name}()')}: {kinds}")
