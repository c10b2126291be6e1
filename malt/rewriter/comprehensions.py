"""Turns comprehensions and generator expressions into `ag.each` over lambdas."""

from __future__ import annotations

from typing import Any

import gast

from malt.rewriter.nodes import Pass, constant, joined, thunk
from malt.rewriter.operators import Pattern


class Comprehensions(Pass):
    def visit_GeneratorExp(
        self, node: gast.GeneratorExp | gast.ListComp | gast.SetComp
    ) -> gast.expr:
        self.generic_visit(node)
        return self._each(node.generators, node.elt)

    def visit_ListComp(self, node: gast.ListComp) -> gast.expr:
        return self.operator("list_of", self.visit_GeneratorExp(node))

    def visit_SetComp(self, node: gast.SetComp) -> gast.expr:
        return self.operator("set_of", self.visit_GeneratorExp(node))

    def visit_DictComp(self, node: gast.DictComp) -> gast.expr:
        self.generic_visit(node)
        pair = gast.Tuple([node.key, node.value], gast.Load())
        return self.operator("dict_of", self._each(node.generators, pair))

    def _each(self, generators: list[gast.comprehension], element: gast.expr) -> gast.expr:
        first, *inner = generators
        names: list[str] = []
        pattern = self._pattern(first.target, names)
        options = {}
        if first.ifs:
            options["where"] = thunk(joined(gast.And(), first.ifs), *names)
        if pattern != "name":
            options["unpack"] = constant(pattern)
        if inner:
            element, options["nested"] = self._each(inner, element), constant(True)
        return self.operator("each", first.iter, thunk(element, *names), **options)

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
