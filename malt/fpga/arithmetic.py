"""The logic for each operation of the IR on scalars."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import operator
from collections.abc import Callable

import numpy as np

from malt.errors import CompileError
from malt.fpga import floats, integers
from malt.fpga.bits import Bits, constant, magnitude, select
from malt.fpga.circuit import Circuit
from malt.fpga.functions import FUNCTIONS
from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT
from malt.ir.jax_api import JaxprEqn
from malt.ir.operations import Op
from malt.ir.walk import location_of

_Rule = Callable[..., Bits]

_ON_ANY: dict[Op, _Rule] = {p.select: select, p.bitcast: lambda a: a}
_ON_INTEGERS: dict[Op, _Rule] = {
    p.add: operator.add,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.neg: operator.neg,
    p.and_: operator.and_,
    p.or_: operator.or_,
    p.xor: operator.xor,
    p.not_: operator.invert,
    p.eq: Bits.equals,
    p.ne: lambda a, b: ~a.equals(b),
    p.shift_left: lambda a, b: a << _count(b),
    p.clz: lambda a: a.leading_zeros().resized(a.width),
    p.population_count: lambda a: integers.population_count(a).resized(a.width),
}
_BY_SIGNEDNESS: dict[Op, _Rule] = {
    p.div: lambda a, b, signed: integers.divide(a, b, signed)[0],
    p.rem: lambda a, b, signed: integers.divide(a, b, signed)[1],
    p.mul_high: lambda a, b, signed: a.times(b, signed)[a.width :],
    p.abs_: lambda a, signed: magnitude(a) if signed else a,
    p.max_: lambda a, b, signed: select(a.below(b, signed), b, a),
    p.min_: lambda a, b, signed: select(a.below(b, signed), a, b),
    p.lt: Bits.below,
    p.le: lambda a, b, signed: ~b.below(a, signed),
    p.shift_right: lambda a, b, signed: a.signed_shift(_count(b)) if signed else a >> _count(b),
}
_ON_FLOATS: dict[Op | str, _Rule] = {
    p.neg: floats.negate,
    p.abs_: floats.absolute,
    p.max_: floats.maximum,
    p.min_: floats.minimum,
    p.lt: floats.less,
    p.le: lambda a, b: floats.less(a, b) | floats.equal(a, b),
    p.eq: floats.equal,
    p.ne: lambda a, b: ~floats.equal(a, b),
    "copysign": floats.copysign,
    **{
        rule: functools.partial(floats.whole, rule=rule)
        for rule in ("trunc", "floor", "ceil", "rint", "round")
    },
}
_ROUNDING: dict[Op | str, _Rule] = {
    p.add: floats.add,
    p.sub: floats.subtract,
    p.mul: floats.multiply,
    p.div: floats.divide,
    "sqrt": floats.square_root,
}
"""In float64 these are so large that they are taken for a mistake."""

OPERATIONS = frozenset({*_ON_ANY, *_ON_INTEGERS, *_BY_SIGNEDNESS, p.convert, p.overflows, p.math})


def width_of(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def bits_of(values: np.ndarray) -> list[Bits]:
    """The elements as constants, in C order."""
    words = np.ascontiguousarray(values).reshape(-1).view(f"u{values.itemsize}")
    return [constant(word, width_of(values.dtype)) for word in words.tolist()]


def _count(shift: Bits) -> Bits:
    return shift[: (shift.width - 1).bit_length()]


def compute(circuit: Circuit, eqn: JaxprEqn, operands: list[Bits]) -> Bits:
    op, source, target = eqn.primitive, eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
    if op in _ON_ANY:
        return _ON_ANY[op](*operands)
    if op is p.convert:
        return _convert(operands[0], source, target)
    if op is p.overflows:
        return integers.overflows(eqn.params["op"], *operands)
    if source.kind == "f":
        return _on_floats(circuit, eqn, operands)
    if op in _ON_INTEGERS:
        return _ON_INTEGERS[op](*operands)
    return _BY_SIGNEDNESS[op](*operands, source.kind == "i")


def _convert(value: Bits, source: np.dtype, target: np.dtype) -> Bits:
    width = width_of(target)
    if target.kind == "b":
        return (value[:-1] if source.kind == "f" else value).any()
    if source.kind == target.kind == "f":
        return value if source == target else floats.converted(value, width)
    if source.kind == "f":
        return floats.to_integer(value, target.kind == "i", width)
    if target.kind == "f":
        return floats.from_integer(value, source.kind == "i", width)
    return value.resized(width, source.kind == "i")


def _on_floats(circuit: Circuit, eqn: JaxprEqn, operands: list[Bits]) -> Bits:
    dtype = eqn.invars[0].aval.dtype
    op = eqn.params["name"] if eqn.primitive is p.math else eqn.primitive
    name, width = "fmod" if op is p.rem else str(op), width_of(dtype)
    is_known = all(operand.known is not None for operand in operands)
    if op in _ON_FLOATS:
        return _ON_FLOATS[op](*operands)
    if op in _ROUNDING and (dtype != FLOAT or is_known):
        result = _ROUNDING[op](*operands)
        if eqn.params.get("absorbing"):
            a, b = map(floats.Float, operands)
            result = select(a.is_zero | b.is_zero, 0, result)
        return result
    if is_known and all(atom.aval.dtype == dtype for atom in (*eqn.invars, *eqn.outvars)):
        return _at_build_time(name, operands, dtype)
    if dtype == FLOAT:
        cause = "this computes in float64, and hardware is built only for float32"
        hint = (
            "make the arrays float32, use NumPy's functions instead of `math`'s, and convert an "
            "integer with np.float32 before it meets a float or `/`"
        )
    elif op in FUNCTIONS:
        (value,) = operands
        if width == 32:
            return FUNCTIONS[op](value)
        return floats.converted(FUNCTIONS[op](floats.converted(value, 32)), width)
    else:
        cause = f"there is no hardware for `{name}`"
        hint = f"write it with arithmetic, sqrt, {', '.join(FUNCTIONS)}, or a table"
    error = CompileError(cause, hint, location_of(eqn))
    return circuit.refusal(width_of(eqn.outvars[0].aval.dtype), error)


def _at_build_time(name: str, operands: list[Bits], dtype: np.dtype) -> Bits:
    """A function of constants, such as of an unrolled loop's index, from the C library."""
    function = _c_library()[name]
    function.restype = ctypes.c_double
    values = np.array([operand.known for operand in operands], f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        return bits_of(np.array(function(*map(ctypes.c_double, values.tolist())), dtype))[0]


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))
