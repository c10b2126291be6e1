"""Turns comprehensions and generator expressions into `ag.each` over lambdas.

The closures that a comprehension makes share its variables. So a variable that one of them uses
belongs to a function around the whole, and is assigned for each item.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from malt.rewriter.nodes import (
    Pass,
    assigned,
    constant,
    direct_call,
    is_generated,
    joined,
    load,
    mentioned,
    parameter_names,
    store,
    thunk,
)
from malt.rewriter.operators import Pattern

_CONSUMERS = frozenset("all any dict frozenset list max min set sorted sum tuple".split())
"""The builtins that are done with a generator or a key when they return."""


class Comprehensions(Pass):
    def visit_GeneratorExp(
        self, node: gast.GeneratorExp | gast.ListComp | gast.SetComp
    ) -> gast.expr:
        return self._whole(node.generators, node.elt)

    def visit_ListComp(self, node: gast.ListComp) -> gast.expr:
        return self.operator("list_of", self.visit_GeneratorExp(node))

    def visit_SetComp(self, node: gast.SetComp) -> gast.expr:
        return self.operator("set_of", self.visit_GeneratorExp(node))

    def visit_DictComp(self, node: gast.DictComp) -> gast.expr:
        pair = gast.Tuple([node.key, node.value], gast.Load())
        return self.operator("dict_of", self._whole(node.generators, pair))

    def _whole(self, generators: list[gast.comprehension], element: gast.expr) -> gast.expr:
        tests = [test for each in generators for test in each.ifs]
        captured = {name for part in (element, *tests) for name in _captured(part)}
        shared = sorted(captured & assigned(each.target for each in generators))
        generators, element = [self.generic_visit(each) for each in generators], self.visit(element)
        if not shared:
            return self._each(generators, element, [])
        items, name = generators[0].iter, self.names.fresh("items")
        generators[0].iter = load(name)
        whole = thunk(self._each(generators, element, shared), name, *shared)
        return direct_call(whole, items, *(self.member("NOTHING") for _ in shared))

    def _each(
        self, generators: list[gast.comprehension], element: gast.expr, shared: list[str]
    ) -> gast.expr:
        first, *inner = generators
        names: list[str] = []
        pattern = self._pattern(first.target, names)
        given = {name: self.names.fresh(name) for name in names if name in shared}

        def of_item(body: gast.expr) -> gast.expr:
            if given:
                steps = [gast.NamedExpr(store(name), load(new)) for name, new in given.items()]
                body = gast.Subscript(
                    gast.Tuple([*steps, body], gast.Load()), constant(-1), gast.Load()
                )
            return thunk(body, *(given.get(name, name) for name in names))

        options = {}
        if first.ifs:
            options["where"] = of_item(joined(gast.And(), first.ifs))
        if pattern != "name":
            options["unpack"] = constant(pattern)
        if inner:
            element, options["nested"] = self._each(inner, element, shared), constant(True)
        return self.operator("each", first.iter, of_item(element), **options)

    def _pattern(self, target: gast.expr, names: list[str]) -> Pattern:
        """Describe how a target unpacks an item, and collect the names that it binds."""
        if isinstance(target, gast.Tuple | gast.List):
            return tuple(self._pattern(element, names) for element in target.elts)
        variable: Any = target.value if isinstance(target, gast.Starred) else target
        name = variable.id
        if name in names:  # `for _, _, x in ...`: the last binding wins
            names[names.index(name)] = self.names.fresh(name)
        names.append(name)
        return "*" if isinstance(target, gast.Starred) else "name"


def _captured(node: gast.AST, is_consumed: bool = False) -> Iterator[str]:
    """The names in the closures that an expression makes, and that may outlive it."""
    if isinstance(node, gast.Lambda) and not is_generated(node) and not is_consumed:
        yield from mentioned(node.body) - set(parameter_names(node))
    elif isinstance(node, gast.GeneratorExp) and not is_consumed:
        first, *inner = node.generators
        for part in (node.elt, *first.ifs, *inner):
            yield from mentioned(part) - assigned(each.target for each in node.generators)
    consumes = isinstance(node, gast.Call) and getattr(node.func, "id", "") in _CONSUMERS
    for child in gast.iter_child_nodes(node):
        is_key = isinstance(node, gast.keyword) and node.arg == "key" and is_consumed
        yield from _captured(child, is_key or (consumes and not isinstance(child, gast.Lambda)))
