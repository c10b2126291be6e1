"""Gives a generator function two forms, between which `ag.generator` chooses.

`produce` passes each item to a callback, so the loop that uses the items runs at each `yield`, just
when Python would run it. That is the fast form. `start`, which `resumption` writes, gives a
function that runs from one `yield` to the next, and serves every other use.
"""

from __future__ import annotations

import copy

import gast

from malt.rewriter.nodes import (
    Pass,
    constant,
    direct_call,
    function,
    load,
    parameter_names,
    parameters,
    walk_scope,
)
from malt.rewriter.resumption import YIELDS, has_yield, starter


class Generators(Pass):
    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        self.generic_visit(node)
        if not any(map(has_yield, node.body)):
            return node
        arguments = parameter_names(node)
        start, has_cleanup = starter(self, copy.deepcopy(node))
        forms, options = [start], {"has_cleanup": constant(True)} if has_cleanup else {}
        if _can_push(node):
            forms.append(_Pushing(self).function(node))
            options["produce"] = load(forms[1].name)
        made = self.operator("generator", load(start.name), *map(load, arguments), **options)
        node.body = [*forms, gast.Return(made)]
        return node


def _can_push(definition: gast.FunctionDef) -> bool:
    """Whether it receives nothing, and the consumer's errors could reach none of its handlers."""
    nodes = list(walk_scope(definition.body))
    statements = {node.value for node in nodes if isinstance(node, gast.Expr)}
    guards = (node for node in nodes if isinstance(node, gast.Try | gast.TryStar | gast.With))
    is_received = any(isinstance(node, YIELDS) and node not in statements for node in nodes)
    return not is_received and not any(map(has_yield, guards))


class _Pushing:
    def __init__(self, owner: Pass) -> None:
        self._owner = owner
        self._emit, self._stopped = owner.names.fresh("emit"), owner.names.fresh("stopped")

    def function(self, definition: gast.FunctionDef) -> gast.FunctionDef:
        self._read = _read_outside_loops(definition)
        given = parameters(self._emit, self._stopped, *parameter_names(definition))
        return function(self._owner.names.fresh("produce"), given, self._block(definition.body))

    def _block(self, statements: list[gast.stmt]) -> list[gast.stmt]:
        return [gast.copy_location(new, old) for old in statements for new in self._statement(old)]

    def _statement(self, node: gast.stmt) -> list[gast.stmt]:
        if not has_yield(node):
            return [node]
        if (source := _passed_on(node, self._read)) is not None:
            # The callback goes on as it is, so a generator that calls itself is plain recursion.
            passing = self._owner.operator(
                "for_stmt", source, load(self._emit), load(self._stopped)
            )
            return [gast.Expr(passing), self._unless_stopped()]
        if isinstance(node, gast.Expr) and isinstance(node.value, gast.Yield):
            emit = direct_call(load(self._emit), node.value.value or constant(None))
            return [gast.Expr(emit), self._unless_stopped()]
        assert isinstance(node, gast.If | gast.For | gast.While)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        return [node]

    def _unless_stopped(self) -> gast.stmt:
        return gast.If(direct_call(load(self._stopped)), [gast.Return(None)], [])


def _read_outside_loops(root: gast.AST) -> set[str]:
    """The names that are used other than in the body of a `for` that has just set them."""
    if isinstance(root, gast.Name):
        return {root.id}
    if isinstance(root, gast.For) and isinstance(root.target, gast.Name):
        inside = set().union(*map(_read_outside_loops, root.body)) - {root.target.id}
        return inside.union(*map(_read_outside_loops, (root.iter, *root.orelse)))
    return set().union(*map(_read_outside_loops, gast.iter_child_nodes(root)))


def _passed_on(node: gast.stmt, read: set[str]) -> gast.expr | None:
    """What a statement yields all the items of, if it sets no variable that is `read`."""
    if isinstance(node, gast.Expr) and isinstance(node.value, gast.YieldFrom):
        return node.value.value
    if not isinstance(node, gast.For) or node.orelse or len(node.body) > 1:
        return None
    name, only = getattr(node.target, "id", None), getattr(node.body[0], "value", None)
    is_relay = isinstance(only, gast.Yield) and name == getattr(only.value, "id", "")
    return node.iter if is_relay and name not in read else None
