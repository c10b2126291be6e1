"""Python's operators on run-time scalars and arrays."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from malt.library.core import registry
from malt.library.core.broadcasting import into
from malt.library.core.coercion import as_index
from malt.library.numpy.maths import ufuncs
from malt.library.python import arithmetic
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, fail, natively
from malt.tracing.core.scalar import Scalar, is_number, is_python, known
from malt.tracing.core.staged import BINARY
from malt.tracing.values.jax_value import is_jax
from malt.tracing.values.lists import List
from malt.tracing.values.text import text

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
    in_place = name[0] == "i" and name[1:] in BINARY
    name = name[1:] if in_place else name
    out = operands[0] if in_place and isinstance(operands[0], Array) else None
    if any(isinstance(each, enum.Enum) and isinstance(each, int) for each in operands):
        kind: Any = int if any(map(is_python, operands)) else np.int64  # only a plain `int` is weak
        operands = tuple(kind(x) if isinstance(x, enum.Enum) else x for x in operands)
    if all(map(is_number, operands)):
        values = [known(each) for each in operands]
        if not any(isinstance(each, Scalar) for each in values):
            with np.errstate(all="ignore"):
                return natively(arithmetic.python_operator(name), *values)
        if all(map(is_python, values)):
            return arithmetic.operate(name, *values)
    elif out is None and any(map(is_jax, operands)):
        return current().jax.operate(name, *operands)
    elif not all(isinstance(x, Array | np.ndarray) or is_number(x) or is_jax(x) for x in operands):
        if (special := _with_other_types(name, *operands)) is not None:
            return special
    if name == "matmul":
        return into(out, registry.FUNCTIONS[np.matmul].function(*operands))
    if (
        name == "pow"
        and isinstance(operands[0], Array)
        and type(operands[1]) is int
        and operands[1] == 2
    ):
        return ufuncs.call(np.square, operands[0], out=out)
    return ufuncs.call(UFUNCS[name], *operands, out=out)


def _with_other_types(name: str, left: Any, right: Any) -> object:
    """The result if one operand is not a number or an array; None if it is to be made an array."""
    own, other = (left, right) if isinstance(left, Scalar | Array) else (right, left)
    if isinstance(own, Scalar) and name == "mul" and own.dtype.kind in "iub":
        if isinstance(other, str):
            return text(arithmetic.python_operator(name), left, right)
        if isinstance(other, tuple):
            return other * int(as_index(own))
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
        kinds = " and ".join(
            f"'{getattr(x, 'python_type', type(x)).__name__}'" for x in (left, right)
        )
        fail(TypeError, f"unsupported operand types for {name}: {kinds}")
    return NotImplemented
