"""The rewriter's output, for people to read."""

from __future__ import annotations

import ast
import os
import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING

from malt.rewriter.outputs import unconverted

if TYPE_CHECKING:
    from malt.rewriter.driver import Rewritten

_WIDEST = 60
"""Marks are aligned up to this column."""


def function_behind(entity: object) -> types.FunctionType | None:
    function = unconverted(getattr(entity, "__func__", entity))
    function = getattr(function, "__func__", function)
    return function if isinstance(function, types.FunctionType) else None


def to_code(
    entity: object, recursive: bool = True, experimental_optional_features: object = None
) -> str:
    """The source of a function after rewriting. In it, `ag` holds malt's operators.

    The other parameters are diastatic-malt's, and do not change the source.
    """
    from malt.rewriter.driver import rewrite

    function = function_behind(entity)
    if function is None:
        raise TypeError(f"to_code takes a Python function, not a `{type(entity).__name__}`")
    return rewrite(function).source


def annotated(rewritten: Rewritten) -> str:
    """With a heading, and on each statement the user's line if that is not the one before."""
    import gast

    lines = rewritten.source.splitlines()
    origins = _statements(gast.gast_to_ast(rewritten.tree))
    printed = _statements(ast.parse(rewritten.source).body[0])
    column, last = min(max(map(len, lines)), _WIDEST), None
    for origin, statement in zip(origins, printed, strict=True):
        is_whole = statement.lineno == statement.end_lineno or hasattr(statement, "body")
        is_bookkeeping = origin.lineno == rewritten.tree.lineno  # the passes gave it no place
        if is_whole and not is_bookkeeping and not isinstance(statement, ast.Nonlocal | ast.Global):
            if origin.lineno != last:
                text = lines[statement.lineno - 1]
                lines[statement.lineno - 1] = f"{text:{column}}  # line {origin.lineno}"
            last = origin.lineno
    code = rewritten.code
    heading = f"# {code.co_qualname}, from {code.co_filename}:{rewritten.tree.lineno}"
    return "\n".join([heading, *lines, ""])


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    if isinstance(node, ast.stmt):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _statements(child)


def display(text: str, language: str) -> None:
    """Print code, highlighted if it goes to a terminal."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from pygments import formatters, highlight, lexers

        text = highlight(text, lexers.get_lexer_by_name(language), formatters.TerminalFormatter())
    print(text, flush=True)
