"""Asks the interpreter to call a function at run time, and takes the answer.

The result is a `Remote`, unless it is one of the answers that the code is ready to unpack. Machine
code tests each of those, so a result is never taken for what it is not.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from malt.delivery import host, recipes
from malt.delivery.messages import Message
from malt.delivery.requests import ANYTHING, Request
from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import RECORD, Atom, Aval, Handle, as_var, scalar
from malt.ir.walk import has_answer
from malt.runtime import inputs
from malt.runtime.forms import Node
from malt.runtime.inputs import Expected
from malt.runtime.native.tables import Box, Input
from malt.signature.columns import CODE
from malt.tracing.boundary import messages, raising
from malt.tracing.boundary.exporting import Exporter
from malt.tracing.boundary.forming import Former, NoForm
from malt.tracing.boundary.importing import Imports
from malt.tracing.core import callers, nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    TooWide,
    TraceAgain,
    check,
    current,
    state,
    trusted,
    user_frames,
    user_location,
)
from malt.tracing.core.scalar import PYTHON_DTYPES, Scalar, maximum, python_value
from malt.tracing.values.copies import Copies
from malt.tracing.values.exceptions import FOREIGN, Handled
from malt.tracing.values.remote import Reference, Remote
from malt.tracing.values.strings import Str
from malt.tracing.values.terms import Terms

TEXT = Expected(Input.TEXT, str)
BOOLEAN, INTEGER, FLOAT = map(inputs.number, (bool, int, float))
_TOO_WIDE = "the interpreter has given an integer that does not fit in 64 bits"
_UNEXPECTED = (
    "the interpreter has given a value of an unexpected type\ndo this outside the function"
)
_OPERATIONS_PER_CALL = 4
"""Python does about so many simple operations in the time that it takes to get to it."""


@dataclass
class Requests:
    lines: dict[Location | None, CompileError] = field(default_factory=dict)
    """Each that calls into the interpreter, with the error for where that is not allowed."""
    effects: dict[Location, None] = field(default_factory=dict)
    """Those of them that are not known to leave files and the like alone."""
    guessed: set[Location | None] = field(default_factory=set)
    """Those of them that did so only in a dry trace, for want of types."""
    is_dry: bool = False
    """Whether the code that is being traced will be thrown away."""
    cheap: dict[Request, list[JaxprEqn]] = field(default_factory=dict)
    """Those that are mere operators, each with the equations of its block."""

    def settle(self) -> None:
        """At the end of a trace."""
        calls: dict[int, int] = {}
        for request, neighbours in self.cheap.items():
            if id(neighbours) not in calls:
                calls[id(neighbours)] = sum(map(has_answer, neighbours))
            most = (1 + _OPERATIONS_PER_CALL) * calls[id(neighbours)] + 10
            request.is_slower = len(neighbours) < most


class Attribute(str):
    """For `Manner.learns`. An attribute is expected to be alike wherever a module reads it."""


@dataclass(frozen=True)
class Manner:
    """How a function is called."""

    why: tuple[str, str] | None = None
    """The cause and the hint of the error. Without them it is malt's own, and not counted."""
    answers: Sequence[Expected] = ()
    is_exact: bool = False
    """Whether any other result is an error."""
    is_operator: bool = False
    """Whether compiled code would do this itself, if it knew the types."""
    by_value: bool = True
    """Whether it gets copies of the caller's objects."""
    watches: bool = False
    """Whether it may change what the code has read outside."""
    shows_text: bool = True
    """If not, it may be given an exception whose text is malt's own."""
    runs_the_program: bool = False
    """Whether it is a part of the function that is compiled apart."""
    learns: Hashable = None
    """Tells it from the others of its instruction, if its results are to be noticed."""


def _avals(answer: Expected) -> list[Aval]:
    if answer.kind == Input.ARRAY:
        dense = Handle.dense_of(answer.value, answer.shape)
        return [Handle(dense.dtype, dense.shape, dense.shape) if answer.layout == "any" else dense]
    if answer.kind == Input.TEXT:
        return [Handle.dense_of(CODE, [None])]
    if answer.kind == Input.REFERENCE:
        return [RECORD]
    return [scalar(np.dtype(answer.value))] if answer.words else []


def _stand_in(answer: Expected, atoms: Iterator[Atom]) -> object:
    if not answer.words:
        return answer.value
    if answer.kind == Input.REFERENCE:
        return Remote(Reference(next(atoms), answer.value))
    if answer.kind == Input.TEXT:
        codes = Array(next(atoms))
        with trusted():
            return Str(codes, 1, maximum(codes.sizes[0] - 1, 0))
    if answer.kind != Input.ARRAY:
        return Scalar(next(atoms), answer.value in PYTHON_DTYPES)
    result = Array(next(atoms), writeable=answer.writeable)
    result = result.permute(range(result.ndim)[::-1]) if answer.layout == "F" else result
    result.is_alias = True
    return result


def is_possible() -> bool:
    """Whether what is being traced may call into the interpreter, as far as its use goes."""
    trace = current()
    return not (
        trace.in_kernel or trace.is_captured or trace.differentiating or trace.jax.is_nested
    )


def is_allowed() -> bool:
    return is_possible() and not current().options.nopython and not current().options.standalone


def note(why: tuple[str, str]) -> None:
    """Take note of a line that needs the interpreter."""
    error = CompileError(*why, user_location())
    if not is_possible():
        raise error
    state(Requests).lines.setdefault(error.location, error)
    if not current().policy.calls_python and is_allowed():
        current().policy.calls_python = True
        handled = state(Handled)
        if current().catchers or handled:  # which are now traced otherwise
            raise TraceAgain


def refusal() -> CompileError | None:
    """For all the lines that need the interpreter, if the options rule that out."""
    options, errors = current().options, list(state(Requests).lines.values())
    if not errors or not (options.nopython or options.standalone):
        return None
    first, others = errors[0], [f"\n    {each.location}: {each.cause}" for each in errors[1:]]
    more = "".join(["\nthese lines need the interpreter too:", *others] if others else [])
    return CompileError(first.cause, first.hint + more, first.location)


def ask(
    function: object,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    manner: Manner = Manner(),
) -> Any:
    """`function(*args, **kwargs)`, by the interpreter."""
    if manner.why or not is_possible():
        note(manner.why or ("this needs the interpreter", "do it outside the compiled function"))
    trace = current()
    if manner.why or manner.runs_the_program:
        state(Terms).compare()
        if trace.error_modes:
            function, args = host.with_modes, (trace.error_modes, function, *args)
    atoms, message = _message(function, args, kwargs or {}, manner)
    message.request = request = _request(manner)
    avals = [scalar(BOOL), scalar(INT), *(a for each in request.answers for a in _avals(each))]
    arrays = [n for n, box in enumerate(message.boxes) if box.form == "array" and box.writeable]
    atoms += messages.still_in_use() if not manner.is_operator else []
    message.boxes += [messages.UNUSED] * (len(atoms) - len(message.boxes))
    has_raised, tag, *results = trace.builder.emit(
        p.send, atoms, avals, message=message, writes=tuple(arrays)
    )
    nests.when(Scalar(has_raised), lambda: raising.raise_later(FOREIGN, callers.Lines()))
    return _result(request, manner, tag, iter(results))


def caught() -> Any:
    """The exception that the host has just raised. Another would take the place of `FOREIGN`."""
    if not current().policy.calls_python or not is_possible():
        return FOREIGN
    with _unwatched(at_root=False):
        return ask(operator.getitem, ((FOREIGN,), 0), manner=Manner(is_operator=True))


@contextlib.contextmanager
def _unwatched(at_root: bool) -> Iterator[None]:
    """For a request that cannot fail, short of Ctrl-C. That then ends the call at once."""
    trace = current()
    catchers, trace.catchers = trace.catchers, ()
    try:
        with contextlib.ExitStack() as stack:
            if at_root:
                for each in trace.builder.apart(), trace.without(Copies), trace.without(Imports):
                    stack.enter_context(each)
            yield
    finally:
        trace.catchers = catchers


def ask_early(function: object, owner: Remote, answers: Sequence[Expected]) -> Any:
    """`function(owner)`, which has no effect. For an argument, it is asked before all else."""
    trace, manner = current(), Manner(None, answers, is_exact=True, is_operator=True)
    handle = owner._reference.handle
    if handle is not None and handle not in trace.builder.root.inputs:
        return ask(function, [owner], manner=manner)
    with _unwatched(at_root=True):
        return ask(function, [owner], manner=manner)


def _message(
    function: object, args: Sequence[object], kwargs: Mapping[str, object], manner: Manner
) -> tuple[list[Atom], Message]:
    former, values = Former(manner.by_value, lends=True), (function, *args, *kwargs.values())
    try:
        form = Node(Box.CALL, tuple(map(former.form, values)), tuple(kwargs))
        return former.atoms, former.message("python", form)
    except NoForm:
        exporter = Exporter(manner.by_value, raises=not manner.shows_text, lends=True)
        parts = exporter.export((function, tuple(args), dict(kwargs)))
        recipe = functools.partial(recipes.applied, host.call, parts)
        return exporter.atoms, exporter.message("python", recipe)


def _request(manner: Manner) -> Request:
    trace, location = current(), user_location()
    workshop, answers = trace.policy.workshop, [*manner.answers]
    site: Hashable = None
    if manner.learns is not None and (frame := next(user_frames(), None)):
        if isinstance(manner.learns, Attribute):
            site = (frame.f_globals["__name__"], str(manner.learns))
        else:
            site = ((frame.f_code, frame.f_lasti), manner.learns)
        if trace.policy.role.has_learned:
            answers += [each for each in workshop.seen.get(site, ()) if each != ANYTHING]
            site = None
    request = Request(
        [*answers, ANYTHING],
        callers.lines_here().lines,
        workshop,
        location if manner.why else None,
        site,
        manner.watches,
        is_avoidable=manner.is_operator and manner.why is not None,
    )
    if manner.is_operator:
        state(Requests).cheap[request] = trace.builder.block.eqns
    return request


def _result(request: Request, manner: Manner, tag: Atom, atoms: Iterator[Atom]) -> object:
    trace = current()
    options = [_stand_in(each, atoms) for each in request.answers]
    trace.builder.facts.limit(as_var(tag), 0, len(options) - 1)
    if manner.is_exact:
        is_integer = request.answers[0] == INTEGER and len(options) == 2
        problem = (TooWide, _TOO_WIDE) if is_integer else (CompileError, _UNEXPECTED)
        options.pop()
        check(python_value(tag) < len(options), *problem)
    return trace.control.switch(python_value(tag), [functools.partial(_same, x) for x in options])


def _same(value: object) -> object:
    return value
