"""The one module that talks to MLIR: from scf/linalg text to the text of LLVM IR.

This build of MLIR aborts on a failed assertion, so IR is verified before any pass sees it.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mlir import ir
from mlir.dialects import arith, func, irdl, llvm, scf
from mlir.passmanager import PassManager

from malt.errors import CompileError
from malt.lowering.llvm.finishing import KERNEL
from malt.lowering.mlir.emitter import EXIT_MARKER

_TO_BRANCHES = ("convert-linalg-to-loops", "lower-affine", "convert-scf-to-cf")
# malt itself writes none of these, so their passes run only for users' IR.
_OTHER_OPERATIONS = re.compile(
    r" (vector\.|index\.|ub\.|complex\.(?!create|re |im )|memref\.(subview|\w+_shape))"
)
_FOR_OTHERS = ("convert-vector-to-scf", "convert-complex-to-standard", "expand-strided-metadata")
_OTHERS_TO_LLVM = ("convert-vector-to-llvm", "convert-index-to-llvm", "convert-ub-to-llvm")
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
    def __init__(self, text: str, dialects: Iterable[Any] = ()) -> None:
        self._context = ir.Context()
        self._context.enable_multithreading(False)
        self._has_others = bool(_OTHER_OPERATIONS.search(text))
        self._dialects = [name for dialect in dialects for name in dialect.names]
        with _blaming("a dialect's IRDL is not valid"):
            for dialect in dialects:
                irdl.load_dialects(ir.Module.parse(dialect.irdl, self._context))
        with _blaming("the MLIR of this function is not valid", "check its primitives' lowerings"):
            self._module = ir.Module.parse(text, self._context)

    def text(self, with_lines: bool = False) -> str:
        operation = self._module.operation
        text = operation.get_asm(enable_debug_info=with_lines, use_local_scope=with_lines)
        return re.sub(r' loc\("-":\d+:\d+\)', "", text)  # places in malt's own text

    def apply(self, each: Any) -> None:
        """Run one of the user's passes."""
        self._has_others = True
        name = each if isinstance(each, str) else getattr(each, "__name__", repr(each))
        if isinstance(each, str):
            whole = re.fullmatch(r"\s*builtin\.module\((.*)\)\s*", each, re.DOTALL)
            with _blaming(f"the pass `{name}` failed", errors=(ir.MLIRError, ValueError)):
                self._run((whole[1] if whole else each,))
        else:
            with self._context, ir.Location.unknown():
                each(self._module)
        with _blaming(f"the pass `{name}` left IR that is not valid"):
            self._module.operation.verify()
            if not any(
                getattr(op, "sym_name", None) == ir.StringAttr.get(KERNEL, self._context)
                for op in self._module.body.operations
            ):
                raise CompileError(f"the pass `{name}` removed the function `@{KERNEL}`")

    def isolate_exits(self) -> None:
        """Give each marker a branch of its own again, if a pass has folded that away."""
        markers: list[Any] = []

        def visit(operation: Any) -> Any:
            markers.extend([operation] * _is_marker(operation))
            return ir.WalkResult.ADVANCE

        self._module.operation.walk(visit)
        for marker in markers:
            siblings = marker.block.operations
            if marker.parent.name == "scf.if" and siblings[len(siblings) - 2].operation == marker:
                continue
            with self._context, ir.InsertionPoint(marker), marker.location:
                branch = scf.IfOp(arith.constant(ir.IntegerType.get_signless(1), 1))
                marker.move_before(scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block)))

    def lower(self) -> None:
        """Convert to the LLVM dialect."""
        if self._dialects and (
            left := re.search(rf'"((?:{"|".join(self._dialects)})\.\w+)"', self.text())
        ):
            raise CompileError(f"no pass has lowered `{left[1]}`", "add one that does to `passes`")
        self._run(_FOR_OTHERS * self._has_others + _TO_BRANCHES)
        with self._context:
            for operation in self._module.body.operations:
                if operation.operation.name == "func.func":
                    for block in operation.regions[0].blocks:
                        _return_at_marker(block, len(operation.type.results))
        self._run(_OTHERS_TO_LLVM * self._has_others + _TO_LLVM)

    def llvm_ir(self, with_lines: bool = False) -> str:
        if with_lines:
            self._run(("ensure-debug-info-scope-on-llvm-func",))
        with _blaming(
            "this MLIR cannot be lowered",
            "keep to the dialects that malt lowers",
            (ValueError, ir.MLIRError),
        ):
            return llvm.translate_module_to_llvmir(self._module.operation)

    def _run(self, passes: tuple[str, ...]) -> None:
        pipeline = f"builtin.module({','.join(passes)})"
        PassManager.parse(pipeline, self._context).run(self._module.operation)


@contextlib.contextmanager
def _blaming(cause: str, hint: str = "", errors: Any = ir.MLIRError) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise CompileError(f"{cause}: {str(error).strip()[:1500]}", hint) from None


def _is_marker(operation: Any) -> bool:
    return operation.name == "func.call" and operation.attributes["callee"].value == EXIT_MARKER


def _return_at_marker(block: Any, results: int) -> None:
    """A marker is the last operation of its `scf.if`, and so comes just before a branch."""
    operations = block.operations
    count = len(operations)
    if count < 2:
        return
    marker, branch = operations[count - 2].operation, operations[count - 1].operation
    if _is_marker(marker):
        status = list(marker.operands)[:results]
        func.ReturnOp(status, loc=marker.location, ip=ir.InsertionPoint(branch))
        branch.erase()
        marker.erase()
