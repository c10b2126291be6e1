"""Building blocks for the passes: node constructors, fresh names and scope-aware walks."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import gast

N = TypeVar("N", bound=gast.AST)

Scope = gast.FunctionDef | gast.Lambda
Loop = gast.For | gast.While
Comprehension = gast.ListComp | gast.SetComp | gast.DictComp | gast.GeneratorExp
_LEAVES = frozenset(["attr", "ctx", "id", "op", "ops", "type_comment"])


class Names:
    """Hands out names that the user's code does not use."""

    def __init__(self, tree: gast.AST, reserved: Iterable[str]) -> None:
        self._used = set(reserved)
        self.made: set[str] = set()
        for node in gast.walk(tree):
            self._used.update(bound_by(node))
            if isinstance(node, gast.Name):
                self._used.add(node.id)
        self.operators = self.fresh("ag")

    def fresh(self, stem: str) -> str:
        candidate, number = stem, 1
        while candidate in self._used:
            number += 1
            candidate = f"{stem}_{number}"
        self._used.add(candidate)
        self.made.add(candidate)
        return candidate


class Pass:
    """A rewrite of one construct. What it creates takes the position of what it replaces."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def visit(self, node: gast.AST) -> Any:
        result = getattr(self, "visit_" + type(node).__name__, self.generic_visit)(node)
        if result is not node:
            for new in result if isinstance(result, list) else [result]:
                if new is not None and not hasattr(new, "lineno"):
                    gast.copy_location(new, node)
        return result

    def generic_visit(self, node: N) -> N:
        for field in _branches(node._fields):
            value = getattr(node, field, None)
            if type(value) is list:
                items = []
                for each in value:
                    new = self.visit(each) if isinstance(each, gast.AST) else [each]
                    if isinstance(new, list):
                        items += new
                    elif new is not None:
                        items.append(new)
                value[:] = items
            elif isinstance(value, gast.AST):
                setattr(node, field, self.visit(value))
        return node

    def block(self, statements: list[gast.stmt]) -> list[gast.stmt]:
        return self.generic_visit(gast.Module(statements, [])).body

    def member(self, name: str) -> gast.expr:
        """`ag.<name>`."""
        return gast.Attribute(load(self.names.operators), name, gast.Load())

    def operator(self, name: str, /, *arguments: gast.expr, **keywords: gast.expr) -> gast.expr:
        """`ag.<name>(...)`, marked so that later passes leave the call alone."""
        return direct_call(self.member(name), *arguments, **keywords)


@functools.cache
def _branches(fields: tuple[str, ...]) -> tuple[str, ...]:
    """The fields that may hold something to rewrite. Skipping the rest halves a pass's time."""
    return tuple(field for field in fields if field not in _LEAVES)


def _children(node: gast.AST) -> list[gast.AST]:
    found = []
    for field in _branches(node._fields):
        value = getattr(node, field, None)
        if type(value) is list:
            found += [each for each in value if isinstance(each, gast.AST)]
        elif isinstance(value, gast.AST):
            found.append(value)
    return found


def direct_call(function: gast.expr, /, *arguments: gast.expr, **keywords: gast.expr) -> gast.expr:
    named = [gast.keyword(key, value) for key, value in keywords.items()]
    return generated(gast.Call(function, list(arguments), named))


def generated(node: N) -> N:
    vars(node)["generated"] = True
    return node


def is_generated(node: gast.AST) -> bool:
    return getattr(node, "generated", False)


def load(name: str) -> gast.Name:
    return gast.Name(name, gast.Load(), None, None)


def store(name: str) -> gast.Name:
    return gast.Name(name, gast.Store(), None, None)


def constant(value: object) -> gast.expr:
    return gast.Constant(value, None)


def assign(target: str | gast.expr, value: gast.expr) -> gast.Assign:
    return gast.Assign([store(target) if isinstance(target, str) else target], value, None)


def negate(test: gast.expr) -> gast.expr:
    return gast.UnaryOp(gast.Not(), test)


def joined(operator: gast.boolop, values: list[gast.expr]) -> gast.expr:
    """`a and b and ...` or `a or b or ...`, of one value or more."""
    return values[0] if len(values) == 1 else gast.BoolOp(operator, values)


def parameters(*names: str) -> gast.arguments:
    declared = [gast.Name(name, gast.Param(), None, None) for name in names]
    return gast.arguments(declared, [], None, [], [], None, [])


def thunk(body: gast.expr, *names: str) -> gast.expr:
    """A lambda that belongs to the scope around it: a walrus in it binds there."""
    return generated(gast.Lambda(parameters(*names), body))


def function(name: str, arguments: gast.arguments, body: list[gast.stmt]) -> gast.FunctionDef:
    return gast.FunctionDef(name, arguments, body or [gast.Pass()], [], None, None, [])


def placeholders(names: Iterable[str]) -> list[gast.stmt]:
    """`name: object` makes a variable local without giving it a value."""
    return [gast.AnnAssign(store(name), load("object"), None, 1) for name in sorted(names)]


def fill_positions(root: gast.AST) -> None:
    """Place each node that has no position at the start of its parent."""
    pending: list[tuple[Any, int, int]] = [(root, 1, 0)]
    while pending:
        node, line, column = pending.pop()
        if "lineno" in node._attributes:
            if getattr(node, "end_lineno", None) is None:
                node.lineno = node.end_lineno = line
                node.col_offset = node.end_col_offset = column
            line, column = node.lineno, node.col_offset
        pending += [(child, line, column) for child in _children(node)]


def walk_scope(roots: Iterable[gast.AST]) -> Iterator[gast.AST]:
    """Yield the nodes that run in the scope of `roots`, without entering the user's functions."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Scope) and not is_generated(node):
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += getattr(node, "decorator_list", [])
        elif isinstance(node, gast.ClassDef):
            pending += [*node.bases, *node.keywords, *node.decorator_list]
        elif isinstance(node, gast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += _children(node)


def mentioned(root: gast.AST) -> set[str]:
    return {node.id for node in gast.walk(root) if isinstance(node, gast.Name)}


def bound_by(node: gast.AST) -> list[str]:
    """The names that this one node binds or deletes."""
    if isinstance(node, gast.Name):
        return [node.id] if isinstance(node.ctx, gast.Store | gast.Del) else []
    if isinstance(node, gast.alias):
        return [node.asname or node.name.partition(".")[0]]
    if isinstance(node, gast.FunctionDef | gast.ClassDef | gast.MatchAs | gast.MatchStar):
        return [node.name] if node.name else []
    if isinstance(node, gast.MatchMapping):
        return [node.rest] if node.rest else []
    return []


def assigned(roots: Iterable[gast.AST]) -> set[str]:
    return {name for node in walk_scope(roots) for name in bound_by(node)}


def declared(definition: Scope, kind: type[gast.Global | gast.Nonlocal]) -> set[str]:
    """The names in a function's `global` or `nonlocal` statements."""
    statements = (node for node in walk_scope(body_of(definition)) if isinstance(node, kind))
    return {name for statement in statements for name in statement.names}


def parameter_names(definition: Scope) -> list[str]:
    spec = definition.args
    found = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return [each.id for each in found if each]


def local_names(definition: Scope) -> set[str]:
    outer = declared(definition, gast.Global) | declared(definition, gast.Nonlocal)
    return (assigned(body_of(definition)) | set(parameter_names(definition))) - outer


def body_of(definition: Scope) -> Sequence[gast.AST]:
    return definition.body if isinstance(definition.body, list) else [definition.body]
