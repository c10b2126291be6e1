"""Lets lists grow, and sequences be indexed, by run-time values.

A list display that may be kept becomes `ag.list_of([...])`, and `x[i]` becomes `ag.at(x)[i]`
unless the index is a constant, a slice or a tuple, which Python's own containers need no help for.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Node, Pass, is_generated


class Containers(Pass):
    def visit_List(self, node: Node) -> Node:
        self.generic_visit(node)
        return self.operator("list_of", node) if isinstance(node.ctx, gast.Load) else node

    def visit_Subscript(self, node: Node) -> Node:
        self.generic_visit(node)
        index = node.slice.operand if isinstance(node.slice, gast.UnaryOp) else node.slice
        plain = isinstance(index, gast.Constant | gast.Slice | gast.Tuple)
        if isinstance(node.ctx, gast.Load) and not plain and not is_generated(node):
            node.value = self.operator("at", node.value)
        return node
