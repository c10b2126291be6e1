"""Lowers arithmetic to the `arith`, `math` and `complex` dialects."""

from __future__ import annotations

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import part_of
from malt.ir.jax_api import JaxprEqn
from malt.lowering.mlir.emitter import Emitter, lowers
from malt.lowering.mlir.writer import scalar_type, type_of

# The operation for floats, for signed integers, and for unsigned integers and booleans.
_BINARY = {
    p.add: ("addf", "addi", "addi"),
    p.sub: ("subf", "subi", "subi"),
    p.mul: ("mulf", "muli", "muli"),
    p.div: ("divf", "divsi", "divui"),
    p.rem: ("remf", "remsi", "remui"),
    p.max_: ("maximumf", "maxsi", "maxui"),
    p.min_: ("minimumf", "minsi", "minui"),
    p.and_: ("", "andi", "andi"),
    p.or_: ("", "ori", "ori"),
    p.xor: ("", "xori", "xori"),
    p.shift_left: ("", "shli", "shli"),
    p.shift_right: ("", "shrsi", "shrui"),
    p.lt: ("cmpf olt,", "cmpi slt,", "cmpi ult,"),
    p.le: ("cmpf ole,", "cmpi sle,", "cmpi ule,"),
    p.eq: ("cmpf oeq,", "cmpi eq,", "cmpi eq,"),
    p.ne: ("cmpf une,", "cmpi ne,", "cmpi ne,"),
}

# C functions that the `math` dialect lowers faithfully. It would turn `log1p(x)` into `log(1 + x)`.
MATH_OPERATIONS = {
    **{name: name for name in "sin cos tan asin acos atan atan2 sinh cosh tanh".split()},
    **{name: name for name in "exp exp2 log log2 log10 sqrt floor ceil trunc copysign fma".split()},
    "pow": "powf",
    "rint": "roundeven",
    "round": "round",
}
_FAST = " fastmath<reassoc,contract,arcp,nsz>"


def _operands(emitter: Emitter, eqn: JaxprEqn) -> str:
    return ", ".join(map(emitter.name, eqn.invars))


def arithmetic(emitter: Emitter, eqn: JaxprEqn, operands: str, kind: str) -> str:
    """The instruction of a binary operation, on scalars or on vectors."""
    dtype = eqn.invars[0].aval.dtype
    operation, flags = _BINARY[eqn.primitive][{"f": 0, "i": 1}.get(dtype.kind, 2)], ""
    if eqn.params.get("exact"):
        flags = " overflow<nsw>"
    elif dtype.kind == "f" and eqn.primitive in (p.add, p.sub, p.mul, p.div):
        reorder = " fastmath<reassoc,contract>" if eqn.params.get("reorder") else ""
        flags = _FAST if emitter.fastmath else reorder
    return emitter.value(f"arith.{operation} {operands}{flags} : {kind}")


@lowers(*_BINARY)
def _binary(emitter: Emitter, eqn: JaxprEqn) -> str:
    dtype = eqn.invars[0].aval.dtype
    if (
        eqn.primitive is p.rem
        and dtype.name in ("float32", "float64")
        and "fmod" in emitter.kernels
    ):
        return _call_math(emitter, eqn, "fmod", has_kernel=True)
    kind = scalar_type(dtype)
    result = arithmetic(emitter, eqn, _operands(emitter, eqn), kind)
    if not eqn.params.get("absorbing"):
        return result
    zero = emitter.constant(0, dtype)
    first, second = (
        emitter.value(f"arith.cmpf oeq, {emitter.name(atom)}, {zero} : {kind}")
        for atom in eqn.invars
    )
    is_zero = emitter.value(f"arith.ori {first}, {second} : i1")
    return emitter.value(f"arith.select {is_zero}, {zero}, {result} : {kind}")


@lowers(p.neg, p.not_, p.abs_, p.population_count, p.clz)
def _unary(emitter: Emitter, eqn: JaxprEqn) -> str:
    op, dtype, operand = eqn.primitive, eqn.invars[0].aval.dtype, _operands(emitter, eqn)
    if op is p.not_:
        text = f"arith.xori {operand}, {emitter.constant(~dtype.type(0), dtype)}"
    elif op is p.neg:
        zero = emitter.constant(0, dtype)
        text = f"arith.negf {operand}" if dtype.kind == "f" else f"arith.subi {zero}, {operand}"
    elif op is p.abs_:
        if dtype.kind in "ub":
            return operand
        text = f"math.abs{dtype.kind} {operand}"
    else:
        text = f"math.{'ctlz' if op is p.clz else 'ctpop'} {operand}"
    return emitter.value(f"{text} : {scalar_type(dtype)}")


@lowers(p.math)
def _math(emitter: Emitter, eqn: JaxprEqn) -> str:
    name, dtype = eqn.params["name"], eqn.outvars[0].aval.dtype
    is_inline = eqn.params.get("inline") or emitter.may_vectorise or emitter.lacks_libm
    has_kernel = bool(is_inline) and _c_name(name, dtype) in emitter.kernels
    if name not in MATH_OPERATIONS:
        return _call_math(emitter, eqn, name, has_kernel)
    flags = " fastmath<afn>" if has_kernel else ""  # by which `llvm.math_calls` finds it
    operands = _operands(emitter, eqn)
    return emitter.value(f"math.{MATH_OPERATIONS[name]} {operands}{flags} : {scalar_type(dtype)}")


def _c_name(name: str, dtype: np.dtype) -> str:
    return f"{name}f" if dtype == np.float32 else name


def _call_math(emitter: Emitter, eqn: JaxprEqn, name: str, has_kernel: bool) -> str:
    """Call malt's kernel, or the C library's function. That is pure, as nothing reads `errno`."""
    dtype = eqn.outvars[0].aval.dtype
    symbol = f"malt_{_c_name(name, dtype)}_1" if has_kernel else _c_name(name, dtype)
    arguments = [(emitter.name(atom), scalar_type(atom.aval.dtype)) for atom in eqn.invars]
    attributes = "llvm.readnone, no_unwind, will_return"
    return emitter.call(symbol, arguments, scalar_type(dtype), attributes)


@lowers(p.overflows)
def _overflows(emitter: Emitter, eqn: JaxprEqn) -> str:
    pair = "!llvm.struct<(i64, i1)>"
    intrinsic = f'"llvm.intr.s{eqn.params["op"]}.with.overflow"'
    result = emitter.value(f"{intrinsic}({_operands(emitter, eqn)}) : (i64, i64) -> {pair}")
    return emitter.value(f"llvm.extractvalue {result}[1] : {pair}")


@lowers(p.select)
def _select(emitter: Emitter, eqn: JaxprEqn) -> str:
    dtype = eqn.outvars[0].aval.dtype
    if dtype.kind != "c":
        return emitter.value(f"arith.select {_operands(emitter, eqn)} : {scalar_type(dtype)}")
    condition, *choices = map(emitter.name, eqn.invars)
    parts = []
    for part in ("re", "im"):  # LLVM does not vectorise a choice between pairs
        yes, no = (
            emitter.value(f"complex.{part} {each} : {scalar_type(dtype)}") for each in choices
        )
        parts.append(
            emitter.value(f"arith.select {condition}, {yes}, {no} : {scalar_type(part_of(dtype))}")
        )
    return emitter.value(f"complex.create {parts[0]}, {parts[1]} : {scalar_type(dtype)}")


@lowers(p.convert)
def _convert(emitter: Emitter, eqn: JaxprEqn) -> str:
    source, target, operand = (
        eqn.invars[0].aval.dtype,
        eqn.outvars[0].aval.dtype,
        _operands(emitter, eqn),
    )
    before, after = scalar_type(source), scalar_type(target)
    if before == after:
        return operand
    widens = source.kind == "b" or target.itemsize > source.itemsize
    if eqn.params.get("fits"):  # frozen, as it may be hoisted above the check that says so
        whole = emitter.value(
            f"arith.fpto{target.kind.replace('i', 's')}i {operand} : {before} to {after}"
        )
        return emitter.value(f"llvm.freeze {whole} : {after}")
    if source.kind == "f" and target.kind != "f":
        name = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat.{after}.{before}"
        return emitter.value(f'llvm.call_intrinsic "{name}"({operand}) : ({before}) -> {after}')
    sign = "s" if source.kind == "i" else "u"
    if source.kind == "f":
        operation = "extf" if widens else "truncf"
    else:
        operation = f"{sign}itofp" if target.kind == "f" else f"ext{sign}i" if widens else "trunci"
    return emitter.value(f"arith.{operation} {operand} : {before} to {after}")


@lowers(p.bitcast)
def _bitcast(emitter: Emitter, eqn: JaxprEqn) -> str:
    before, after = (scalar_type(atom.aval.dtype) for atom in (*eqn.invars, *eqn.outvars))
    return emitter.value(f"arith.bitcast {_operands(emitter, eqn)} : {before} to {after}")


@lowers(p.complex_, p.real, p.imag)
def _complex(emitter: Emitter, eqn: JaxprEqn) -> str:
    operation = {p.complex_: "create", p.real: "re", p.imag: "im"}[eqn.primitive]
    whole = (eqn.outvars if eqn.primitive is p.complex_ else eqn.invars)[0]
    return emitter.value(
        f"complex.{operation} {_operands(emitter, eqn)} : {scalar_type(whole.aval.dtype)}"
    )


@lowers(p.mul_high)
def _mul_high(emitter: Emitter, eqn: JaxprEqn) -> str:
    low, high, (a, b) = emitter.fresh(), emitter.fresh(), map(emitter.name, eqn.invars)
    emitter.line(f"{low}, {high} = arith.mului_extended {a}, {b} : {type_of(eqn.outvars[0].aval)}")
    return high
