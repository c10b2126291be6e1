"""Guards each read of a local variable that may have no value with `ag.bound`.

Runs when there are no jumps. Without the guard, a variable that moved into a nested function
would raise the wrong exception, and one that is bound on some paths only could not be checked.
A closure reads such a variable of the function around it with `ag.captured`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gast

from malt.rewriter.nodes import (
    Comprehension,
    N,
    Names,
    Pass,
    Scope,
    assign,
    assigned,
    body_of,
    bound_by,
    declared,
    is_generated,
    load,
    local_names,
    parameter_names,
    thunk,
    walk_scope,
)

T = TypeVar("T")
_COMPOUND = gast.If | gast.For | gast.While | gast.With | gast.Try


class Unbound(Pass):
    """Visits code in the order in which it runs, tracking the names that may be unbound."""

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._unsure: set[str] = set()
        self._conditional: set[str] = set()
        """The current function's variables that are assigned in a block, or deleted."""
        self._captured: set[str] = set()
        """Those of the functions around it that may have no value when it runs."""

    def visit(self, node: gast.AST) -> Any:
        if isinstance(node, Comprehension):
            return self._comprehension(node)
        return super().visit(node)

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        with self._inside(node):
            node.body = self.block(node.body)
        self._unsure = self._unsure - {node.name}
        return node

    @contextlib.contextmanager
    def _inside(self, node: Scope) -> Iterator[None]:
        outer = self._unsure, self._conditional, self._captured
        own = local_names(node) | getattr(node, "kept", set())
        compound = [each for each in body_of(node) if isinstance(each, _COMPOUND)]
        deleted = {name for each in body_of(node) for name in _deleted(each)}
        self._captured = self._captured | (self._unsure & self._conditional)
        self._captured -= own | declared(node, gast.Global)
        self._conditional = (assigned(compound) | deleted) & own
        self._unsure = own - set(parameter_names(node)) | getattr(node, "kept", set())
        yield
        self._unsure, self._conditional, self._captured = outer

    def visit_ClassDef(self, node: gast.ClassDef) -> gast.stmt:
        outer = self._unsure - {node.name}, self._captured
        self._unsure, self._captured = set(), set()
        node.body = self.block(node.body)
        self._unsure, self._captured = outer
        return node

    def visit_Lambda(self, node: gast.Lambda) -> gast.expr:
        if not is_generated(node):
            with self._inside(node):
                self._unsure = set()
                node.body = self.visit(node.body)
        return node

    def visit_Name(self, node: gast.Name) -> gast.expr:
        if isinstance(node.ctx, gast.Store):
            self._unsure.discard(node.id)
        elif isinstance(node.ctx, gast.Del):
            self._unsure.add(node.id)
        elif node.id in self._unsure:
            return self.operator("bound", thunk(node))
        elif node.id in self._captured:
            return self.operator("captured", thunk(node))
        return node

    def visit_alias(self, node: gast.alias) -> gast.alias:
        self._unsure -= set(bound_by(node))
        return node

    def visit_Assign(self, node: gast.Assign) -> gast.stmt:
        node.value = self.visit(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_NamedExpr(self, node: gast.NamedExpr) -> gast.expr:
        node.value = self.visit(node.value)
        self.visit(node.target)
        return node

    def visit_AugAssign(self, node: gast.AugAssign) -> list[gast.stmt]:
        name = getattr(node.target, "id", "")
        check = [assign(name, self.visit(load(name)))] if name in self._unsure else []
        return [*check, self.generic_visit(node)]

    def visit_BoolOp(self, node: gast.BoolOp) -> gast.expr:
        first = self.visit(node.values[0])
        certain = set(self._unsure)
        node.values = [first, *map(self.visit, node.values[1:])]
        self._unsure = certain
        return node

    def visit_Compare(self, node: gast.Compare) -> gast.expr:
        node.left, first = self.visit(node.left), self.visit(node.comparators[0])
        certain = set(self._unsure)
        node.comparators = [first, *map(self.visit, node.comparators[1:])]
        self._unsure = certain
        return node

    def visit_If(self, node: gast.If) -> gast.stmt:
        node.test = self.visit(node.test)
        node.body, node.orelse = self._either(self.block, node.body, node.orelse)
        return node

    def visit_IfExp(self, node: gast.IfExp) -> gast.expr:
        node.test = self.visit(node.test)
        node.body, node.orelse = self._either(self.visit, node.body, node.orelse)
        return node

    def _either(self, visit: Callable[[T], T], first: T, second: T) -> tuple[T, T]:
        """Visit two parts of which just one runs."""
        before = set(self._unsure)
        first = visit(first)
        after_first, self._unsure = self._unsure, before
        second = visit(second)
        self._unsure |= after_first
        return first, second

    def visit_Raise(self, node: gast.Raise) -> gast.stmt:
        self.generic_visit(node)
        self._unsure = set()
        return node

    def visit_For(self, node: gast.For) -> gast.stmt:
        node.iter = self.visit(node.iter)
        return self._optional(node, "target", "body")

    def visit_While(self, node: gast.While) -> gast.stmt:
        self._unsure |= _deleted(node)
        node.test = self.visit(node.test)
        return self._optional(node, "body")

    def visit_With(self, node: gast.With) -> gast.stmt:
        node.items = [self.visit(item) for item in node.items]
        return self._optional(node, "body")

    def visit_Try(self, node: gast.Try) -> gast.stmt:
        self._optional(node, "body", "orelse")
        for handler in node.handlers:
            fields = ("name", "body") if handler.name else ("body",)
            self._optional(handler, *fields)
        self._unsure |= assigned(filter(None, (handler.name for handler in node.handlers)))
        node.finalbody = self.block(node.finalbody)
        return node

    visit_TryStar = visit_Try

    def _optional(self, node: N, *fields: str) -> N:
        """Visit parts that may run once, again, in part or not at all."""
        self._unsure |= _deleted(node)
        before = set(self._unsure)
        for name in fields:
            part = getattr(node, name)
            setattr(node, name, self.block(part) if isinstance(part, list) else self.visit(part))
        self._unsure = before
        return node

    def _comprehension(self, node: Comprehension) -> gast.expr:
        first = node.generators[0]
        first.iter, iterable = gast.Constant(None, None), self.visit(first.iter)
        before = set(self._unsure)
        captured, own = self._captured, assigned(each.target for each in node.generators)
        self._unsure, self._captured = self._unsure - own, captured - own
        for generator in node.generators:
            self.visit(generator)
        for name in ("elt", "key", "value"):
            if hasattr(node, name):
                setattr(node, name, self.visit(getattr(node, name)))
        first.iter, self._unsure, self._captured = iterable, before, captured
        return node


def _deleted(root: gast.AST) -> set[str]:
    deleted = set()
    for node in walk_scope([root]):
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del):
            deleted.add(node.id)
        elif isinstance(node, gast.ExceptHandler) and node.name:
            deleted.add(node.name.id)
    return deleted
