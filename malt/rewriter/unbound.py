"""Guards each read of a local variable that may have no value with `ag.bound`.

Runs when there are no jumps. Without the guard, a variable that moved into a nested function
would raise the wrong exception, and one that is bound on some paths only could not be checked.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import (
    COMPREHENSIONS,
    Names,
    Node,
    Pass,
    assign,
    assigned,
    bound_by,
    load,
    local_names,
    parameter_names,
    thunk,
    walk_scope,
)


class Unbound(Pass):
    """Visits code in the order in which it runs, tracking the names that may be unbound."""

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._unsure: set[str] = set()

    def visit(self, node: Node) -> Node:
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node)
        return super().visit(node)

    def visit_FunctionDef(self, node: Node) -> Node:
        outer = self._unsure
        self._unsure = local_names(node) - set(parameter_names(node))
        node.body = self.block(node.body)
        self._unsure = outer - {node.name}
        return node

    def visit_Lambda(self, node: Node) -> Node:
        return node

    def visit_Name(self, node: Node) -> Node:
        if isinstance(node.ctx, gast.Store):
            self._unsure.discard(node.id)
        elif isinstance(node.ctx, gast.Del):
            self._unsure.add(node.id)
        elif node.id in self._unsure:
            return self.operator("bound", thunk(node))
        return node

    def visit_alias(self, node: Node) -> Node:
        self._unsure -= set(bound_by(node))
        return node

    def visit_Assign(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_NamedExpr(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        self.visit(node.target)
        return node

    def visit_AugAssign(self, node: Node) -> list[Node]:
        name = getattr(node.target, "id", "")
        check = [assign(name, self.visit(load(name)))] if name in self._unsure else []
        return [*check, self.generic_visit(node)]

    def visit_BoolOp(self, node: Node) -> Node:
        first = self.visit(node.values[0])
        certain = set(self._unsure)
        node.values = [first, *map(self.visit, node.values[1:])]
        self._unsure = certain
        return node

    def visit_Compare(self, node: Node) -> Node:
        node.left, first = self.visit(node.left), self.visit(node.comparators[0])
        certain = set(self._unsure)
        node.comparators = [first, *map(self.visit, node.comparators[1:])]
        self._unsure = certain
        return node

    def visit_If(self, node: Node) -> Node:
        visit = self.block if isinstance(node, gast.If) else self.visit
        node.test = self.visit(node.test)
        before = set(self._unsure)
        node.body = visit(node.body)
        after_body, self._unsure = self._unsure, before
        node.orelse = visit(node.orelse)
        self._unsure |= after_body
        return node

    visit_IfExp = visit_If

    def visit_Raise(self, node: Node) -> Node:
        self.generic_visit(node)
        self._unsure = set()
        return node

    def visit_For(self, node: Node) -> Node:
        node.iter = self.visit(node.iter)
        return self._optional(node, "target", "body")

    def visit_While(self, node: Node) -> Node:
        self._unsure |= _deleted(node)
        node.test = self.visit(node.test)
        return self._optional(node, "body")

    def visit_With(self, node: Node) -> Node:
        node.items = [self.visit(item) for item in node.items]
        return self._optional(node, "body")

    def visit_Try(self, node: Node) -> Node:
        self._optional(node, "body", "orelse")
        for handler in node.handlers:
            self._optional(handler, *(["name"] if handler.name else []), "body")
        node.finalbody = self.block(node.finalbody)
        return node

    visit_TryStar = visit_Try

    def _optional(self, node: Node, *fields: str) -> Node:
        """Visit parts that may run once, again, in part or not at all."""
        self._unsure |= _deleted(node)
        before = set(self._unsure)
        for name in fields:
            part = getattr(node, name)
            setattr(node, name, self.block(part) if isinstance(part, list) else self.visit(part))
        self._unsure = before
        return node

    def _comprehension(self, node: Node) -> Node:
        first = node.generators[0]
        first.iter, iterable = gast.Constant(None, None), self.visit(first.iter)
        before = set(self._unsure)
        self._unsure -= assigned(generator.target for generator in node.generators)
        for generator in node.generators:
            self.visit(generator)
        for name in ("elt", "key", "value"):
            if hasattr(node, name):
                setattr(node, name, self.visit(getattr(node, name)))
        first.iter, self._unsure = iterable, before
        return node


def _deleted(root: Node) -> set[str]:
    return {
        node.id
        for node in walk_scope([root])
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del)
    }
