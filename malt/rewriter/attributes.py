"""Turns each `x.name` into `ag.owner(x).name`, so that the tracer sees what the code reads.

Likewise, `**x` in a call becomes `**ag.keywords(x)`.
It runs last, on a tree of its own: the source that users are shown is clearer without it.
"""

from __future__ import annotations

import ast


def gated(tree: ast.FunctionDef, operators: str) -> ast.FunctionDef:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != operators:
            node.value = _through(operators, "owner", node.value)
        elif isinstance(node, ast.keyword) and node.arg is None:
            node.value = _through(operators, "keywords", node.value)
    return tree


def _through(operators: str, name: str, value: ast.expr) -> ast.expr:
    gate = ast.Attribute(ast.Name(operators, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(gate, [value], []), value)
