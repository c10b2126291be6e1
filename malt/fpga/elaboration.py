"""Runs a jaxpr on wires in place of numbers, which leaves its circuit.

Both arms of a branch are built. The guard says whether the present code is meant to run, and a
store or an `exit` has its effect only then. A loop is unrolled, or becomes steps that repeat.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from malt.errors import CompileError, Location
from malt.fpga import arithmetic, memory, unrolling
from malt.fpga.arithmetic import bits_of, width_of
from malt.fpga.bits import FALSE, TRUE, Bits, constant, select, signed
from malt.fpga.circuit import Circuit, Register
from malt.fpga.memory import Buffer, View, index
from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom, is_handle, is_literal
from malt.ir.walk import body_of, location_of
from malt.standalone.interface import Slot

Value = Bits | View
_Trip = Callable[[Bits, list[Value]], list[Value]]
"""Maps a loop's index and its state to the next state."""

MOST_NODES = 100_000
MOST_ELEMENTS = 65_536
ERROR_BITS = 16
_UNBOUNDED = (
    "this needs memory whose size depends on data, as a selection, a list that grows, a dict, "
    "linked objects or a recursion does"
)
_FIXED_SIZES = "use arrays of fixed sizes, and masks or `np.where` in place of selections"
_FOLD = "fold the loops with `unroll=1` (`--unroll 1`), or make the arrays smaller"


@dataclass(frozen=True)
class Failure:
    """An exception that the circuit can signal."""

    kind: str
    text: str
    """Without the values that only run time knows."""


class Elaboration:
    """The circuit of a program that takes these parameters, and then places for these results."""

    def __init__(
        self, program: Jaxpr, parameters: list[Slot], results: list[Slot], unroll: int | None
    ) -> None:
        self.circuit = Circuit()
        self.failures: list[Failure] = []
        self.steps: float = 1
        """The most that a call takes; infinite if that depends on data."""
        self._unroll, self._guard = unroll, TRUE
        self._arithmetic = arithmetic.Arithmetic(self.circuit)
        self._location: Location | None = None
        self._values: dict[Var, Value] = {}
        self._functions: dict[object, Jaxpr] = {}
        self._returned = self.circuit.register(1, FALSE)
        self._error = self.circuit.register(ERROR_BITS, constant(0, ERROR_BITS))
        self._trips = 0
        self._input_bits = 0

        arguments = list(map(self._argument, parameters))
        places = [self._allocate(slot.dtype, _shape(slot)) for slot in results]
        changed = [view for view, slot in zip(arguments, parameters) if slot.is_changed]
        self._results, self._changed = set(_buffers(places)), set(_buffers(changed))
        self._run(program, [*arguments, *places])
        self.outputs = [
            [self._content(cell) for cell in buffer.cells]
            for buffer in _buffers([*places, *changed])
        ]
        """The elements of each result, and then of each argument that is changed."""
        self.error = self.circuit.read(self._error)
        """0, or the number of the failure from 1."""

    def _content(self, cell: Register | Bits) -> Bits:
        return self.circuit.read(cell) if isinstance(cell, Register) else cell

    def _argument(self, slot: Slot) -> Value:
        width, start = width_of(slot.dtype), self._input_bits
        self._input_bits += width * math.prod(_shape(slot))
        wires = [self.circuit.input(width, at) for at in range(start, self._input_bits, width)]
        if slot.shape is None:
            return wires[0]
        cells = [self.circuit.register(width, wire) for wire in wires] if slot.is_changed else wires
        return View.of(Buffer(cells), _shape(slot))

    def _refuse(self, cause: str, hint: str) -> NoReturn:
        raise CompileError(cause, hint, self._location)

    def _run(self, region: Jaxpr, inputs: Sequence[Value]) -> list[Value]:
        self._values.update(zip(region.invars, inputs))
        outer = self._location
        for eqn in region.eqns:
            if self._is_running().known == 0:
                return [_nothing(atom) for atom in region.outvars]
            self._location = location_of(eqn) or outer
            outputs = self._equation(eqn, list(map(self._value, eqn.invars)))
            self._values.update(zip(eqn.outvars, outputs))
        self._location = outer
        return list(map(self._value, region.outvars))

    def _value(self, atom: Atom) -> Value:
        if is_literal(atom):
            return bits_of(np.array(atom.val, atom.aval.dtype))[0]
        return self._values[atom]

    def _is_running(self) -> Bits:
        has_ended = self.circuit.read(self._returned) | self.circuit.read(self._error).any()
        return self._guard & ~has_ended

    @contextlib.contextmanager
    def _only_if(self, condition: Bits) -> Iterator[None]:
        outer, self._guard = self._guard, self._guard & condition
        yield
        self._guard = outer

    def _equation(self, eqn: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        op = eqn.primitive
        if any(atom.aval.dtype.kind == "c" for atom in (*eqn.invars, *eqn.outvars)):
            self._refuse("there is no hardware for complex numbers", "keep the two parts apart")
        if op is p.select and is_handle(eqn.outvars[0]):
            return [_either(_bits(operands[0]), *operands[1:])]
        if op in arithmetic.OPERATIONS:
            return [self._arithmetic.compute(eqn, list(map(_bits, operands)))]
        if op in _RULES:
            return _RULES[op](self, eqn, *operands) or []
        if op is p.send:
            self._refuse("hardware cannot print", "return the value instead")
        if op is p.extern:
            self._refuse("hardware cannot call a C function", "write it in Python")
        self._refuse(_UNBOUNDED, _FIXED_SIZES)

    # Memory

    def _fixed(self, sizes: Sequence[Value]) -> list[int]:
        known = [_bits(size).known for size in sizes]
        if None in known:
            self._refuse(_UNBOUNDED, _FIXED_SIZES)
        return [max(signed(size or 0, 64), 0) for size in known]

    def _allocate(self, dtype: np.dtype, shape: Sequence[int]) -> View:
        if (count := math.prod(shape)) > MOST_ELEMENTS:
            self._refuse(
                f"an array of {count:,} elements is too large to keep in registers",
                f"work on pieces of at most {MOST_ELEMENTS:,}",
            )
        cells = [self.circuit.register(width_of(dtype)) for _ in range(count)]
        return View.of(Buffer(cells, self._guard), shape)

    def _alloc(self, eqn: JaxprEqn, *sizes: Bits) -> list[Value]:
        return [self._allocate(eqn.outvars[0].aval.dtype, self._fixed(sizes))]

    def _constant(self, eqn: JaxprEqn) -> list[Value]:
        value = np.asarray(eqn.params["value"])
        return [View.of(Buffer(bits_of(value)), value.shape)]

    def _view(self, eqn: JaxprEqn, base: View, offset: Bits, *extents: Bits) -> list[Value]:
        if eqn.outvars[0].aval.dtype != eqn.invars[0].aval.dtype:
            self._refuse("hardware cannot view an array as another dtype", "use `astype`")
        rank = len(extents) // 2
        return [View(base.buffers, base.offset + offset, extents[:rank], extents[rank:])]

    def _extent(self, eqn: JaxprEqn, view: View) -> list[Value]:
        return [(view.sizes if eqn.primitive is p.dim else view.strides)[eqn.params["axis"]]]

    def _load(self, eqn: JaxprEqn, view: View, *position: Bits) -> list[Value]:
        return [memory.load(self.circuit, view, position, width_of(eqn.outvars[0].aval.dtype))]

    def _store(self, eqn: JaxprEqn, view: View, value: Bits, *position: Bits) -> None:
        for when, buffer in view.buffers:
            if buffer.copied_by:
                self._refuse_change(buffer.copied_by)
            if buffer in self._changed:  # as in Python, it stays as an exception left it
                when &= self._is_running()
            elif buffer in self._results:
                when &= self._guard & ~self.circuit.read(self._returned)
            elif buffer.guard is not self._guard:
                when &= self._guard
            memory.store(self.circuit, view, buffer, position, value, when)

    def _refuse_change(self, loop: Location | None) -> NoReturn:
        self._refuse(
            f"this changes an array in place, which the loop at {loop} also binds anew",
            "in that loop, write `x[:] = ...` in place of `x = ...`",
        )

    def _fill(self, eqn: JaxprEqn, view: View, *sizes: Bits) -> None:
        def nest(position: list[Bits]) -> list[Value]:
            if len(position) == len(sizes):
                self._store(eqn, view, _bits(self._run(body, position)[0]), *position)
                return []
            inner = math.prod(size.known or 1 for size in sizes[len(position) + 1 :])
            count = sizes[len(position)]
            return self._counted(count, body, [], lambda at, _: nest([*position, at]), inner)

        body = body_of(eqn)
        nest([])

    def _generate(self, eqn: JaxprEqn, *sizes: Bits) -> list[Value]:
        made = self._allocate(eqn.outvars[0].aval.dtype, self._fixed(sizes))
        self._fill(eqn, made, *sizes)
        return [made]

    def _unshare(self, eqn: JaxprEqn, view: View) -> list[Value]:
        dtype = eqn.outvars[0].aval.dtype
        made = self._allocate(dtype, self._fixed(view.sizes))
        for cell, value in zip(_registers(made), self._elements(view, width_of(dtype))):
            self.circuit.write(cell, value)
        return [made]

    def _elements(self, view: View, width: int) -> list[Bits]:
        positions = itertools.product(*(map(index, range(n)) for n in self._fixed(view.sizes)))
        return [memory.load(self.circuit, view, position, width) for position in positions]

    # Control

    def _exit(self, eqn: JaxprEqn, condition: Bits, *_: Value) -> None:
        message, circuit = eqn.params["message"], self.circuit
        if message.label == "return":
            returns = self._guard & condition
            return circuit.write(self._returned, circuit.read(self._returned) | returns)
        happens = self._is_running() & condition
        if happens.known == 0:
            return
        text = "".join(part if isinstance(part, str) else "..." for part in message.text)
        failure = Failure(message.label, text.removeprefix(message.label).lstrip(": "))
        if failure not in self.failures:
            self.failures.append(failure)
        number = self.failures.index(failure) + 1
        circuit.write(self._error, select(happens, number, circuit.read(self._error)))

    def _function(self, eqn: JaxprEqn) -> None:
        self._functions[eqn.params["callee"]] = body_of(eqn)

    def _call(self, eqn: JaxprEqn, *operands: Value) -> list[Value]:
        return self._run(self._functions[eqn.params["callee"]], operands)

    def _if(self, eqn: JaxprEqn, condition: Bits) -> list[Value]:
        if condition.known is not None:
            return self._run(eqn.params["then" if condition.known else "otherwise"], [])
        with self._only_if(condition):
            yes = self._run(eqn.params["then"], [])
        with self._only_if(~condition):
            no = self._run(eqn.params["otherwise"], [])
        return [_either(condition, a, b) for a, b in zip(yes, no)]

    def _for(self, eqn: JaxprEqn, count: Bits, *state: Value) -> list[Value]:
        body, is_guarded = body_of(eqn), bool(eqn.params.get("guarded"))

        def trip(at: Bits, before: list[Value]) -> list[Value]:
            goes_on = _bits(before[0]) if is_guarded else TRUE
            return self._trip_if(goes_on, lambda: self._run(body, [at, *before]), before)

        return self._counted(count, body, list(state), trip, is_guarded=is_guarded)

    def _trip_if(
        self, condition: Bits, trip: Callable[[], list[Value]], before: list[Value]
    ) -> list[Value]:
        if condition.known == 0:
            return before
        with self._only_if(condition):
            after = trip()
        return [_either(condition, a, b) for a, b in zip(after, before)]

    def _counted(
        self,
        count: Bits,
        body: Jaxpr,
        state: list[Value],
        trip: _Trip,
        inner: int = 1,
        is_guarded: bool = False,
    ) -> list[Value]:
        """`inner` is the number of trips in the axes after this one."""
        if count.known is None:
            copies, rounds, width = 1, math.inf, 63
        else:
            total = max(signed(count.known, 64), 0)
            most = self._unroll and max(self._unroll // inner, 1)
            copies = unrolling.copies(total, body, most)
            if copies == total:
                return self._unrolled(index(0), total, state, trip, is_guarded)
            rounds, width = total // copies, total.bit_length()

        def one_round(before: list[Value]) -> tuple[Bits, list[Value]]:
            counter, own = _bits(before[0]), before[1:]
            first, following = counter.resized(64), counter + copies
            is_inside = TRUE if count.known else index(0).below(count, is_signed=True)
            own = self._trip_if(
                is_inside, lambda: self._unrolled(first, copies, own, trip, is_guarded), own
            )
            goes_on = following.resized(64).below(count, is_signed=True)
            return goes_on & (_bits(own[0]) if is_guarded else TRUE), [following, *own]

        dtypes = [None, *(var.aval.dtype for var in body.invars[1 : len(state) + 1])]
        return self._repeated([constant(0, width), *state], dtypes, one_round, rounds)[1:]

    def _unrolled(
        self, first: Bits, count: int, state: list[Value], trip: _Trip, is_guarded: bool
    ) -> list[Value]:
        for number in range(count):
            if is_guarded and _bits(state[0]).known == 0:
                break
            self._trips += 1
            if len(self.circuit) + self._trips > MOST_NODES:
                self._refuse("this loop is too large to unroll into hardware", _FOLD)
            state = trip(first + number, state)
        return state

    def _while(self, eqn: JaxprEqn, *state: Value) -> list[Value]:
        body = body_of(eqn)

        def one_round(before: list[Value]) -> tuple[Bits, list[Value]]:
            goes_on, *after = self._run(body, before)
            return _bits(goes_on), after

        dtypes = [var.aval.dtype for var in body.invars]
        return self._repeated(list(state), dtypes, one_round, math.inf)

    def _repeated(
        self,
        state: list[Value],
        dtypes: Sequence[np.dtype | None],
        one_round: Callable[[list[Value]], tuple[Bits, list[Value]]],
        rounds: float,
    ) -> list[Value]:
        """A loop of steps, which runs at least once. It carries an array as a copy."""
        circuit, loop = self.circuit, self._location or Location("?", 0)
        homes: list[Register | View] = []
        for value, dtype in zip(state, dtypes):
            if isinstance(value, Bits):
                homes.append(circuit.register(value.width))
            elif not value.buffers:
                self._refuse(
                    "an array that is first bound in this loop is used after it",
                    "give it a value before the loop",
                )
            else:
                homes.append(self._allocate(np.dtype(dtype), self._fixed(value.sizes)))

        def carried() -> list[Value]:
            return [circuit.read(home) if isinstance(home, Register) else home for home in homes]

        self._carry(homes, state, loop)
        first, steps_before = circuit.next_step(), self.steps
        goes_on, after = one_round(carried())
        self._location = loop
        for buffer in _sources(after):
            is_older = any(isinstance(c, Register) and c.born < first for c in buffer.cells)
            if is_older and buffer.last_store >= first:
                self._refuse_change(loop)
        self._carry(homes, after, loop)
        circuit.repeat_if(goes_on & self._is_running(), first)
        if math.isfinite(self.steps):
            self.steps = steps_before + rounds * (self.steps - steps_before + 1) + 1
        return carried()

    def _carry(self, homes: list[Register | View], state: list[Value], loop: Location) -> None:
        writes: list[tuple[Register, Bits]] = []
        for home, value in zip(homes, state):
            if isinstance(home, Register):
                writes.append((home, _bits(value)))
            elif isinstance(value, View) and value.buffers:
                if self._fixed(value.sizes) != self._fixed(home.sizes):
                    self._refuse("the size of an array changes in this loop", _FIXED_SIZES)
                (copy,), cells = _buffers([home]), _registers(home)
                copy.stands_for |= _sources([value])
                for buffer in _sources([home]):
                    buffer.copied_by = loop
                writes += zip(cells, self._elements(value, cells[0].width) if cells else [])
        for register, bits in writes:
            self.circuit.write(register, bits)


_RULES: dict[object, Callable[..., Sequence[Value] | None]] = {
    p.alloc: Elaboration._alloc,
    p.constant: Elaboration._constant,
    p.undefined: lambda _, eqn: [_nothing(eqn.outvars[0])],
    p.view: Elaboration._view,
    p.dim: Elaboration._extent,
    p.stride: Elaboration._extent,
    p.load: Elaboration._load,
    p.store: Elaboration._store,
    p.fill: Elaboration._fill,
    p.generate: Elaboration._generate,
    p.unshare: Elaboration._unshare,
    p.exit_: Elaboration._exit,
    p.function: Elaboration._function,
    p.call: Elaboration._call,
    p.if_: Elaboration._if,
    p.for_: Elaboration._for,
    p.while_: Elaboration._while,
}


def _shape(slot: Slot) -> list[int]:
    return [size for size in slot.shape or () if isinstance(size, int)]


def _bits(value: Value) -> Bits:
    assert isinstance(value, Bits)
    return value


def _nothing(atom: Atom) -> Value:
    """A value that is never used."""
    if not is_handle(atom):
        return constant(0, width_of(atom.aval.dtype))
    extents = (index(0),) * len(atom.aval.shape)
    return View((), index(0), extents, extents)


def _either(condition: Bits, a: Value, b: Value) -> Value:
    if condition.known is not None:
        return a if condition.known else b
    if isinstance(a, View) and isinstance(b, View):
        return b.unless(condition, a)
    return select(condition, _bits(a), _bits(b))


def _buffers(values: Sequence[Value]) -> list[Buffer]:
    return [buffer for view in values if isinstance(view, View) for _, buffer in view.buffers]


def _sources(values: Sequence[Value]) -> set[Buffer]:
    """The buffers that these may name in Python."""
    return {each for buffer in _buffers(values) for each in (buffer, *buffer.stands_for)}


def _registers(view: View) -> list[Register]:
    return [cell for cell in _buffers([view])[0].cells if isinstance(cell, Register)]
