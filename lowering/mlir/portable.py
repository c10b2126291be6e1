"""Writes MLIR in standard dialects alone, for tools that know nothing of malt's runtime.

The program gives its results as outputs, and each `exit` in it is a failure whose message is text.
Nothing here frees a buffer: MLIR's own deallocation does that afterwards. An operation that has no
rule in this table is written as it always is.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Op
from malt.ir.types import Aval, handle_type, is_handle
from malt.ir.walk import body_of
from malt.lowering.mlir.emitter import KERNEL, RULES, Emitter, Rule, lowers
from malt.lowering.mlir.scalar_rules import MATH_OPERATIONS
from malt.lowering.mlir.writer import element_type, quoted, scalar_type, type_of

_OWN_RULES: dict[Op, Rule] = {}
_lowers = functools.partial(lowers, table=_OWN_RULES)

_MATH_OPERATIONS = {
    **MATH_OPERATIONS,
    **{name: name for name in "acosh asinh atanh cbrt erf erfc expm1 log1p".split()},
}


class PortableEmitter(Emitter):
    rules = ChainMap(_OWN_RULES, RULES)
    trusted_bytes = 2**30

    def __init__(self, jaxpr: Jaxpr, fastmath: bool) -> None:
        super().__init__(jaxpr, fastmath, kernels=frozenset(), lacks_libm=False)

    def kernel(self, jaxpr: Jaxpr) -> None:
        _define(self, f"@{KERNEL}", jaxpr, [atom.aval for atom in jaxpr.outvars])

    def retain(self, name: str, aval: Aval) -> None:
        pass

    def release(self, handle: Var) -> None:
        pass

    def expected(self, condition: str, truth: bool) -> str:
        return condition

    def exit_if(self, condition: str, status: int) -> None:
        """Among the rules that are shared, only an allocation can fail."""
        _fail_if(self, condition, "MemoryError")


def _types(avals: Sequence[Aval]) -> str:
    return ", ".join(map(type_of, avals))


def _define(emitter: Emitter, name: str, body: Jaxpr, results: Sequence[Aval]) -> None:
    declared = ", ".join(emitter.parameters(body.invars))
    with emitter.function(f"func.func {name}({declared}) -> ({_types(results)})"):
        values = ", ".join(emitter.block(body, [], results))
        emitter.line(f"return {values} : {_types(results)}" if results else "return")


@_lowers(p.function)
def _function(emitter: Emitter, eqn: JaxprEqn) -> None:
    callee = eqn.params["callee"]
    with emitter.apart(body_of(eqn)):
        _define(emitter, f"private @{emitter.callees[callee]}", body_of(eqn), callee.results)


@_lowers(p.call)
def _call(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    callee, results = eqn.params["callee"], emitter.bind(eqn.outvars)
    operands = ", ".join(emitter.hand_over(eqn.invars, callee.parameters, []))
    signature = f"({_types(callee.parameters)}) -> ({_types(callee.results)})"
    call = f"func.call @{emitter.callees[callee]}({operands}) : {signature}{emitter.located}"
    emitter.line(f"{', '.join(results)} = {call}" if results else call)
    return results


def _fail_if(emitter: Emitter, condition: str, message: str) -> None:
    holds = emitter.value(f"arith.xori {condition}, {emitter.constant(True, BOOL)} : i1")
    emitter.line(f"cf.assert {holds}, {quoted(message)}{emitter.located}")


@_lowers(p.exit_)
def _exit(emitter: Emitter, eqn: JaxprEqn) -> None:
    _fail_if(emitter, emitter.name(eqn.invars[0]), eqn.params["message"])


# Memory


@_lowers(p.constant)
def _constant(emitter: Emitter, eqn: JaxprEqn) -> str:
    kind, symbol = type_of(eqn.outvars[0].aval), f"@table{len(emitter.declarations)}"
    data = np.ascontiguousarray(eqn.params["value"]).tobytes().hex()
    declaration = f'  memref.global "private" constant {symbol} : {kind} = dense<"0x{data}">'
    emitter.declarations[symbol] = declaration
    return emitter.value(f"memref.get_global {symbol} : {kind}")


@_lowers(p.undefined)
def _undefined(emitter: Emitter, eqn: JaxprEqn) -> str:
    """A zero, or a handle whose open sizes are 0, as those of a tape are at first."""
    (var,) = eqn.outvars
    if not is_handle(var):
        return emitter.constant(0, var.aval.dtype)
    aval, zero = handle_type(var), emitter.index(0)
    cell = f"memref<{element_type(aval.dtype)}>"
    sizes, strides = (
        ", ".join(zero if extent is None else str(extent) for extent in extents)
        for extents in (aval.shape, aval.strides)
    )
    layout = f"offset: [{0 if aval.dense else zero}], sizes: [{sizes}], strides: [{strides}]"
    base = emitter.at_top(f"memref.alloca() : {cell}")
    return emitter.value(f"memref.reinterpret_cast {base} to {layout} : {cell} to {type_of(aval)}")


@_lowers(p.address)
def _address(emitter: Emitter, eqn: JaxprEqn) -> str:
    name, aval = emitter.name(eqn.invars[0]), eqn.invars[0].aval
    fields, count = emitter.fresh(), 1 + 2 * len(aval.shape)
    types = ", ".join([f"memref<{element_type(aval.dtype)}>", *["index"] * count])
    source = f"{name} : {type_of(aval)}"
    emitter.line(f"{fields}:{count + 1} = memref.extract_strided_metadata {source} -> {types}")
    start = emitter.value(f"memref.extract_aligned_pointer_as_index {source} -> index")
    offset = emitter.value(f"arith.muli {fields}#1, {emitter.index(aval.dtype.itemsize)} : index")
    first = emitter.value(f"arith.addi {start}, {offset} : index")
    return emitter.value(f"arith.index_cast {first} : index to i64")


# Scalars


@_lowers(p.math)
def _math(emitter: Emitter, eqn: JaxprEqn) -> str:
    """What the `math` dialect lacks, such as `lgamma`, is a call of the C library."""
    name, dtype = eqn.params["name"], eqn.outvars[0].aval.dtype
    if name in _MATH_OPERATIONS:
        operands = ", ".join(map(emitter.name, eqn.invars))
        return emitter.value(f"math.{_MATH_OPERATIONS[name]} {operands} : {scalar_type(dtype)}")
    arguments = [(emitter.name(atom), type_of(atom.aval)) for atom in eqn.invars]
    return emitter.call(f"{name}f" if dtype == np.float32 else name, arguments, scalar_type(dtype))


@_lowers(p.overflows)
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


@_lowers(p.convert)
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
