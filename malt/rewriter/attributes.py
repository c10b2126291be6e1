"""Turns each `x.name` into `ag.owner(x).name`, so that the tracer sees what the code reads.

One that is called at once becomes `ag.receiver(x).name`, and `**x` in a call `**ag.keywords(x)`.
A subscript that no other pass has sent through an operator gets `ag.subscripted(x)`.
It runs last, on a tree of its own: the source that users are shown is clearer without it.
"""

from __future__ import annotations

import ast


def gated(tree: ast.FunctionDef, operators: str) -> ast.FunctionDef:
    called: set[ast.expr] = set()
    for node in list(ast.walk(tree)):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "call"), [callee, *_]) if name == operators:
                called.add(callee)
            case ast.Attribute(value) if getattr(value, "id", None) != operators:
                node.value = _through(operators, "receiver" if node in called else "owner", value)
            case ast.Subscript(value) if not _is_operator(value, operators):
                node.value = _through(operators, "subscripted", value)
            case ast.keyword(None, value):
                node.value = _through(operators, "keywords", value)
    return tree


def _is_operator(value: ast.expr, operators: str) -> bool:
    match value:
        case ast.Attribute(ast.Name(name)) | ast.Call(ast.Attribute(ast.Name(name), "at")):
            return name == operators
    return False


def _through(operators: str, name: str, value: ast.expr) -> ast.expr:
    gate = ast.Attribute(ast.Name(operators, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(gate, [value], []), value)
