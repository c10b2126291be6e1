"""Replaces `break`, `continue` and nested `return` with flags, and removes loop `else`.

Afterwards every block runs to its end or raises, and `return` is only a function's last
statement. A loop that can end early has an `until` attribute: the expression that says so. So has
a `try` whose `finally` can jump, which drops an exception.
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
        for name in ("body", "orelse", "finalbody"):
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

    def _flags_of(self, jumps: set[type]) -> list[_Flag]:
        return [self._flags[kind] for kind in sorted(jumps, key=lambda kind: kind.__name__)]

    def _names(self, jumps: set[type]) -> list[str]:
        names = []
        for flag in self._flags_of(jumps):
            flag.name = flag.name or self._owner.names.fresh(flag.stem)
            names.append(flag.name)
        return names

    def _any(self, jumps: set[type]) -> gast.expr:
        return joined(gast.Or(), [load(name) for name in self._names(jumps)])

    def _set(self, jumps: set[type], value: bool) -> list[gast.stmt]:
        statements: list[gast.stmt] = []
        for flag in self._flags_of(jumps):
            flag.assignments.append(assign("_", constant(value)))
            statements.append(flag.assignments[-1])
        return statements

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
            new = self._set({type(node)}, True)
            if isinstance(node, gast.Return):
                assert self._result is not None
                new.insert(0, assign(self._result, node.value or constant(None)))
            return [gast.copy_location(each, node) for each in new], {type(node)}
        if isinstance(node, Loop):
            return self._loop(node)
        if isinstance(node, gast.Try | gast.TryStar):
            return self._try(node)
        if isinstance(node, gast.With):
            return self._with(node)
        if isinstance(node, gast.If):
            node.body, jumps = self._block(node.body)
            node.orelse, more = self._block(node.orelse)
            return [node], jumps | more
        return [node], set()

    # A cleanup that raises while a jump passes through it cancels the jump.

    def _try(self, node: gast.Try | gast.TryStar) -> tuple[list[gast.stmt], set[type]]:
        node.body, leaving = self._block(node.body)
        node.orelse, jumps = self._unless(leaving, node.orelse)
        for handler in node.handlers:
            body, more = self._block(handler.body)
            handler.body, jumps = [*self._set(leaving, False), *body], jumps | more
        jumps |= leaving
        node.finalbody, own = self._block(node.finalbody)
        vars(node)["until"] = self._cancelling(node.finalbody, jumps, own) if own else None
        return [node], jumps | own

    def _cancelling(self, final: list[gast.stmt], pending: set[type], own: set[type]) -> gast.expr:
        """Let the jumps of a `finally` replace those that are pending. Gives whether one has."""
        jumped = self._owner.names.fresh("jumped")
        saved = {name: self._owner.names.fresh(name) for name in self._names(pending)}
        final[:0] = [assign(copy, load(name)) for name, copy in saved.items()]
        final[len(saved) : len(saved)] = self._set(pending, False)
        final.append(assign(jumped, self._any(own)))
        if restore := [assign(name, load(copy)) for name, copy in saved.items()]:
            final.append(gast.If(negate(load(jumped)), list(restore), []))
        return load(jumped)

    def _with(self, node: gast.With) -> tuple[list[gast.stmt], set[type]]:
        has_cleanup = any(isinstance(each, gast.With | gast.Try) for each in walk_scope(node.body))
        node.body, jumps = self._block(node.body)
        if not jumps or not has_cleanup:
            return [node], jumps
        ended = self._owner.names.fresh("ended")
        node.body.append(assign(ended, constant(True)))
        cancel = gast.If(negate(load(ended)), self._set(jumps, False), [])
        return [assign(ended, constant(False)), node, cancel], jumps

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
            for name in ("body", "orelse", "handlers", "finalbody"):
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
