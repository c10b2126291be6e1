"""Turns `if`, `while` and `for` into local functions that are passed to operators.

Assumes that there are no jumps and that liveness has run. Each new function has a `private`
attribute, from which `scopes` works out its `nonlocal` statement.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import (
    Loop,
    Pass,
    assign,
    function,
    generated,
    load,
    parameters,
    thunk,
)


class ControlFlow(Pass):
    def visit_If(self, node: gast.If) -> list[gast.stmt]:
        stems = ("if_body", "else_body") if node.orelse else ("if_body",)
        names = [self.names.fresh(stem) for stem in stems]
        self.generic_visit(node)
        arms = [_region(*arm) for arm in zip(names, (node.body, node.orelse), node.private)]
        return [*arms, self._run(node.test, "if_stmt", node.test, *map(load, names))]

    def visit_While(self, node: gast.While) -> list[gast.stmt]:
        name = self.names.fresh("while_body")
        self.generic_visit(node)
        call = self._run(node.test, "while_stmt", thunk(node.test), load(name), **_until(node))
        return [_region(name, node.body, node.private[0]), call]

    def visit_For(self, node: gast.For) -> list[gast.stmt]:
        name = self.names.fresh("for_body")
        self.generic_visit(node)
        item = getattr(node.target, "id", "")
        if item not in node.private[0]:
            item = self.names.fresh("item")
            node.body.insert(0, gast.copy_location(assign(node.target, load(item)), node.target))
        call = self._run(node.iter, "for_stmt", node.iter, load(name), **_until(node))
        return [_region(name, node.body, node.private[0], item), call]

    def _run(
        self, position: gast.expr, name: str, *arguments: gast.expr, **keywords: gast.expr
    ) -> gast.stmt:
        call = gast.Expr(self.operator(name, *arguments, **keywords))
        return gast.copy_location(call, position) if hasattr(position, "lineno") else call


def _region(
    name: str, body: list[gast.stmt], private: set[str], *arguments: str
) -> gast.FunctionDef:
    definition = generated(function(name, parameters(*arguments), body))
    definition.private = private
    return definition


def _until(loop: Loop) -> dict[str, gast.expr]:
    return {"until": thunk(loop.until)} if loop.until else {}
