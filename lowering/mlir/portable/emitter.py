"""The emitter, with rules of its own for what would need the runtime or the LLVM dialect.

The program gives its results as outputs, and each `exit` in it is a failure whose message is text.
References are counted where the other emitter counts them, but in the cells of `counts.py`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.linking import every_equation
from malt.ir.operations import Op
from malt.ir.types import Atom, Aval, is_handle
from malt.ir.walk import handle_of
from malt.lowering.mlir.emitter import KERNEL, RULES, Emitter, Rule, lowers
from malt.lowering.mlir.writer import element_type, quoted, type_of
from malt.passes.portable.counts import CELL, with_counts

PortableRule = Callable[["PortableEmitter", JaxprEqn], str | list[str] | None]
_OWN_RULES: dict[Op, Rule] = {}
CELL_TYPE = type_of(CELL)


def overrides(*ops: Op) -> Callable[[PortableRule], PortableRule]:
    """Register a rule in place of the usual one."""
    return lowers(*ops, table=_OWN_RULES)  # type: ignore[type-var]


@dataclass(frozen=True)
class Table:
    """What `stash` keeps beside a table's rows of sizes and strides: buffers, and their cells."""

    element: str
    bases: str
    cells: str

    def base(self, row: str) -> str:
        return f"{self.bases}[{row}] : memref<?xmemref<{self.element}>>"

    def cell(self, row: str) -> str:
        return f"{self.cells}[{row}] : memref<?x{CELL_TYPE}>"


def types_of(avals: Sequence[Aval]) -> str:
    return ", ".join(map(type_of, avals))


def portable_text(program: Jaxpr, fastmath: bool) -> str:
    program, cells = with_counts(program)
    emitter = PortableEmitter(program, fastmath, cells)
    emitter.kernel(program)
    return emitter.module()


class PortableEmitter(Emitter):
    rules = ChainMap(_OWN_RULES, RULES)
    trusted_bytes = 2**30

    def __init__(self, jaxpr: Jaxpr, fastmath: bool, cells: dict[Var, Var]) -> None:
        super().__init__(jaxpr, fastmath, kernels=frozenset(), lacks_libm=False)
        self._cells = cells
        self._unfreed = set(cells.values())
        """What has no cell, and is still not to be freed after its last use."""
        self.tables: dict[Var, Table] = {}
        self.items: dict[Var, str] = {}
        """The element type of the handles in each table."""
        for eqn in every_equation(jaxpr):
            if eqn.primitive is p.undefined:
                self._unfreed.update(eqn.outvars)
            elif eqn.primitive in (p.stash, p.fetch):
                item = eqn.invars[1] if eqn.primitive is p.stash else eqn.outvars[0]
                self.items[handle_of(eqn)] = element_type(item.aval.dtype)

    def kernel(self, jaxpr: Jaxpr) -> None:
        """Each array that it returns has no other reference, and so needs its cell no longer."""
        results = [atom.aval for atom in jaxpr.outvars]
        declared = ", ".join(self.parameters(jaxpr.invars))
        with self.function(f"func.func @{KERNEL}({declared}) -> ({types_of(results)})"):
            values = self.block(jaxpr, [], results)
            for handle in filter(is_handle, jaxpr.outvars):
                if handle in self._cells:
                    self.line(f"memref.dealloc {self.names[self._cells[handle]]} : {CELL_TYPE}")
            self.give(values, results)

    def give(self, values: Sequence[str], avals: Sequence[Aval]) -> None:
        self.line(f"return {', '.join(values)} : {types_of(avals)}" if values else "return")

    def expected(self, condition: str, truth: bool) -> str:
        return condition

    def exit_if(self, condition: str, status: int) -> None:
        """Among the rules that are shared, only an allocation can fail."""
        self.fail_if(condition, "MemoryError")

    def fail_if(self, condition: str, message: str) -> None:
        holds = self.value(f"arith.xori {condition}, {self.constant(True, BOOL)} : i1")
        self.line(f"cf.assert {holds}, {quoted(message)}{self.located}")

    def metadata(self, handle: Atom) -> list[str]:
        """The buffer, the offset, the sizes and the strides."""
        aval, names = handle.aval, [self.fresh() for _ in range(2 + 2 * len(handle.aval.shape))]
        types = ", ".join([f"memref<{element_type(aval.dtype)}>", *["index"] * len(names[1:])])
        source = f"{self.name(handle)} : {type_of(aval)}"
        self.line(f"{', '.join(names)} = memref.extract_strided_metadata {source} -> {types}")
        return names

    # References

    def hand_over(
        self, atoms: Sequence[Atom], avals: Sequence[Aval], spare: list[Var]
    ) -> list[str]:
        for handle in filter(is_handle, atoms):
            if self.owner(handle) in spare:
                spare.remove(self.owner(handle))
            elif handle in self._cells:
                self.count_up(self.names[self._cells[handle]])
        return [self.cast(self.name(atom), atom.aval, aval) for atom, aval in zip(atoms, avals)]

    def release(self, handle: Var) -> None:
        if handle in self._cells:
            cell, element = self.names[self._cells[handle]], element_type(handle.aval.dtype)
            self.count_down(self.metadata(handle)[0], element, cell)
        elif handle not in self._unfreed:
            if handle in self.tables:
                self._empty(self.tables[handle], handle)
            self.line(f"memref.dealloc {self.names[handle]} : {type_of(handle.aval)}")

    def _empty(self, table: Table, rows: Var) -> None:
        with self.nested(self.for_each_row(rows, row := self.fresh())):
            self.drop(table, row)
        self.line(f"memref.dealloc {table.bases} : memref<?xmemref<{table.element}>>")
        self.line(f"memref.dealloc {table.cells} : memref<?x{CELL_TYPE}>")

    def for_each_row(self, rows: Var, row: str) -> str:
        zero, one = self.index(0), self.index(1)
        count = self.value(f"memref.dim {self.names[rows]}, {zero} : {type_of(rows.aval)}")
        return f"scf.for {row} = {zero} to {count} step {one} {{"

    def drop(self, table: Table, row: str) -> None:
        base, cell = (self.value(f"memref.load {at}") for at in (table.base(row), table.cell(row)))
        self.count_down(base, table.element, cell)

    def count_up(self, cell: str) -> None:
        self.declarations["retain"] = _RETAIN
        self.line(f"func.call @retain({cell}) : ({CELL_TYPE}) -> ()")

    def count_down(self, base: str, element: str, cell: str) -> None:
        symbol = f"release_{element.replace('<', '_').rstrip('>')}"
        self.declarations[symbol] = _RELEASE.format(symbol=symbol, base=f"memref<{element}>")
        self.line(f"func.call @{symbol}({base}, {cell}) : (memref<{element}>, {CELL_TYPE}) -> ()")


_RETAIN = """  func.func private @retain(%cell: memref<i64>) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %count = memref.load %cell[] : memref<i64>
    %is_counted = arith.cmpi ne, %count, %zero : i64
    scf.if %is_counted {
      %more = arith.addi %count, %one : i64
      memref.store %more, %cell[] : memref<i64>
    }
    return
  }"""

_RELEASE = """  func.func private @{symbol}(%buffer: {base}, %cell: memref<i64>) {{
    %one = arith.constant 1 : i64
    %count = memref.load %cell[] : memref<i64>
    %is_last = arith.cmpi eq, %count, %one : i64
    scf.if %is_last {{
      memref.dealloc %buffer : {base}
      memref.dealloc %cell : memref<i64>
    }}
    %is_shared = arith.cmpi sgt, %count, %one : i64
    scf.if %is_shared {{
      %fewer = arith.subi %count, %one : i64
      memref.store %fewer, %cell[] : memref<i64>
    }}
    return
  }}"""
