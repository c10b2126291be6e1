"""Sends every call that the user wrote through `ag.call`."""

from __future__ import annotations

from malt.rewriter.nodes import Node, Pass, is_generated


class Calls(Pass):
    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        if not is_generated(node):
            node.func, node.args = self.member("call"), [node.func, *node.args]
        return node
