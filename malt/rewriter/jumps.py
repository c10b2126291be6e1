"""Replaces `break`, `continue` and nested `return` with flags, and removes loop `else`.

Afterwards every block runs to its end or raises, and `return` is only a function's last
statement. A loop that can end early has an `until` attribute: the expression that says so.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import gast

from malt.rewriter.nodes import (
    Loop,
    Pass,
    assign,
    constant,
    joined,
    load,
    negate,
    store,
    walk_scope,
)


@dataclass
class _Flag:
    """A variable that records a jump. It is named, and so set, only if some guard reads it."""

    stem: str
    name: str | None = None
    assignments: list[gast.Assign] = field(default_factory=list)


class Jumps(Pass):
    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        self.generic_visit(node)
        return _Function(self).rewrite(node)


class _Function:
    def __init__(self, owner: Pass) -> None:
        self._owner = owner
        self._flags: dict[type, _Flag] = {gast.Return: _Flag("returned")}
        self._result: str | None = None
        self._unread: set[gast.stmt] = set()

    def rewrite(self, node: gast.FunctionDef) -> gast.stmt:
        returns = {n for n in walk_scope(node.body) if isinstance(n, gast.Return)}
        if returns - {node.body[-1]}:
            self._result = self._owner.names.fresh("result")
            if _falls_through(node.body):
                node.body.append(gast.Return(None))
        docstring = [node.body.pop(0)] if gast.get_docstring(node) is not None else []
        body, _ = self._block(node.body)
        if self._result:
            start = [assign(self._result, self._owner.member("NOTHING")), *self._close(gast.Return)]
            body = [*start, *body, gast.Return(load(self._result))]
        node.body = docstring + body
        for parent in list(walk_scope(node.body)) + [node]:
            self._drop_unread(parent)
        return node

    def _drop_unread(self, parent: gast.AST) -> None:
        for name in ("body", "orelse"):
            block = getattr(parent, name, None)
            if isinstance(block, list):
                kept = [statement for statement in block if statement not in self._unread]
                setattr(parent, name, kept or ([gast.Pass()] if name == "body" else []))

    def _block(self, statements: list[gast.stmt]) -> tuple[list[gast.stmt], set[type]]:
        """Rewrite a block. Also return the kinds of jump that may leave it."""
        done: list[gast.stmt] = []
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            if not _falls_through([statement]):
                rest = []
            elif isinstance(statement, gast.If):
                # When one arm always jumps, what follows belongs to the other: no flag needed.
                for arm, other in (
                    (statement.body, statement.orelse),
                    (statement.orelse, statement.body),
                ):
                    if not _falls_through(arm) and _jumps(arm):
                        other += rest
                        rest = []
                        break
            rewritten, jumps = self._statement(statement)
            done += rewritten
            if jumps or not rest:
                guarded, later = self._unless(jumps, rest)
                return done + guarded, jumps | later
        return done, set()

    def _unless(
        self, jumps: set[type], block: list[gast.stmt]
    ) -> tuple[list[gast.stmt], set[type]]:
        body, later = self._block(block)
        if body and jumps:
            body = [gast.copy_location(gast.If(negate(self._any(jumps)), body, []), block[0])]
        return body, later

    def _any(self, jumps: set[type]) -> gast.expr:
        names = []
        for kind in sorted(jumps, key=lambda kind: kind.__name__):
            flag = self._flags[kind]
            flag.name = flag.name or self._owner.names.fresh(flag.stem)
            names.append(flag.name)
        return joined(gast.Or(), [load(name) for name in names])

    def _close(self, kind: type) -> list[gast.stmt]:
        """Finish a flag whose readers are all known, and return its initialisation."""
        flag = self._flags[kind]
        if flag.name is None:
            self._unread.update(flag.assignments)
            return []
        for assignment in flag.assignments:
            assignment.targets = [store(flag.name)]
        return [assign(flag.name, constant(False))]

    def _statement(self, node: gast.stmt) -> tuple[list[gast.stmt], set[type]]:
        if isinstance(node, gast.Return) and not self._result:
            return [node], set()
        if isinstance(node, gast.Return | gast.Break | gast.Continue):
            new = [assign("_", constant(True))]
            self._flags[type(node)].assignments += new
            if isinstance(node, gast.Return):
                assert self._result is not None
                new.insert(0, assign(self._result, node.value or constant(None)))
            return [gast.copy_location(each, node) for each in new], {type(node)}
        if isinstance(node, Loop):
            return self._loop(node)
        jumps: set[type] = set()
        if isinstance(node, gast.If | gast.With | gast.Try | gast.TryStar):
            node.body, jumps = self._block(node.body)
            if not isinstance(node, gast.With):
                skipping = set() if isinstance(node, gast.If) else jumps
                node.orelse, more = self._unless(skipping, node.orelse)
                jumps = jumps | more
            for handler in getattr(node, "handlers", ()):
                handler.body, more = self._block(handler.body)
                jumps |= more
            if isinstance(node, gast.Try | gast.TryStar):
                node.finalbody, _ = self._block(node.finalbody)
        return [node], jumps

    def _loop(self, node: Loop) -> tuple[list[gast.stmt], set[type]]:
        outer = self._flags
        self._flags = {**outer, gast.Break: _Flag("broke"), gast.Continue: _Flag("continued")}
        node.body, jumps = self._block(node.body)
        endings = jumps - {gast.Continue}
        node.until = self._any(endings) if endings else None
        finished = negate(self._any(endings)) if endings else None
        node.body[:0] = self._close(gast.Continue)
        before = self._close(gast.Break)
        self._flags = outer
        after, later = self._block(node.orelse)
        if after and finished:
            after = [gast.copy_location(gast.If(finished, after, []), node.orelse[0])]
        node.orelse = []
        return [*before, node, *after], (jumps & {gast.Return}) | later


def _jumps(block: list[gast.stmt]) -> set[type]:
    """The kinds of jump that may leave a block."""
    found: set[type] = set()
    for node in block:
        if isinstance(node, gast.Return | gast.Break | gast.Continue):
            found.add(type(node))
        elif isinstance(node, Loop):
            found |= (_jumps(node.body) & {gast.Return}) | _jumps(node.orelse)
        elif not isinstance(node, gast.FunctionDef):
            for name in ("body", "orelse", "handlers"):
                found |= _jumps(getattr(node, name, []))
    return found


def _falls_through(block: list[gast.stmt]) -> bool:
    """Whether running the block can reach its end."""
    for node in block:
        if isinstance(node, gast.Return | gast.Break | gast.Continue | gast.Raise):
            return False
        if isinstance(node, gast.If):
            if not _falls_through(node.body) and not _falls_through(node.orelse):
                return False
        elif isinstance(node, Loop) and gast.Break not in _jumps(node.body):
            if is_endless(node) or not _falls_through(node.orelse):
                return False
    return True


def is_endless(loop: Loop) -> bool:
    test = getattr(loop, "test", None)
    return isinstance(test, gast.Constant) and bool(test.value)
