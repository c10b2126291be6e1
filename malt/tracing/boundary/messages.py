"""How values leave compiled code: as results, inside exceptions, or on their way to `print`.

The code hands over atoms. A message holds the recipe that makes Python values of them.
"""

from __future__ import annotations

import traceback
import types
from collections.abc import Callable
from typing import Any, TypeVar

from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.builder import OutOfScope
from malt.ir.dtypes import BOOL
from malt.ir.types import Atom, literal
from malt.limits import too_deep
from malt.rewriter import operators
from malt.runtime.handlers import is_from_handler
from malt.runtime.tracebacks import raise_at
from malt.tracing.boundary import plain_messages
from malt.tracing.boundary.exporting import Exporter, updates
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    Unreachable,
    current,
    fail,
    frame_location,
    refuse,
    user_location,
)
from malt.tracing.core.scalar import Scalar, apply, as_scalar, known, nonzero
from malt.tracing.core.staged import MARKER
from malt.tracing.values import lists
from malt.tracing.values.copies import Delivery, Recipe
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.text import Text

T = TypeVar("T")


def send(label: str, action: Callable[..., object], *values: object, fills: int = 0) -> None:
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
    changes = updates(exporter)

    def finish(delivery: Delivery) -> object:
        for update in changes:
            update(delivery)
        return recipe(delivery)

    message = exporter.message(label, finish, None if changes else direct)
    trace.builder.emit(p.exit_, [condition, *exporter.atoms], message=message)


def finish(result: object) -> None:
    """Return from the compiled function."""
    exporter = Exporter()
    recipe = exporter.export(result)
    items = result if type(result) is tuple else (result,)
    plain = len(items) == len(exporter.atoms) and all(map(_is_one_leaf, items))
    direct = None
    if result is None:
        direct = "none"
    elif plain:
        direct = "tuple" if items is result else "value"
    _exit(literal(True, BOOL), "return", exporter, recipe, direct)


def _is_one_leaf(value: object) -> bool:
    if isinstance(value, JaxValue):
        return value.key_dtype is None
    return isinstance(known(value), Scalar | Array)


def raise_unless(condition: object, kind: type[Exception], template: str, *values: object) -> None:
    """What `check` does."""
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


_USE_A_GENERATOR = "write `__iter__` as a generator function"


def staging_errors(body: Callable[[], T]) -> T:
    """Trace `body`. If it raises as it would in Python, raise at run time instead."""
    try:
        return body()
    except CompileError as error:
        error.location = error.location or _origin(error)[0]
        raise
    except Exception as error:
        if is_from_handler(error):
            raise
        location, by_program = _origin(error)
        if isinstance(error, OutOfScope):
            raise CompileError(
                "a value computed in a branch or a loop has left it inside a function or iterator",
                "assign the value itself to a variable",
                location,
            ) from None
        if isinstance(error, RecursionError):
            raise too_deep(location) from None
        names_a_stand_in = any(isinstance(each, str) and MARKER in each for each in error.args)
        if names_a_stand_in or not by_program:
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
    innermost = frames[-1][0].f_globals
    by_program = (
        places[-1] is not None
        or any(
            innermost is vars(module) for module in (operators, lists)
        )  # these act as Python does
        or any(error is each for each in current().genuine)
    )
    return next(filter(None, reversed(places)), None) or user_location(), by_program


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
