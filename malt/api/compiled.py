"""`malt.compile` and the function that it gives. Nothing heavy is imported until the first call."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import TYPE_CHECKING, Any

from malt.api import pickling
from malt.errors import CompileError
from malt.options import Options
from malt.rewriter import display
from malt.signature.binding import Binder
from malt.tracing import active

if TYPE_CHECKING:
    from malt.api.lowered import Lowered
    from malt.driver.variants import Variants


class Stats:
    """Counters of one compiled function."""

    def __init__(self) -> None:
        self.compilations = 0
        """How many versions have been compiled to machine code in this process."""
        self.cache_hits = 0
        """How many have been loaded from the disk cache instead."""
        self.reasons: list[str] = []
        """Why each version after the first was needed."""
        self._allocations = ctypes.c_int64()

    @property
    def allocations(self) -> int:
        """How many buffers the last call took from the heap."""
        return self._allocations.value

    def __repr__(self) -> str:
        names = ("compilations", "cache_hits", "allocations")
        return f"Stats({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


class CompiledFunction:
    """A function that is compiled for the types of its arguments when it is called."""

    # As a slot, `__call__` can be a native function, so that a call runs no Python at all.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    _is_copy = False

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func = function
        self.stats = Stats()
        self._options = options
        self._binder = Binder(function, options)
        self._lock = threading.RLock()
        _all.add(self)
        self._shown: set[types.CodeType] = set()
        self._variants: Variants | None = None
        self.__call__ = function if _is_set("MALT_DISABLE") else self._call
        if self._shows and options.autograph and (plain := display.function_behind(function)):
            from malt.rewriter.driver import rewrite

            _briefly(lambda: self._show([rewrite(plain)]))

    @property
    def _shows(self) -> bool:
        return self._options.show_transformed or _is_set("MALT_SHOW_TRANSFORMED")

    def _show(self, functions: Iterable[Any]) -> None:
        for rewritten in functions if self._shows else ():
            if rewritten.code not in self._shown:
                self._shown.add(rewritten.code)
                display.display(display.with_heading(rewritten), "python")

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Every call that no native entry takes."""
        if active.is_tracing():
            return active.operators().call(self, *args, **kwargs)
        if "jax" in sys.modules and not _is_eager():
            from malt.driver import under_jax

            if under_jax.holds_tracers(args, kwargs):
                return _briefly(under_jax.call, self, args, kwargs)
        if self._is_copy:
            self._is_copy = False
            if (first := pickling.first_copy(self)) is not self:
                self.__call__, self.stats = first, first.stats
                return first(*args, **kwargs)
        with self._lock:
            if self._variants is None:
                _import_jax()
                from malt.driver.variants import Variants

                self._variants = Variants(self)
            entry, inputs = _briefly(self._variants.prepare, args, kwargs)
        return entry(*inputs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Every stage of compiling for these example values, or signatures such as "f64[n,3]"."""
        _import_jax()
        from malt.api.lowered import Lowered

        return _briefly(Lowered, self, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @functools.cached_property
    def _envoys(self) -> pickling.Envoys:
        return pickling.Envoys(self)

    __reduce__ = pickling.reduced
    __setstate__ = pickling.restore

    def __repr__(self) -> str:
        return f"<compiled {self.py_func!r}>"


_all: weakref.WeakSet[CompiledFunction] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that was compiling when the process forked does not exist in the child."""
    for compiled in list(_all):
        compiled._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


def _import_jax() -> None:
    """Importing JAX draws from `np.random`, which would change the numbers of a seeded run."""
    if "jax" not in sys.modules:
        import numpy as np

        state = np.random.get_state(legacy=False)
        import jax  # noqa: F401

        np.random.set_state(state)


def _is_eager() -> bool:
    from malt.ir.jax_api import is_eager

    return is_eager()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def _briefly(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and leave malt's own frames out of a `CompileError`."""
    try:
        return function(*args)
    except CompileError as error:
        if _is_set("MALT_TRACEBACK"):
            raise
        error.__context__ = None
        raise error.with_traceback(None) from None


@functools.cache
def _warn_of_namesake() -> None:
    try:
        metadata.distribution("diastatic-malt")
    except metadata.PackageNotFoundError:
        return
    warnings.warn(
        "malt-compiler and diastatic-malt both install the package `malt`, and overwrite each "
        "other's files: put them in separate environments",
        stacklevel=3,
    )


def compile(
    fn: Callable[..., Any] | None = None,
    *,
    autograph: bool = True,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic: bool | None = None,
    abstracted_axes: Any = None,
    boundscheck: bool = True,
    fastmath: bool = False,
    parallel: bool = True,
    cache: bool = True,
    passes: Iterable[str | Callable[..., Any]] = (),
    keep_intermediate: bool | str | os.PathLike[str] = False,
    show_transformed: bool = False,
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
    """
    _warn_of_namesake()
    passes = (passes,) if isinstance(passes, str) or callable(passes) else tuple(passes)
    if not all(isinstance(each, str) or callable(each) for each in passes):
        raise TypeError("each of `passes` must be a pass pipeline or a function")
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
    )

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        if not callable(function):
            raise TypeError(f"malt.compile takes a function, not a `{type(function).__name__}`")
        return CompiledFunction(
            function.py_func if isinstance(function, CompiledFunction) else function, options
        )

    return decorate if fn is None else decorate(fn)
