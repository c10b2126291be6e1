"""`malt.compile` and the function that it gives. Nothing heavy is imported until the first call."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    TypeVarTuple,
    overload,
)

from malt.api import pickling
from malt.driver.function import Function, Stats
from malt.driver.importing import load_compiler, safely
from malt.errors import CompileError
from malt.options import AbstractedAxes, Options, is_set
from malt.rewriter import display
from malt.runtime.handlers import is_from_handler
from malt.runtime.installed import mixed_installation
from malt.runtime.tracebacks import hide_own_frames
from malt.tracing.core.context import is_tracing, operators

if TYPE_CHECKING:
    from malt.api.lowered import Lowered
    from malt.driver.variants import Call, Variants
    from malt.runtime.for_c import CFunction

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T = TypeVar("T")
Result = TypeVar("Result", covariant=True)
Arguments = TypeVarTuple("Arguments")


class CompiledFunction:
    """A function that is compiled for the types of its arguments when it is called."""

    __module__ = "malt.compiled"  # as pickles name it
    # As a slot, `__call__` can be a native function, so that a call runs no Python at all.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    __qualname__: str
    _is_copy = _is_method = False
    _front: Callable[..., object] | None = None
    """The native entry that `__call__` leads to."""

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = Function(function, options)
        self.py_func, self.stats, self._options = function, self._function.stats, options
        self._variants: Variants | None = None
        self.__call__ = function if is_set("MALT_DISABLE") else self._call
        plain = display.function_behind(function)
        if self._function.shows_source and options.autograph and plain:
            from malt.rewriter.driver import rewrite

            _briefly(lambda: self._function.show([rewrite(plain, gates=True)]))

    def _call(self, /, *args: object, **kwargs: object) -> Any:
        """Every call that no native entry takes."""
        if is_tracing():
            return operators().call(self, *args, **kwargs)
        if _holds_tracers(args, kwargs):
            _load("malt.driver.under_jax")
            from malt.driver import under_jax

            return _briefly(under_jax.call, self._function, args, kwargs)
        if self._is_copy:
            self._is_copy = False
            if (first := pickling.first_copy(self)) is not self:
                self.__call__, self.stats = first, first.stats
                return first(*args, **kwargs)
        is_in_frame = self._front is not None
        entry, inputs = _briefly(self._prepare, args, kwargs)
        if not is_in_frame:
            from malt.runtime import profiling

            if profiling.is_profiling():
                entry = profiling.in_frame(entry, self._function.place)
        try:
            return entry(*inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def _prepare(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        """Compile what this call needs, without making it."""
        with self._function.lock:
            if self._variants is None:
                _load("malt.driver.variants")
                from malt.driver.variants import Variants

                self._variants = Variants(self._function, self._call)
            prepared = self._variants.prepare(args, kwargs)
            if self._variants.has_native_entry and self._variants.front is not self._front:
                from malt.runtime.profiling import profiled

                self._front = self._variants.front
                self.__call__ = profiled(self._front, self._function.place)
        return prepared

    def lower(self, /, *args: object, **kwargs: object) -> Lowered:
        """Every stage of compiling for these example values, or signatures such as "f64[n,3]"."""
        load_compiler()
        from malt.api.lowered import Lowered

        return _briefly(Lowered, self._function, args, kwargs)

    def as_ctypes(self, /, *parameters: str, result: str | None = "f64") -> CFunction:
        """A C function pointer, for `ctypes` and `scipy.LowLevelCallable`.

        Args:
            parameters: A signature for each, or "void*". An array is a pointer, and each of its
                sizes is a number or the name of an integer parameter, as in "f64[n]".
            result: The type that the result is converted to, or None for `void`.
        """
        if self._is_method:  # a bound method hands on its attributes without its object
            raise TypeError(
                f"`{self._function.name}` is a method, and C passes no object: "
                f"use malt.compile(instance.{self._function.name}).as_ctypes(...)"
            )
        _load("malt.api.c_pointer")
        from malt.api.c_pointer import Prototype

        prototype = Prototype(self._function, parameters, result)
        if not is_set("MALT_DISABLE"):
            _briefly(self._prepare, prototype.examples(), {})
        return prototype.pointer_to(self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        self._is_method = True
        return types.MethodType(self, instance)

    def _as_parts(self) -> tuple[object, ...]:
        """What a caller's compiled code depends on."""
        return self.py_func, self._options.autograph

    @functools.cached_property
    def _envoys(self) -> pickling.Envoys:
        return pickling.Envoys(self)

    __reduce__ = pickling.reduced
    __setstate__ = pickling.restore

    def __repr__(self) -> str:
        return f"<compiled {self.py_func!r}>"


def _holds_tracers(args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """Whether one of JAX's transformations is making this call."""
    if "jax" not in sys.modules:
        return False
    _load("malt.ir.jax_api")
    from malt.ir import jax_api

    return not jax_api.is_eager() and jax_api.holds_tracers((args, kwargs))


def _load(module: str) -> None:
    if module not in sys.modules:
        safely(lambda: importlib.import_module(module))


def _briefly(function: Callable[[*Arguments], T], *args: *Arguments) -> T:
    """Call a function, and leave malt's own frames out of a `CompileError`."""
    try:
        return function(*args)
    except CompileError as error:
        if error.__context__ is not None and is_from_handler(error.__context__):
            raise error.__context__ from None
        if is_set("MALT_TRACEBACK"):
            raise
        error.__context__ = None
        raise error.with_traceback(None) from None


@functools.cache
def _warn_of_namesake() -> None:
    if (mixed := mixed_installation()) is not None:
        warnings.warn(mixed, stacklevel=3)


class Compiled(Protocol[P, Result]):
    """A `CompiledFunction` as type checkers see it, with the signature of the function."""

    stats: Stats

    @property
    def py_func(self) -> Callable[P, Result]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...
    def lower(self, /, *args: object, **kwargs: object) -> Lowered: ...
    def as_ctypes(self, /, *parameters: str, result: str | None = "f64") -> CFunction: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Rest], T], instance: object, owner: type, /
    ) -> Callable[Rest, T]: ...


class _Decorator(Protocol):
    def __call__(self, fn: Callable[P, T], /) -> Compiled[P, T]: ...


@overload
def compile(fn: Callable[P, T], **options: Any) -> Compiled[P, T]: ...
@overload
def compile(fn: None = None, **options: Any) -> _Decorator: ...
def compile(  # type: ignore[misc]
    fn: Callable[..., object] | None = None,
    *,
    autograph: bool = True,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic: bool | None = None,
    abstracted_axes: AbstractedAxes | None = None,
    boundscheck: bool = True,
    fastmath: bool = False,
    parallel: bool = True,
    cache: bool = True,
    passes: Iterable[str | Callable[..., object]] = (),
    keep_intermediate: bool | str | os.PathLike[str] = False,
    show_transformed: bool = False,
    max_work: float = 30,
    nopython: bool = False,
    x64: bool | None = None,
) -> Any:
    """Compile a function to machine code, as `@compile` or `@compile(...)`.

    Args:
        autograph: Rewrite Python's control flow. If false, use `malt.cond` and its kin.
        static_argnums, static_argnames: Arguments to compile in, once for each value.
        dynamic: True leaves every size of every array open, False none. By default an axis is
            opened once it has been seen with two sizes.
        abstracted_axes: The axes to leave open, named as in Catalyst.
        boundscheck: Raise `IndexError` for an index out of bounds. If false, it is undefined.
        fastmath: Allow floating-point arithmetic to be regrouped and fused.
        parallel: Allow threads.
        cache: Keep machine code on disk for later runs.
        passes: MLIR pass pipelines, or functions of an `mlir.ir.Module`, to run before malt's own.
        keep_intermediate: Write every stage to files, in this folder or in `malt_stages`.
        show_transformed: Print the rewritten source.
        max_work: How much work one compilation may take. It is counted, in units of about a second.
        nopython: Refuse every line that would call into the interpreter.
        x64: Whether JAX works in 64 bits. By default it follows JAX's own setting if an argument
            holds a JAX array, and otherwise works in 64 bits.
    """
    _warn_of_namesake()
    passes = (passes,) if isinstance(passes, str) or callable(passes) else tuple(passes)
    if not all(isinstance(each, str) or callable(each) for each in passes):
        raise TypeError("each of `passes` must be a pass pipeline or a function")
    if not isinstance(max_work, int | float) or not max_work > 0:
        raise ValueError(f"max_work must be a positive number, not {max_work!r}")
    if x64 is not None and not isinstance(x64, bool):
        raise TypeError(f"x64 must be True, False or None, not {x64!r}")
    options = Options(
        autograph=autograph,
        static_argnums=(static_argnums,)
        if isinstance(static_argnums, int)
        else tuple(static_argnums),
        static_argnames=(static_argnames,)
        if isinstance(static_argnames, str)
        else tuple(static_argnames),
        dynamic=dynamic,
        abstracted_axes=abstracted_axes,
        boundscheck=boundscheck,
        fastmath=fastmath,
        parallel=parallel,
        cache=cache,
        passes=passes,
        keep_intermediate=keep_intermediate,
        show_transformed=show_transformed,
        max_work=max_work,
        nopython=nopython,
        x64=x64,
    )

    def decorate(function: object) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        if not callable(function):
            raise TypeError(f"malt.compile takes a function, not a `{type(function).__name__}`")
        return CompiledFunction(
            function.py_func if isinstance(function, CompiledFunction) else function, options
        )

    return decorate if fn is None else decorate(fn)
