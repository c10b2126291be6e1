"""The `malt` command."""

from __future__ import annotations

import argparse
import ast
import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import malt
from malt.api.compiled import CompiledFunction
from malt.rewriter import display
from malt.runtime import cache
from malt.runtime.installed import mixed_installation
from malt.tools.scripts import UsageError, execute

if TYPE_CHECKING:
    from malt.api.lowered import Lowered

_SHOW_FLAG = "--show-transformed"
_STAGES = {
    "source": ("source", "python"),
    "jaxpr": ("jaxpr", "text"),
    "passes": ("passes", "text"),
    "mlir": ("mlir", "text"),
    "mlir-portable": ("mlir_portable", "text"),
    "mlir-opt": ("mlir_opt", "text"),
    "llvm": ("llvm_ir", "llvm"),
    "asm": ("asm", "gas"),
    "report": ("report", "text"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="malt", description="Compile ordinary Python and NumPy.")
    parser.add_argument("--version", action="version", version=f"malt {malt.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run a script, as `python` does")
    run.add_argument(
        _SHOW_FLAG, action="store_true", help="print each compiled function's rewritten source"
    )
    run.add_argument(
        "--compile", action="append", metavar="NAME", help="compile this function, or Class.method"
    )
    run.set_defaults(command=_run)

    check = commands.add_parser("check", help="run a script, and tell which functions to compile")
    check.add_argument("--json", action="store_true", help="print the table as JSON")
    check.set_defaults(command=_check)

    for each in (run, check):
        each.add_argument("script")
        each.add_argument("args", nargs=argparse.REMAINDER, help="the script's own arguments")

    show = commands.add_parser("show", help="print one stage of compiling a function")
    show.add_argument("function", metavar="script.py:FUNC")
    show.add_argument("--stage", choices=list(_STAGES), default="source")
    show.set_defaults(command=_show)

    build = commands.add_parser("build", help="compile a function to a file that needs no Python")
    build.add_argument("function", metavar="script.py:FUNC")
    build.add_argument("-o", "--output", required=True, metavar="OUT")
    build.add_argument(
        "--emit", choices=["exe", "shared", "static", "object", "llvm", "verilog"], default="exe"
    )
    build.add_argument(
        "--target",
        metavar="TRIPLE",
        help="such as aarch64-linux-musl, wasm32-wasi, thumbv7em-none-eabihf or "
        "riscv32imc-none-elf; by default this machine",
    )
    build.add_argument("--cpu", metavar="NAME", help="`native`, or one of LLVM's names")
    build.add_argument("--name", help="the prefix of a library's symbols; by default from OUT")
    build.add_argument(
        "--workspace", action="store_true", help="take the working memory from the caller"
    )
    build.add_argument(
        "--unroll", type=int, metavar="N", help="for Verilog, the most copies of a loop's body"
    )
    build.add_argument("--stages", type=int, metavar="N", help="for Verilog, the pipeline's length")
    build.set_defaults(command=_build)

    for each in (show, build):
        each.add_argument(
            "--arg",
            action="append",
            default=[],
            metavar="SIG",
            help="for each argument, a signature such as 'f64[n,3]' or i64, or a Python literal",
        )

    stored = commands.add_parser("cache", help="inspect or empty the cache of machine code")
    stored.add_argument("action", choices=["info", "clear"])
    stored.set_defaults(command=_cache)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if (mixed := mixed_installation()) is not None:
        print(f"malt: {mixed}", file=sys.stderr)
    options = _parser().parse_args(argv)
    try:
        return options.command(options) or 0
    except (UsageError, malt.BuildError) as error:
        print(f"malt: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except malt.CompileError as error:
        print(f"malt.CompileError: {error}", file=sys.stderr)
        return 1


def _run(options: argparse.Namespace) -> None:
    args = options.args
    own = args.index("--") if "--" in args else len(args)
    if options.show_transformed or _SHOW_FLAG in args[:own]:
        os.environ["MALT_SHOW_TRANSFORMED"] = "1"
    args = [each for each in args[:own] if each != _SHOW_FLAG] + args[own:]
    execute(
        options.script, "__main__", args, malt.compile if options.compile else None, options.compile
    )


def _check(options: argparse.Namespace) -> int:
    from malt.tools.checking.recording import Recorder

    recorder, has_failed = Recorder(), False
    as_json, args = (
        options.json or "--json" in options.args,
        [a for a in options.args if a != "--json"],
    )
    os.environ.setdefault("MPLBACKEND", "agg")  # so that no window waits to be closed
    print(f"running {options.script}", file=sys.stderr, flush=True)
    with contextlib.redirect_stdout(sys.stderr):
        try:
            execute(options.script, "__main__", args, recorder.decorate)
        except SystemExit as stop:
            has_failed = bool(stop.code)
    recorder.is_on = False
    from malt.tools.checking import report

    status = report.check(list(recorder.records.values()), options.script, as_json)
    if has_failed:
        print("malt: the script failed, so this covers only what it had called", file=sys.stderr)
    return status or int(has_failed)


def _function(options: argparse.Namespace) -> Callable[..., object]:
    path, _, name = options.function.rpartition(":")
    if not path or not name:
        raise UsageError(f"expected script.py:FUNC, got {options.function}")
    function: object = execute(path, "__malt_script__", [])
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise UsageError(f"{path} has no function `{name}`")
    return function


def _lowered(function: Callable[..., object], options: argparse.Namespace) -> Lowered:
    compiled = function if isinstance(function, CompiledFunction) else malt.compile(function)
    try:
        return compiled.lower(*map(_argument, options.arg))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{error}\nhint: give one --arg for each argument, such as --arg 'f64[n]'"
        ) from None


def _show(options: argparse.Namespace) -> None:
    function, (attribute, language) = _function(options), _STAGES[options.stage]
    if options.stage == "source" and not options.arg:
        return display.display(malt.to_code(function), language)
    display.display(getattr(_lowered(function, options), attribute), language)


def _build(options: argparse.Namespace) -> None:
    output = os.path.abspath(options.output)  # the script may change the directory
    lowered = _lowered(_function(options), options)
    path = options.output if output == os.path.abspath(options.output) else output
    try:
        settings = options.emit, options.target, options.cpu, options.name, options.workspace
        print(lowered.build(path, *settings, unroll=options.unroll, stages=options.stages))
    except ValueError as error:
        raise UsageError(str(error)) from None


def _argument(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        from malt.ir.dtypes import SIGNATURE

        if not SIGNATURE.fullmatch(text):
            raise ValueError(f"`{text}` is neither a signature nor a Python literal") from None
        return text


def _cache(options: argparse.Namespace) -> None:
    count, size = cache.usage()
    if options.action == "clear":
        cache.trim(0)
    verb = "removed" if options.action == "clear" else "holds"
    amount = f"{count} entries, {size / 2**20:.1f} MiB (limit {cache.LIMIT >> 20} MiB)"
    print(f"{cache.directory()}: {verb} {amount}")
    if options.action == "info":
        from malt.driver import shelf

        if found := shelf.summaries():
            print(f"{'last use':16}  {'KiB':>6}  versions  function")
        for each in found:
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.last_use))
            print(f"{used}  {each.size / 1024:6.0f}  {each.versions:8}  {each.name}")
