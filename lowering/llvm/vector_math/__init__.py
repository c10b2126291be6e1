"""Elementary functions on vectors, as LLVM IR that needs only scalar libm.

Every kernel is within 3.5 ULP, and gives the special values of C99. For one setting of `fma`, a
lane's result depends on neither the width nor the other lanes, so a loop's scalar remainder agrees
with its vector body. The common range is straight-line code; lanes outside it go to libm, behind
one branch.
"""

import functools
import inspect
from collections.abc import Callable, Sequence

from llvmlite import ir

from malt.runtime import llvm, loader

from . import derived, exponential, logarithm, trigonometric
from .builder import F32, F64, Body, Format, Result, Value, lanes_of

__all__ = ["COMPLETE", "KERNELS", "kernel_named", "module_text"]

_FORMULAS: dict[str, Callable[..., Result]] = {
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": logarithm.power,
    "asin": derived.asin,
    "acos": derived.acos,
    "sinh": derived.sinh,
    "cosh": derived.cosh,
    "asinh": derived.asinh,
    "acosh": derived.acosh,
    "atanh": derived.atanh,
    "cbrt": derived.cbrt,
    "fmod": derived.fmod,
}
_KERNELS: dict[str, tuple[Callable[..., Result], Format]] = {
    name + suffix: (formula, form)
    for name, formula in _FORMULAS.items()
    for suffix, form in (("", F64), ("f", F32))
}

KERNELS: frozenset[str] = frozenset(_KERNELS)
"""The C names of the functions that have a kernel."""

COMPLETE = frozenset(f"{name}{f}" for name in ("atan", "exp", "exp2", "tanh") for f in ("", "f"))
"""Those whose kernels never call libm."""

# Compiled code never reads errno, so libm counts as pure. These go in by `update`, because
# llvmlite's `add` refuses attributes that are newer than its own list.
_PURE = ("nounwind", "willreturn", "memory(none)")
_BOOLEAN = ir.IntType(1)


def kernel_named(symbol: str) -> tuple[str, int] | None:
    """The name and the width, if the symbol is a kernel's."""
    match symbol.split("_"):
        case ["malt", name, width] if name in KERNELS and width.isdecimal():
            return name, int(width)
    return None


def module_text(name: str, widths: Sequence[int], fma: bool) -> str:
    """An LLVM module that defines `@malt_{name}_{width}` for each of `widths`.

    Width 1 takes and returns scalars. `fma` says whether the target has a fused multiply-add.
    The module may call the C function `name`, which must stay bound to libm.
    """
    if name not in _KERNELS:
        raise ValueError(f"there is no vector kernel for {name!r}")
    module = ir.Module()
    for width in dict.fromkeys(widths):
        _define(module, name, width, fma)
    return llvm.text_of(module)


def _define(module: ir.Module, name: str, width: int, fma: bool) -> None:
    formula, form = _KERNELS[name]
    arity = len(inspect.signature(formula).parameters)
    lanes = lanes_of(form.element, width)
    function = ir.Function(module, ir.FunctionType(lanes, [lanes] * arity), f"malt_{name}_{width}")
    function.attributes.update(_PURE)
    body = Body(function.append_basic_block("entry"), width, fma)
    result = formula(*(Value(body, argument) for argument in function.args))
    if result.rare is not None:
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(form.element, [form.element] * arity), name)
        _return_if_rare(body, module.globals[name], result.value.llvm, result.rare.llvm)
    body.ret(result.value.llvm)


def _return_if_rare(body: Body, libm: ir.Function, value: ir.Value, rare: ir.Value) -> None:
    """If any lane is rare, return `value` with libm's results in those lanes; else carry on."""
    if body.width == 1:
        with body.if_then(_unlikely(body, rare)):
            body.ret(_call_libm(body, libm, body.function.args))
    else:
        mask = body.bitcast(rare, ir.IntType(body.width))
        with body.if_then(_unlikely(body, body.icmp_unsigned("!=", mask, mask.type(0)))):
            body.ret(_mended(body, libm, value, mask))


def _unlikely(body: Body, condition: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_BOOLEAN, [_BOOLEAN, _BOOLEAN])
    expect = body.module.declare_intrinsic("llvm.expect", [_BOOLEAN], kind)
    return body.call(expect, [condition, _BOOLEAN(False)])


def _mended(body: Body, libm: ir.Function, value: ir.Value, mask: ir.Value) -> ir.Value:
    """A loop over the set bits of `mask`, from the lowest, which replaces one lane on each trip."""
    before = body.block
    loop, done = body.append_basic_block("lane"), body.append_basic_block("mended")
    body.branch(loop)

    body.position_at_end(loop)
    pending, partial = body.phi(mask.type), body.phi(value.type)
    lane = body.cttz(pending, _BOOLEAN(True))
    exact = _call_libm(body, libm, [body.extract_element(x, lane) for x in body.function.args])
    mended = body.insert_element(partial, exact, lane)
    left = body.and_(pending, body.sub(pending, mask.type(1)))
    body.cbranch(body.icmp_unsigned("==", left, mask.type(0)), done, loop)
    pending.add_incoming(mask, before)
    pending.add_incoming(left, loop)
    partial.add_incoming(value, before)
    partial.add_incoming(mended, loop)

    body.position_at_end(done)
    return mended


def _call_libm(body: Body, libm: ir.Function, arguments: Sequence[ir.Value]) -> ir.Value:
    """The call is `nobuiltin`, so that LLVM neither rewrites it for constant arguments at some
    widths only, nor takes it for a call to vectorise.
    """
    call = body.call(libm, arguments)
    call.attributes.update(["nobuiltin", *_PURE])
    return call


def has_fma(target: llvm.Target) -> bool:
    return target.has("fma") or target.triple.startswith(("aarch64", "arm64", "riscv64"))


def vector_widths(name: str, target: llvm.Target) -> list[int]:
    """The widths at which a kernel exists: scalar, and each size of vector register."""
    if target.is_bare or target.architecture == "armv7":
        return [1]
    bits = [128, *([256] if target.has("avx") else []), *([512] if target.has("avx512f") else [])]
    return [1, *(size // (32 if name.endswith("f") else 64) for size in bits)]


@functools.cache
def loaded(name: str) -> dict[str, int]:
    """The addresses of a kernel, which all the code in this process shares."""
    target = llvm.host()
    widths = vector_widths(name, target)
    exports = [f"malt_{name}_{width}" for width in widths]
    return loader.load_for_ever(
        name, lambda: module_text(name, widths, has_fma(target)), exports, {}
    )
