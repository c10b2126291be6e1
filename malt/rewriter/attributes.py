"""Turns each `x.name` into `ag.owner(x).name`, so that the tracer sees what the code reads.

It runs last, on a copy of the tree: the source that users are shown is clearer without it.
"""

from __future__ import annotations

import ast
import copy


def gated(tree: ast.FunctionDef, operators: str) -> ast.FunctionDef:
    tree = copy.deepcopy(tree)
    for node in [each for each in ast.walk(tree) if isinstance(each, ast.Attribute)]:
        if getattr(node.value, "id", None) != operators:
            gate = ast.Attribute(ast.Name(operators, ast.Load()), "owner", ast.Load())
            node.value = ast.copy_location(ast.Call(gate, [node.value], []), node.value)
    return tree
