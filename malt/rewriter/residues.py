"""Marks integer arithmetic that is reduced at once, and so may pass 64 bits on the way.

`(a * b + c) % m` becomes `ag.narrow("mod", ag.wide("add", ag.wide("mul", a, b), c), m)`. The
reduction may also be the next statement, as in `h *= prime` and then `h &= MASK`.
"""

from __future__ import annotations

from collections.abc import Collection

import gast

from malt.rewriter.nodes import N, Pass, assign, constant, load, mentioned, walk_scope

_GROWING = {
    gast.Add: "add",
    gast.BitOr: "or",
    gast.BitXor: "xor",
    gast.LShift: "lshift",
    gast.Mult: "mul",
    gast.Pow: "pow",
    gast.Sub: "sub",
}
_REDUCING = {gast.BitAnd: "and", gast.FloorDiv: "floordiv", gast.Mod: "mod", gast.RShift: "rshift"}
_Operation = gast.BinOp | gast.AugAssign


class Residues(Pass):
    _is_guarded = False
    """Whether a handler may read a variable after an error."""
    _declared: Collection[str] = ()
    """The variables that outlast an error in any case."""

    def generic_visit(self, node: N) -> N:
        outer = self._is_guarded
        self._is_guarded |= isinstance(node, gast.Try | gast.With)
        try:
            return self._with_pairs(node)
        finally:
            self._is_guarded = outer

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        outer, self._declared = (
            self._declared,
            {
                name
                for each in walk_scope(node.body)
                if isinstance(each, gast.Global | gast.Nonlocal)
                for name in each.names
            },
        )
        self.generic_visit(node)
        self._declared = outer
        return node

    def _with_pairs(self, node: N) -> N:
        for field in ("body", "orelse"):
            if isinstance(block := getattr(node, field, None), list):
                for position in range(1, len(block)):
                    block[position - 1 : position + 1] = self._pair(*block[position - 1 :][:2])
        return super().generic_visit(node)

    def visit_BinOp(self, node: gast.BinOp) -> gast.expr:
        sides = [node.left, node.right] if isinstance(node.op, gast.BitAnd) else [node.left]
        if type(node.op) not in _REDUCING or not any(_grows(each, node) for each in sides):
            return self.generic_visit(node)
        name = constant(_REDUCING[type(node.op)])
        operands = map(self._wide, (node.left, node.right))
        return self.generic_visit(self.operator("narrow", name, *operands))

    def _wide(self, node: gast.expr) -> gast.expr:
        if not isinstance(node, gast.BinOp) or type(node.op) not in _GROWING or not mentioned(node):
            return node
        operands = map(self._wide, (node.left, node.right))
        call = self.operator("wide", constant(_GROWING[type(node.op)]), *operands)
        return gast.copy_location(call, node)

    def _pair(self, first: gast.stmt, second: gast.stmt) -> list[gast.stmt]:
        if not isinstance(second, gast.AugAssign) or type(second.op) not in _REDUCING:
            return [first, second]
        name = getattr(second.target, "id", "")
        is_simple = not any(isinstance(n, gast.Call | gast.Subscript) for n in gast.walk(second))
        targets = getattr(first, "targets", None) or [getattr(first, "target", None)]
        may_raise = not isinstance(second.op, gast.BitAnd) and mentioned(second.value)
        if may_raise and (self._is_guarded or name in self._declared):
            return [first, second]
        if not is_simple or name in mentioned(second.value):
            return [first, second]
        if [getattr(each, "id", None) for each in targets] != [name]:
            return [first, second]
        if isinstance(first, gast.Assign) and _grows(first.value, second):
            value = self._wide(first.value)
        elif isinstance(first, gast.AugAssign) and _grows(first, second):
            in_place = constant("i" + _GROWING[type(first.op)])
            value = self.operator("wide", in_place, load(name), self._wide(first.value))
        else:
            return [first, second]
        in_place = constant("i" + _REDUCING[type(second.op)])
        reduced = self.operator("narrow", in_place, load(name), second.value)
        return [
            gast.copy_location(assign(name, value), first),
            gast.copy_location(assign(name, reduced), second),
        ]


def _grows(node: gast.AST, reduction: _Operation) -> bool:
    """Whether it holds a product or a shift; or, under a mask or a modulus, a sum."""
    if not isinstance(node, _Operation) or type(node.op) not in _GROWING or not mentioned(node):
        return False
    if isinstance(node.op, gast.Mult | gast.LShift | gast.Pow):
        return True
    if isinstance(node.op, gast.Add | gast.Sub) and isinstance(
        reduction.op, gast.BitAnd | gast.Mod
    ):
        return True
    operands = [node.left, node.right] if isinstance(node, gast.BinOp) else [node.value]
    return any(_grows(each, reduction) for each in operands)
