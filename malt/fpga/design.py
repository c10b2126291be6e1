"""What a build of Verilog gives: its ports and latency, and its simulation."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from malt.fpga.elaboration import Failure
from malt.fpga.ports import HANDSHAKE, Port, Ports
from malt.fpga.simulation import Outcome, Simulator

_MAX_CYCLES = 100_000


class Design:
    """A module that `build` has written. Its text is a report.

    Attributes:
        latency: The most cycles from taking a call to offering its results, or None if a loop's
            length depends on data.
        interval: The most cycles from taking a call to being ready for the next, or None.
        stages: Those of the pipeline.
        errors: The exception for each value of the port `error`.
        cycles: What the last simulated call took.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        verilog: str,
        ports: Ports,
        stages: int,
        steps: int | None,
        failures: Sequence[Failure],
    ) -> None:
        self.path, self.name, self.stages = path, name, stages
        self.latency = None if steps is None else steps * stages
        self.interval = 1 if steps == 1 else self.latency and self.latency + 1
        self.errors = {n: f"{each.kind}: {each.text}" for n, each in enumerate(failures, 1)}
        self.cycles: int | None = None
        self._verilog, self._ports, self._failures = verilog, ports, failures

    @property
    def ports(self) -> dict[str, Port]:
        return {port.name: port for port in self._ports.all}

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        if self.interval == 1:
            timing = f"{_counted(self.stages, 'cycle')}, and it takes a call in every cycle"
        elif self.latency is None:
            timing = f"depends on data, in steps of {self.stages}; one call at a time"
        else:
            timing = (
                f"at most {self.latency:,} cycles, in steps of {self.stages}; one call at a time"
            )
        lines = [f"wrote {self.path}, with the module {self.name}", f"latency: {timing}"]
        lines.append(f"handshake: {', '.join(port.name for port in HANDSHAKE)}")
        for port in (*self._ports.arguments, *self._ports.outputs):
            kind = "" if port is self._ports.error else f"{port.signature}, "
            lines.append(f"{port.direction} {port.name}: {kind}{_counted(port.width, 'bit')}")
        lines += [f"error {number}: {text}" for number, text in self.errors.items()]
        return "\n".join(lines)

    def simulate(self, *args: object, max_cycles: int | None = None) -> object:
        """Run one call of the Verilog in Icarus: give its result, and change its arguments.

        Several results come as a flat tuple. If the module signals an error, that is raised.
        """
        return self.simulate_many([args], max_cycles=max_cycles)[0]

    def simulate_many(
        self, calls: Iterable[Sequence[object]], max_cycles: int | None = None
    ) -> list[object]:
        """Stream tuples of arguments through the module, as fast as it takes them."""
        given = [self._flattened(call) for call in calls]
        patience = max_cycles or (self.latency + 2 if self.latency else _MAX_CYCLES)
        outcomes = self._simulator.run(list(map(self._encoded, given)), patience)
        return [self._delivered(leaves, outcome) for leaves, outcome in zip(given, outcomes)]

    @functools.cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.name, self._verilog, self._ports)

    def _flattened(self, call: Sequence[object]) -> list[object]:
        leaves, wanted = list(_leaves(call)), self._ports.arguments
        if len(leaves) != len(wanted):
            listed = ", ".join(f"{port.name}: {port.signature}" for port in wanted)
            raise TypeError(f"`{self.name}` takes ({listed}), and was given {len(leaves)} values")
        for position, port in self._ports.changed.items():
            array, others = leaves[position], leaves[:position] + leaves[position + 1 :]
            if not isinstance(array, np.ndarray) or array.dtype != port.dtype:
                raise TypeError(
                    f"`{wanted[position].name}` is changed, so it must be {port.signature}"
                )
            if any(np.shares_memory(array, other) for other in others):
                raise ValueError(f"`{wanted[position].name}` is changed, and overlaps an argument")
        return leaves

    def _encoded(self, leaves: list[object]) -> int:
        bits = 0
        for port, value in reversed(list(zip(self._ports.arguments, leaves))):
            bits = bits << port.width | port.encode(value)
        return bits

    def _delivered(self, leaves: list[object], outcome: Outcome) -> object:
        self.cycles, ports = outcome.delivered - outcome.taken, self._ports
        bits = dict(zip(ports.outputs, outcome.outputs))
        for position, port in ports.changed.items():
            array = leaves[position]
            assert isinstance(array, np.ndarray)
            array[...] = port.decode(bits[port])
        if ports.error and bits[ports.error]:
            raise _exception(self._failures[bits[ports.error] - 1])
        results = tuple(port.decode(bits[port]) for port in ports.results)
        return results[0] if len(results) == 1 else results or None


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _exception(failure: Failure) -> BaseException:
    """A build knows only the name of the class. Its `__init__` may want what we do not have."""
    named = {kind for kind in _subclasses(BaseException) if kind.__name__ == failure.kind}
    if (builtin := getattr(builtins, failure.kind, None)) in named:
        named = {builtin}
    if len(named) != 1:
        return RuntimeError(f"{failure.kind}: {failure.text}")
    (kind,) = named
    return kind.__new__(kind, failure.text)


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for each in type.__subclasses__(kind):
        yield from _subclasses(each)
