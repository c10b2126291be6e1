"""Prepares each `class` statement, whose body Python runs as it is. Runs first.

A class body does not ask the tracer's globals for a missing name, so it reads the names around it
through lambdas. Its annotations become strings, which still declare fields.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Names, Pass, assigned, constant, direct_call, generated, thunk


class Classes(Pass):
    def visit_ClassDef(self, node: gast.ClassDef) -> gast.stmt:
        self.generic_visit(node)
        node.body = _Body(self.names, assigned(node.body)).block(node.body)
        decorators = [self.operator("decorator", each) for each in node.decorator_list]
        node.decorator_list = [self.member("defined"), *decorators]
        return node


class _Body(Pass):
    def __init__(self, names: Names, own: set[str]) -> None:
        super().__init__(names)
        self._own = own

    def visit_Name(self, node: gast.Name) -> gast.expr:
        is_outer = isinstance(node.ctx, gast.Load) and node.id not in self._own
        return direct_call(thunk(node)) if is_outer else node

    def visit_AnnAssign(self, node: gast.AnnAssign) -> gast.stmt:
        node.annotation = constant(gast.unparse(node.annotation))
        return generated(self.generic_visit(node))

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        node.args = self.visit(node.args)
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        return node

    def visit_Lambda(self, node: gast.Lambda) -> gast.expr:
        node.args = self.visit(node.args)
        return node
