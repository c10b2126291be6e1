"""Replaces the LLVM intrinsics that would call what a target's C library lacks."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from malt.runtime import llvm
from malt.runtime.native.translator import DOUBLE, FLOAT, I32, I64, Unit


def make_portable(module: llvm.Module) -> None:
    for name in module.declared_functions():
        if name in _OWN and _is_lacking(name, module.target):
            kind, write = _OWN[name]
            own, unit = name.replace("llvm.", "own."), Unit()
            builder = unit.define(own, kind)
            builder.ret(write(builder, *builder.function.args))
            module.rename(name, own)
            module.link_in(llvm.text_of(unit.module))
            module.internalise(own)
        elif name.startswith("llvm.roundeven."):
            # C99 has only `nearbyint`, which is the same in the default rounding mode.
            module.rename(name, name.replace("roundeven", "nearbyint"))


def _is_lacking(name: str, target: llvm.Target) -> bool:
    if not target.architecture.startswith(("thumb", "armv7", "riscv32")):
        return False
    if name.startswith("llvm.roundeven."):
        return target.is_bare
    return name.endswith(".f64") or not target.float_bits


def _maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _extreme(builder, a, b, ">", builder.and_)


def _minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _extreme(builder, a, b, "<", builder.or_)


def _extreme(
    builder: ir.IRBuilder,
    a: ir.Value,
    b: ir.Value,
    order: str,
    merge: Callable[[ir.Value, ir.Value], ir.Value],
) -> ir.Value:
    """A NaN wins. The bits of equal operands are merged, which chooses the sign of a zero."""
    bits = I64 if a.type == DOUBLE else I32
    a_bits, b_bits = builder.bitcast(a, bits), builder.bitcast(b, bits)
    merged = merge(a_bits, b_bits)
    a_wins = builder.or_(builder.fcmp_ordered(order, a, b), builder.fcmp_unordered("uno", a, a))
    winner = builder.select(a_wins, a_bits, b_bits)
    return builder.bitcast(builder.select(builder.fcmp_ordered("==", a, b), merged, winner), a.type)


def _rounded(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """From `whole` upwards every number is an integer, so adding it rounds."""
    whole = x.type(2.0**52 if x.type == DOUBLE else 2.0**23)
    fabs = builder.module.declare_intrinsic("llvm.fabs", [x.type])
    copysign = builder.module.declare_intrinsic("llvm.copysign", [x.type], _function_of(x.type, 2))
    size = builder.call(fabs, [x])
    rounded = builder.call(copysign, [builder.fsub(builder.fadd(size, whole), whole), x])
    return builder.select(builder.fcmp_ordered("<", size, whole), rounded, x)


def _function_of(kind: ir.Type, arity: int) -> ir.FunctionType:
    return ir.FunctionType(kind, [kind] * arity)


_OWN: dict[str, tuple[ir.FunctionType, Callable[..., ir.Value]]] = {
    # LLVM aborts on these four for a float that is done in software, or is wider than an integer.
    "llvm.maximum.f64": (_function_of(DOUBLE, 2), _maximum),
    "llvm.minimum.f64": (_function_of(DOUBLE, 2), _minimum),
    "llvm.maximum.f32": (_function_of(FLOAT, 2), _maximum),
    "llvm.minimum.f32": (_function_of(FLOAT, 2), _minimum),
    "llvm.roundeven.f64": (_function_of(DOUBLE, 1), _rounded),
    "llvm.roundeven.f32": (_function_of(FLOAT, 1), _rounded),
}
