"""Where the code for a framework differs from what malt's own tracer runs.

Runs after all of the rewriter's passes. Assertions and generators get Python's operators, as
`ag.plain`. A store into an item of something other than a local variable goes through
`ag.items_of_*`, so that the framework's `set_item` can replace the container.
"""

from __future__ import annotations

import copy
from types import FunctionType
from typing import Any

import gast

from malt.rewriter import driver, nodes
from malt.rewriter.nodes import Names, Pass, thunk

_CONTROL = frozenset("and_ for_stmt if_exp if_stmt is_not not_ not_in or_ while_stmt".split())


def adjusted(function: FunctionType) -> driver.Rewritten:
    rewritten = driver.rewrite(function)
    tree = copy.deepcopy(rewritten.tree)
    names = Names(tree, ())
    names.operators = rewritten.operators
    adjustments = Adjustments(names)
    adjustments.visit(tree)
    adjustments.enclose(tree)
    nodes.fill_positions(tree)
    original = function.__code__.replace(co_filename=rewritten.code.co_filename)
    code = driver.code_of(gast.gast_to_ast(tree), original, names.operators, {*regions_in(tree)})
    return driver.Rewritten(tree, code, names.operators)


def regions_in(tree: gast.AST) -> dict[str, gast.FunctionDef]:
    """The functions that the rewriter made of blocks and expressions, by their names."""
    definitions = (node for node in gast.walk(tree) if isinstance(node, gast.FunctionDef))
    return {node.name: node for node in definitions if hasattr(node, "private")}


def operator_of(node: gast.AST) -> str:
    """The name of the operator that this node calls, if it calls one."""
    return getattr(node.func, "attr", "") if isinstance(node, gast.Call) else ""


def container_of(node: gast.Subscript) -> gast.expr:
    """What the user subscripted."""
    value: Any = node.value
    return value.args[0] if operator_of(value) == "at" else getattr(value, "container", value)


class Adjustments(Pass):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._definitions: dict[str, gast.FunctionDef] = {}

    def enclose(self, function: gast.FunctionDef) -> None:
        """Put all but the docstring and the declarations in `with ag.status():`."""
        count = 0 if gast.get_docstring(function) is None else 1
        count += sum(isinstance(each, gast.Global | gast.Nonlocal) for each in function.body)
        rest = function.body[count:] or [gast.Pass()]
        function.body[count:] = [
            gast.With([gast.withitem(self.operator("status"), None)], rest, None)
        ]

    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        self._definitions[node.name] = node
        return self.generic_visit(node)

    def visit_Call(self, node: Any) -> gast.expr:
        self.generic_visit(node)
        if operator_of(node) == "generator":  # a framework cannot stop its loop at a `yield`
            self._make_plain(*gast.walk(self._definitions[node.args[0].id]))
        elif operator_of(node) == "if_stmt" and _fails(self._definitions[node.args[1].id]):
            self._make_plain(node, node.args[0])  # a framework would trace the failure too
        return node

    def _make_plain(self, *found: Any) -> None:
        for node in found:
            if operator_of(node) in _CONTROL:
                node.func.value = self.member("plain")

    def visit_Subscript(self, node: gast.Subscript) -> gast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, gast.Store):
            return node
        container = container_of(node)
        if isinstance(container, gast.Name):
            items = self.operator("items_of_variable", thunk(container))
        elif isinstance(container, gast.Attribute):
            read = gast.Attribute(nodes.load("owner"), container.attr, gast.Load())
            items = self.operator("items_of_attribute", container.value, thunk(read, "owner"))
        elif isinstance(container, gast.Subscript):
            key = gast.Subscript(self.member("key"), container.slice, gast.Load())
            items = self.operator("items_of_item", container_of(container), key)
        else:
            return node
        vars(items)["container"], node.value = container, items
        return node


def _fails(region: gast.FunctionDef) -> bool:
    last = region.body[-1]
    return isinstance(last, gast.Raise) and "AssertionError" in nodes.mentioned(last)
