"""Runs a module in Icarus Verilog, under a test bench that reads calls from a file."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from malt.errors import BuildError
from malt.fpga.ports import Ports

_BENCH = """\
module malt_bench;
  reg clk = 0, rst = 1, in_valid = 0, out_ready = 0;
  wire in_ready, out_valid;
{declarations}
  reg [{top}:0] call;
  reg [63:0] cycle = 0, waited = 0, patience, pace;
  integer file, count, sent = 0, received = 0, ignored;
  {name} design_under_test({connections});
  initial begin
    file = $fopen("calls", "r");
    ignored = $fscanf(file, "%d %d %d", count, patience, pace);
  end
  always #1 clk = !clk;
  always @(posedge clk) begin
    cycle <= cycle + 1;
    waited <= waited + 1;
    rst <= 0;
    out_ready <= cycle % pace == 0;
    if (in_valid && in_ready) $display("in %0d", cycle);
    if (!in_valid || in_ready) begin
      in_valid <= sent < count;
      if (sent < count) begin
        ignored = $fscanf(file, "%h", call);
        {load}
        sent = sent + 1;
      end
    end
    if (!rst && out_valid && out_ready) begin
      $display("out %0d{formats}", cycle{outputs});
      received = received + 1;
      waited <= 0;
    end
    if (received == count || waited > patience) $finish;
  end
endmodule
"""


class Outcome(NamedTuple):
    taken: int
    """The cycle in which the module took the call."""
    delivered: int
    outputs: list[int]


class Simulator:
    """It compiles the Verilog once."""

    def __init__(self, name: str, verilog: str, ports: Ports) -> None:
        if not (shutil.which("iverilog") and shutil.which("vvp")):
            raise BuildError("simulation needs Icarus Verilog: install the package `iverilog`")
        self._folder = Path(tempfile.mkdtemp(prefix="malt-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        (self._folder / "design.v").write_text(verilog + _bench(name, ports), "utf-8")
        self._run(self._folder, "iverilog", "-o", "design", "design.v")

    def run(self, calls: Sequence[int], patience: int, pace: int = 1) -> list[Outcome]:
        """Each call is the bits of its arguments. It waits `patience` cycles for each result.

        Calls are offered without a pause, and results are taken in every `pace`th cycle.
        """
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            lines = [f"{len(calls)} {patience} {pace}", *(f"{call:x}" for call in calls), ""]
            Path(folder, "calls").write_text("\n".join(lines))
            printed = self._run(Path(folder), "vvp", "-n", "../design")
        events = [line.split() for line in printed.splitlines()]
        starts = [int(event[1]) for event in events if event[:1] == ["in"]]
        ends = [event[1:] for event in events if event[:1] == ["out"]]
        if len(ends) < len(calls):
            raise TimeoutError(
                f"the module gave no result within {patience:,} cycles: a loop may never end, "
                "or else raise `max_cycles`"
            )
        return [
            Outcome(start, int(end), [int(word, 16) for word in words])
            for start, (end, *words) in zip(starts, ends)
        ]

    @staticmethod
    def _run(folder: Path, *command: str) -> str:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise BuildError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        return done.stdout


def _bench(name: str, ports: Ports) -> str:
    arguments = ", ".join(port.name for port in reversed(ports.arguments))
    return _BENCH.format(
        name=name,
        declarations="\n".join(
            f"  {'reg' if port.direction == 'input' else 'wire'} [{port.width - 1}:0] {port.name};"
            for port in (*ports.arguments, *ports.outputs)
        ),
        top=sum(port.width for port in ports.arguments),
        connections=", ".join(f".{port.name}({port.name})" for port in ports.all),
        load=f"{{{arguments}}} <= call;" if arguments else "",
        formats=" %h" * len(ports.outputs),
        outputs="".join(f", {port.name}" for port in ports.outputs),
    )
