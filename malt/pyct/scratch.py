"""Finds the shared variables that no statement needs to carry.

The rewriter keeps a variable in the function's scope if a closure uses it, as in
`for i in range(n): apply(lambda: i)`. A framework would ask for its value before the loop. It
need not if each read lies in a block that has assigned the variable first.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gast

from malt.pyct.adjustments import operator_of, regions_in
from malt.rewriter.nodes import Scope, assigned, local_names, mentioned, parameter_names

Blocks = tuple[gast.FunctionDef, ...]
"""The regions around a node, the outermost first."""


def scratch_variables(tree: gast.FunctionDef) -> dict[str, set[str]]:
    """For each region by its name, the variables in which no value enters or leaves it."""
    regions, found = regions_in(tree), {}
    for function in gast.walk(tree):
        if not isinstance(function, gast.FunctionDef) or function.name in regions:
            continue
        declarations = (n for n in function.body if isinstance(n, gast.Global | gast.Nonlocal))
        outer = {name for each in declarations for name in each.names}
        sources = {
            name: {_source(name, blocks, regions) for blocks in _reads(function, name, ())}
            for name in assigned(function.body) - outer
        }
        for region, around in _nested(function, ()):
            found[region.name] = {
                name for name, blocks in sources.items() if blocks.isdisjoint([None, *around])
            }
    return found


def _is_region(node: gast.AST) -> bool:
    return isinstance(node, gast.FunctionDef) and hasattr(node, "private")


def _nested(parent: Any, around: Blocks) -> Iterator[tuple[gast.FunctionDef, Blocks]]:
    for node in parent.body:
        if isinstance(node, gast.With):
            yield from _nested(node, around)
        elif isinstance(node, gast.FunctionDef) and _is_region(node):
            yield node, around
            yield from _nested(node, (*around, node))


def _reads(node: Any, name: str, around: Blocks) -> Iterator[Blocks]:
    for child in gast.iter_child_nodes(node):
        target = child.target if isinstance(child, gast.AugAssign) else None
        if getattr(target, "id", "") == name:
            yield around
        if isinstance(child, gast.Name):
            if child.id == name and isinstance(child.ctx, gast.Load | gast.Del):
                yield around
        elif _is_region(child):
            yield from _reads(child, name, (*around, child))  # type: ignore[arg-type]
        elif isinstance(child, Scope) and name in {*local_names(child), *parameter_names(child)}:
            yield from _reads(child.args, name, around)
        else:
            yield from _reads(child, name, around)


def _source(
    name: str, around: Blocks, regions: dict[str, gast.FunctionDef]
) -> gast.FunctionDef | None:
    """The innermost of these regions that assigns the variable before any other use."""
    return next((each for each in reversed(around) if _assigns_first(each, name, regions)), None)


def _assigns_first(region: Any, name: str, regions: dict[str, gast.FunctionDef]) -> bool:
    if name in region.private:
        return True
    for statement in region.body:
        if _is_region(statement):
            continue
        own = mentioned(statement)
        blocks = [regions[each] for each in own & regions.keys()]
        if name in own:
            uses = (n for n in gast.walk(statement) if getattr(n, "id", "") == name)
            is_stored = all(isinstance(vars(each)["ctx"], gast.Store) for each in uses)
            targets = statement.targets if isinstance(statement, gast.Assign) else []
            return is_stored and name in assigned(targets)
        if any(name in mentioned(each) for each in blocks):
            kind = operator_of(statement.value) if isinstance(statement, gast.Expr) else ""
            runs_one = kind == "with_stmt" or (kind == "if_stmt" and len(blocks) == 2)
            is_shared = not any(name in vars(each)["private"] for each in blocks)
            return runs_one and is_shared and all(_assigns_first(b, name, regions) for b in blocks)
    return False
