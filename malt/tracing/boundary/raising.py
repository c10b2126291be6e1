"""Raises exceptions at run time: those of malt's checks, and those that the program raises itself.

An exception goes to the innermost `try` that has a clause for it, or else ends the call.
"""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from malt.delivery import recipes
from malt.delivery.messages import Recipe
from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.builder import OutOfScope
from malt.ir.dtypes import BOOL
from malt.ir.types import literal
from malt.limits import too_deep
from malt.rewriter import operators
from malt.runtime.handlers import is_from_handler
from malt.tracing.boundary import messages, plain_messages
from malt.tracing.boundary.exporting import Exporter
from malt.tracing.boundary.messages import Try
from malt.tracing.core import callers, nests
from malt.tracing.core.callers import Lines, Numbered, Numbering
from malt.tracing.core.context import (
    FromHost,
    TooWide,
    Unreachable,
    Verbatim,
    current,
    frame_location,
    natively,
    state,
    user_location,
)
from malt.tracing.core.naming import unmarked
from malt.tracing.core.rejections import in_pythons_words
from malt.tracing.core.scalar import Scalar, apply, as_scalar, known, nonzero
from malt.tracing.values import lists, walk
from malt.tracing.values.exceptions import FOREIGN, Foreign, InFlight, Wording, link_context
from malt.tracing.values.mixed import Mixed, converted
from malt.tracing.values.text import Text, text
from malt.tracing.values.union import Union, split

T = TypeVar("T")

_USE_A_GENERATOR = "write `__iter__` as a generator function"
_IF_PYTHON_RUNS_IT = (
    "if it works with MALT_DISABLE=1, write it another way, or do it outside the compiled function"
)
Error = BaseException | Foreign | Union
Raised = tuple[Error, Lines | Numbered]
"""An exception, and where it was raised."""
RAISED = (Exception, InFlight)
"""What traced code may raise. The tracer's own signals are not among these."""


def raise_unless(condition: object, kind: type[Exception], template: str, *values: object) -> None:
    """What `check` does."""
    if isinstance(condition, Mixed):
        condition = converted(condition, BOOL)
    condition = known(nonzero(as_scalar(condition)))
    if not isinstance(condition, Scalar) and condition:
        return
    trace, lines = current(), callers.lines_here()
    catcher = trace.catcher_of(kind)
    if catcher is None:
        _end_unless(condition, OverflowError if kind is TooWide else kind, lines, template, values)
    else:
        link_context(error := _made(kind, template, values))
        if not isinstance(condition, Scalar):
            trace.genuine.append(error)
            raise error
        if not isinstance(catcher, Try):
            condition.needed("to end an iteration by an exception", _USE_A_GENERATOR)
        nests.when(apply(p.not_, condition), lambda: catcher.take(error, lines))
    if not isinstance(condition, Scalar):
        raise Unreachable
    trace.builder.assume(condition.atom)


def _made(kind: type[Exception], template: str, values: tuple[object, ...]) -> Exception:
    if kind is KeyError and template == "{}":
        return KeyError(*values)
    if kind is StopIteration:
        return StopIteration()
    if isinstance(template, Verbatim):
        return kind(text(str.format, str(template), *values))
    return kind(Wording((str.format, template, *values)))


def _end_unless(
    condition: Scalar,
    kind: type[Exception],
    lines: Lines,
    template: str,
    values: tuple[object, ...],
) -> None:
    location, is_wrong = user_location(), apply(p.not_, condition).atom
    if current().options.standalone:
        detail = Text((str.format, template.replace("\n", "; "), *values))
        return plain_messages.raise_if(is_wrong, kind.__name__, detail, location)
    exporter = Exporter()
    args = exporter.export(values)
    plain = str(template)
    recipe = functools.partial(recipes.failed_check, kind, plain, args, lines.lines, location)
    messages.exit_if(is_wrong, kind.__name__, exporter, recipe)


def staging_errors(body: Callable[[], T]) -> T:
    """Trace `body`. If it raises as it would in Python, raise at run time instead."""
    try:
        return body()
    except RAISED as raised:
        error, lines = of_the_program(raised)
    raise_later(error, lines)
    raise Unreachable


def of_the_program(error: BaseException) -> Raised:
    """What the program raises, and where. Any other exception of the trace is a refusal."""
    frames = list(traceback.walk_tb(error.__traceback__))
    places = [frame_location(frame, line) for frame, line in frames]
    location = next(filter(None, reversed(places)), None) or user_location()
    if isinstance(error, CompileError):
        error.location = error.location or location
        raise error
    if is_from_handler(error):
        raise error
    lines = callers.call_that_raised(error).lines_to(location)
    if isinstance(error, InFlight):
        return error.unwrapped(), lines if error.lines is None else error.lines
    origin = frames[-1][0]
    _require_genuine(error, origin, location)
    is_verbatim = places[-1] is not None or origin.f_code is natively.__code__
    if isinstance(error, TooWide):
        return error, lines
    error.__cause__ = error.__context__ = None  # which were the tracer's
    is_verbatim |= origin.f_code is raise_unless.__code__
    if not is_verbatim and error.args and not walk.holds_staged(error.args):
        error.args = (Wording((str, error.args[0])), *error.args[1:])
    return error.with_traceback(None), lines


def _require_genuine(error: BaseException, origin: FrameType, location: Location | None) -> None:
    if isinstance(error, OutOfScope):
        raise CompileError(
            "a value computed in a branch or a loop has left it inside a function or iterator",
            "assign the value itself to a variable",
            location,
        ) from None
    if isinstance(error, RecursionError):
        raise too_deep(location) from None
    acts_as_python = any(origin.f_globals is vars(module) for module in (operators, lists))
    by_program = (
        frame_location(origin, 0) is not None
        or acts_as_python
        or any(error is each for each in current().genuine)
    )
    is_about_a_stand_in = any(
        isinstance(each, str) and unmarked(each) != each for each in error.args
    )
    if by_program and is_about_a_stand_in and type(error) is TypeError:
        if message := in_pythons_words(str(error)):
            error.args = (Wording((str, message)),)
            return
    if not by_program or is_about_a_stand_in:
        scope = " for a value that is known only at run time" if is_about_a_stand_in else ""
        cause = f"this cannot be compiled{scope} ({type(error).__name__}: {error})"
        raise CompileError(cause, _IF_PYTHON_RUNS_IT, location) from error


def class_of(error: BaseException | Foreign) -> type[BaseException]:
    return FromHost if isinstance(error, Foreign) else type(error)


def raise_later(error: Error, lines: Lines | Numbered) -> None:
    """Raise this when the code runs, and so end the current path."""
    if isinstance(error, Union):
        return split(lambda option: raise_later(option, lines), error)
    catcher = current().catcher_of(class_of(error))
    if isinstance(catcher, Try):
        return catcher.take(error, lines)
    last = callers.numbered(lines)[1]
    location = list(state(Numbering))[last].last if isinstance(last, int) else user_location()
    if catcher is not None:
        cause = f"a run-time value decides when `{type(error).__name__}` ends an iteration"
        raise CompileError(cause, _USE_A_GENERATOR, location)
    _end_with(OverflowError(*error.args) if isinstance(error, TooWide) else error, lines, location)


def _end_with(
    error: BaseException | Foreign, lines: Lines | Numbered, location: Location | None
) -> None:
    always, label = literal(True, BOOL), type(error).__name__
    if current().options.standalone and isinstance(error, BaseException):
        detail = error.args[0] if len(error.args) == 1 else error.args or ""
        return plain_messages.raise_if(always, label, detail, location)
    exporter = Exporter(raises=True)
    recipe: Recipe = recipes.passed_on
    if error is not FOREIGN:
        made = exporter.export((error, callers.numbered(lines)))
        recipe = functools.partial(recipes.raised, made, state(Numbering).lines, location)
    messages.exit_if(always, label, exporter, recipe)
