"""Turns a generator function into one that passes each item to a callback.

The loop that uses the items then runs at each `yield`, just when Python would run it. The callback
gives true when no more items are wanted. Assumes that every `yield` is a statement of its own.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import (
    Pass,
    direct_call,
    function,
    load,
    parameter_names,
    parameters,
    store,
    walk_scope,
)

_YIELDS = (gast.Yield, gast.YieldFrom)


class Generators(Pass):
    _emit = ""

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        if not any(isinstance(each, _YIELDS) for each in walk_scope(node.body)):
            return self.generic_visit(node)
        outer, self._emit = self._emit, self.names.fresh("emit")
        name, arguments = self.names.fresh("produce"), parameter_names(node)
        produce = function(name, parameters(self._emit, *arguments), self.block(node.body))
        start = self.operator("generator", load(name), *map(load, arguments))
        node.body, self._emit = [produce, gast.Return(start)], outer
        return node

    def visit_Expr(self, node: gast.Expr) -> gast.stmt:
        if isinstance(node.value, gast.Yield):
            return self._passing(node.value.value or gast.Constant(None, None))
        if isinstance(node.value, gast.YieldFrom):
            item = self.names.fresh("item")
            return gast.For(store(item), node.value.value, [self._passing(load(item))], [], None)
        return node

    def _passing(self, item: gast.expr) -> gast.stmt:
        return gast.If(direct_call(load(self._emit), item), [gast.Return(None)], [])
