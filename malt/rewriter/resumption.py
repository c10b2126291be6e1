"""Writes the form of a generator that runs from one `yield` to the next.

    def start(n):                       Its variables live in `start`, and outlast each run.
        def resume(seeking, received):  `seeking` is the number of the `yield` to go on from, and
            nonlocal n                  the code before that is skipped. It is 0 once it is found.
            if not seeking:
                n += 1
            if not seeking:
                return 1, n, ag.NOTHING
            seeking = 0
            received()                  This gives what was sent, or raises what was thrown.
            return ag.ENDED, ag.NOTHING, None
        return resume

Assumes that there is no `match`, and that each `with` has one item.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import gast

from malt.errors import CompileError, Location
from malt.rewriter.nodes import (
    Comprehension,
    Loop,
    Names,
    Pass,
    assign,
    constant,
    direct_call,
    function,
    load,
    local_names,
    negate,
    parameter_names,
    parameters,
    placeholders,
    store,
    walk_scope,
)

YIELDS = (gast.Yield, gast.YieldFrom)
_SIMPLE = (gast.Expr, gast.Assign, gast.AugAssign, gast.Return)


def has_yield(root: gast.AST) -> bool:
    return any(isinstance(node, YIELDS) for node in walk_scope([root]))


def starter(owner: Pass, definition: gast.FunctionDef) -> tuple[gast.FunctionDef, bool]:
    """The function `start`, and whether closing the generator may run some of its code."""
    simplify = _Simplify(owner.names, _used_up(definition))
    definition.body = simplify.block([*definition.body, gast.Return(None)])
    has_cleanup = any(map(_is_cleanup, walk_scope(definition.body)))
    arguments, kept, guards = parameter_names(definition), local_names(definition), _Guards(owner)
    body = guards.block(_Returns(owner.names).block(definition.body))
    kept = kept - simplify.passing | guards.delegates
    declared = [gast.Nonlocal(sorted(kept))] if kept else []
    given = parameters(guards.seeking, guards.received)
    resume = function(owner.names.fresh("resume"), given, [*declared, *body])
    resume.kept = kept
    body = [*placeholders(kept - set(arguments)), resume, gast.Return(load(resume.name))]
    return function(owner.names.fresh("start"), parameters(*arguments), body), has_cleanup


def _used_up(definition: gast.FunctionDef) -> set[str]:
    """The parameters that are named just once, by a `for` that runs at most once."""
    counts = Counter(
        n.id for each in definition.body for n in gast.walk(each) if isinstance(n, gast.Name)
    )
    looped = {
        getattr(each.iter, "id", "") for each in definition.body if isinstance(each, gast.For)
    }
    return {name for name in parameter_names(definition) if name in looped and counts[name] == 1}


def _is_cleanup(node: gast.AST) -> bool:
    if not isinstance(node, gast.Try) or not has_yield(node):
        return False
    names = {getattr(n, "id", "") for h in node.handlers if h.type for n in gast.walk(h.type)}
    takes_all = any(handler.type is None for handler in node.handlers)
    return bool(node.finalbody or takes_all or names & {"BaseException", "GeneratorExit"})


def _tuple(*items: gast.expr) -> gast.expr:
    return gast.Tuple(list(items), gast.Load())


def _unpack(names: list[str], value: gast.expr) -> gast.stmt:
    return assign(gast.Tuple(list(map(store, names)), gast.Store()), value)


def _refuse(node: gast.AST, place: str) -> CompileError:
    first = next(each for each in walk_scope([node]) if isinstance(each, YIELDS))
    return CompileError(
        f"a `yield` {place} cannot be compiled",
        "make it a statement of its own, or `name = yield value`, in the main path",
        Location("", first.lineno),
    )


class _OwnScope(Pass):
    def visit_FunctionDef(self, node: gast.FunctionDef) -> gast.stmt:
        return node


class _Simplify(_OwnScope):
    """Leaves each `yield` as `name = yield ...`, inside only `if`, `while True` and `try`."""

    def __init__(self, names: Names, used_up: set[str]) -> None:
        super().__init__(names)
        self._used_up = used_up
        self.passing: set[str] = set()
        """The new variables that are not needed after the next `yield`."""

    def _temporary(self, stem: str) -> str:
        self.passing.add(name := self.names.fresh(stem))
        return name

    def visit(self, node: gast.AST) -> object:
        if not isinstance(node, gast.stmt) or not has_yield(node):
            return node
        if isinstance(node, _SIMPLE):
            statements = self._hoisted(node)
        elif isinstance(node, Loop):
            statements = self._loop(node)
        elif isinstance(node, gast.With):
            statements = self._with(node)
        elif isinstance(node, gast.If) and not has_yield(node.test):
            statements = [self.generic_visit(node)]
        elif isinstance(node, gast.Try) and not any(map(has_yield, node.handlers + node.finalbody)):
            statements = [self.generic_visit(node)]
        else:
            raise _refuse(node, "in a condition, a handler or a `finally`")
        return [
            each if hasattr(each, "lineno") else gast.copy_location(each, node)
            for each in statements
        ]

    def _hoisted(self, node: gast.stmt) -> list[gast.stmt]:
        before: list[gast.AST] = []
        found = next(_in_order(node, before), None)
        is_alone = sum(isinstance(each, YIELDS) for each in walk_scope([node])) == 1
        if found is None or not is_alone or not all(map(_is_steady, before)):
            raise _refuse(node, "in the middle of this expression")
        name = self._temporary("sent")
        return [assign(name, found), *_Replace(self, found, load(name)).block([node])]

    def _loop(self, node: Loop) -> list[gast.stmt]:
        ended = self.names.fresh("ended")
        leave: list[gast.stmt] = [assign(ended, constant(True))] if node.orelse else []
        before: list[gast.stmt] = [assign(ended, constant(False))] if node.orelse else []
        after = [gast.If(load(ended), node.orelse, [])] if node.orelse else []
        head: list[gast.stmt]
        if isinstance(node, gast.While):
            head = [gast.If(negate(node.test), [*leave, gast.Break()], [])]
        else:
            items = getattr(node.iter, "id", "")
            if items not in self._used_up:  # or else two variables would hold one cursor
                items = self.names.fresh("items")
            more, item, result = map(self._temporary, ("more", "item", "result"))
            before.append(assign(items, self.operator("iterate", node.iter)))
            head = [
                _unpack([more, item, result], self.operator("advance", load(items))),
                gast.If(negate(load(more)), [*leave, gast.Break()], []),
                assign(node.target, load(item)),
            ]
        for each in (*before, *head):
            gast.copy_location(each, node)
        loop = gast.While(constant(True), self.block([*head, *node.body]), [])
        return [*self.block(before), loop, *self.block(list(after))]

    def _with(self, node: gast.With) -> list[gast.stmt]:
        manager, error = self.names.fresh("manager"), self._temporary("error")
        (item,), name = node.items, self._temporary("entered")

        def method(name: str, *arguments: gast.expr) -> gast.expr:
            return direct_call(gast.Attribute(load(manager), name, gast.Load()), *arguments)

        target = [assign(item.optional_vars, load(name))] if item.optional_vars else []
        again = gast.Raise(self.operator("raised"), None)
        handle = gast.If(negate(method("fail", load(error))), [again], [])
        inner = gast.Try(
            [*target, *node.body], [gast.ExceptHandler(None, store(error), [handle])], [], []
        )
        return self.block(
            [
                assign(manager, self.operator("context", item.context_expr)),
                assign(name, method("enter")),
                gast.Try([inner], [], [], [gast.Expr(method("leave"))]),
            ]
        )


def _in_order(node: gast.AST, before: list[gast.AST]) -> Iterator[gast.expr]:
    """The `yield`s that are certain to run. `before` gets what has been evaluated so far."""
    if isinstance(node, YIELDS):
        yield node
    elif not isinstance(node, Comprehension | gast.Lambda):
        parts: Sequence[gast.AST] = list(gast.iter_child_nodes(node))
        if isinstance(node, gast.Assign):
            parts = [node.value]
        elif isinstance(node, gast.IfExp | gast.BoolOp | gast.Compare | gast.Dict):
            parts = [part for part in parts if isinstance(part, gast.expr)][:1]
        for part in parts:
            yield from _in_order(part, before)
    before.append(node)


def _is_steady(node: gast.AST) -> bool:
    """Whether it may as well be evaluated after a `yield`."""
    return (
        not isinstance(node, gast.expr)
        or isinstance(node, gast.Name | gast.Constant)
        or getattr(node, "attr", "") == "append"
    )


class _Replace(Pass):
    def __init__(self, owner: Pass, old: gast.AST, new: gast.AST) -> None:
        super().__init__(owner.names)
        self._old, self._new = old, new

    def visit(self, node: gast.AST) -> object:
        return self._new if node is self._old else super().visit(node)


class _Returns(_OwnScope):
    def visit_Return(self, node: gast.Return) -> gast.stmt:
        ending = self.member("ENDED"), self.member("NOTHING")
        node.value = _tuple(*ending, node.value or constant(None))
        return node


class _Guards:
    """Numbers the `yield`s in order, and skips what comes before the one that is sought."""

    def __init__(self, owner: Pass) -> None:
        self._owner, self._count = owner, 0
        self.seeking, self.received = owner.names.fresh("seeking"), owner.names.fresh("received")
        self._leaving = owner.names.fresh("leaving")
        self.delegates: set[str] = set()
        """The variables that hold what a `yield from` runs."""

    def block(self, statements: list[gast.stmt]) -> list[gast.stmt]:
        done: list[gast.stmt] = []
        left = sum(map(has_yield, statements))
        for yields, run in itertools.groupby(statements, has_yield):
            group = list(run)
            if not yields:
                done += [self._if_running(*group)] if left else group
                continue
            for node in group:
                new, left = (
                    [gast.copy_location(each, node) for each in self._statement(node)],
                    left - 1,
                )
                done += [gast.If(self._is_here(), new, [])] if left else new
        return done

    def _if_running(self, *statements: gast.stmt) -> gast.stmt:
        return gast.If(negate(load(self.seeking)), list(statements), [])

    def _is_here(self) -> gast.expr:
        """Whether no later `yield` is sought than those that have been numbered."""
        return gast.Compare(load(self.seeking), [gast.LtE()], [constant(self._count)])

    def _statement(self, node: gast.stmt) -> list[gast.stmt]:
        if isinstance(node, gast.Assign):
            return self._yield(node)
        assert isinstance(node, gast.If | gast.While | gast.Try)
        node.body = self.block(node.body)
        if isinstance(node, gast.If):
            node.test = gast.IfExp(load(self.seeking), self._is_here(), node.test)
        elif isinstance(node, gast.Try) and any(map(has_yield, node.orelse)):
            node.body = [gast.If(self._is_here(), node.body, [])]
        node.orelse = self.block(node.orelse)
        if isinstance(node, gast.Try) and node.finalbody:
            node.finalbody = [gast.If(negate(load(self._leaving)), node.finalbody, [])]
            return [assign(self._leaving, constant(False)), node]
        return [node]

    def _yield(self, node: gast.Assign) -> list[gast.stmt]:
        assert isinstance(node.value, YIELDS)
        self._count += 1
        owner, value = self._owner, node.value.value or constant(None)
        found, received = assign(self.seeking, constant(0)), load(self.received)
        item = owner.names.fresh("item")
        suspend = [
            assign(self._leaving, constant(True)),
            gast.Return(_tuple(constant(self._count), load(item), owner.member("NOTHING"))),
        ]
        if isinstance(node.value, gast.Yield):
            node.value = direct_call(received)
            return [self._if_running(assign(item, value), *suspend), found, node]
        inner, more, result, was = map(owner.names.fresh, ("inner", "more", "result", "resumed"))
        self.delegates.add(inner)
        node.value = load(result)
        return [
            self._if_running(assign(inner, owner.operator("iterate", value))),
            assign(was, gast.Compare(load(self.seeking), [gast.NotEq()], [constant(0)])),
            found,
            _unpack(
                [more, item, result], owner.operator("advance", load(inner), received, load(was))
            ),
            gast.If(load(more), suspend, []),
            node,
        ]
