"""Lets lists grow, and sequences be indexed, by run-time values.

A list display that may be kept becomes `ag.list_of([...])`, and `x[i]` becomes `ag.at(x)[i]`
unless the index is constant, or is a tuple with a slice, which only an array takes.
An assignment to `x.default_factory` goes through `ag.at` too.
Dict and set displays go through `ag.dict_of` and `ag.set_of`, and what is unpacked through
`ag.fitted`. `[*a, x]` becomes `ag.spread(a) + ag.list_of([x])`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import gast

from malt.rewriter.nodes import Pass, constant, is_generated
from malt.rewriter.operators import Pattern


class Containers(Pass):
    def visit_List(self, node: gast.List) -> gast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, gast.Load):
            return node
        parts: list[gast.expr] = []
        for _, group in itertools.groupby(node.elts, lambda e: isinstance(e, gast.Starred)):
            run = list(group)
            if starred := [each.value for each in run if isinstance(each, gast.Starred)]:
                parts += [self.operator("spread", each) for each in starred]
            else:
                parts.append(self.operator("list_of", gast.List(run, gast.Load())))
        joined = parts or [self.operator("list_of", node)]
        return functools.reduce(lambda a, b: gast.BinOp(a, gast.Add(), b), joined)

    def visit_Tuple(self, node: gast.Tuple) -> gast.expr:
        is_spread = any(isinstance(each, gast.Starred) for each in node.elts)
        if not is_spread or not isinstance(node.ctx, gast.Load):
            return self.generic_visit(node)
        items = gast.copy_location(gast.List(node.elts, gast.Load()), node)
        return self.operator("tuple_of", self.visit_List(items))

    def visit_Assign(self, node: gast.Assign) -> gast.stmt:
        pattern = _pattern(node.targets[0]) if len(node.targets) == 1 else None
        unpacks = isinstance(pattern, tuple) and not isinstance(node.value, gast.Tuple)
        self.generic_visit(node)
        if unpacks:
            node.value = self.operator("fitted", node.value, constant(pattern))
        if unpacks and isinstance(pattern, tuple) and "*" in pattern:
            target: Any = node.targets[0]
            star = pattern.index("*")
            target.elts[star] = target.elts[star].value
            counts = constant(star), constant(len(pattern) - star - 1)
            node.value = self.operator("starred", node.value, *counts)
        return node

    def visit_Set(self, node: gast.Set) -> gast.expr:
        is_literal = _are_literal(node.elts)
        self.generic_visit(node)
        return self.operator("set_of", node if is_literal else _tuple(node.elts))

    def visit_Dict(self, node: gast.Dict) -> gast.expr:
        is_plain = None in node.keys or _are_literal(filter(None, node.keys))
        self.generic_visit(node)
        pairs = [_tuple([key, value]) for key, value in zip(node.keys, node.values) if key]
        return self.operator("dict_of", node if is_plain else _tuple(pairs))

    def visit_Subscript(self, node: gast.Subscript) -> gast.expr:
        self.generic_visit(node)
        index = node.slice.operand if isinstance(node.slice, gast.UnaryOp) else node.slice
        has_slice = any(isinstance(part, gast.Slice) for part in getattr(index, "elts", []))
        plain = has_slice or (
            isinstance(index, gast.Constant | gast.Slice) and _are_literal([index])
        )
        if not plain and not is_generated(node):
            node.value = self.operator("at", node.value)
        return node

    def visit_Attribute(self, node: gast.Attribute) -> gast.expr:
        self.generic_visit(node)
        if node.attr == "default_factory" and isinstance(node.ctx, gast.Store):
            node.value = self.operator("at", node.value)  # Python itself will call the factory
        return node


class Views(Pass):
    """Sends the other subscripts, and `.T`, through `ag.at` too."""

    def visit_Subscript(self, node: gast.Subscript) -> gast.expr:
        self.generic_visit(node)
        is_sent = (
            isinstance(node.value, gast.Call)
            and is_generated(node.value)
            and getattr(node.value.func, "attr", "") == "at"
        )
        if isinstance(node.ctx, gast.Load) and not is_generated(node) and not is_sent:
            node.value = self.operator("at", node.value)
        return node

    def visit_Attribute(self, node: gast.Attribute) -> gast.expr:
        self.generic_visit(node)
        if node.attr == "T" and isinstance(node.ctx, gast.Load):
            node.value = self.operator("at", node.value)
        return node


def _pattern(target: gast.expr) -> Pattern:
    if isinstance(target, gast.Tuple | gast.List):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, gast.Starred) else "name"


def _tuple(items: list[gast.expr]) -> gast.expr:
    return gast.Tuple(items, gast.Load())


def _are_literal(nodes: Iterable[gast.expr]) -> bool:
    return not any(isinstance(part, gast.Name) for node in nodes for part in gast.walk(node))
