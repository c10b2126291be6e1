"""Reads, from a rewritten function, what each of its branches and loop bodies changes."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any

import gast

from malt.operators.variables import Undefined, UndefinedReturnValue
from malt.rewriter.driver import Rewritten
from malt.rewriter.operators import Operators

Path = tuple[str, ...]
"""A variable, and then any attributes."""


class Regions:
    def __init__(self, rewritten: Rewritten) -> None:
        self._nodes = {
            node.name: node
            for node in gast.walk(rewritten.tree)
            if isinstance(node, gast.FunctionDef) and hasattr(node, "private")
        }

    def _node(self, body: Callable[..., object]) -> gast.FunctionDef | None:
        return self._nodes.get(body.__qualname__.rpartition(".")[2])

    def state(self, *bodies: Any) -> State:
        found = {
            path: body
            for body in bodies
            if (node := self._node(body)) is not None
            for path in _assigned(node)
            if path[0] in body.__code__.co_freevars or _is_global(path[0], node)
        }
        return State(dict(sorted(found.items())))

    def is_assertion(self, body: Callable[..., object]) -> bool:
        node = self._node(body)
        if node is None or not isinstance(last := node.body[-1], gast.Raise):
            return False
        return any(getattr(each, "id", "") == "AssertionError" for each in gast.walk(last))

    def options(self, body: Any) -> dict[str, object]:
        """The arguments of the loop's `set_loop_options`."""
        node = self._node(body)
        for statement in node.body if node is not None else ():
            call = statement.value if isinstance(statement, gast.Expr) else None
            if isinstance(call, gast.Call) and call.args and _is_directive(call.args[0]):
                return {str(each.arg): _evaluated(each.value, body) for each in call.keywords}
        return {}


def _is_directive(callee: gast.expr) -> bool:
    return getattr(callee, "attr", getattr(callee, "id", "")) == "set_loop_options"


def _evaluated(node: Any, body: FunctionType) -> object:
    text, cells = ast.unparse(gast.gast_to_ast(node)), _cells(body)
    used = cells.keys() & {each.id for each in gast.walk(node) if isinstance(each, gast.Name)}
    return eval(text, {**body.__globals__, **{name: cells[name].cell_contents for name in used}})


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def _is_global(name: str, region: gast.FunctionDef) -> bool:
    return any(isinstance(node, gast.Global) and name in node.names for node in gast.walk(region))


def _assigned(node: gast.AST) -> Iterator[Path]:
    """What this code assigns, with the regions in it but without the user's own functions."""
    if isinstance(node, gast.Name | gast.Attribute) and not isinstance(node.ctx, gast.Load):
        yield from filter(None, [_path(node)])
    for child in gast.iter_child_nodes(node):
        if not isinstance(child, gast.FunctionDef | gast.ClassDef):
            yield from _assigned(child)
        elif hasattr(child, "private"):
            yield from (path for path in _assigned(child) if path[0] not in child.private)


def _path(node: gast.AST) -> Path | None:
    if isinstance(node, gast.Attribute):
        owner = _path(node.value)
        return owner and (*owner, node.attr)
    return (node.id,) if isinstance(node, gast.Name) else None


class State:
    """The variables and attributes that a statement changes, each with a body that reaches it."""

    def __init__(self, places: dict[Path, FunctionType]) -> None:
        self._places = places
        self.names = tuple(".".join(path) for path in places)

    def get(self) -> tuple[object, ...]:
        return tuple(map(self._read, self._places))

    def set(self, values: tuple[object, ...]) -> None:
        for path, value in zip(self._places, values, strict=True):
            value = Operators.NOTHING if isinstance(value, UndefinedReturnValue) else value
            if not isinstance(value, Undefined):
                self._write(path, value)
            elif not isinstance(self._read(path), Undefined):
                self._delete(path)

    def _owner(self, path: Path) -> tuple[Any, str]:
        """What holds it, and under which attribute or key."""
        body = self._places[path]
        cell = _cells(body).get(path[0])
        if len(path) == 1:
            return (body.__globals__, path[0]) if cell is None else (cell, "cell_contents")
        root = body.__globals__[path[0]] if cell is None else cell.cell_contents
        return functools.reduce(getattr, path[1:-1], root), path[-1]

    def _read(self, path: Path) -> object:
        try:
            owner, name = self._owner(path)
            value = owner[name] if type(owner) is dict else getattr(owner, name)
        except (AttributeError, KeyError, ValueError):
            return Undefined(".".join(path))
        return UndefinedReturnValue() if value is Operators.NOTHING else value

    def _write(self, path: Path, value: object) -> None:
        owner, name = self._owner(path)
        if type(owner) is dict:
            owner[name] = value
        else:
            setattr(owner, name, value)

    def _delete(self, path: Path) -> None:
        owner, name = self._owner(path)
        if type(owner) is dict:
            del owner[name]
        else:
            delattr(owner, name)
