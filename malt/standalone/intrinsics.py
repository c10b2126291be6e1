"""Replaces the LLVM intrinsics that would call what a target's C library lacks."""

from __future__ import annotations

import re

from malt.runtime.llvm import Target

# LLVM aborts on these two for a double that is done in software.
_EXTREME = """(double %a, double %b) nounwind {{
  %x = bitcast double %a to i64
  %y = bitcast double %b to i64
  %both = {zeros} i64 %x, %y
  %wins = fcmp {order} double %a, %b
  %nan = fcmp uno double %a, %a
  %first = or i1 %wins, %nan
  %one = select i1 %first, i64 %x, i64 %y
  %tie = fcmp oeq double %a, %b
  %bits = select i1 %tie, i64 %both, i64 %one
  %result = bitcast i64 %bits to double
  ret double %result
}}"""

# From `whole` upwards every number is an integer, so adding it rounds.
_ROUNDED = """({kind} %x) nounwind {{
  %size = call {kind} @llvm.fabs.{suffix}({kind} %x)
  %raised = fadd {kind} %size, {whole}
  %lowered = fsub {kind} %raised, {whole}
  %signed = call {kind} @llvm.copysign.{suffix}({kind} %lowered, {kind} %x)
  %small = fcmp olt {kind} %size, {whole}
  %result = select i1 %small, {kind} %signed, {kind} %x
  ret {kind} %result
}}"""

_ON_BARE_METAL = {
    "maximum.f64": _EXTREME.format(order="ogt", zeros="and"),
    "minimum.f64": _EXTREME.format(order="olt", zeros="or"),
    "roundeven.f64": _ROUNDED.format(kind="double", suffix="f64", whole=2.0**52),
    "roundeven.f32": _ROUNDED.format(kind="float", suffix="f32", whole=2.0**23),
}


def made_portable(text: str, target: Target) -> str:
    for name, definition in _ON_BARE_METAL.items() if target.is_bare else ():
        declaration = re.compile(rf"^declare (\w+) @llvm\.{name}\(.*$", re.MULTILINE)
        text = declaration.sub(rf"define internal \1 @own.{name}{definition}", text)
        text = text.replace(f"@llvm.{name}(", f"@own.{name}(")
    return text.replace("@llvm.roundeven.", "@llvm.nearbyint.")
