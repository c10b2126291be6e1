"""Elementary functions on vectors, as LLVM IR text that needs only scalar libm.

Every kernel is within 3.5 ULP, and gives the special values of C99. For one setting of `fma`, a
lane's result depends on neither the width nor the other lanes, so a loop's scalar remainder agrees
with its vector body. The common range is straight-line code; lanes outside it go to libm, behind
one branch.
"""

import inspect
from collections.abc import Callable, Sequence

from . import derived, exponential, logarithm, trigonometric
from .builder import F32, F64, Body, Format, Result, Value

__all__ = ["COMPLETE", "KERNELS", "module_text"]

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
    **{
        name: getattr(derived, name)
        for name in ("asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "cbrt", "fmod")
    },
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

# Compiled code never reads errno, so libm counts as pure.
_PURE = "nounwind willreturn memory(none)"


def module_text(name: str, widths: Sequence[int], fma: bool) -> str:
    """An LLVM module that defines `@malt_{name}_{width}` for each of `widths`.

    Width 1 takes and returns scalars. `fma` says whether the target has a fused multiply-add.
    The module may call the C function `name`, which must stay bound to libm.
    """
    if name not in _KERNELS:
        raise ValueError(f"there is no vector kernel for {name!r}")
    declarations: set[str] = set()
    definitions = []
    for width in dict.fromkeys(widths):
        body = Body(width, fma)
        definitions.append(_definition(name, body))
        declarations |= body.declarations
    return "\n\n".join([*definitions, *sorted(declarations)]) + "\n"


def _definition(name: str, body: Body) -> str:
    formula, form = _KERNELS[name]
    parameters = inspect.signature(formula).parameters
    arguments = [Value(body, form.element, f"%{parameter}") for parameter in parameters]
    result = formula(*arguments)
    if result.rare is not None:
        _return_from_libm(name, arguments, result.value, result.rare)
    signature = f"{result.value.type} @malt_{name}_{body.width}({', '.join(map(str, arguments))})"
    return "\n".join(
        [f"define {signature} {_PURE} {{", "entry:", *body.lines, f"  ret {result.value}", "}"]
    )


def _return_from_libm(name: str, arguments: list[Value], value: Value, rare: Value) -> None:
    """If any lane is rare, return `value` with libm's results in those lanes; else carry on.

    The call is `nobuiltin`, so that LLVM neither rewrites it for constant arguments at some widths
    only, nor takes it for a call to vectorise.
    """
    body, element = value.body, value.element
    callee = f"{element} @{name}"
    body.declarations.add(f"declare {callee}({', '.join([element] * len(arguments))})")
    body.declarations.add("declare i1 @llvm.expect.i1(i1, i1)")
    if body.width == 1:
        any_rare = str(rare)
        cold_path = f"""\
  %exact = call {callee}({", ".join(map(str, arguments))}) nobuiltin {_PURE}
  ret {element} %exact"""
    else:
        mask = f"i{body.width}"
        body.lines.append(f"  %mask = bitcast {rare} to {mask}")
        body.lines.append(f"  %any = icmp ne {mask} %mask, 0")
        body.declarations.add(f"declare {mask} @llvm.cttz.{mask}({mask}, i1)")
        any_rare = "i1 %any"
        extracts = "\n".join(
            f"  {each.name}.lane = extractelement {each}, {mask} %lane" for each in arguments
        )
        lanes = ", ".join(f"{each.element} {each.name}.lane" for each in arguments)
        cold_path = f"""\
  %pending = phi {mask} [ %mask, %entry ], [ %left, %rare ]
  %partial = phi {value.type} [ {value.name}, %entry ], [ %mended, %rare ]
  %lane = call {mask} @llvm.cttz.{mask}({mask} %pending, i1 true)
{extracts}
  %exact = call {callee}({lanes}) nobuiltin {_PURE}
  %mended = insertelement {value.type} %partial, {element} %exact, {mask} %lane
  %below = sub {mask} %pending, 1
  %left = and {mask} %pending, %below
  %finished = icmp eq {mask} %left, 0
  br i1 %finished, label %done, label %rare
done:
  ret {value.type} %mended"""
    body.lines.append(f"""\
  %unlikely = call i1 @llvm.expect.i1({any_rare}, i1 false)
  br i1 %unlikely, label %rare, label %common
rare:
{cold_path}
common:""")
