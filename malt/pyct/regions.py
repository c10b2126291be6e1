"""Reads, from a rewritten function, what each of its branches and loop bodies changes."""

from __future__ import annotations

import ast
import dis
import enum
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import gast

from malt.operators.variables import Undefined
from malt.pyct.adjustments import container_of, operator_of, regions_in
from malt.pyct.scratch import scratch_variables
from malt.pyct.state import CONTAINERS, Path, Place, State, cells_of
from malt.rewriter.driver import Rewritten
from malt.rewriter.nodes import bound_by, is_generated, parameter_names
from malt.rewriter.outputs import is_rewritten, nested_code

_MUTATORS = frozenset(
    """add append appendleft clear discard extend extendleft fill insert pop popitem popleft remove
    reverse rotate setdefault sort update""".split()
)


class How(enum.Enum):
    ASSIGNED = enum.auto()
    IN_PLACE = enum.auto()
    BY_A_CALL = enum.auto()
    """The path ends in what is called, which may change nothing."""


Change = tuple[Path, How]


class Regions:
    def __init__(self, rewritten: Rewritten) -> None:
        self._nodes = regions_in(rewritten.tree)
        self._scratch = scratch_variables(rewritten.tree)

    def _node(self, body: Callable[..., object]) -> gast.FunctionDef | None:
        return self._nodes.get(body.__qualname__.rpartition(".")[2])

    def state(self, *bodies: Any) -> State:
        places: dict[tuple[Path, int], Place] = {}
        assigned = set()
        for function in _with_callees(bodies):
            for place, how in self._changes(function):
                variable = Place(place.function, place.path[:1])
                # An object that the statement makes has no attributes to restore.
                if variable == place or not isinstance(variable.read(), Undefined):
                    places[place.key] = place
                if how is How.ASSIGNED:
                    assigned.add(place.key)
        return State({places[key]: key in assigned for key in sorted(places)})

    def _changes(self, function: FunctionType) -> Iterator[tuple[Place, How]]:
        code = function.__code__
        if (node := self._node(function)) is None or not is_rewritten(code):
            stored = [Place(function, (name,)) for name in _outer_stores(code)]
            # What else a callee assigns may be a cache, which no framework could carry.
            yield from ((place, How.ASSIGNED) for place in stored if _is_numeric(place.read()))
            return
        scratch = self._scratch.get(node.name, ())
        for path, how in _changes_in(node):
            place = Place(function, tuple(_mangled(name, code) for name in path))
            if place.path[0] not in _outer_names(code) or path[0] in scratch:
                continue
            yield from _changed_by_calling(place) if how is How.BY_A_CALL else [(place, how)]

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
    text, cells = ast.unparse(gast.gast_to_ast(node)), cells_of(body)
    used = cells.keys() & {each.id for each in gast.walk(node) if isinstance(each, gast.Name)}
    return eval(text, {**body.__globals__, **{name: cells[name].cell_contents for name in used}})


def _is_numeric(value: object) -> bool:
    return isinstance(value, numbers.Number) or hasattr(type(value), "shape")


def _changed_by_calling(callee: Place) -> Iterator[tuple[Place, How]]:
    """The container that a method changes, or the numbers that it assigns to its object."""
    *path, name = callee.path if len(callee.path) > 1 else (*callee.path, "__call__")
    owner = Place(callee.function, tuple(path))
    if isinstance(value := owner.read(), CONTAINERS):
        if name in _MUTATORS:
            yield owner, How.IN_PLACE
        return
    for attribute in _stored_attributes(type(value), name, callee.function.__globals__):
        place = Place(callee.function, (*path, attribute))
        if _is_numeric(place.read()):
            yield place, How.ASSIGNED


def _stored_attributes(cls: type, name: str, module: dict[str, object]) -> Iterator[str]:
    """Those that a method written in this module assigns, with the methods that it names."""
    names = [name]
    for each in names:
        method = inspect.getattr_static(cls, each, None)
        if isinstance(method, FunctionType) and method.__globals__ is module:
            for code in nested_code(method.__code__):
                steps = dis.get_instructions(code)
                yield from (step.argval for step in steps if step.opname == "STORE_ATTR")
                names += [other for other in code.co_names if other not in names]


def _with_callees(bodies: tuple[FunctionType, ...]) -> list[FunctionType]:
    """These functions, and those that they name which are converted or of the same module."""
    found = list(bodies)
    for function in found:
        for name in _outer_names(function.__code__):
            value = Place(function, (name,)).read()
            if isinstance(value, FunctionType) and value not in found:
                if value.__globals__ is function.__globals__ or is_rewritten(value.__code__):
                    found.append(value)
    return found


@functools.lru_cache(maxsize=1024)
def _outer_uses(code: CodeType) -> frozenset[tuple[str, str]]:
    """Each global or free variable that the code uses, with the instruction that does."""
    return frozenset(
        (each.argval, each.opname)
        for inner in nested_code(code)
        for each in dis.get_instructions(inner)
        if "GLOBAL" in each.opname or ("DEREF" in each.opname and each.argval in code.co_freevars)
    )


def _outer_names(code: CodeType) -> set[str]:
    return {name for name, _ in _outer_uses(code)}


def _outer_stores(code: CodeType) -> set[str]:
    return {name for name, action in _outer_uses(code) if action.startswith(("STORE", "DELETE"))}


def _mangled(name: str, code: CodeType) -> str:
    """The spelling that Python has given a name, which differs for a private one in a class."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    known = (each for inner in nested_code(code) for each in (*inner.co_names, *inner.co_freevars))
    return next((each for each in known if re.fullmatch(rf"_[^_]\w*{name}", each)), name)


def _changes_in(node: Any) -> Iterator[Change]:
    """What this code changes, with the regions in it but without the user's own functions."""
    if isinstance(node, gast.Assign) and operator_of(node.value) == "set_item":
        yield from _change(node.targets[0], How.IN_PLACE)
        yield from _changes_in(node.value)
        return
    if isinstance(node, gast.AugAssign):
        yield from _change(node.target, How.IN_PLACE)
        if isinstance(node.target, gast.Name | gast.Attribute):
            yield from _changes_in(node.value)
            return
    elif isinstance(node, gast.Attribute) and not isinstance(node.ctx, gast.Load):
        yield from _change(node, How.ASSIGNED)
    elif isinstance(node, gast.Subscript) and not isinstance(node.ctx, gast.Load):
        yield from _change(node, How.IN_PLACE)
    elif operator_of(node) in ("call", "call_starred"):
        yield from _change(node.args[0], How.BY_A_CALL)
    elif not isinstance(node, gast.FunctionDef):
        yield from (((name,), How.ASSIGNED) for name in bound_by(node))
    for child in gast.iter_child_nodes(node):
        if isinstance(child, gast.FunctionDef | gast.Lambda) and is_generated(child):
            own = {*getattr(child, "private", ()), *parameter_names(child)}
            yield from (change for change in _changes_in(child) if change[0][0] not in own)
        elif isinstance(child, gast.FunctionDef | gast.ClassDef):
            yield (child.name,), How.ASSIGNED
        else:
            yield from _changes_in(child)


def _change(target: gast.expr, how: How) -> Iterator[Change]:
    """An item is no place of its own: the whole container is."""
    while isinstance(target, gast.Subscript) and how is not How.BY_A_CALL:
        target = container_of(target)
    if path := _path(target):
        yield path, how
    elif isinstance(target, gast.Attribute) and target.attr in _MUTATORS:  # `rows[i].append`
        yield from _change(target.value, How.IN_PLACE)


def _path(node: Any) -> Path | None:
    if operator_of(node) in ("bound", "captured"):
        return _path(node.args[0].body)
    if isinstance(node, gast.Attribute):
        owner = _path(node.value)
        return owner and (*owner, node.attr)
    return (node.id,) if isinstance(node, gast.Name) else None
