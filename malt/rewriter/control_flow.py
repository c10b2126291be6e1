"""Turns `if`, `while`, `for`, `try` and `with` into local functions that are passed to operators.

Assumes that there are no jumps and that liveness has run. Each new function has a `private`
attribute, from which `scopes` works out its `nonlocal` statement.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import (
    Loop,
    Pass,
    assign,
    constant,
    function,
    generated,
    load,
    parameters,
    thunk,
    walk_scope,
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
        item = self._parameter("item", node.target, node.body, node.private[0])
        call = self._run(node.iter, "for_stmt", node.iter, load(name), **_until(node))
        return [_region(name, node.body, node.private[0], item), call]

    def visit_With(self, node: gast.With) -> list[gast.stmt]:
        name = self.names.fresh("with_body")
        self.generic_visit(node)
        manager, target = node.items[0].context_expr, node.items[0].optional_vars
        value = self._parameter("entered", target, node.body, node.private[0])
        call = self._run(manager, "with_stmt", manager, load(name))
        return [_region(name, node.body, node.private[0], value), call]

    def visit_Try(self, node: gast.Try) -> list[gast.stmt]:
        raises = [any(isinstance(n, gast.Raise) for n in walk_scope(h.body)) for h in node.handlers]
        self.generic_visit(node)
        body = _region(self.names.fresh("try_body"), node.body, node.private[0])
        handlers = list(map(self._handler, node.handlers, raises))
        clauses = [
            gast.Tuple([thunk(each.type or self.member("ANY")), load(handler.name)], gast.Load())
            for each, handler in zip(node.handlers, handlers)
        ]
        others = {
            key: _region(self.names.fresh(stem), block, private)
            for key, stem, block, private in (
                ("orelse", "else_body", node.orelse, node.private[1]),
                ("final", "finally_body", node.finalbody, node.private[2]),
            )
            if block
        }
        keywords = {key: load(each.name) for key, each in others.items()} | _until(node)
        call = self.operator("try_stmt", load(body.name), *clauses, **keywords)
        return [body, *handlers, *others.values(), gast.Expr(call)]

    def _handler(self, node: gast.ExceptHandler, raises: bool) -> gast.FunctionDef:
        """It takes the exception only if it has a use for it."""
        name = self.names.fresh("except_body")
        if node.name is None and not raises:
            return _region(name, node.body, node.private)
        error = self._parameter("error", node.name, node.body, node.private)
        if node.name and error != node.name.id:
            unbind = gast.Delete([gast.Name(node.name.id, gast.Del(), None, None)])
            node.body += [assign(node.name.id, constant(None)), unbind]
        return _region(name, node.body, node.private, error)

    def _parameter(
        self, stem: str, target: gast.expr | None, body: list[gast.stmt], private: set[str]
    ) -> str:
        """The parameter through which a block gets a value, which it first assigns to a target."""
        if (name := getattr(target, "id", "")) in private:
            return name
        name = self.names.fresh(stem)
        if target is not None:
            body.insert(0, gast.copy_location(assign(target, load(name)), target))
        return name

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


def _until(node: Loop | gast.Try) -> dict[str, gast.expr]:
    return {"until": thunk(node.until)} if node.until else {}
