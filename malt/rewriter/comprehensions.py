"""Turns comprehensions and generator expressions into `ag.each` over lambdas."""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Node, Pass, constant, joined, thunk


class Comprehensions(Pass):
    def visit_GeneratorExp(self, node: Node) -> Node:
        self.generic_visit(node)
        return self._each(node.generators, node.elt)

    def visit_ListComp(self, node: Node) -> Node:
        return self.operator("list_of", self.visit_GeneratorExp(node))

    def visit_SetComp(self, node: Node) -> Node:
        return self.operator("set_of", self.visit_GeneratorExp(node))

    def visit_DictComp(self, node: Node) -> Node:
        self.generic_visit(node)
        pair = gast.Tuple([node.key, node.value], gast.Load())
        return self.operator("dict_of", self._each(node.generators, pair))

    def _each(self, generators: list[Node], element: Node) -> Node:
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

    def _pattern(self, target: Node, names: list[str]) -> object:
        """Describe how a target unpacks an item, and collect the names that it binds."""
        if isinstance(target, gast.Tuple | gast.List):
            return tuple(self._pattern(element, names) for element in target.elts)
        starred = isinstance(target, gast.Starred)
        name = (target.value if starred else target).id
        if name in names:  # `for _, _, x in ...`: the last binding wins
            names[names.index(name)] = self.names.fresh(name)
        names.append(name)
        return "*" if starred else "name"
