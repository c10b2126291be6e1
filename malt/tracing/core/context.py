"""The state of the trace in progress, and the ways in which tracing a path can end.

The public functions ask here whether they are being traced, so this module does not import JAX.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from malt.errors import CompileError, Location
from malt.rewriter.operators import Operators
from malt.tracing.core.work import Work

if TYPE_CHECKING:
    from malt.ir.builder import Builder
    from malt.options import Options
    from malt.tracing.core.policy import Policy
    from malt.tracing.core.protocols import Control, JaxBridge, Library

T = TypeVar("T")
_PLAIN = Operators()


class UserGlobals(dict[str, Any]):
    """The globals of user code while it is traced, by which its frames are recognised."""


class Unreachable(BaseException):
    """The path being traced has raised, so nothing that follows on it can run."""


class NeedsValue(BaseException):
    """A run-time value is needed as a Python value.

    The driver traces again if unrolling a loop or specialising an argument supplies it, and
    raises `error` if not.
    """

    def __init__(self, source: object, error: CompileError) -> None:
        super().__init__(error)
        self.source = source
        self.error = error
        self.container_site: Hashable = None
        """Where a dict, a set or a deque was made that would not need the value in memory."""


class TraceAgain(BaseException):
    """The policy has learned something that the trace needed from its start."""


class TooWide(OverflowError):
    """An integer has passed malt's own limit. Python would go on, so no `except` may take this."""


class Verbatim(str):
    """A template for `check` that gives the very text of Python's or NumPy's own error."""


class FromHost(BaseException):
    """Stands for what a signal handler or a callback has raised, of a class not yet known."""


class Catcher:
    """Code of Python's own that will catch these exceptions, if they are raised while tracing."""

    def __init__(self, *classes: type[BaseException]) -> None:
        self.classes = classes
        self.named = tuple(cls for cls in classes if cls is not FromHost)

    def takes(self, kind: type[BaseException]) -> bool:
        """No class that a program names is known to be that of an exception from the host."""
        return kind in self.classes if kind is FromHost else issubclass(kind, self.classes)


@dataclass(eq=False)
class Trace:
    options: Options
    policy: Policy
    builder: Builder
    control: Control
    library: Library
    jax: JaxBridge
    work: Work
    checked: bool = True
    """Off in malt's own index arithmetic, which neither overflows nor leaves its arrays."""
    in_kernel: bool = False
    """On inside the body of an array operation."""
    depth: int = 0
    """How many of the program's branches and loops are open."""
    differentiating: int = 0
    """How many differentiations what is being traced will go through."""
    is_captured: bool = False
    """On while a function is traced for a transformation, which knows no calls."""
    gives_jax_arrays: bool = False
    """Whether JAX values leave compiled code as such, and not as NumPy arrays."""
    raised_flags: frozenset[str] = frozenset()
    """The floating-point errors for which NumPy is to raise."""
    error_modes: tuple[tuple[str, str], ...] = ()
    """What the open `np.errstate` blocks have set."""
    catchers: tuple[Catcher, ...] = ()
    """What is waiting for exceptions, from the innermost outwards."""
    genuine: list[BaseException] = field(default_factory=list)
    """The exceptions raised while tracing that plain Python would raise too."""
    steps: int = 0
    _counted: int = 0
    _states: dict[type, Any] = field(default_factory=dict)

    def state(self, kind: type[T]) -> T:
        """This trace's one instance of a class, in which a module keeps what it has learned."""
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]

    @contextlib.contextmanager
    def without(self, kind: type) -> Iterator[None]:
        """Trace with a new instance of that class, and then go back to the old one."""
        outer: object = self.state(kind)
        self._states[kind] = kind()
        try:
            yield
        finally:
            self._states[kind] = outer

    def catcher_of(self, kind: type[BaseException]) -> Catcher | None:
        if issubclass(kind, CompileError | TooWide):
            return None
        return next((each for each in self.catchers if each.takes(kind)), None)

    def step(self) -> None:
        """Count a call that is inlined, or a trip that is unrolled."""
        self.steps += 1
        self.work.step(user_location())
        self.spend()

    def spend(self, objects: int = 0, weight: int = 0) -> None:
        self.work.add(equations=self.builder.count - self._counted, objects=objects, weight=weight)
        self._counted = self.builder.count
        policy = self.policy
        if policy.has_fixed_long_axis and policy.opens_long_axes is None and self.work.is_slow:
            policy.opens_long_axes = True  # so that the next size does not cost a second wait
            raise TraceAgain
        if self.work.is_too_much:
            stack = [frame_location(frame, frame.f_lineno) for frame in user_frames()]
            raise self.work.refusal([*filter(None, reversed(stack))], self.policy.origin)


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


def state(kind: type[T]) -> T:
    return current().state(kind)


def operators() -> Operators:
    """The operators that stage control flow during a trace, and otherwise Python's own."""
    return _PLAIN if _active.trace is None else _active.trace.control.operators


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
def capturing() -> Iterator[None]:
    trace = current()
    outer, trace.is_captured = trace.is_captured, True
    try:
        yield
    finally:
        trace.is_captured = outer


@contextlib.contextmanager
def catching(catcher: Catcher) -> Iterator[None]:
    trace = current()
    outer, trace.catchers = trace.catchers, (catcher, *trace.catchers)
    try:
        yield
    finally:
        trace.catchers = outer


def frame_location(frame: FrameType, line: int) -> Location | None:
    if not isinstance(frame.f_globals, UserGlobals):
        return None
    return Location(frame.f_code.co_filename, line, frame.f_code.co_name)


def user_frames() -> Iterator[FrameType]:
    """Those of the user's code that is being traced, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if isinstance(frame.f_globals, UserGlobals):
            yield frame
        frame = frame.f_back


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


def check(condition: object, kind: type[Exception], template: str, *values: object) -> None:
    """Raise `kind(template.format(*values))` at run time unless the condition holds."""
    current().control.raise_unless(condition, kind, template, *values)


def natively(function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Call a function as plain Python would, so that its exceptions are the program's own."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        current().genuine.append(error)
        raise
