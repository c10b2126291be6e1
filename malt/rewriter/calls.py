"""Sends every call that the user wrote through `ag.call`."""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Pass, is_generated


class Calls(Pass):
    def visit_Call(self, node: gast.Call) -> gast.expr:
        self.generic_visit(node)
        if is_generated(node):
            return node
        if len(node.args) == 1 and isinstance(node.args[0], gast.Starred) and not node.keywords:
            node.func, node.args = self.member("call_starred"), [node.func, node.args[0].value]
        else:
            node.func, node.args = self.member("call"), [node.func, *node.args]
        return node
