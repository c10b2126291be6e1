"""The emitter, with rules of its own for what would need the runtime or the LLVM dialect.

The program has no functions, and gives its results as outputs. Each `exit` in it is a failure whose
message is text. References are counted at the usual places, in the cells that
`passes/portable/counts.py` adds.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, short_name
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.operations import Op
from malt.ir.types import Atom, Aval, is_handle
from malt.ir.walk import equations
from malt.lowering.mlir.emitter import KERNEL, RULES, Emitter, Rule, lowers
from malt.lowering.mlir.writer import element_type, quoted, type_of
from malt.passes.portable.counts import CELL, Counted, with_counts

PortableRule = Callable[["PortableEmitter", JaxprEqn], str | list[str] | None]
_OWN_RULES: dict[Op, Rule] = {}
CELL_TYPE = type_of(CELL)


def overrides(*ops: Op) -> Callable[[PortableRule], PortableRule]:
    """Register a rule in place of the usual one."""
    return lowers(*ops, table=_OWN_RULES)  # type: ignore[return-value]


def portable_text(program: Jaxpr, fastmath: bool) -> str:
    counted = with_counts(program)
    emitter = PortableEmitter(counted, fastmath)
    emitter.kernel(counted.program)
    return emitter.module()


class PortableEmitter(Emitter):
    rules = ChainMap(_OWN_RULES, RULES)
    trusted_bytes = 2**30

    def __init__(self, counted: Counted, fastmath: bool) -> None:
        super().__init__(counted.program, fastmath, kernels=frozenset(), lacks_libm=False)
        self._cells, self.shelves = counted.cells, counted.shelves
        undefined = (eqn for eqn in equations(counted.program) if eqn.primitive is p.undefined)
        self._unfreed = {
            *self._cells.values(),
            *(shelf for pair in self.shelves.values() for shelf in pair),
            *(eqn.outvars[0] for eqn in undefined),
        }
        """What has no cell, and is still not to be freed after its last use."""

    def kernel(self, jaxpr: Jaxpr) -> None:
        """Each array that it returns has no other reference, and so needs its cell no longer."""
        results = [atom.aval for atom in jaxpr.outvars]
        declared, types = ", ".join(self.parameters(jaxpr.invars)), ", ".join(map(type_of, results))
        with self.function(f"func.func @{KERNEL}({declared}) -> ({types})"):
            values = ", ".join(self.block(jaxpr, [], results))
            for handle in filter(is_handle, jaxpr.outvars):
                if handle in self._cells:
                    self._free(self._cells[handle])
            self.line(f"return {values} : {types}" if results else "return")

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
            cell = self.names[self._cells[handle]]
            if handle in self.shelves:
                count = self.value(f"memref.load {cell}[] : {CELL_TYPE}")
                is_last = self.value(f"arith.cmpi eq, {count}, {self.constant(1)} : i64")
                with self.nested(f"scf.if {is_last} {{"):
                    self._empty(handle)
            self.count_down(self.metadata(handle)[0], handle.aval.dtype, cell)
        elif handle not in self._unfreed:
            if handle in self.shelves:
                self._empty(handle)
            self._free(handle)

    def _free(self, buffer: Var) -> None:
        self.line(f"memref.dealloc {self.names[buffer]} : {type_of(buffer.aval)}")

    def _empty(self, table: Var) -> None:
        with self.each_row(table) as row:
            self.drop(table, row)
        for shelf in self.shelves[table]:
            self._free(shelf)

    @contextlib.contextmanager
    def each_row(self, table: Var) -> Iterator[str]:
        zero, one, row = self.index(0), self.index(1), self.fresh()
        count = self.value(f"memref.dim {self.names[table]}, {zero} : {type_of(table.aval)}")
        with self.nested(f"scf.for {row} = {zero} to {count} step {one} {{"):
            yield row

    def on_shelves(self, table: Var, row: str) -> list[str]:
        """The places of an item's buffer and of its cell."""
        return [f"{self.names[each]}[{row}] : {type_of(each.aval)}" for each in self.shelves[table]]

    def item_dtype(self, table: Var) -> np.dtype:
        return self.shelves[table][0].aval.dtype[0]

    def drop(self, table: Var, row: str) -> None:
        base, cell = (self.value(f"memref.load {at}") for at in self.on_shelves(table, row))
        self.count_down(base, self.item_dtype(table), cell)

    def count_up(self, cell: str) -> None:
        self.declarations["retain"] = _RETAIN
        self.line(f"func.call @retain({cell}) : ({CELL_TYPE}) -> ()")

    def count_down(self, base: str, dtype: np.dtype, cell: str) -> None:
        symbol, element = f"release_{short_name(dtype)}", element_type(dtype)
        self.declarations[symbol] = _RELEASE.format(symbol=symbol, base=f"memref<{element}>")
        self.line(f"func.call @{symbol}({base}, {cell}) : (memref<{element}>, {CELL_TYPE}) -> ()")


@overrides(p.exit_)
def _exit(emitter: PortableEmitter, eqn: JaxprEqn) -> None:
    emitter.fail_if(emitter.name(eqn.invars[0]), eqn.params["message"])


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
