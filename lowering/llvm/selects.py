"""Keeps the `select`s of optimised LLVM IR from becoming branches again.

The x86 back end turns a conditional move in a loop into a branch, on the bet that it is
predictable. Data seldom is: a CRC or an edit distance then takes two or three times as long. A
`select` that leads to an address is left to LLVM, since a branch there starts the load early, which
halves the time of a search in a large table.
"""

from __future__ import annotations

import re

from malt.runtime.llvm import Target

_FUNCTION = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^  (%[\w.]+) = (\w+) (.*)$", re.MULTILINE)
_SELECT = re.compile(r"^  (%[\w.]+) = select i1 [^,]*, i\d+ [^!\n]*$", re.MULTILINE)
_EXTREME = re.compile(
    r"^  (%[\w.]+) = (?:tail )?call [^@\n]*@llvm\.([su])(min|max)\.(i\d+)"
    r"\([^,\n]* ([-%\w.]+), [^,\n]* ([-%\w.]+)\)$",
    re.MULTILINE,
)
_VALUE = re.compile(r"%[\w.]+")


def kept(text: str, target: Target) -> str:
    if not target.triple.startswith("x86"):
        return text
    return _FUNCTION.sub(lambda function: _marked(function[0]), text)


def _marked(function: str) -> str:
    addresses = _leading_to_addresses(function)

    def spelled_out(call: re.Match[str]) -> str:
        name, sign, which, kind, a, b = call.groups()
        if name in addresses:
            return call[0]
        first, order = f"%first.{name[1:]}", "lt" if which == "min" else "gt"
        return (
            f"  {first} = icmp {sign}{order} {kind} {a}, {b}\n"
            f"  {name} = select i1 {first}, {kind} {a}, {kind} {b}"
        )

    def unpredictable(select: re.Match[str]) -> str:
        if select[1] in addresses:
            return select[0]
        return select[0] + ", !unpredictable !{}"

    return _SELECT.sub(unpredictable, _EXTREME.sub(spelled_out, function))


def _leading_to_addresses(function: str) -> set[str]:
    """The values from which an index is computed, short of a load or a comparison."""
    operands, pending = {}, []
    for name, kind, rest in _INSTRUCTION.findall(function):
        if kind == "getelementptr":
            pending.append(name)
        if kind not in ("load", "icmp", "fcmp"):
            operands[name] = rest
    found = set(pending)
    while pending:
        new = set(_VALUE.findall(operands.get(pending.pop(), ""))) - found
        found |= new
        pending += new
    return found
