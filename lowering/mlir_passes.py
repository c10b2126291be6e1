"""The one module that talks to MLIR: from scf/linalg text to the text of LLVM IR.

This build of MLIR aborts on a failed assertion, so IR is verified before any pass sees it.
"""

from __future__ import annotations

from typing import Any

from mlir import ir
from mlir.dialects import func, llvm
from mlir.passmanager import PassManager

from malt.lowering.emitter import EXIT_MARKER

_TO_BRANCHES = ("convert-linalg-to-loops", "lower-affine", "convert-scf-to-cf")
_TO_LLVM = (
    "finalize-memref-to-llvm",
    "convert-complex-to-llvm",
    "convert-math-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-func-to-llvm",
    "reconcile-unrealized-casts",
)


class Module:
    def __init__(self, text: str) -> None:
        self._context = ir.Context()
        self._context.enable_multithreading(False)
        self._module = ir.Module.parse(text, self._context)

    def text(self) -> str:
        return str(self._module)

    def lower(self) -> None:
        """Convert to the LLVM dialect."""
        self._run(_TO_BRANCHES)
        with self._context:
            for operation in self._module.body.operations:
                if operation.operation.name == "func.func":
                    for block in operation.regions[0].blocks:
                        _return_at_marker(block)
        self._run(_TO_LLVM)

    def llvm_ir(self, with_lines: bool = False) -> str:
        if with_lines:
            self._run(("ensure-debug-info-scope-on-llvm-func",))
        return llvm.translate_module_to_llvmir(self._module.operation)

    def _run(self, passes: tuple[str, ...]) -> None:
        pipeline = f"builtin.module({','.join(passes)})"
        PassManager.parse(pipeline, self._context).run(self._module.operation)


def _return_at_marker(block: Any) -> None:
    """A marker is the last operation of its `scf.if`, and so comes just before a branch."""
    operations = block.operations
    count = len(operations)
    if count < 2:
        return
    marker, branch = operations[count - 2].operation, operations[count - 1].operation
    if marker.name == "func.call" and marker.attributes["callee"].value == EXIT_MARKER:
        func.ReturnOp(list(marker.operands), loc=marker.location, ip=ir.InsertionPoint(branch))
        branch.erase()
        marker.erase()
