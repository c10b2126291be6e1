"""Rewrites the expressions that Python does not let a value overload.

Those are `and`, `or`, `not`, conditional expressions, comparison chains, `is`, `in`, and the
comparisons that may be of tuples or lists. An operand that may be skipped becomes a lambda.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Pass, is_generated, joined, load, store, thunk

_OPERATORS = {gast.Is: "is_", gast.IsNot: "is_not", gast.In: "in_", gast.NotIn: "not_in"}
_RELATIONS = {
    gast.Eq: "eq",
    gast.NotEq: "ne",
    gast.Lt: "lt",
    gast.LtE: "le",
    gast.Gt: "gt",
    gast.GtE: "ge",
}
_DISPLAYS = (gast.Tuple, gast.List, gast.Dict)
_STORED = (gast.Name, gast.Subscript, gast.Attribute)


class Logic(Pass):
    def visit_BoolOp(self, node: gast.BoolOp) -> gast.expr:
        first, *rest = map(self.visit, node.values)
        name = "and_" if isinstance(node.op, gast.And) else "or_"
        return self.operator(name, first, *map(thunk, rest))

    def visit_UnaryOp(self, node: gast.UnaryOp) -> gast.expr:
        self.generic_visit(node)
        return self.operator("not_", node.operand) if isinstance(node.op, gast.Not) else node

    def visit_IfExp(self, node: gast.IfExp) -> gast.expr:
        self.generic_visit(node)
        return self.operator("if_exp", node.test, thunk(node.body), thunk(node.orelse))

    def visit_Compare(self, node: gast.Compare) -> gast.expr:
        if len(node.ops) > 1:
            return self.visit(self._unchained(node))
        self.generic_visit(node)
        kind, left, right = type(node.ops[0]), node.left, node.comparators[0]
        if kind in _OPERATORS:
            return self.operator(_OPERATORS[kind], left, right)
        if _may_be_sequences(kind in (gast.Eq, gast.NotEq), left, right):
            return self.operator(_RELATIONS[kind], left, right)
        return node

    def _unchained(self, node: gast.Compare) -> gast.expr:
        """`a < f(x) < b` is `a < (middle := f(x)) and middle < b`."""
        links: list[gast.expr] = []
        left = node.left
        for position, (operator, right) in enumerate(zip(node.ops, node.comparators), start=1):
            following = right
            if position < len(node.ops) and not isinstance(right, gast.Name | gast.Constant):
                name = self.names.fresh("middle")
                right, following = gast.NamedExpr(store(name), right), load(name)
            links.append(gast.Compare(left, [operator], [right]))
            left = following
        return joined(gast.And(), links)


def _may_be_sequences(is_equality: bool, *operands: gast.expr) -> bool:
    """Python compares sequences item by item with `bool`, which a run-time value does not have."""
    if any(isinstance(each, _DISPLAYS) for each in operands):
        return True
    kinds = (*_STORED, gast.Call) if is_equality else _STORED
    return all(isinstance(each, kinds) or is_generated(each) for each in operands)
