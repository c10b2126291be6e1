"""Removes the syntax that is shorthand for other syntax.

Afterwards there are no annotations, no `assert`, no `.__class__` and no `super()` without
arguments, and each `with` item and `try` statement announces itself to an operator.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Names, Pass, constant, load, negate, parameter_names


class Normalise(Pass):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._first_parameter: list[str] = []

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        node.returns, node.type_params = None, []
        outer, self._first_parameter = self._first_parameter, parameter_names(node)[:1]
        self.generic_visit(node)
        self._first_parameter = outer
        return node

    def visit_Name(self, node: gast.Name) -> gast.expr:
        node.annotation = None
        return node

    def visit_Attribute(self, node: gast.Attribute) -> gast.expr:
        self.generic_visit(node)
        is_class = node.attr == "__class__" and isinstance(node.ctx, gast.Load)
        return gast.Call(self.member("type"), [node.value], []) if is_class else node

    def visit_AnnAssign(self, node: gast.AnnAssign) -> gast.stmt:
        if node.value is None:
            return gast.Pass()
        return self.generic_visit(gast.Assign([node.target], node.value, None))

    def visit_Assert(self, node: gast.Assert) -> gast.stmt:
        if not __debug__:
            return gast.Pass()
        self.generic_visit(node)
        error = gast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        return gast.If(negate(node.test), [gast.Raise(error, None)], [])

    def visit_Call(self, node: gast.Call) -> gast.expr:
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "super" and not node.args and self._first_parameter:
            node.args = [load("__class__"), load(self._first_parameter[0])]
        return node

    def visit_withitem(self, node: gast.withitem) -> gast.withitem:
        self.generic_visit(node)
        node.context_expr = self.operator("context", node.context_expr)
        return node

    def visit_Try(self, node: gast.Try | gast.TryStar) -> list[gast.stmt]:
        return [gast.Expr(self.operator("statement", constant("try"))), self.generic_visit(node)]

    visit_TryStar = visit_Try
