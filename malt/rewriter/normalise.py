"""Removes the syntax that is shorthand for other syntax.

Afterwards there are no annotations, no `assert`, no `.__class__` and no `super()` without
arguments. Each `with` has one item, and what is raised or decorates goes through an operator.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Names, Pass, constant, is_generated, load, negate, parameter_names


class Normalise(Pass):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._first_parameter: list[str] = []

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        node.returns, node.type_params = None, []
        outer, self._first_parameter = self._first_parameter, parameter_names(node)[:1]
        self.generic_visit(node)
        self._first_parameter = outer
        node.decorator_list = [self.operator("decorator", each) for each in node.decorator_list]
        return node

    def visit_Name(self, node: gast.Name) -> gast.expr:
        node.annotation = None
        return node

    def visit_Attribute(self, node: gast.Attribute) -> gast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, gast.Load):
            return node
        if node.attr in ("__cause__", "__context__"):
            return self.operator("chained", node.value, constant(node.attr))
        return (
            gast.Call(self.member("type"), [node.value], []) if node.attr == "__class__" else node
        )

    def visit_AnnAssign(self, node: gast.AnnAssign) -> gast.stmt:
        if is_generated(node):  # a field of a class
            return self.generic_visit(node)
        if node.value is None:
            return gast.Pass()
        return self.generic_visit(gast.Assign([node.target], node.value, None))

    def visit_Assert(self, node: gast.Assert) -> gast.stmt:
        if not __debug__:
            return gast.Pass()
        self.generic_visit(node)
        error = gast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        return gast.If(negate(node.test), [gast.Raise(self.operator("raised", error), None)], [])

    def visit_Raise(self, node: gast.Raise) -> gast.stmt:
        self.generic_visit(node)
        return gast.Raise(self.operator("raised", *filter(None, (node.exc, node.cause))), None)

    def visit_Call(self, node: gast.Call) -> gast.expr:
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "super" and not node.args and self._first_parameter:
            node.args = [load("__class__"), load(self._first_parameter[0])]
        return node

    def visit_With(self, node: gast.With) -> gast.stmt:
        if len(node.items) > 1:
            inner = gast.With(node.items[1:], node.body, None)
            node.items, node.body = node.items[:1], [gast.copy_location(inner, node)]
        return self.generic_visit(node)

    def visit_TryStar(self, node: gast.TryStar) -> list[gast.stmt]:
        announcement = self.operator("statement", constant("except*"))
        return [gast.Expr(announcement), self.generic_visit(node)]
