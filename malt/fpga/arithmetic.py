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
_SINGLE = np.dtype(np.float32)
_NO_DOUBLES = (
    "this computes in float64, and hardware is built only for float32",
    "make the arrays float32, use NumPy's functions instead of `math`'s, and convert an integer "
    "with np.float32 before it meets a float or `/`",
)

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


class Arithmetic:
    """One `+ - * /` or root in float64 is built if its operands and its use are float32.

    NumPy's `mean` is such code. Rounding twice gives the same bits there as rounding once.
    """

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._exactly: dict[Bits, Bits] = {}
        """For a float64, the float32 that equals it."""
        self._nearest: dict[Bits, Bits] = {}
        """For a float64 that is refused, the float32 that it rounds to."""

    def compute(self, eqn: JaxprEqn, operands: list[Bits]) -> Bits:
        op, source, target = eqn.primitive, eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
        if op in _ON_ANY:
            return _ON_ANY[op](*operands)
        if op is p.convert:
            return self._converted(operands[0], source, target)
        if op is p.overflows:
            return integers.overflows(eqn.params["op"], *operands)
        if source.kind == "f":
            return self._on_floats(eqn, operands)
        if op in _ON_INTEGERS:
            return _ON_INTEGERS[op](*operands)
        return _BY_SIGNEDNESS[op](*operands, source.kind == "i")

    def _converted(self, value: Bits, source: np.dtype, target: np.dtype) -> Bits:
        if target == _SINGLE and value in self._nearest:
            return self._nearest[value]
        result = _convert(value, source, target)
        if target == FLOAT and np.can_cast(source, _SINGLE):
            self._exactly[result] = _convert(value, source, _SINGLE)
        return result

    def _as_single(self, value: Bits) -> Bits | None:
        if value.known is None:
            return self._exactly.get(value)
        narrow = floats.converted(value, 32)
        return narrow if floats.converted(narrow, 64).known == value.known else None

    def _on_floats(self, eqn: JaxprEqn, operands: list[Bits]) -> Bits:
        dtype = eqn.invars[0].aval.dtype
        op = eqn.params["name"] if eqn.primitive is p.math else eqn.primitive
        name = "fmod" if op is p.rem else str(op)
        is_known = all(operand.known is not None for operand in operands)
        if op in _ON_FLOATS:
            return _ON_FLOATS[op](*operands)
        if op in _ROUNDING and (dtype != FLOAT or is_known):
            return _rounding(eqn, _ROUNDING[op], operands)
        is_uniform = all(atom.aval.dtype == dtype for atom in (*eqn.invars, *eqn.outvars))
        if is_known and is_uniform and dtype in (_SINGLE, FLOAT):
            return _at_build_time(name, operands, dtype)
        if dtype != FLOAT and op in FUNCTIONS:
            result = FUNCTIONS[op](_convert(operands[0], dtype, _SINGLE))
            return _convert(result, _SINGLE, dtype)
        error = CompileError(*(_NO_DOUBLES if dtype == FLOAT else _missing(name)), location_of(eqn))
        refused = self._circuit.refusal(width_of(eqn.outvars[0].aval.dtype), error)
        if op in _ROUNDING:
            singles = list(filter(None, map(self._as_single, operands)))
            if len(singles) == len(operands):
                self._nearest[refused] = _rounding(eqn, _ROUNDING[op], singles)
        return refused


def _missing(name: str) -> tuple[str, str]:
    hint = f"write it with arithmetic, sqrt, {', '.join(FUNCTIONS)}, or a table"
    return f"there is no hardware for `{name}`", hint


def _rounding(eqn: JaxprEqn, rule: _Rule, operands: list[Bits]) -> Bits:
    result = rule(*operands)
    if eqn.params.get("absorbing"):
        a, b = map(floats.Float, operands)
        return select(a.is_zero | b.is_zero, 0, result)
    return result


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


def _at_build_time(name: str, operands: list[Bits], dtype: np.dtype) -> Bits:
    """A function of constants, such as of an unrolled loop's index, from the C library."""
    function = _c_library()[name if dtype == FLOAT else f"{name}f"]
    function.restype = number = ctypes.c_double if dtype == FLOAT else ctypes.c_float
    values = np.array([operand.known for operand in operands], f"u{dtype.itemsize}").view(dtype)
    return bits_of(np.array(function(*map(number, values.tolist())), dtype))[0]


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))
