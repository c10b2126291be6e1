"""The one module that talks to MLIR: from scf/linalg text to the text of LLVM IR.

This build of MLIR aborts on a failed assertion. So IR is verified before any pass sees it, and
what users have put in it must be in a dialect that malt's passes lower.
"""

from __future__ import annotations

import contextlib
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from mlir import ir, rewrite
from mlir.dialects import arith, func, irdl, llvm, memref, scf, ub
from mlir.passmanager import PassManager

from malt.errors import CompileError, Location
from malt.lowering.mlir.emitter import EXIT_MARKER, KERNEL, OTHERWISE, Dialect
from malt.runtime.native.layout import FINISHED

UsersPass = str | Callable[[ir.Module], object]

_LOWERED_DIALECTS = frozenset(
    "affine arith builtin cf complex func index linalg llvm math memref scf ub vector".split()
)
_TO_BRANCHES = ("convert-linalg-to-loops", "lower-affine", "convert-scf-to-cf")
_TO_LLVM = (
    "convert-ub-to-llvm",
    "finalize-memref-to-llvm",
    "convert-complex-to-llvm",
    "convert-math-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-func-to-llvm",
    "reconcile-unrealized-casts",
)
# malt itself writes nothing that needs these, so they run only for users' IR.
_OTHERS_FIRST = ("convert-vector-to-scf", "convert-complex-to-standard", "expand-strided-metadata")
_OTHERS_TO_LLVM = ("convert-vector-to-llvm", "convert-index-to-llvm")
_CONCURRENT = ("scf.parallel", "scf.forall")
_ROBUST = frozenset(["canonicalize", "cse", "loop-invariant-code-motion"])
_REHEARSAL = """
import sys
sys.path[:] = sys.argv[2:]
from mlir import ir, passmanager
with ir.Context() as context:
    context.allow_unregistered_dialects = True
    module = ir.Module.parse(sys.stdin.buffer.read().decode())
    passmanager.PassManager.parse(sys.argv[1]).run(module.operation)
"""


class Module:
    def __init__(self, text: str, dialects: Iterable[Dialect] = (), is_users: bool = False) -> None:
        """`is_users` says that a user's pass or primitive has written some of it."""
        self._context = ir.Context()
        self._context.enable_multithreading(False)
        self._is_users = is_users
        self._functions: dict[str, ir.OpView] = {}
        with _blaming("a dialect's IRDL is not valid"):
            for dialect in dialects:
                irdl.load_dialects(ir.Module.parse(dialect.irdl, self._context))
        with _blaming("the MLIR of this function is not valid", "check its primitives' lowerings"):
            self._module = ir.Module.parse(text, self._context)

    def text(self, with_lines: bool = False) -> str:
        operation = self._module.operation
        text = operation.get_asm(enable_debug_info=with_lines, use_local_scope=with_lines)
        return re.sub(r' loc\("-":\d+:\d+\)', "", text)  # places in malt's own text

    def apply(self, each: UsersPass) -> None:
        self._is_users = True
        name = each if isinstance(each, str) else getattr(each, "__name__", repr(each))
        if isinstance(each, str):
            whole = re.fullmatch(r"\s*builtin\.module\((.*)\)\s*", each, re.DOTALL)
            passes = whole[1] if whole else each
            with _blaming(f"the pass `{name}` failed"):
                self._rehearse(passes)
                self._run([passes])
        else:
            with self._context, ir.Location.unknown():
                each(self._module)
        with _blaming(f"the pass `{name}` left IR that is not valid"):
            self._module.operation.verify()
        if KERNEL not in self._symbols():
            raise CompileError(f"the pass `{name}` removed the function `@{KERNEL}`")

    def isolate_exits(self) -> None:
        """Give each marker a branch of its own again, if a pass has folded that away."""
        for marker in filter(_is_marker, self._operations()):
            siblings = marker.block.operations
            if marker.parent.name == "scf.if" and siblings[len(siblings) - 2].operation == marker:
                continue
            with self._context, ir.InsertionPoint(marker), marker.location:
                branch = scf.IfOp(arith.constant(ir.IntegerType.get_signless(1), 1))
                marker.move_before(scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block)))

    def _use_own_products(self) -> None:
        """Call malt's function for each product that the user's passes have left as it was."""
        symbols, status = self._symbols(), ir.IntegerType.get_signless(32, self._context)
        for operation in [e for e in self._operations() if OTHERWISE in e.attributes]:
            name, caller = operation.attributes[OTHERWISE].value, operation.parent
            while caller.name.startswith("scf.") and caller.name not in _CONCURRENT:
                caller = caller.parent
            if not _may_call(caller, symbols.get(name), operation):
                continue
            with self._context, ir.InsertionPoint(operation), operation.location:
                casts = map(memref.cast, symbols[name].type.inputs[1:], operation.operands)
                operands = [caller.regions[0].blocks[0].arguments[0], *casts]
                found = func.CallOp([status], name, operands).result
                raised = arith.cmpi(arith.CmpIPredicate.ne, found, arith.constant(status, FINISHED))
                with ir.InsertionPoint(scf.IfOp(raised).then_block):
                    func.CallOp([], EXIT_MARKER, [found])
                    scf.YieldOp([])
            operation.erase()

    def lower(self) -> None:
        """Convert to the LLVM dialect."""
        first, last = _TO_BRANCHES, _TO_LLVM
        if self._is_users:
            self._require_dialects(_LOWERED_DIALECTS)
            self._use_own_products()
        with _blaming("this MLIR cannot be lowered", _KEEP_TO_DIALECTS):
            self._run([*_OTHERS_FIRST, *first] if self._is_users else first)
            with self._context:
                for operation in self._module.body.operations:
                    if operation.operation.name == "func.func":
                        for block in operation.regions[0].blocks:
                            _return_at_marker(block, operation.type.results)
            self._run([*_OTHERS_TO_LLVM, *last] if self._is_users else last)
        if self._is_users:
            self._require_dialects(
                {"llvm", "builtin"}
            )  # casts are only a symptom, so they come last
            self._require_dialects({"llvm"})
        symbols = self._symbols().items()
        self._functions = {name: op for name, op in symbols if isinstance(op, llvm.LLVMFuncOp)}

    def llvm_ir(self, with_lines: bool = False) -> str:
        if with_lines:
            self._run(["ensure-debug-info-scope-on-llvm-func"])
        with _blaming("this MLIR cannot be lowered", _KEEP_TO_DIALECTS):
            return llvm.translate_module_to_llvmir(self._module.operation)

    # On a module that has been lowered

    def function_names(self) -> list[str]:
        return list(self._functions)

    def parameter_types(self, function: str) -> list[str]:
        return [str(each.type) for each in self._functions[function].body.blocks[0].arguments]

    def result_type(self, function: str) -> str:
        body = self._functions[function].body
        ends = (block.operations[len(block.operations) - 1] for block in body.blocks)
        return str(next(end for end in ends if isinstance(end, llvm.ReturnOp)).operands[0].type)

    def make_private(
        self, function: str, noalias: Collection[int], inlining: str | None = "no_inline"
    ) -> None:
        """Hide a function, and mark some of its parameters. With None, LLVM may inline it."""
        operation = self._functions[function]
        with self._context:
            unit, count = ir.UnitAttr.get(), len(operation.body.blocks[0].arguments)
            marks = [{"llvm.noalias": unit} if n in noalias else {} for n in range(count)]
            operation.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, marks)))
            operation.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
            operation.attributes["no_unwind"] = unit
            if inlining:
                operation.attributes[inlining] = unit

    def forbid_builtin(self, function: str, builtin: str) -> None:
        """Keep LLVM from turning a function's loops into calls of this."""
        listed = ir.Attribute.parse(f'["no-builtin-{builtin}"]', self._context)
        self._functions[function].attributes["passthrough"] = listed

    def rename_definition(self, function: str, name: str) -> None:
        """Its calls keep the old name, which `link` must define."""
        self._functions[name] = operation = self._functions.pop(function)
        operation.attributes["sym_name"] = ir.StringAttr.get(name, self._context)

    def link(self, text: str) -> None:
        """Add another module. Its declarations replace this one's, and give way to definitions."""
        with _blaming("a pass has changed a function that malt's runtime calls"):
            other = ir.Module.parse(text, self._context)
        for operation in list(other.body.operations):
            if (own := self._functions.get(operation.attributes["sym_name"].value)) is not None:
                if len(own.body.blocks):
                    continue
                own.erase()
            self._module.body.append(operation)
        self._functions.clear()
        with _blaming("a pass has changed a function that malt's runtime calls"):
            if self._is_users:
                self._module.operation.verify()

    def describe_for_debuggers(self, place: Location) -> None:
        """Name the functions after the user's, and give every operation one of the user's lines."""
        with self._context:
            start = ir.Location.file(place.filename, place.line, 1)
            for name, function in self._symbols().items():
                if not isinstance(function, llvm.LLVMFuncOp) or not len(function.body.blocks):
                    continue
                inner = [each for block in function.body.blocks for each in block.operations]
                own = [each.location for each in inner if _is_users_line(each.location)]
                line = function.operation.location = own[0] if own and name != KERNEL else start
                for each in inner:
                    line = each.location if _is_users_line(each.location) else line
                    each.operation.location = line
                if str(function.linkage) == "#llvm.linkage<internal>":
                    new = f"py::{place.function}" + ("" if name == KERNEL else f"::{name}")
                    ir.SymbolTable.replace_all_symbol_uses(name, new, self._module.operation)
                    ir.SymbolTable.set_symbol_name(function, new)

    def pass_context(self, callees: Mapping[str, str], callers: Collection[str]) -> None:
        """Call other functions in place of these, with the caller's first parameter in front."""
        strangers = []

        def redirect(call: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
            if call.callee is None or call.callee.value not in callees:
                return _NO_MATCH
            caller = call.parent
            if (name := caller.attributes["sym_name"].value) not in callers:
                strangers.append(name)
                return _NO_MATCH
            context = caller.regions[0].blocks[0].arguments[0]
            return _replace_with_call(call, callees[call.callee.value], [context], rewriter)

        if not self._functions.keys().isdisjoint(callees):
            self._rewrite({"llvm.call": redirect})
        if strangers:
            raise CompileError(
                f"the function `@{strangers[0]}` allocates or frees memory",
                "inline it, or allocate in its caller",
            )

    def replace_approximations(
        self, functions: Iterable[str], symbol_for: Callable[[str, str], str | None]
    ) -> None:
        """Call `symbol_for(function, type)`, if any, in place of each such intrinsic with `afn`."""

        def redirect(operation: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
            if operation.attributes["fastmathFlags"] != approximate:
                return _NO_MATCH
            symbol = symbol_for(operation.name.rpartition(".")[2], str(operation.result.type))
            if symbol is None:
                return _NO_MATCH
            return _replace_with_call(operation, symbol, [], rewriter)

        approximate = ir.Attribute.parse("#llvm.fastmath<afn>", self._context)
        self._rewrite({f"llvm.intr.{name}": redirect for name in functions})

    def _rewrite(
        self, patterns: Mapping[str, Callable[[ir.OpView, rewrite.PatternRewriter], bool]]
    ) -> None:
        with self._context:
            table = rewrite.RewritePatternSet()
            for name, pattern in patterns.items():
                table.add(name, pattern)
            rewrite.walk_and_apply_patterns(self._module.operation, table.freeze())

    def _run(self, passes: Iterable[str]) -> None:
        pipeline = f"builtin.module({','.join(passes)})"
        PassManager.parse(pipeline, self._context).run(self._module.operation)

    def _rehearse(self, passes: str) -> None:
        """Run a user's pipeline in another process first, since it may abort on valid IR."""
        if _ROBUST.issuperset(each.strip() for each in passes.split(",")) or not sys.executable:
            return
        outcome = subprocess.run(
            [sys.executable, "-c", _REHEARSAL, f"builtin.module({passes})", *map(str, sys.path)],
            input=self._module.operation.get_asm(print_generic_op_form=True).encode(),
            capture_output=True,
        )
        if outcome.returncode < 0:
            raise ValueError(
                f"MLIR crashes in it. {outcome.stderr.decode(errors='replace')[-500:]}"
            )

    def _symbols(self) -> dict[str, ir.OpView]:
        named = (op for op in self._module.body.operations if "sym_name" in op.attributes)
        return {op.attributes["sym_name"].value: op for op in named}

    def _operations(self) -> list[ir.Operation]:
        """Those inside the module, each before those in its regions."""
        found: list[ir.Operation] = []

        def visit(operation: ir.Operation) -> ir.WalkResult:
            found.append(operation)
            return ir.WalkResult.ADVANCE

        self._module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
        return found[1:]

    def _require_dialects(self, dialects: Collection[str]) -> None:
        for operation in self._operations():
            name = operation.name
            if name.partition(".")[0] not in dialects or name == "builtin.module":
                raise CompileError(
                    f"no pass has lowered `{name}`",
                    "add one that does to `passes`; malt itself lowers "
                    + ", ".join(sorted(_LOWERED_DIALECTS - {"builtin"})),
                )


_KEEP_TO_DIALECTS = "keep to the dialects that malt lowers"
_MATCH, _NO_MATCH = False, True
"""What a pattern gives."""


@contextlib.contextmanager
def _blaming(cause: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except (ir.MLIRError, ValueError) as error:
        raise CompileError(f"{cause}: {str(error).strip()[:1500]}", hint) from None


def _replace_with_call(
    operation: ir.OpView, symbol: str, first: list[ir.Value], rewriter: rewrite.PatternRewriter
) -> bool:
    result = operation.results[0].type if len(operation.results) else None
    with rewriter.ip, operation.location:
        call = llvm.CallOp(result, [*first, *operation.operands], [], [], callee=symbol)
    rewriter.replace_op(operation, call)
    return _MATCH


def _is_users_line(location: ir.Location) -> bool:
    return location.is_a_file() and location.filename != "-"


def _may_call(caller: ir.Operation, function: ir.OpView | None, product: ir.Operation) -> bool:
    """Whether the product still fits the function's types, in a function that has a context."""
    if caller.name != "func.func" or function is None or function.operation.name != "func.func":
        return False
    own, kinds = caller.opview.type, function.type.inputs
    has_context = own.inputs[:1] == kinds[:1] and own.results[:1] == function.type.results
    is_named = product.name.partition(".")[2] == function.name.value.partition("_")[2]
    given = [each.type for each in product.operands]
    return has_context and is_named and len(kinds) == 4 and all(map(_holds, kinds[1:], given))


def _holds(wanted: ir.MemRefType, given: ir.MemRefType) -> bool:
    """Whether one type of `memref` is the other, or says less."""
    if not isinstance(given.layout, ir.StridedLayoutAttr) and given.layout != _dense(given).layout:
        return False
    if given.element_type != wanted.element_type or given.memory_space is not None:
        return False
    if wanted == _dense(wanted) and given != _dense(given):
        return False
    (strides, offset), (own, start) = (
        wanted.get_strides_and_offset(),
        given.get_strides_and_offset(),
    )
    pairs = zip([*wanted.shape, *strides, offset], [*given.shape, *own, start])
    return all(a in (b, ir.ShapedType.get_dynamic_size()) for a, b in pairs)


def _dense(kind: ir.MemRefType) -> ir.MemRefType:
    with kind.context, ir.Location.unknown():
        return ir.MemRefType.get(kind.shape, kind.element_type)


def _is_marker(operation: ir.Operation) -> bool:
    return operation.name == "func.call" and operation.attributes["callee"].value == EXIT_MARKER


def _return_at_marker(block: ir.Block, results: Sequence[ir.Type]) -> None:
    """A marker is the last operation of its `scf.if`, and so comes just before a branch."""
    operations = block.operations
    count = len(operations)
    if count < 2:
        return
    marker, branch = operations[count - 2].operation, operations[count - 1].operation
    if _is_marker(marker):
        with marker.location, ir.InsertionPoint(branch):
            unused = [ub.PoisonOp(kind).result for kind in list(results)[1:]]
            func.ReturnOp([*marker.operands, *unused] if len(results) else [])
        branch.erase()
        marker.erase()
