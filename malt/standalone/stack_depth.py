"""Reads how much stack a bare-metal build needs from its assembly.

That is the largest sum of frames along a chain of calls. A recursion is counted once, and what the
build does not define, such as a hook or a routine of the C library, is not counted.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from malt.errors import BuildError
from malt.runtime.llvm import Target

_SYMBOL = r"[\w.$]+"
_UNKNOWN = "cannot tell how much stack this build needs: a function's frame has no fixed size"


@dataclass(frozen=True)
class _Dialect:
    """How one architecture's assembly is read."""

    frame: Callable[[str], int]
    """The bytes by which the body of a function moves the stack pointer, at most."""
    direct_call: str
    indirect_call: str


def _arm_frame(body: str) -> int:
    """From the unwinding directives, and the two moves that they leave out."""
    size = sum(map(int, re.findall(r"\.pad\s+#(\d+)", body)))
    for directive, registers in re.findall(r"\.(v?save)\s+\{(.*)\}", body):
        size += (8 if directive == "vsave" else 4) * len(registers.split(","))
    # The stack is aligned to 8 bytes. For more, its low bits are cleared by way of `r4`.
    if aligning := re.search(r"mov\s+r4, sp\n\s*(?:bfc\s+r4, #0|lsrs\s+r4, r4), #(\d+)", body):
        size += 2 ** int(aligning[1]) - 8
    # The return address may be pushed around a call to instructions that functions share.
    return size + (8 if re.search(r"str\s+lr, \[sp, #-8\]!", body) else 0)


def _riscv_frame(body: str) -> int:
    """A large size is first put together in a register, so constants are followed."""
    size, constants = 0, {"zero": 0}
    for line in body.splitlines():
        match line.replace(",", " ").split():
            case ["addi", "sp", "sp", step]:
                size += max(-int(step), 0)
            case ["sub", "sp", "sp", register]:
                if register not in constants:
                    raise BuildError(_UNKNOWN)
                size += constants[register]
            case ["andi", "sp", "sp", mask]:
                size += -int(mask) - 16
            case ["li", register, number]:
                constants[register] = int(number)
            case ["lui", register, number] if number.isdecimal():
                constants[register] = int(number) << 12
            case ["addi", register, source, number] if source in constants and "%" not in number:
                constants[register] = constants[source] + int(number)
            case ["slli", register, source, number] if source in constants:
                constants[register] = constants[source] << int(number)
    return size


def _wasm_frame(body: str) -> int:
    """The part that is in linear memory. The engine keeps locals on a stack of its own."""
    if not re.search(r"global\.get\s+__stack_pointer", body):
        return 0
    prologue = re.search(
        r"global\.get\s+__stack_pointer\s+(?:local\.\w+\s+\d+\s+)*i32\.const\s+(\d+)\s+i32\.sub"
        r"(?:\s+i32\.const\s+-(\d+)\s+i32\.and)?",
        body,
    )
    if prologue is None:
        raise BuildError(_UNKNOWN)
    return int(prologue[1]) + int(prologue[2] or 16) - 16


_DIALECTS = {
    "thumb": _Dialect(_arm_frame, r"b[a-z]{0,3}(?:\.w)?", r"(?:blx|bx[a-z]{0,2}\s+r\d)"),
    "riscv": _Dialect(_riscv_frame, r"(?:call|tail)(?:\s+t0,)?", r"(?:jalr|jr)\s+(?!t0)"),
    "wasm": _Dialect(_wasm_frame, r"(?:return_)?call", r"(?:return_)?call_indirect"),
}


def deepest_stack(assembly: str, root: str, target: Target) -> int:
    """The bytes that a call of the function `root` can take."""
    [dialect] = [each for start, each in _DIALECTS.items() if target.triple.startswith(start)]
    bodies = _bodies(assembly)
    frames = {name: dialect.frame(body) for name, body in bodies.items()}
    callees = _callees(bodies, dialect)
    known: dict[str, int] = {}

    def deepest(name: str, callers: frozenset[str]) -> tuple[int, bool]:
        """Also gives whether a recursion was cut short, which makes it depend on the callers."""
        if name in known:
            return known[name], False
        below = [deepest(each, callers | {name}) for each in callees[name] - callers - {name}]
        depth = frames[name] + max((size for size, _ in below), default=0)
        is_cut = bool(callees[name] & callers) or any(is_cut for _, is_cut in below)
        if not is_cut:
            known[name] = depth
        return depth, is_cut

    return deepest(root, frozenset())[0]


def _bodies(assembly: str) -> dict[str, str]:
    """The instructions and directives of each function, after its own name and type."""
    found = re.findall(
        rf"^\s*\.type\s+({_SYMBOL}),[%@]function$.*?^\1:(?:\s*\.functype\s+\1)?"
        r"(.*?)^\s*(?:\.size\s+\1,|end_function)",
        assembly,
        re.MULTILINE | re.DOTALL,
    )
    return dict(found)


def _callees(bodies: dict[str, str], dialect: _Dialect) -> dict[str, set[str]]:
    """A call through a pointer may reach any function whose address is taken."""
    call = re.compile(rf"^\s*{dialect.direct_call}\s+({_SYMBOL})", re.MULTILINE)
    mentioned = {
        word for body in bodies.values() for word in re.findall(_SYMBOL, call.sub("", body))
    }
    callees = {name: set(call.findall(body)) for name, body in bodies.items()}
    for name, body in bodies.items():
        if re.search(rf"^\s*{dialect.indirect_call}", body, re.MULTILINE):
            callees[name] |= mentioned
    return {name: each & bodies.keys() for name, each in callees.items()}
