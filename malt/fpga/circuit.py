"""A circuit: logic that runs in steps, and the registers that carry values between them.

A function whose loops are all unrolled is one step, and needs no register. A loop that stays a loop
starts a new step, and so does what follows it. A value that is used after its own step is put in a
register without being asked.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from malt.errors import CompileError
from malt.fpga.bits import Bits, constant, identity


@dataclass(eq=False, repr=False)
class Register:
    width: int
    born: int
    """The step that makes it. Until that writes it, it has no value."""
    writes: dict[int, Bits] = field(default_factory=dict)
    """What it holds at the end of each step that changes it."""


class Circuit:
    def __init__(self) -> None:
        self.step = 0
        self.jumps: dict[int, tuple[Bits, int]] = {}
        """For the last step of each loop: whether to go round again, and the loop's first step."""
        self._nodes: dict[Hashable, Bits] = {}
        self._kept: dict[Bits, Register] = {}
        self._is_merged = False

    def __len__(self) -> int:
        return len(self._nodes)

    def node(self, op: str, width: int, operands: Sequence[Bits], detail: object = None) -> Bits:
        here = tuple(map(self.here, operands))
        key = (self.step, op, width, detail, *map(identity, here))
        if key not in self._nodes:
            self._nodes[key] = Bits(op, width, here, detail, None, self, self.step)
        return self._nodes[key]

    def input(self, width: int, position: int) -> Bits:
        """Bits of the arguments, which stay as they are throughout a call."""
        return Bits("input", width, detail=position, circuit=self)

    def refusal(self, width: int, error: CompileError) -> Bits:
        """A value that cannot be built, which is an error only if an output depends on it."""
        return self.node("refusal", width, [], error)

    def here(self, value: Bits) -> Bits:
        """The value as the present step sees it."""
        if value.step in (None, self.step) or self._is_merged:
            return value
        if value not in self._kept:
            self._kept[value] = Register(value.width, value.step, {value.step: value})
        return self.read(self._kept[value])

    def register(self, width: int, value: Bits | None = None) -> Register:
        made = Register(width, self.step)
        if value is not None:
            self.write(made, value)
        return made

    def is_blank(self, register: Register) -> bool:
        return register.born == self.step and not register.writes

    def read(self, register: Register) -> Bits:
        if self.step in register.writes:
            return register.writes[self.step]
        if self.is_blank(register):
            return constant(0, register.width)
        return self.node("register", register.width, [], register)

    def write(self, register: Register, value: Bits) -> None:
        register.writes[self.step] = self.here(value)

    def next_step(self) -> int:
        self.step += 1
        return self.step

    def repeat_if(self, condition: Bits, first: int) -> None:
        self.jumps[self.step] = (self.here(condition), first)
        self.next_step()

    def merge_steps(self, counter: Register) -> Bits:
        """Let logic join the values of all steps, and give the number of the one that runs."""
        self._is_merged = True
        return self.node("register", counter.width, [], counter)


def needed_by(outputs: Iterable[Bits], seen: Container[Bits] = ()) -> list[Bits]:
    """The nodes that these depend on within a step, each after its operands."""
    done: dict[Bits, None] = {}
    waiting = [(output, False) for output in outputs]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            done[node] = None
        elif node not in done and node not in seen:
            if isinstance(node.detail, CompileError):
                raise node.detail
            waiting += [(node, True), *((operand, False) for operand in node.operands)]
    return list(done)
