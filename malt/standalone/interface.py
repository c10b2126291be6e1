"""Traces a function into the shape of a C function: flat parameters, and places for its results."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from malt.autodiff import trees
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.dtypes import BOOL, part_of, short_name
from malt.ir.jax_api import Jaxpr, region
from malt.ir.linking import bodies_of, every_equation
from malt.ir.types import Handle, is_handle, literal
from malt.ir.walk import equations, location_of, written_by
from malt.options import Options
from malt.passes.dead_code import remove_dead_code
from malt.standalone import state
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.boundary.plain_messages import PlainMessage
from malt.tracing.control.attempts import Traced
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value, extent
from malt.tracing.core.context import Trace, TraceAgain, Unreachable, current, refuse
from malt.tracing.core.derivatives import sizes_of
from malt.tracing.core.policy import Policy
from malt.tracing.values.union import split_unions

_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    complex concept const consteval constexpr constinit context continue decltype default delete do
    double else enum errno explicit export extern false float for friend goto I if imaginary inline
    int linux long mutable namespace new noexcept not not_eq NULL nullptr operator or or_eq private
    protected public register requires restrict return short signed sizeof static static_assert
    struct switch template this throw true try typedef typeid typename typeof union unix unsigned
    using virtual void volatile while xor xor_eq""".split()
)


@dataclass(frozen=True)
class Slot:
    """A parameter or a result."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
    """None for a number. An open size has a name, or in a result is None."""
    is_changed: bool = False

    @property
    def is_open(self) -> bool:
        return None in (self.shape or ())

    @property
    def is_by_value(self) -> bool:
        """For a parameter. C has no float16, and compilers pass complex numbers in many ways."""
        return self.shape is None and self.dtype.kind != "c" and self.dtype != np.float16

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape or ())
        return short_name(self.dtype) + ("" if self.shape is None else f"[{sizes}]")


@dataclass(frozen=True)
class Interface:
    jaxpr: Jaxpr
    """It takes the parameters, the state, and then a place for each result that is not open."""
    parameters: list[Slot]
    results: list[Slot]
    built_in: dict[str, object]
    """The arguments that were compiled in, by name."""
    state: dict[Slot, np.ndarray]
    """What lasts from call to call, with its first value. This order needs no padding."""

    @property
    def libraries(self) -> list[str]:
        """Those of the C functions that it calls."""
        found = (eqn.params.get("library") for eqn in every_equation(self.jaxpr))
        return list(dict.fromkeys(filter(None, found)))

    def own_name(self, name: str) -> str:
        """For a parameter of C's that Python does not have."""
        is_taken = name in self.sizes or any(slot.name == name for slot in self.parameters)
        return self.own_name(f"{name}_") if is_taken else name

    @property
    def sizes(self) -> list[str]:
        found = (size for slot in self.parameters for size in slot.shape or ())
        return list(dict.fromkeys(size for size in found if isinstance(size, str)))


def identifier(name: str) -> str:
    """A name that is ASCII, and no keyword or type of C or C++."""
    escaped = re.sub(
        r"[^\x00-\x7f]", lambda m: f"u{ord(m[0]):04x}" if m[0].isalpha() else "_", name
    )
    return _local_name(escaped)


def _local_name(name: str) -> str:
    """No linker sees it, so it may have any letters, as C and C++ allow."""
    plain = "".join(each if f"x{each}".isidentifier() else "_" for each in name)
    plain = plain if plain[:1].isalpha() else f"x{plain}"
    return f"{plain}_" if plain in _RESERVED or re.search(r"_t$|^result\d+$", plain) else plain


class _Names(Counter[str]):
    def unique(self, name: str) -> str:
        name = _local_name(name)
        self[name] += 1
        return name if self[name] == 1 else self.unique(f"{name}_")


def interface_of(
    trace: Callable[[Callable[[object], None], Policy], Traced], options: Options
) -> Interface:
    """`trace` traces the function, and hands its result to the function that it is given."""
    results, policy = _Results(), Policy(options.dynamic, opens_long_axes=False)
    traced = trace(results.deliver, policy)
    while state.learn(traced, policy):
        traced = trace(results.deliver, policy)
    jaxpr = remove_dead_code(traced.jaxpr)
    for body in bodies_of(jaxpr):
        _require_standalone(body)
    changed = Aliasing(jaxpr, arguments_overlap=False).written_arguments()
    fields = sorted(traced.lasting.fields, key=lambda each: -part_of(each.first.dtype).itemsize)
    places = [each.place.buffer for each in fields]
    others = [var for var in jaxpr.invars if var not in places]

    leaves = [leaf for leaf in traced.assumptions.leaves if leaf.structure[0] != "text"]
    named = [(leaf, traced.lasting.paths[leaf.name]) for leaf in leaves]
    names, members, labels = _Names(), _Names(), dict[str, str]()
    passed = [(leaf, names.unique(name)) for leaf, name in named if leaf.is_passed]
    parameters = []
    for (leaf, name), var in zip(passed, others):
        shape: list[int | str] = []
        for axis, size in enumerate(leaf.shape):
            label = dict(leaf.labels).get(axis, f"{name}_size{axis}")
            if size is None and label not in labels:
                labels[label] = names.unique(label)
            shape.append(labels[label] if size is None else size)
        parameters.append(
            Slot(name, var.aval.dtype, tuple(shape) if is_handle(var) else None, var in changed)
        )
    kept = {
        Slot(members.unique(x.name), x.first.dtype, x.first.shape, True): x.first for x in fields
    }
    built_in = {
        name: leaf.value
        for leaf, name in named
        if not leaf.is_passed and "@" not in leaf.name[0] and name not in members
    }
    invars = [*others[: len(passed)], *places, *others[len(passed) :]]
    jaxpr = region(invars, jaxpr.eqns, jaxpr.outvars)
    return Interface(jaxpr, parameters, results.slots or [], built_in, kept)


def _require_standalone(jaxpr: Jaxpr) -> None:
    aliasing = Aliasing(jaxpr, arguments_overlap=False)
    constants = {eqn.outvars[0] for eqn in equations(jaxpr) if eqn.primitive is p.constant}
    for eqn in equations(jaxpr):
        if not constants.isdisjoint(aliasing.origins(written_by(eqn))):
            raise CompileError(
                "this writes to an array from outside, which a build holds as a constant",
                "pass the array as an argument, or change a copy",
                location_of(eqn),
            )


class _Results:
    """A fixed result is stored where the caller says. An open one is a buffer that it is given."""

    def __init__(self) -> None:
        self.slots: list[Slot] | None = None
        self._trace: Trace | None = None
        self._places: list[Array | None] = []
        self._open: set[int] = set()

    def deliver(self, result: object) -> None:
        trace = current()
        if trace is not self._trace:
            self._trace, self.slots = trace, None
        split_unions(self._deliver, trees.with_typed_arrays(result))

    def _deliver(self, result: object) -> None:
        builder, values = current().builder, trees.returned_data(result, "a standalone build")
        slots = [self._slot(number, value) for number, value in enumerate(values)]
        if self.slots is None:
            self.slots = slots
            with builder.at(builder.root):
                self._places = [None if slot.is_open else _place(slot) for slot in slots]
        if [(s.dtype, s.shape and len(s.shape)) for s in slots] != [
            (s.dtype, s.shape and len(s.shape)) for s in self.slots
        ]:
            refuse(
                "the types of the results depend on run-time values, and a C function has one",
                "return the same numbers and arrays on every path",
            )
        if others := {n for n, slot in enumerate(slots) if slot != self.slots[n]}:
            self._open |= others
            raise TraceAgain
        handles = []
        for place, value in zip(self._places, values):
            if place is None:
                assert isinstance(value, Array)
                handles.append(nests.copy(value).buffer)
            else:
                nests.fill(place, value.load if isinstance(value, Array) else lambda: value)
        current().state(Lasting).store()
        message = PlainMessage("return", tuple(handle.aval for handle in handles))
        builder.emit(p.exit_, [literal(True, BOOL), *handles], message=message)
        raise Unreachable

    def _slot(self, number: int, value: Value) -> Slot:
        shape = tuple(map(extent, sizes_of(value)))
        shape = (None,) * len(shape) if None in shape or number in self._open else shape
        return Slot(f"result{number}", value.dtype, shape or None)


def _place(slot: Slot) -> Array:
    shape = [size for size in slot.shape or () if isinstance(size, int)]
    return Array(current().builder.parameter(Handle.dense_of(slot.dtype, shape)))
