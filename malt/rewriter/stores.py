"""Rewrites `x[key] = value` on a local variable into `x = ag.set_item(x, key, value)`.

The operator writes in place and returns `x`, except that a JAX value cannot change and gives a
new one. Python's order of evaluation is kept, with temporaries where it could be observed.
"""

from __future__ import annotations

import copy

import gast

from malt.rewriter.nodes import Names, Pass, assign, generated, load, local_names, store

_IN_PLACE = {
    gast.Add: "iadd",
    gast.BitAnd: "iand",
    gast.BitOr: "ior",
    gast.BitXor: "ixor",
    gast.Div: "itruediv",
    gast.FloorDiv: "ifloordiv",
    gast.LShift: "ilshift",
    gast.MatMult: "imatmul",
    gast.Mod: "imod",
    gast.Mult: "imul",
    gast.Pow: "ipow",
    gast.RShift: "irshift",
    gast.Sub: "isub",
}


class Stores(Pass):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._locals: set[str] = set()

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        # A call in the statement may rebind a shared variable, and the store must not undo that.
        declarations = (each for each in gast.walk(node) if isinstance(each, gast.Nonlocal))
        shared = {name for each in declarations for name in each.names}
        outer, self._locals = self._locals, local_names(node) - shared
        self.generic_visit(node)
        self._locals = outer
        return node

    def visit_Assign(self, node: gast.Assign) -> list[gast.stmt]:
        if not any(map(self._rebinds, node.targets)):
            return [node]
        statements: list[gast.stmt] = []
        value, [target, *more] = node.value, node.targets
        if more or (isinstance(target, gast.Subscript) and not _commute(target.slice, value)):
            value = self._saved("value", value, statements)
        for target in node.targets:
            statements += self._store(target, copy.copy(value))
        return statements

    def visit_AugAssign(self, node: gast.AugAssign) -> list[gast.stmt]:
        if not self._rebinds(node.target):
            return [node]
        assert isinstance(node.target, gast.Subscript)
        statements: list[gast.stmt] = []
        name, key = _container(node.target), self._key(node.target.slice)
        if any(isinstance(part, gast.Call | gast.NamedExpr) for part in gast.walk(key)):
            key = index = self._saved("key", key, statements)
        else:
            index = node.target.slice
        old = gast.Subscript(load(name), copy.deepcopy(index), gast.Load())
        new = self.operator(_IN_PLACE[type(node.op)], old, node.value)
        return [*statements, assign(name, self.operator("set_item", load(name), key, new))]

    def _rebinds(self, target: gast.expr) -> bool:
        if isinstance(target, gast.Tuple | gast.List):
            return any(map(self._rebinds, target.elts))
        return isinstance(target, gast.Subscript) and _container(target) in self._locals

    def _saved(self, stem: str, value: gast.expr, statements: list[gast.stmt]) -> gast.expr:
        name = self.names.fresh(stem)
        statements.append(assign(name, value))
        return load(name)

    def _store(self, target: gast.expr, value: gast.expr) -> list[gast.stmt]:
        if not self._rebinds(target):
            return [assign(target, value)]
        if isinstance(target, gast.Subscript):
            name = _container(target)
            stored = self.operator("set_item", load(name), self._key(target.slice), value)
            return [assign(name, stored)]
        assert isinstance(target, gast.Tuple | gast.List)
        slots: list[gast.expr] = []
        later = []
        for element in target.elts:
            name = self.names.fresh("value")
            if isinstance(element, gast.Starred):
                slots.append(gast.Starred(store(name), gast.Store()))
                later += self._store(element.value, load(name))
            else:
                slots.append(store(name))
                later += self._store(element, load(name))
        return [assign(gast.Tuple(slots, gast.Store()), value), *later]

    def _key(self, index: gast.expr) -> gast.expr:
        if any(isinstance(part, gast.Slice) for part in getattr(index, "elts", [index])):
            return generated(gast.Subscript(self.member("key"), index, gast.Load()))
        return index


def _container(target: gast.Subscript) -> str:
    """The variable that is subscripted, if it is one."""
    return getattr(target.value, "id", "")


def _commute(key: gast.expr, value: gast.expr) -> bool:
    """Whether evaluating the key before the value gives what Python's order does."""

    def has(root: gast.expr, kinds: type | tuple[type, ...]) -> bool:
        return any(isinstance(node, kinds) for node in gast.walk(root))

    if has(key, (gast.Call, gast.NamedExpr)) or has(value, gast.NamedExpr):
        return isinstance(value, gast.Constant)
    if has(key, (gast.Subscript, gast.FloorDiv, gast.Mod)):  # if both raise, the value is first
        return isinstance(value, gast.Constant | gast.Name)
    return not has(value, gast.Call) or not has(key, (gast.Name, gast.Attribute))
