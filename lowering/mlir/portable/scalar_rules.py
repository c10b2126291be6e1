"""The arithmetic that is otherwise an intrinsic of LLVM's, or a kernel of malt's."""

from __future__ import annotations

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import JaxprEqn
from malt.lowering.mlir.emitter import RULES, Emitter
from malt.lowering.mlir.portable.emitter import overrides
from malt.lowering.mlir.scalar_rules import MATH_OPERATIONS
from malt.lowering.mlir.writer import scalar_type, type_of

_MATH_OPERATIONS = {
    **MATH_OPERATIONS,
    **{name: name for name in "acosh asinh atanh cbrt erf erfc expm1 log1p".split()},
}


@overrides(p.math)
def _math(emitter: Emitter, eqn: JaxprEqn) -> str:
    """What the `math` dialect lacks, such as `lgamma`, is a call of the C library."""
    name, dtype = eqn.params["name"], eqn.outvars[0].aval.dtype
    if name in _MATH_OPERATIONS:
        operands = ", ".join(map(emitter.name, eqn.invars))
        return emitter.value(f"math.{_MATH_OPERATIONS[name]} {operands} : {scalar_type(dtype)}")
    arguments = [(emitter.name(atom), type_of(atom.aval)) for atom in eqn.invars]
    return emitter.call(f"{name}f" if dtype == np.float32 else name, arguments, scalar_type(dtype))


@overrides(p.overflows)
def _overflows(emitter: Emitter, eqn: JaxprEqn) -> str:
    (a, b), op, zero = map(emitter.name, eqn.invars), eqn.params["op"], emitter.constant(0)
    if op == "mul":  # the upper half of a product that fits only repeats the sign
        low, high = emitter.fresh(), emitter.fresh()
        emitter.line(f"{low}, {high} = arith.mulsi_extended {a}, {b} : i64")
        sign = emitter.value(f"arith.shrsi {low}, {emitter.constant(63)} : i64")
        return emitter.value(f"arith.cmpi ne, {high}, {sign} : i64")
    result = emitter.value(f"arith.{op}i {a}, {b} : i64")
    has_fallen = emitter.value(f"arith.cmpi slt, {result}, {a} : i64")
    should_fall = emitter.value(f"arith.cmpi {'slt' if op == 'add' else 'sgt'}, {b}, {zero} : i64")
    return emitter.value(f"arith.xori {has_fallen}, {should_fall} : i1")


@overrides(p.convert)
def _convert(emitter: Emitter, eqn: JaxprEqn) -> str | list[str] | None:
    """`arith` leaves a float beyond an integer's range undefined, so that is replaced."""
    source, target = eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
    if source.kind != "f" or target.kind == "f":
        return RULES[p.convert](emitter, eqn)
    value, limits = emitter.name(eqn.invars[0]), np.iinfo(target)
    if source == np.float16:  # which cannot hold the limits
        value, source = emitter.value(f"arith.extf {value} : f16 to f32"), np.dtype(np.float32)
    before, after = scalar_type(source), scalar_type(target)
    sign = "s" if target.kind == "i" else "u"
    result = emitter.value(f"arith.fpto{sign}i {value} : {before} to {after}")
    for test, bound, replacement in (
        ("ole", emitter.constant(limits.min, source), limits.min),
        ("oge", emitter.constant(float(limits.max + 1), source), limits.max),
        ("uno", value, 0),
    ):
        is_beyond = emitter.value(f"arith.cmpf {test}, {value}, {bound} : {before}")
        choices = f"{emitter.constant(replacement, target)}, {result}"
        result = emitter.value(f"arith.select {is_beyond}, {choices} : {after}")
    return result
