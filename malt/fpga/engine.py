"""Hands logic to XLS, which optimises it, cuts it into stages and writes it as Verilog.

This is the only module that imports XLS.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from malt.errors import BuildError
from malt.fpga.bits import Bits
from malt.fpga.circuit import needed_by

_STAGE_PICOSECONDS = 5000
"""The logic in a stage by default, in XLS's model of a 130 nm process."""
_CHANNEL = "chan {}(bits[{}], id={}, kind=streaming, ops={}, flow_control=ready_valid)"


@dataclass(frozen=True)
class Core:
    """A module with `clk`, `rst`, and the `_data`, `_valid` and `_ready` of `in` and of `out`."""

    verilog: str
    stages: int


def require() -> ModuleType:
    try:
        import xls
    except ImportError as error:
        raise BuildError(
            f'writing Verilog needs XLS ({error}): pip install "malt-compiler[fpga]"'
        ) from None
    return xls


def pipeline(
    name: str,
    inputs: Mapping[Bits, int],
    width: int,
    outputs: Sequence[Bits],
    stages: int | None,
    holds_outputs: bool,
) -> Core:
    """`inputs` gives the place of each in `in_data`, which is so wide. The first output is lowest.

    The last stage ends in registers only if it `holds_outputs`.
    """
    xls = require()
    try:
        package = xls.parse_ir_package(xls.optimize_ir(_text(inputs, width, outputs), "core"))
        verilog = package.schedule_and_codegen(
            generator="pipeline",
            module_name=name,
            with_delay_model=True,
            delay_model="sky130",
            pipeline_stages=stages,
            clock_period_ps=None if stages else _STAGE_PICOSECONDS,
            minimize_clock_on_failure=True,
            recover_after_minimizing_clock=True,
            reset="rst",
            use_system_verilog=False,
            flop_inputs=False,
            flop_outputs=holds_outputs,
            flop_outputs_kind="flop",
            add_invariant_assertions=False,
            array_index_bounds_checking=True,
            streaming_channel_data_suffix="_data",
            streaming_channel_valid_suffix="_valid",
            streaming_channel_ready_suffix="_ready",
        ).get_verilog_text()
    except RuntimeError as error:
        raise BuildError(f"XLS could not build `{name}`: {error}") from None
    # The bindings do not give the schedule. Each stage after the first has one such register.
    return Core(verilog, 1 + len(re.findall(r"^ *reg p\d+_inputs_valid;", verilog, re.MULTILINE)))


def _text(inputs: Mapping[Bits, int], width: int, outputs: Sequence[Bits]) -> str:
    """In XLS's IR: a process that receives, computes and sends."""
    total, names = sum(output.width for output in outputs), dict[Bits, str]()
    lines = [
        "start: token = literal(value=token)",
        f"received: (token, bits[{width}]) = receive(start, channel=in)",
        "after: token = tuple_index(received, index=0)",
        f"given: bits[{width}] = tuple_index(received, index=1)",
    ]
    for number, node in enumerate(needed_by(outputs)):
        names[node] = f"n{number}"
        kind = f"bits[{node.width}]" + (f"[{len(node.operands)}]" if node.op == "array" else "")
        if node in inputs:
            call = f"bit_slice(given, start={inputs[node]}, width={node.width})"
        else:
            call = _call(node, [names[operand] for operand in node.operands])
        lines.append(f"{names[node]}: {kind} = {call}")
    lines.append(
        f"made: bits[{total}] = concat({', '.join(map(names.__getitem__, outputs[::-1]))})"
    )
    lines.append("sent: token = send(after, made, channel=out)")
    return "\n".join(
        [
            "package malt",
            _CHANNEL.format("in", width, 0, "receive_only"),
            _CHANNEL.format("out", total, 1, "send_only"),
            "top proc core() {",
            *lines,
            "}",
        ]
    )


def _call(node: Bits, operands: list[str]) -> str:
    match node.op:
        case "literal":
            operands = [f"value={node.known:#x}"]
        case "bit_slice":
            operands += [f"start={node.detail}", f"width={node.width}"]
        case "zero_ext" | "sign_ext":
            operands.append(f"new_bit_count={node.width}")
        case "one_hot":
            operands.append("lsb_prio=true")
        case "sel":
            operands[1:] = [f"cases=[{', '.join(operands[1:])}]"]
        case "array_index":
            operands[1] = f"indices=[{operands[1]}]"
    return f"{node.op}({', '.join(operands)})"
