"""Sends the math in array operations to malt's own kernels, which LLVM's vectoriser can widen."""

from __future__ import annotations

from malt.lowering.llvm import vector_math
from malt.lowering.mlir.bindings import Module
from malt.lowering.mlir.scalar_rules import MATH_OPERATIONS
from malt.lowering.mlir.writer import Writer, memory_effects
from malt.runtime.llvm import Target


def kernels_for(target: Target) -> frozenset[str]:
    """The C names of the functions that malt's kernels stand in for."""
    return vector_math.COMPLETE if target.is_bare else vector_math.KERNELS


def use_kernels(module: Module, writer: Writer, target: Target) -> list[str]:
    """Redirect the operations that may be approximated, and give the names of all kernels used."""
    available, called = kernels_for(target), set(module.function_names())

    def kernel_for(function: str, kind: str) -> str | None:
        name = {"f64": function, "f32": f"{function}f"}.get(kind)
        if name not in available:
            return None
        called.add(symbol := f"malt_{name}_1")
        return symbol

    module.replace_approximations(MATH_OPERATIONS.keys() & available, kernel_for)
    names = sorted({found[0] for found in map(vector_math.kernel_named, called) if found})
    vectors = [symbol for name in names for symbol in _declare(writer, name, target)]
    if vectors:
        _keep(writer, vectors)
    return names


def _declare(writer: Writer, name: str, target: Target) -> list[str]:
    """Declare a kernel at each width, and give the symbols of those on vectors."""
    element = "f32" if name.endswith("f") else "f64"
    arity = 2 if name.startswith(("pow", "atan2", "fmod")) else 1
    symbols = {width: f"malt_{name}_{width}" for width in vector_math.vector_widths(name, target)}
    variants = ",".join(
        f"_ZGV_LLVM_N{width}{'v' * arity}_{symbols[1]}({symbol})"
        for width, symbol in symbols.items()
        if width > 1
    )
    for width, symbol in symbols.items():
        kind = element if width == 1 else f"vector<{width}x{element}>"
        others = ['"speculatable"']
        if width == 1 and variants:
            others.append(f'["vector-function-abi-variant", "{variants}"]')
        writer.declarations[symbol] = (
            f"llvm.func @{symbol}({', '.join([kind] * arity)}) -> {kind} attributes "
            f"{{no_unwind, will_return, {memory_effects()}, passthrough = [{', '.join(others)}]}}"
        )
    return [symbol for width, symbol in symbols.items() if width > 1]


def _keep(writer: Writer, symbols: list[str]) -> None:
    """Nothing calls these until the vectoriser runs, and LLVM would have dropped them by then."""
    table = f"!llvm.array<{len(symbols)} x ptr>"
    header = (
        f'llvm.mlir.global appending @llvm.compiler.used() {{section = "llvm.metadata"}} : {table}'
    )
    with writer.function(header):
        entries = writer.value(f"llvm.mlir.poison : {table}")
        for position, symbol in enumerate(symbols):
            address = writer.value(f"llvm.mlir.addressof @{symbol} : !llvm.ptr")
            entries = writer.value(f"llvm.insertvalue {address}, {entries}[{position}] : {table}")
        writer.line(f"llvm.return {entries} : {table}")
