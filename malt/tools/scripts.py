"""Runs a user's script as `python` does, perhaps with a decorator on some of its functions."""

from __future__ import annotations

import ast
import builtins
import os
import sys
import types
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader

from malt.errors import CompileError

_DECORATOR = "__malt_decorator__"


class UsageError(Exception):
    pass


def _definitions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    """The functions and the methods of a script, but not those inside functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield prefix + child.name, child
        elif isinstance(child, ast.stmt | ast.excepthandler) and not isinstance(
            child, ast.AsyncFunctionDef
        ):
            yield from _definitions(
                child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix
            )


def _decorated(source: bytes, path: str, names: list[str] | None) -> ast.Module:
    """The decorator comes last and takes no line, so each function's own code stays the same."""
    tree = ast.parse(source, path)
    found = list(_definitions(tree))
    if missing := set(names or ()) - {name for name, _ in found}:
        known = ", ".join(name for name, _ in found) or "none"
        raise UsageError(f"the script has no function `{min(missing)}`; it has {known}")
    for name, definition in found:
        if names is None or name in names:
            definition.decorator_list.append(
                ast.copy_location(ast.Name(_DECORATOR, ast.Load()), definition)
            )
    return tree


def execute(
    path: str,
    name: str,
    args: list[str],
    decorator: Callable[[types.FunctionType], object] | None = None,
    names: list[str] | None = None,
) -> types.ModuleType:
    """Run a script as a module. `decorator` goes on the functions named, or else on all."""
    absolute = os.path.abspath(path)
    loader = SourceFileLoader(name, absolute)
    try:
        source = loader.get_data(absolute)
    except OSError as error:
        raise UsageError(f"cannot open {path}: {error.strerror}") from None
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(
        __file__=absolute, __loader__=loader, __builtins__=builtins, __cached__=None
    )
    if decorator:
        vars(module)[_DECORATOR] = decorator
    sys.argv = [path, *args]
    if not sys.flags.safe_path:
        del sys.path[:1]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        code: ast.Module | bytes = _decorated(source, absolute, names) if decorator else source
        exec(compile(code, absolute, "exec", dont_inherit=True), vars(module))
    except (CompileError, UsageError):
        raise
    except Exception as error:  # reported as Python would, without this module's frames
        if isinstance(error, SyntaxError) and error.filename == absolute:
            error.__traceback__ = None
        elif error.__traceback__ is not None:
            error.__traceback__ = error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        raise SystemExit(1) from None
    return module
