"""Turns a jaxpr into MLIR text through a table of rules, and counts references to buffers.

A handle that an equation or a region defines owns one reference, which is released after its last
use. Passing it to a loop, into a branch or out of a region hands that reference on, so a loop
that swaps two buffers makes no call at all. Views borrow; arguments and stack buffers own nothing.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from malt.ir import primitives as p
from malt.ir.callee import Callee
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linking import every_equation, functions_of
from malt.ir.operations import Op
from malt.ir.placement import stack_buffers
from malt.ir.types import Atom, Aval, Handle, is_handle, is_literal
from malt.ir.walk import FreeVariables, equations, handle_of, location_of
from malt.lowering.mlir import counting
from malt.lowering.mlir.workspace import Plan
from malt.lowering.mlir.writer import Writer, descriptor_type, type_of

Rule = Callable[["Emitter", JaxprEqn], str | list[str] | None]
R = TypeVar("R", bound=Rule)
RULES: dict[Op, Rule] = {}

KERNEL = "kernel"
CONTEXT = "%context"
EXIT_MARKER = "malt_exit"
"""`scf` has no early exit. A call of this function becomes a `return` once there are branches."""

OTHERWISE = "malt.otherwise"
"""The attribute of a `linalg` operation that names malt's own function for it."""

_INT32 = np.dtype(np.int32)


def lowers(*ops: Op, table: dict[Op, Rule] = RULES) -> Callable[[R], R]:
    """Register a rule. It gives the names of the equation's results."""

    def register(rule: R) -> R:
        for op in ops:
            if op in table:
                raise ValueError(f"`{op}` has two lowering rules")
            table[op] = rule
        return rule

    return register


class Dialect(Protocol):
    """A user's."""

    @property
    def irdl(self) -> str: ...

    @property
    def names(self) -> list[str]: ...


@dataclass(frozen=True)
class Part:
    """A function that the body of a `parallel` has become, with that one's parameters."""

    is_serial: bool
    is_disjoint: bool
    is_separate: bool


@dataclass(frozen=True)
class Routine:
    """What is known of a function of the IR."""

    is_disjoint: bool
    is_recursive: bool = False
    is_copy: bool = False
    """Whether it exists only to be inlined."""


class Emitter(Writer):
    rules: Mapping[Op, Rule] = RULES
    trusted_bytes = 0
    """A buffer of a fixed size below this is taken to get its memory."""

    def __init__(
        self, jaxpr: Jaxpr, fastmath: bool, kernels: frozenset[str], lacks_libm: bool
    ) -> None:
        """`kernels` names the C functions that malt has its own code for, on this target."""
        super().__init__()
        self.fastmath, self.kernels, self.lacks_libm = fastmath, kernels, lacks_libm
        self.may_vectorise = False
        self.is_narrow = False
        """Whether pointers have 32 bits."""
        self.offsets: dict[Var, int] = {}
        """Of the buffers that have a place in the workspace."""
        self.messages: list[Any] = []
        self.parts: dict[str, Part] = {}
        self.dialects: dict[Dialect, None] = {}
        self.has_users_operations = False
        self.callees: dict[Callee, str] = {}
        """The symbol of each function."""
        self.routines: dict[str, Routine] = {}
        self.dying: list[Var] = []
        """What the current equation uses for the last time. A rule removes what it hands on."""
        self.free = FreeVariables()
        self._counts_in_line = any(eqn.primitive is p.fetch for eqn in every_equation(jaxpr))
        self._enter(jaxpr, owns_nothing=jaxpr.invars)
        for number, eqn in enumerate(functions_of(jaxpr)):
            name = re.sub(r"\W", "", eqn.params["callee"].name, flags=re.ASCII)
            self.callees[eqn.params["callee"]] = f"function{number}_{name}"

    def follow(self, plan: Plan) -> None:
        self.on_stack, self.offsets = plan.on_stack | plan.offsets.keys(), plan.offsets

    def _enter(self, jaxpr: Jaxpr, owns_nothing: Sequence[Var]) -> None:
        self.names: dict[Var, str] = {}
        self.sizes: dict[tuple[Atom, int], Atom] = {}
        self.on_stack = stack_buffers(jaxpr)
        self._parent: dict[Var, Var] = {}
        for eqn in equations(jaxpr):
            if eqn.primitive is p.view:
                self._parent[eqn.outvars[0]] = self.owner(handle_of(eqn))
        self._arguments = set(owns_nothing)

    @contextlib.contextmanager
    def apart(self, body: Jaxpr) -> Iterator[None]:
        """Emit a function, whose parameters are borrowed from its caller."""
        outer = self.names, self.sizes, self.on_stack, self._parent, self._arguments
        self._enter(body, owns_nothing=())
        yield
        self.names, self.sizes, self.on_stack, self._parent, self._arguments = outer

    def kernel(self, jaxpr: Jaxpr) -> None:
        """Write the whole program, as a function that gives the number of its last message."""
        declared = ", ".join([f"{CONTEXT}: !llvm.ptr", *self.parameters(jaxpr.invars)])
        with self.function(f"func.func @{KERNEL}({declared}) -> i32"):
            self.block(jaxpr, [], [])
            # Every path has left through an `exit` by now.
            self.line(f"return {self.value('llvm.mlir.poison : i32')} : i32")

    def name(self, atom: Atom) -> str:
        return self.constant(atom.val, atom.aval.dtype) if is_literal(atom) else self.names[atom]

    def as_index(self, atom: Atom) -> str:
        if is_literal(atom):
            return self.index(int(atom.val))
        return self.value(f"arith.index_cast {self.names[atom]} : i64 to index")

    def bind(self, variables: Iterable[Var]) -> list[str]:
        names = {var: self.fresh() for var in variables}
        self.names.update(names)
        return list(names.values())

    def parameters(self, variables: Sequence[Var]) -> list[str]:
        """Declare the parameters of a function."""
        return [
            f"{name}: {type_of(var.aval)}" for name, var in zip(self.bind(variables), variables)
        ]

    def owner(self, handle: Var) -> Var:
        return self._parent.get(handle, handle)

    def owners_in(self, variables: Iterable[Atom]) -> list[Var]:
        return list(dict.fromkeys(self.owner(var) for var in variables if is_handle(var)))

    def block(
        self, jaxpr: Jaxpr, owned: Iterable[Var], avals: Sequence[Aval], skip: Iterable[int] = ()
    ) -> list[str]:
        """Emit a region's equations. Gives its outputs, cast to `avals`, each with a reference."""
        last_use: dict[Var, int] = {}
        for position, eqn in enumerate(jaxpr.eqns):
            last_use.update(dict.fromkeys(self.owners_in(self.free.of(eqn)), position))
        last_use.update(dict.fromkeys(self.owners_in(jaxpr.outvars), len(jaxpr.eqns)))
        deaths: dict[int, list[Var]] = {}

        def own(handles: Iterable[Var]) -> None:
            for handle in handles:
                if handle in last_use:
                    deaths.setdefault(last_use[handle], []).append(handle)
                else:
                    self.release(handle)

        own(owned)
        skipped = set(skip)
        for position, eqn in enumerate(jaxpr.eqns):
            if position in skipped:
                continue
            self.dying = dying = deaths.pop(position, [])
            outer = self.located
            if location := location_of(eqn):
                self.locate(location)
            results = self.rules[eqn.primitive](self, eqn)
            self.located = outer
            results = [results] if isinstance(results, str) else results or []
            self.names.update(zip(eqn.outvars, results, strict=True))
            for handle in dying:
                self.release(handle)
            if eqn.primitive not in (p.view, p.constant):
                own(var for var in eqn.outvars if is_handle(var) and var not in self.on_stack)
        return self.hand_over(jaxpr.outvars, avals, deaths.pop(len(jaxpr.eqns), []))

    def hand_over(
        self, atoms: Sequence[Atom], avals: Sequence[Aval], spare: list[Var]
    ) -> list[str]:
        """Give values away. A handle takes its owner's reference from `spare`, or a new one."""
        names = []
        for atom, aval in zip(atoms, avals, strict=True):
            name = self.name(atom)
            if is_handle(atom):
                if self.owner(atom) in spare:
                    spare.remove(self.owner(atom))
                elif self.owner(atom) not in self._arguments:
                    self.retain(name, atom.aval)
                name = self.cast(name, atom.aval, aval)
            names.append(name)
        return names

    def cast(self, name: str, source: Aval, target: Aval) -> str:
        if type_of(source) == type_of(target):
            return name
        # MLIR infers other strides than the jaxpr for a dense type with a size of 0.
        general = Handle(source.dtype, (None,) * len(source.shape), (None,) * len(source.shape))
        if 0 in source.shape and general not in (source, target):
            return self.cast(self.cast(name, source, general), general, target)
        return self.value(f"memref.cast {name} : {type_of(source)} to {type_of(target)}")

    def descriptor(self, name: str, aval: Aval) -> str:
        return self._reinterpreted(name, type_of(aval), descriptor_type(aval))

    def from_descriptor(self, name: str, aval: Aval) -> str:
        return self._reinterpreted(name, descriptor_type(aval), type_of(aval))

    def _reinterpreted(self, name: str, source: str, target: str) -> str:
        return self.value(f"builtin.unrealized_conversion_cast {name} : {source} to {target}")

    def owner_pointer(self, name: str, aval: Aval) -> tuple[str, str]:
        field = f"llvm.extractvalue {self.descriptor(name, aval)}[0] : {descriptor_type(aval)}"
        return self.value(field), "!llvm.ptr"

    def retain(self, name: str, aval: Aval) -> None:
        if self._counts_in_line:
            return counting.retain(self, CONTEXT, self.owner_pointer(name, aval)[0])
        self.call("malt_retain", [self.owner_pointer(name, aval)])

    def release(self, handle: Var) -> None:
        if self._counts_in_line:
            owner, _ = self.owner_pointer(self.names[handle], handle.aval)
            return counting.release(self, CONTEXT, owner)
        self.line(f"memref.dealloc {self.names[handle]} : {type_of(handle.aval)}")

    def expected(self, condition: str, truth: bool) -> str:
        return self.value(f"llvm.intr.expect {condition}, {self.constant(truth, BOOL)} : i1")

    def exit(self, status: int) -> None:
        self.call(EXIT_MARKER, [(self.constant(status, _INT32), "i32")])

    def exit_if(self, condition: str, status: int) -> None:
        with self.nested(f"scf.if {condition} {{"):
            self.exit(status)
