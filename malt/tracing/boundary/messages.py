"""How values leave compiled code: as results, inside exceptions, or on their way to `print`.

The code hands over atoms. A message holds the recipe that makes Python values of them.
"""

from __future__ import annotations

import traceback
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.builder import Block, OutOfScope
from malt.ir.dtypes import BOOL
from malt.ir.types import Atom, Handle, literal
from malt.limits import too_deep
from malt.runtime.native.layout import Boxed
from malt.runtime.tracebacks import raise_at
from malt.tracing.boundary import plain_messages
from malt.tracing.core import nests, registry
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import (
    Unreachable,
    current,
    fail,
    frame_location,
    refuse,
    user_location,
)
from malt.tracing.core.scalar import Scalar, apply, as_scalar, known, nonzero
from malt.tracing.core.staged import MARKER, Staged
from malt.tracing.values import objects
from malt.tracing.values.containers import Collection
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.text import Text
from malt.tracing.values.union import Union


@dataclass
class Delivery:
    """What a recipe works from, in one call."""

    values: Sequence[Any]
    outside: Sequence[Any]
    """The caller's mutable objects, in the order in which the arguments were flattened."""
    made: dict[int, Any]


Recipe = Callable[[Delivery], Any]


@dataclass(frozen=True)
class Found:
    """A value that is exported by this recipe."""

    recipe: Recipe


@dataclass(eq=False)
class Message:
    label: str
    boxes: list[Boxed]
    recipe: Recipe
    direct: str | None = None
    """"none", "value" or "tuple" if the result is just that, so that no Python need run."""

    def deliver(self, values: Sequence[Any], outside: Sequence[Any]) -> Any:
        return self.recipe(Delivery(values, outside, {}))

    def __repr__(self) -> str:
        return self.label


class Exporter:
    """Collects the atoms of one message."""

    def __init__(self, by_value: bool = False) -> None:
        self.atoms: list[Atom] = []
        self.boxes: list[Boxed] = []
        self._by_value = by_value
        self._recipes: dict[int, tuple[Any, Recipe]] = {}

    def leaf(self, atom: Atom, form: str, like: Any = None, writeable: bool = True) -> Recipe:
        aval, position = like or atom.aval, len(self.atoms)
        self.atoms.append(atom)
        self.boxes.append(Boxed(form, aval.dtype, len(aval.shape), writeable))
        return lambda delivery: delivery.values[position]

    def export(self, value: Any) -> Recipe:
        if isinstance(value, Found):
            return value.recipe
        value = known(adopt(value))
        if isinstance(value, Scalar):
            return self.leaf(value.atom, "python" if value.python else "scalar")
        if id(value) not in self._recipes:
            self._recipes[id(value)] = (value, _cyclic)
            recipe, key = self._export(value), id(value)

            def once(delivery: Delivery) -> Any:
                if key not in delivery.made:
                    delivery.made[key] = recipe(delivery)
                return delivery.made[key]

            self._recipes[key] = (value, once)
        elif self._recipes[id(value)][1] is _cyclic:
            _cyclic(None)
        return self._recipes[id(value)][1]

    def _export(self, value: Any) -> Recipe:
        if isinstance(value, np.ndarray):
            value = nests.constant(value)
        if isinstance(value, Array):
            return self.leaf(value.handle(), "array", writeable=value.writeable is not False)
        if isinstance(value, JaxValue):
            return self._jax(value)
        if isinstance(value, Union):
            tag, options = self.export(value._tag), [self.export(each) for each in value._options]
            return lambda delivery: options[tag(delivery)](delivery)
        if isinstance(value, Collection):
            value = Text(value.exported())  # which is any call that Python makes on delivery
        if isinstance(value, tuple | Text):
            items = [self.export(item) for item in objects.children(value)]
            if isinstance(value, Text):
                return lambda d: items[0](d)(*(item(d) for item in items[1:]))
            cls = tuple if type(value) is Shape else current().outside.original_of(type(value))
            return lambda d: tuple.__new__(cls, [item(d) for item in items])
        if isinstance(value, RandomSource) and value.position is not None and not self._by_value:
            position = value.position
            return lambda delivery: delivery.outside[position]
        if isinstance(value, BaseException):
            return self._exception(value)
        if objects.is_mutable(value):
            found = None if self._by_value else current().outside.locator(value)
            return found or self._fresh(value)
        return self._constant(value)

    def _jax(self, value: JaxValue) -> Recipe:
        data = value.data
        array = data if isinstance(data, Array) else nests.generate((), lambda: data)
        recipe = self.leaf(array.handle(), "array", writeable=array.writeable is True)
        if value.key_dtype is None:
            return recipe
        wrap = registry.HOOKS["jax_key_maker"](value.key_dtype)
        return lambda delivery: wrap(recipe(delivery))

    def _exception(self, error: BaseException) -> Recipe:
        cls, args, attributes = type(error), self.export(error.args), self._fresh(dict(vars(error)))
        cause = self.export(error.__cause__)
        names = [name for name in getattr(cls, "__slots__", ()) if hasattr(error, name)]
        slots = self.export(tuple(getattr(error, name) for name in names))

        def recipe(delivery: Delivery) -> BaseException:
            result = cls.__new__(cls, *args(delivery))
            result.args = args(delivery)
            vars(result).update(attributes(delivery))
            for name, value in zip(names, slots(delivery)):
                setattr(result, name, value)
            result.__cause__ = cause(delivery)
            return result

        return recipe

    def _constant(self, value: Any) -> Recipe:
        value = current().outside.original_of(value)
        if isinstance(value, str) and MARKER in value:
            refuse(
                "a run-time value is turned into text by code that malt has not rewritten",
                "use an f-string",
            )
        if isinstance(value, Staged) or current().outside.is_local(value):
            name = getattr(value, "description", type(value).__name__)
            refuse(
                f"a `{name}` made in compiled code cannot leave it",
                "return numbers, arrays and containers of them",
            )
        return lambda _: value

    def _fresh(self, value: Any) -> Recipe:
        contents = self.contents(registry.HOOKS["unshare_lists"](value))
        is_list = isinstance(value, list) and not objects.is_container_subclass(type(value))
        cls = list if is_list else current().outside.original_of(type(value))
        like = objects.blank(value, cls)

        def recipe(delivery: Delivery) -> Any:
            objects.set_slots(result := objects.blank(like), contents(delivery))
            return result

        return recipe

    def contents(self, node: Any) -> Recipe:
        """A recipe for the slots of a mutable object."""
        if isinstance(node, objects.Stateful):
            return self._stored(node.storage)  # type: ignore[attr-defined]
        recipes = {key: self.export(item) for key, item in objects.slots(node).items()}
        return lambda delivery: {key: recipe(delivery) for key, recipe in recipes.items()}

    def _stored(self, storage: Any) -> Recipe:
        """A list in memory leaves as whole columns, with the recipe of one item for each row."""
        builder, avals = current().builder, storage.item.avals()
        length = self.export(storage.length)
        columns = [
            self.leaf(column.buffer, "rows", aval)
            if isinstance(aval, Handle)
            else self.leaf(column.buffer, "array")
            for column, aval in zip(storage.columns, avals)
        ]
        row = Exporter(by_value=True)
        with builder.inside(Block()):
            parameters = [builder.parameter(aval) for aval in avals]
            item = row.export(storage.item.build(iter(parameters)))
        readers = [_reader(atom, box, parameters) for atom, box in zip(row.atoms, row.boxes)]

        def recipe(delivery: Delivery) -> dict[int, Any]:
            count = length(delivery)
            data = [read([column(delivery)[:count] for column in columns]) for read in readers]
            rows = zip(*data) if data else [()] * count
            return {n: item(Delivery(values, (), {})) for n, values in enumerate(rows)}

        return recipe

    def message(self, label: str, recipe: Recipe, direct: str | None = None) -> Message:
        return Message(label, self.boxes, recipe, direct)


def _reader(atom: Atom, box: Boxed, parameters: list[Any]) -> Callable[[list[Any]], Any]:
    """Gives the values that one atom of a list's items takes, from the list's columns."""
    if box.form == "rows":
        refuse("a list of lists of arrays cannot leave compiled code", "stack the inner lists")
    if (made := current().builder.definitions.get(atom)) is not None:  # a JAX scalar
        if "body" not in made.params:
            refuse("these growing inner lists cannot leave compiled code", "make each an array")
        position = parameters.index(made.params["body"].outvars[0])
        return lambda columns: [np.asarray(value) for value in columns[position]]
    position = parameters.index(atom)
    return lambda columns: columns[position].tolist() if box.form == "python" else columns[position]


def _cyclic(_: Any) -> Any:
    refuse("an object that contains itself cannot leave compiled code")


def send(label: str, action: Callable[..., Any], *values: Any, fills: int = 0) -> None:
    """Call `action(*values)` in Python, at run time. It writes the last `fills` arrays."""
    if current().options.standalone:
        what = "NumPy's and Python's random numbers" if label == "seed" else f"`{label}`"
        refuse(
            f"a standalone build has no Python to run {what}",
            "use jax.random" if label == "seed" else "do this in the program that calls the build",
        )
    exporter = Exporter(by_value=True)
    args = exporter.export(values)
    message = exporter.message(label, lambda delivery: action(*args(delivery)))
    writes = tuple(range(len(exporter.atoms) - fills, len(exporter.atoms)))
    current().builder.emit(p.send, exporter.atoms, message=message, writes=writes)


def _exit(
    condition: Atom, label: str, exporter: Exporter, recipe: Recipe, direct: str | None = None
) -> None:
    """End the call if the condition holds, after changing the caller's objects as the code did."""
    trace = current()
    updates = trace.outside.updates(exporter)

    def finish(delivery: Delivery) -> Any:
        for update in updates:
            update(delivery)
        return recipe(delivery)

    message = exporter.message(label, finish, None if updates else direct)
    trace.builder.emit(p.exit_, [condition, *exporter.atoms], message=message)


def finish(result: Any) -> None:
    """Return from the compiled function."""
    exporter = Exporter()
    recipe = exporter.export(result)
    items = result if type(result) is tuple else (result,)
    plain = len(items) == len(exporter.atoms) and all(map(_is_one_leaf, items))
    direct = (
        "none" if result is None else ("tuple" if items is result else "value") if plain else None
    )
    _exit(literal(True, BOOL), "return", exporter, recipe, direct)


def _is_one_leaf(value: Any) -> bool:
    if isinstance(value, JaxValue):
        return value.key_dtype is None
    return isinstance(known(value), Scalar | Array)


def check(condition: Any, kind: type[Exception], template: str, *values: Any) -> None:
    """Raise `kind(template.format(*values))` at run time unless the condition holds."""
    condition = known(nonzero(as_scalar(condition)))
    if not isinstance(condition, Scalar) and condition:
        return
    trace, exporter, location = current(), Exporter(), user_location()
    if issubclass(kind, trace.caught):
        if isinstance(condition, Scalar):
            condition.needed("to end an iteration by an exception", _USE_A_GENERATOR)
        fail(kind, template)
    args: Any = None if trace.options.standalone else exporter.export(values)

    def recipe(delivery: Delivery) -> None:
        text = template.format(*args(delivery))
        if kind is CompileError:
            cause, _, hint = text.partition("\n")
            raise_at(CompileError(cause, hint, location), location)
        raise_at(kind(f"{text} ({location})" if location else text), location)

    is_wrong = apply(p.not_, condition).atom
    if trace.options.standalone:
        detail = Text((str.format, template.replace("\n", "; "), *values))
        plain_messages.raise_if(is_wrong, kind.__name__, detail, location)
    else:
        _exit(is_wrong, kind.__name__, exporter, recipe)
    if not isinstance(condition, Scalar):
        raise Unreachable
    trace.builder.assume(condition.atom)


_CLASSES = "Scalar Array Union JaxValue Text Generator Indexed Pushed Range".split()
_STAND_INS = (*(f"'{name}'" for name in _CLASSES), "'Growable", MARKER)
_USE_A_GENERATOR = "write `__iter__` as a generator function"


def staging_errors(body: Callable[[], Any]) -> Any:
    """Trace `body`. If it raises as it would in Python, raise at run time instead."""
    try:
        return body()
    except CompileError as error:
        error.location = error.location or _origin(error)[0]
        raise
    except Exception as error:
        location, by_program = _origin(error)
        if isinstance(error, OutOfScope):
            raise CompileError(
                "a value computed in a branch or a loop has left it inside a function or iterator",
                "assign the value itself to a variable",
                location,
            ) from None
        if isinstance(error, RecursionError):
            raise too_deep(location) from None
        leaked = any(isinstance(a, str) and any(n in a for n in _STAND_INS) for a in error.args)
        if leaked or not by_program:
            cause = f"this cannot be compiled ({type(error).__name__}: {error})"
            raise CompileError(
                cause, "write it another way, or do it outside the compiled function", location
            ) from error
        if isinstance(error, current().caught):
            cause = f"a run-time value decides when `{type(error).__name__}` ends an iteration"
            raise CompileError(cause, _USE_A_GENERATOR, location) from None
        _raise_later(error, location)
    raise Unreachable


def _origin(error: BaseException) -> tuple[Location | None, bool]:
    """The user's line behind an exception, and whether the program itself raised it."""
    frames: list[tuple[types.FrameType, int]] = list(traceback.walk_tb(error.__traceback__))
    places = [frame_location(frame, line) for frame, line in frames]
    innermost = frames[-1][0].f_globals.get("__name__", "")
    by_program = (
        places[-1] is not None
        or innermost in _PLAIN_PYTHON
        or any(error is each for each in current().genuine)
    )
    return next(filter(None, reversed(places)), None) or user_location(), by_program


_PLAIN_PYTHON = ("malt.rewriter.operators", "malt.tracing.values.lists")


def _raise_later(error: Exception, location: Location | None) -> None:
    if current().options.standalone:
        detail = error.args[0] if len(error.args) == 1 else error.args or ""
        return plain_messages.raise_if(literal(True, BOOL), type(error).__name__, detail, location)
    exporter = Exporter()
    made = exporter.export(error)

    def recipe(delivery: Delivery) -> None:
        raised = made(delivery)
        raised.add_note(f"raised by compiled code at {location}")
        raise_at(raised, location)

    _exit(literal(True, BOOL), type(error).__name__, exporter, recipe)
