"""Raises an error of compiled code so that its traceback ends at the user's line."""

from __future__ import annotations

import ast
from typing import NoReturn

from malt.errors import Location


def raise_at(error: BaseException, location: Location | None) -> NoReturn:
    if location is None:
        raise error
    statement = ast.increment_lineno(ast.parse("raise error"), location.line - 1)
    for node in ast.walk(statement):
        if isinstance(node, ast.stmt | ast.expr):  # no columns, so that no carets are drawn
            node.col_offset = node.end_col_offset = -1
    code = compile(statement, location.filename, "exec").replace(co_name=location.function)
    exec(code, {"error": error})
    raise error
