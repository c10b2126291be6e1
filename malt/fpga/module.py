"""Writes the module that has the user's ports, around XLS's pipeline.

A circuit of one step is that pipeline alone. One of several steps also has registers: they go into
the pipeline, what comes out is written back, and so on until the last step.
"""

from __future__ import annotations

from collections.abc import Sequence

from malt.fpga import engine
from malt.fpga.bits import FALSE, TRUE, Bits, constant, select
from malt.fpga.circuit import Circuit, Register, needed_by
from malt.fpga.ports import Ports

_CORE = """\
  wire [{top_in}:0] core_in;
  wire [{top_out}:0] core_out;
  {name}_core core(
    .clk(clk), .rst(rst), .in_data(core_in), .out_data(core_out),
    .in_valid({}), .in_ready({}), .out_valid({}), .out_ready({})
  );"""

_SEQUENCER = """\
  assign in_ready = !busy;
  assign out_valid = step_ends && is_last;
  always @(posedge clk) begin
    if (rst) begin
      busy <= 0;
      step_starts <= 0;
    end else if (!busy) begin
      busy <= in_valid;
      step_starts <= in_valid;
    end else if (step_ends && !is_last) step_starts <= 1;
    else begin
      if (step_taken) step_starts <= 0;
      if (out_valid && out_ready) busy <= 0;
    end
  end"""


def write(
    name: str, circuit: Circuit, ports: Ports, outputs: list[Bits], stages: int | None
) -> tuple[str, int]:
    """The Verilog, and the cycles in a step. There are bits for each of `ports.outputs`."""
    declared = [f"  {port.direction} wire {_range(port.width)}{port.name}" for port in ports.all]
    body = _sequenced if circuit.step else _pipelined
    core, lines = body(name, circuit, ports, outputs or [FALSE], stages)
    text = [f"module {name}(", ",\n".join(declared), ");", *lines, "endmodule", "", core.verilog]
    return "\n".join(text), core.stages


def _range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def _concatenated(names: Sequence[str]) -> str:
    """The first is lowest."""
    return "{" + ", ".join(reversed(names)) + "}" if names else "1'b0"


def _argument_bits(ports: Ports) -> int:
    return sum(port.width for port in ports.arguments) or 1


def _places(outputs: Sequence[Bits]) -> dict[Bits, str]:
    found, start = {}, 0
    for output in outputs:
        found[output] = f"core_out[{start + output.width - 1}:{start}]"
        start += output.width
    return found


def _instance(name: str, width: int, outputs: Sequence[Bits], *handshake: str) -> str:
    top_out = sum(output.width for output in outputs) - 1
    return _CORE.format(*handshake, name=name, top_in=width - 1, top_out=top_out)


def _assigned(ports: Ports, outputs: list[Bits], places: dict[Bits, str]) -> list[str]:
    return [f"  assign {port.name} = {places[bits]};" for port, bits in zip(ports.outputs, outputs)]


def _pipelined(
    name: str, circuit: Circuit, ports: Ports, outputs: list[Bits], stages: int | None
) -> tuple[engine.Core, list[str]]:
    width = _argument_bits(ports)
    inputs = {node: _start(node, {}) for node in needed_by(outputs) if node.op == "input"}
    core = engine.pipeline(f"{name}_core", inputs, width, outputs, stages, holds_outputs=True)
    return core, [
        _instance(name, width, outputs, "in_valid", "in_ready", "out_valid", "out_ready"),
        f"  assign core_in = {_concatenated([port.name for port in ports.arguments])};",
        *_assigned(ports, outputs, _places(outputs)),
    ]


def _start(read: Bits, registers: dict[Register, int]) -> int:
    """Where an argument's bits, or a register's, are in `core_in`."""
    assert isinstance(read.detail, Register | int)
    return registers[read.detail] if isinstance(read.detail, Register) else read.detail


def _sequenced(
    name: str, circuit: Circuit, ports: Ports, outputs: list[Bits], stages: int | None
) -> tuple[engine.Core, list[str]]:
    last = circuit.step
    step = circuit.register(last.bit_length())
    updates, reads = _updates(circuit, step, outputs)
    width, starts = _argument_bits(ports), {}
    for register in updates:
        starts[register], width = width, width + register.width
    inputs = {read: _start(read, starts) for read in reads}
    made = list(dict.fromkeys([*outputs, *(bits for pair in updates.values() for bits in pair)]))
    core = engine.pipeline(f"{name}_core", inputs, width, made, stages, holds_outputs=False)

    places = _places(made)
    names = {each: "step" if each is step else f"r{n}" for n, each in enumerate(updates)}
    return core, [
        "  reg busy, step_starts;",
        f"  reg {_range(_argument_bits(ports))}arguments;",
        *(f"  reg {_range(register.width)}{names[register]};" for register in updates),
        f"  wire step_taken, step_ends, is_last;\n  assign is_last = step == {last};",
        _instance(
            name, width, made, "step_starts", "step_taken", "step_ends", "!is_last || out_ready"
        ),
        f"  assign core_in = {_concatenated(['arguments', *names.values()])};",
        *_assigned(ports, outputs, places),
        _SEQUENCER,
        "  always @(posedge clk) begin",
        "    if (!busy) begin",
        f"      arguments <= {_concatenated([port.name for port in ports.arguments])};",
        *(f"      {each} <= 0;" for each in names.values()),
        "    end else if (step_ends && !is_last) begin",
        *(
            f"      if ({places[changes]}) {names[register]} <= {places[value]};"
            for register, (changes, value) in updates.items()
        ),
        "    end",
        "  end",
    ]


def _updates(
    circuit: Circuit, step: Register, outputs: list[Bits]
) -> tuple[dict[Register, tuple[Bits, Bits]], list[Bits]]:
    """Those of the registers that an output depends on, and the nodes that read what is stored."""
    now = circuit.merge_steps(step)
    following = now + 1
    for end, (goes_on, first) in circuit.jumps.items():
        following = select(now.equals(end) & goes_on, first, following)
    updates = {step: (TRUE, following)}
    waiting, seen = [*outputs, following], dict[Bits, None]()
    while waiting:
        found, waiting = needed_by(waiting, seen), []
        seen.update(dict.fromkeys(found))
        for node in found:
            if isinstance(register := node.detail, Register) and register not in updates:
                updates[register] = _update(register, now)
                waiting += updates[register]
    return updates, [node for node in seen if node.op in ("input", "register")]


def _update(register: Register, now: Bits) -> tuple[Bits, Bits]:
    """Whether the register changes in the present step, and to what."""
    changes, new = FALSE, None
    for step, value in register.writes.items():
        when = now.equals(step)
        while value.op == "sel" and value.operands[1].detail is register:
            # "else keep it" becomes an enable, so that the old value need not pass every stage
            when, value = when & value.operands[0], value.operands[2]
        changes, new = changes | when, value if new is None else select(when, value, new)
    return changes, constant(0, register.width) if new is None else new
