"""Finds the variables that each loop body and branch shares with the code around it.

Runs when there are no jumps. Gives every compound statement a `private` attribute: for each
of its blocks, the names that it may keep to itself, because no value enters or leaves in them.
"""

from __future__ import annotations

import gast

from malt.rewriter.nodes import (
    Loop,
    Pass,
    Scope,
    assigned,
    bound_by,
    local_names,
    mentioned,
    walk_scope,
)


class Liveness(Pass):
    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        self.generic_visit(node)
        candidates = local_names(node)
        for inner in walk_scope(node.body):
            if isinstance(inner, gast.TryStar):
                candidates = set()  # any statement may be followed by a handler
            elif isinstance(inner, gast.ClassDef):
                candidates -= mentioned(inner)
            elif isinstance(inner, Scope):
                candidates -= mentioned(inner) - local_names(inner)
            elif isinstance(inner, gast.GeneratorExp):
                candidates -= mentioned(inner) - _targets(inner)
        _block(node.body, set(), candidates)
        return node


def _targets(comprehension: gast.GeneratorExp) -> set[str]:
    return assigned(generator.target for generator in comprehension.generators)


def _read(*roots: gast.AST | None) -> set[str]:
    return {
        node.id
        for node in walk_scope(filter(None, roots))
        if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Store)
    }


def _overwritten(node: gast.AST) -> set[str]:
    """The names that a simple statement, or an assignment target, is certain to bind."""
    if isinstance(node, gast.Starred):
        return _overwritten(node.value)
    parts = getattr(node, "targets", None) or getattr(node, "elts", None)
    if isinstance(node, gast.Import | gast.ImportFrom):
        parts = node.names
    return set().union(*map(_overwritten, parts)) if parts else set(bound_by(node))


def _block(block: list[gast.stmt], live: set[str], candidates: set[str]) -> set[str]:
    """The names that are live before a block, given those that are live after it."""
    for node in reversed(block):
        live = _statement(node, live, candidates)
    return live


def _statement(node: gast.stmt, live: set[str], candidates: set[str]) -> set[str]:
    if isinstance(node, gast.If):
        entries = [_block(arm, live, candidates) for arm in (node.body, node.orelse)]
        node.private = [candidates - live - entry for entry in entries]
        return _read(node.test).union(*entries)
    if isinstance(node, Loop):
        target = getattr(node, "target", None)
        head = live | _read(node.until, getattr(node, "test", None), target)
        # Whatever a trip reads before writing it is live at the head; one pass finds that.
        head |= _exposed(node.body) - (_overwritten(target) if target else set())
        _block(node.body, head, candidates)
        node.private = [candidates - head]
        return head | _read(getattr(node, "iter", None))
    if isinstance(node, gast.With):  # a context manager may swallow an exception
        entry = live | _block(node.body, live, candidates - live) | _read(*node.items)
        node.private = [candidates - entry]
        return entry
    if isinstance(node, gast.Try):
        return _try(node, live, candidates)
    if isinstance(node, gast.TryStar):
        for block in (node.body, node.orelse, node.finalbody, *(h.body for h in node.handlers)):
            _block(block, live, candidates)
        return live | _read(node)
    if isinstance(node, gast.AugAssign):
        return live | mentioned(node.target) | _read(node.value)
    if isinstance(node, gast.Raise):
        return _read(node)
    return (live - _overwritten(node)) | _read(node)


def _try(node: gast.Try, live: set[str], candidates: set[str]) -> set[str]:
    """What a handler or the `finally` needs is live at every point from which it can be reached."""
    live = live | _read(node.until)
    after = _block(node.finalbody, live, candidates)
    last = candidates - live - after
    needed = set(after) if node.finalbody else set()
    unprotected = candidates - needed
    for handler in node.handlers:
        entry = _block(handler.body, after, unprotected) - assigned(filter(None, [handler.name]))
        handler.private = unprotected - after - entry
        needed |= entry | _read(handler.type)
    middle = _block(node.orelse, after, unprotected)
    start = _block(node.body, middle, candidates - needed) | needed
    node.private = [candidates - middle - start, unprotected - after - middle, last]
    return start


def _exposed(block: list[gast.stmt]) -> set[str]:
    """The names that a loop body may read before it binds them, computed once per loop."""
    notes = vars(block[0])
    if "exposed" not in notes:
        notes["exposed"] = _block(block, set(), set())
    return notes["exposed"]
