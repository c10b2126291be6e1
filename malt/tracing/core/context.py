"""The state of the trace in progress, and the ways in which tracing a path can end."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from malt.errors import CompileError, Location
from malt.ir.builder import Builder
from malt.ir.jax_api import Var
from malt.limits import MOST_STEPS, too_large

if TYPE_CHECKING:
    from malt.options import Options
    from malt.tracing.boundary.outside import Outside
    from malt.tracing.core.policy import Policy


class UserGlobals(dict[str, Any]):
    """The globals of user code while it is traced, by which its frames are recognised."""


class Unreachable(BaseException):
    """The path being traced has raised, so nothing that follows on it can run."""


class NeedsValue(BaseException):
    """A run-time value is needed as a Python value.

    The driver traces again if unrolling a loop or specialising an argument supplies it, and
    raises `error` if not.
    """

    def __init__(self, source: Any, error: CompileError) -> None:
        super().__init__(error)
        self.source = source
        self.error = error
        self.container_site: Any = None
        """Where a dict, a set or a deque was made that would not need the value in memory."""


class TraceAgain(BaseException):
    """The policy has learned something that the trace needed from its start."""


class Trace:
    outside: Outside

    def __init__(self, options: Options, policy: Policy) -> None:
        self.options = options
        self.policy = policy
        self.builder = Builder(user_location)
        self.checked = True
        """Off in malt's own index arithmetic, which neither overflows nor leaves its arrays."""
        self.in_kernel = False
        """On inside the body of an array operation."""
        self.depth = 0
        """How many staged branches and loops are open."""
        self.differentiating = 0
        """How many differentiations what is being traced will go through."""
        self.calls: list[tuple[CodeType, int]] = []
        self.rewritten: dict[CodeType, Any] = {}
        self.snapshots: list[Any] = []
        self.counters: set[Var] = set()
        self.loop_sites: dict[Var, Any] = {}
        self.looked_up: dict[Any, Any] = {}
        """The index behind each value that comes from a table of constants."""
        self.overrun: dict[int, Any] = {}
        """Python's iterators that have given more items than a run may take."""
        self.caught: tuple[type[Exception], ...] = ()
        """What Python's own code further out will catch, and so must be raised while tracing."""
        self.copies = 1
        """How many copies the comprehensions that are being unrolled make of the current code."""
        self.container_sites: dict[int, tuple[Any, Any]] = {}
        self.loop_memory: dict[Any, list[Any]] = {}
        self.frozen: list[tuple[Any, dict[Any, Any], Location | None]] = []
        self.genuine: list[BaseException] = []
        """The exceptions raised while tracing that plain Python would raise too."""
        self.examples: dict[Var, int] = {}
        """The values that integer arguments and open sizes have in the call being compiled."""
        self.notes: dict[Any, Any] = {}
        """What the library remembers about arrays."""
        self.speculation: Any = None
        self.memo: dict[Any, Any] = {}
        """The constant results of cached functions."""
        self.jax: Any = None
        self.steps = 0

    def step(self) -> None:
        """Count a call that is inlined, or a trip that is unrolled."""
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise too_large(f"{MOST_STEPS:,} calls and trips", user_location())


class _Active(threading.local):
    trace: Trace | None = None


_active = _Active()


def is_tracing() -> bool:
    return _active.trace is not None


def current() -> Trace:
    if _active.trace is None:
        raise CompileError(
            "a value from inside a compiled function is used after its compilation",
            "return the value instead of storing it",
        )
    return _active.trace


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    outer, _active.trace = _active.trace, trace
    try:
        yield trace
    finally:
        _active.trace = outer


@contextlib.contextmanager
def trusted(kernel: bool = False) -> Iterator[None]:
    """Trace without the implicit checks of indexing and of Python's integer arithmetic."""
    trace = current()
    outer = trace.checked, trace.in_kernel
    trace.checked, trace.in_kernel = False, trace.in_kernel or kernel
    try:
        yield
    finally:
        trace.checked, trace.in_kernel = outer


@contextlib.contextmanager
def catching(kind: type[Exception]) -> Iterator[None]:
    trace = current()
    outer, trace.caught = trace.caught, (*trace.caught, kind)
    try:
        yield
    finally:
        trace.caught = outer


def frame_location(frame: FrameType, line: int) -> Location | None:
    if not isinstance(frame.f_globals, UserGlobals):
        return None
    return Location(frame.f_code.co_filename, line, frame.f_code.co_name)


def user_location() -> Location | None:
    """The line of user code that is being traced, or else that of the compiled function."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not isinstance(frame.f_globals, UserGlobals):
        frame = frame.f_back
    if frame is None:
        return None if _active.trace is None else _active.trace.policy.origin
    return frame_location(frame, frame.f_lineno)


def refuse(cause: str, hint: str = "do this outside the compiled function") -> NoReturn:
    """Reject a program that Python can run and malt cannot."""
    raise CompileError(cause, hint, user_location())


def fail(kind: type[Exception], message: str) -> NoReturn:
    """Raise what plain Python raises here. It is raised at run time, if this path is taken."""
    error = kind(message)
    current().genuine.append(error)
    raise error


def natively(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as plain Python would, so that its exceptions are the program's own."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        current().genuine.append(error)
        raise
