"""Keeps every variable in the scope that the user gave it. Runs last.

Each generated function declares what it assigns as `nonlocal` or `global`, unless liveness found
the name private. A generated lambda that holds a walrus needs a declaration too, so it becomes a
`def`, as does any lambda around it.
"""

from __future__ import annotations

from typing import Any

import gast

from malt.rewriter.nodes import (
    Names,
    Pass,
    assigned,
    bound_by,
    declared,
    function,
    generated,
    is_generated,
    load,
    parameter_names,
    placeholders,
)


class Definitions(Pass):
    """Replaces the lambdas that need a statement with functions defined just before their use."""

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._hoisted: list[gast.stmt] = []

    def visit(self, node: gast.AST) -> Any:
        if not isinstance(node, gast.stmt):
            return super().visit(node)
        outer, self._hoisted = self._hoisted, []
        result = super().visit(node)
        hoisted, self._hoisted = self._hoisted, outer
        return [*hoisted, result] if hoisted else result

    def visit_Lambda(self, node: gast.Lambda) -> gast.expr:
        node.args = self.visit(node.args)
        outer, self._hoisted = self._hoisted, []
        node.body = self.visit(node.body)
        inner, self._hoisted = self._hoisted, outer
        if not inner and not (is_generated(node) and assigned([node.body])):
            return node
        name = self.names.fresh("expression")
        definition = function(name, node.args, [*inner, gast.Return(node.body)])
        if is_generated(node):
            generated(definition).private = set()
        self._hoisted.append(gast.copy_location(definition, node))
        return load(name)


class Scopes(Pass):
    """Adds the declarations."""

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        if is_generated(node):
            return self.generic_visit(node)
        global_names, outer_names = declared(node, gast.Global), declared(node, gast.Nonlocal)
        shared = self._declare(node, global_names)
        start = 0 if gast.get_docstring(node) is None else 1
        node.body[start:start] = [
            *_declaration(gast.Global, global_names),
            *_declaration(gast.Nonlocal, outer_names),
            *placeholders(shared - global_names - outer_names - _bound_directly(node)),
        ]
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def _declare(self, node: gast.FunctionDef, global_names: set[str]) -> set[str]:
        """Declare the variables of the regions in `node`; return those that they share with it."""
        shared: set[str] = set()
        for inner in list(_statements(node)):
            if isinstance(inner, gast.Global | gast.Nonlocal):
                _erase(inner)
            elif isinstance(inner, gast.FunctionDef) and is_generated(inner):
                from_regions, direct = self._declare(inner, global_names), _bound_directly(inner)
                own = set(parameter_names(inner)) | inner.private
                outer = (direct | from_regions) - own
                inner.body[:0] = [
                    *_declaration(gast.Global, outer & global_names),
                    *_declaration(gast.Nonlocal, (direct - own) - global_names),
                    *placeholders((from_regions & own) - direct),
                ]
                shared |= outer
        node.body = [each for each in node.body if not isinstance(each, gast.Pass)] or [gast.Pass()]
        return shared


def _erase(statement: gast.stmt) -> None:
    """Make a statement `pass`, wherever it is."""
    statement.__class__ = gast.Pass


def _statements(definition: gast.FunctionDef) -> list[gast.AST]:
    """Every node that belongs to this very function, and the functions defined directly in it."""
    found = []
    pending: list[gast.AST] = list(definition.body)
    while pending:
        found.append(node := pending.pop())
        if not isinstance(node, gast.FunctionDef | gast.Lambda | gast.ClassDef):
            pending += gast.iter_child_nodes(node)
    return found


def _bound_directly(definition: gast.FunctionDef) -> set[str]:
    nodes = (node for node in _statements(definition) if not is_generated(node))
    return {name for node in nodes for name in bound_by(node)} | set(parameter_names(definition))


def _declaration(kind: type[gast.Global | gast.Nonlocal], names: set[str]) -> list[gast.stmt]:
    return [kind(sorted(names))] if names else []
