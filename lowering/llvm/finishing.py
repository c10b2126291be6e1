"""Finishes the LLVM IR that MLIR gives, with what its dialects cannot say."""

from __future__ import annotations

import re
from collections.abc import Sequence

from malt.ir.jax_api import Var
from malt.ir.types import is_handle
from malt.lowering.llvm import vector_math
from malt.passes.parallel import WORTHWHILE
from malt.runtime.llvm import Target
from malt.runtime.native.layout import ENTRY, descriptor_words, scalar_words

KERNEL = "kernel"

_ESCAPES = {ord(each): f"\\{ord(each):02X}" for each in " @%<"}
_DEFINITION = re.compile(rf"^define i32 @{KERNEL}\((.*?)\)", re.MULTILINE)
_PART = re.compile(r"^define (void|i32) @(part\w+)\((.*?)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(\{[^}]*\}|\w+) (%\d+)")
_INLINE_MATH = re.compile(r"call afn (double|float) @llvm\.(\w+)\.f(?:32|64)\(")
_INLINE_CALL = re.compile(r"call (double|float) @inline_(\w+?)f?\(")
_LIBM = re.compile(r"^declare (?:double|float) @[a-z]\w*\(.*\)$", re.MULTILINE)


def sealed(text: str) -> str:
    """The same IR, with its strings escaped so that no search for code can match inside one."""
    return re.sub(r'"[^"\n]*"', lambda string: string[0].translate(_ESCAPES), text)


def finish(text: str, parameters: Sequence[Var], disjoint: bool, target: Target) -> str:
    # `memref` addresses are marked as never wrapping, which a negative stride does.
    text = sealed(text).replace(" nuw nsw ", " nsw ").replace(" inbounds nuw ", " inbounds ")
    text = _with_cheap_polls(_with_runtime_allocator(text))
    text = _LIBM.sub(r"\g<0> nounwind willreturn memory(none)", text)  # nothing reads errno
    return _with_entry(_with_threads(_with_vector_math(text, target)), parameters, disjoint)


def _with_runtime_allocator(text: str) -> str:
    """Send `memref.alloc` and `memref.dealloc` to the runtime. Its context is parameter 0."""
    text = re.sub(
        r"^declare .*@(malloc|free|malt_release|malt_grow)\(.*$", "", text, flags=re.MULTILINE
    )
    text = text.replace("call ptr @malloc(", "call ptr @malt_allocate(ptr %0, ")
    text = text.replace("call void @free(", "call void @malt_release(ptr %0, ")
    return text + (
        "\ndeclare noalias align 64 ptr @malt_allocate(ptr, i64) nounwind willreturn"
        " memory(argmem: readwrite, inaccessiblemem: readwrite)"
        "\ndeclare noalias align 64 ptr @malt_grow(ptr, ptr, i64, i64) nounwind willreturn"
        "\ndeclare void @malt_release(ptr, ptr) nounwind willreturn\n"
    )


def _with_cheap_polls(text: str) -> str:
    """A poll is rare. It must cost its loop no register, and keep no element out of one.

    `preserve_allcc` would save vectors too, but LLVM clears their upper halves as it returns.
    """
    if "call i32 @malt_poll(" not in text:
        return text
    return text.replace("call i32 @malt_poll(", "call preserve_mostcc i32 @poll.saving(") + (
        "\ndefine internal preserve_mostcc i32 @poll.saving(ptr %watch)"
        " cold noinline nounwind willreturn memory(inaccessiblemem: readwrite) {"
        "\n  %raised = call i32 @malt_poll(ptr %watch)\n  ret i32 %raised\n}\n"
    )


def has_fma(target: Target) -> bool:
    return target.has("fma") or target.triple.startswith(("aarch64", "arm64", "riscv64"))


def vector_widths(name: str, target: Target) -> list[int]:
    """The widths at which a kernel exists: scalar, and each size of vector register."""
    if target.is_bare:
        return [1]
    bits = [128, *([256] if target.has("avx") else []), *([512] if target.has("avx512f") else [])]
    return [1, *(size // (32 if name.endswith("f") else 64) for size in bits)]


def _with_vector_math(text: str, target: Target) -> str:
    """Send the math in array operations to kernels that LLVM's vectoriser can widen."""
    kernels: dict[str, str] = {}

    def redirect(call: re.Match[str]) -> str:
        kind, name = call[1], call[2] + "f" * (call[1] == "float")
        if name not in (vector_math.COMPLETE if target.is_bare else vector_math.KERNELS):
            return call[0].replace(" afn ", " ")
        kernels[name] = kind
        return f"call {kind} @malt_{name}_1("

    text = _INLINE_CALL.sub(redirect, _INLINE_MATH.sub(redirect, text))
    lines, kept = [text], []
    for name, kind in kernels.items():
        arity = 2 if name.startswith(("pow", "atan2", "fmod")) else 1
        widths = vector_widths(name, target)
        variants = ",".join(
            f"_ZGV_LLVM_N{w}{'v' * arity}_malt_{name}_1(malt_{name}_{w})" for w in widths[1:]
        )
        for width in widths:
            value = kind if width == 1 else f"<{width} x {kind}>"
            extra = f' "vector-function-abi-variant"="{variants}"' * (width == 1 and bool(variants))
            signature = f"{value} @malt_{name}_{width}({', '.join([value] * arity)})"
            lines.append(
                f"declare {signature} nounwind willreturn speculatable memory(none){extra}"
            )
        kept += [f"ptr @malt_{name}_{width}" for width in widths[1:]]
    if kept:
        table = f"[{len(kept)} x ptr] [{', '.join(kept)}]"
        lines.append(f'@llvm.compiler.used = appending global {table}, section "llvm.metadata"')
    return "\n".join(lines) + "\n"


def _with_threads(text: str) -> str:
    """Send each call of a part through a function that hands it to threads if its work is large."""
    launchers = []

    def define(match: re.Match[str]) -> str:
        result, name, declared = match[1], match[2], _PARAMETER.findall(match[3])
        pointers = [value for kind, value in declared[1:] if kind == "ptr"]
        data = pointers[1::2] if name.endswith("disjoint") else []
        signature = ", ".join(
            f"{kind} {'noalias ' * (value in data)}{value}" for kind, value in declared
        )
        if "_serial" not in name:
            launchers.append(_launcher(result, name, [kind for kind, _ in declared]))
            name += ".range"
        return f"define internal {result} @{name}({signature}) noinline nounwind"

    text = _PART.sub(define, text)
    launchers.append("declare void @malt_run_in_parts(ptr, ptr, ptr, i64) nounwind")
    launchers.append("declare i32 @malt_run_separately(ptr, ptr, ptr, i64) nounwind")
    return "\n".join([text, *launchers, ""])


def _launcher(result: str, name: str, kinds: list[str]) -> str:
    """The parameters are the context, the work, the start, the stop, and what the part captures.

    A part with a result is separate, and each of its chunks gets a context.
    """
    typed = [f"{kind} %a{n}" for n, kind in enumerate(kinds)]
    is_separate, frame = result != "void", f"{{{', '.join(kinds)}}}"
    captured = [(n, kind) for n, kind in enumerate(kinds) if n >= 4 or not (n or is_separate)]
    fields = [f"  %p{n} = getelementptr {frame}, ptr %frame, i32 0, i32 {n}" for n, _ in captured]
    runner = "malt_run_separately" if is_separate else "malt_run_in_parts"

    def returned(value: str, call: str) -> str:
        return (
            f"  {value} = call i32 {call}\n  ret i32 {value}"
            if is_separate
            else f"  call void {call}\n  ret void"
        )

    chunk = ["ptr %frame", "i64 %a2", "i64 %a3", *typed[:is_separate]]
    return "\n".join(
        [
            f"define internal {result} @{name}({', '.join(typed)}) alwaysinline nounwind {{",
            f"  %frame = alloca {frame}",
            f"  %large = fcmp oge double %a1, {float(WORTHWHILE)}",
            "  br i1 %large, label %threads, label %alone",
            "alone:",
            returned("%own", f"@{name}.range({', '.join(typed)})"),
            "threads:",
            *fields,
            *(f"  store {typed[n]}, ptr %p{n}" for n, _ in captured),
            returned("%all", f"@{runner}(ptr %a0, ptr @{name}.chunk, ptr %frame, i64 %a3)"),
            "}",
            f"define internal {result} @{name}.chunk({', '.join(chunk)}) nounwind {{",
            *fields,
            *(f"  %a{n} = load {kind}, ptr %p{n}" for n, kind in captured),
            returned("%own", f"@{name}.range({', '.join([typed[0], 'double 0.0', *typed[2:]])})"),
            "}",
        ]
    )


def _with_entry(text: str, parameters: Sequence[Var], disjoint: bool) -> str:
    """Add the C entry point, which reads the kernel's arguments from an array of words."""
    (definition,) = _DEFINITION.findall(text)
    context, *declared = _PARAMETER.findall(definition)
    body, arguments, signature, slot = [], ["ptr %context"], [f"ptr noalias {context[1]}"], 0
    for var in parameters:
        count = descriptor_words(len(var.aval.shape)) if is_handle(var) else 1
        for field in range(count):
            kind, name = declared.pop(0)
            body.append(f"  %p{slot} = getelementptr i64, ptr %words, i64 {slot}")
            if kind == "i1":
                body += [
                    f"  %b{slot} = load i8, ptr %p{slot}",
                    f"  %v{slot} = trunc i8 %b{slot} to i1",
                ]
            else:
                body.append(f"  %v{slot} = load {kind}, ptr %p{slot}")
            arguments.append(f"{kind} %v{slot}")
            is_data = is_handle(var) and field == 1
            signature.append(f"{kind} noalias {name}" if is_data and disjoint else f"{kind} {name}")
            slot += 1 if is_handle(var) else scalar_words(var.aval.dtype)
    header = f"define internal i32 @{KERNEL}({', '.join(signature)}) noinline nounwind"
    return "\n".join(
        [
            _DEFINITION.sub(header, text),
            f"define i32 @{ENTRY}(ptr %context, ptr %words) nounwind {{",
            *body,
            f"  %status = call i32 @{KERNEL}({', '.join(arguments)})",
            "  ret i32 %status",
            "}\n",
        ]
    )
