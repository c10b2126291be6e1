"""The rewriter's output, for people to read."""

from __future__ import annotations

import os
import sys
import types
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from malt.rewriter.driver import Rewritten


def function_behind(entity: object) -> types.FunctionType | None:
    function = getattr(entity, "py_func", entity)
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


def with_heading(rewritten: Rewritten) -> str:
    code = rewritten.code
    return (
        f"# {code.co_qualname}, from {code.co_filename}:{rewritten.tree.lineno}\n{rewritten.source}"
    )


def display(text: str, language: str) -> None:
    """Print code, highlighted if it goes to a terminal."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from pygments import formatters, highlight, lexers

        text = highlight(text, lexers.get_lexer_by_name(language), formatters.TerminalFormatter())
    print(text, flush=True)
