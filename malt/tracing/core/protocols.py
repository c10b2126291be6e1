"""What the stand-ins need of the layers above them, which the driver gives to each `Trace`.

An array's `+` is the library's code, and a union's is a branch for each of its options. Both are
written in terms of arrays and unions, so the stand-ins reach them through these protocols.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from malt.rewriter.operators import Operators
    from malt.tracing.core.array import Array
    from malt.tracing.core.scalar import Scalar, Size


@dataclass
class Implementation:
    function: Callable[..., Any]
    folds: bool = True
    """Whether the original is run at compile time when no argument is a run-time value."""
    splits: bool = True
    """Whether it is called once for each type that an argument may have."""
    iterates: bool = False
    """Whether it gives an iterator, which could not be used outside the branch of one type."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


class Interpreter(Protocol):
    """What runs in Python, when the code runs."""

    def call(
        self,
        function: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        why: tuple[str, str] | None = None,
        /,
    ) -> Any:
        """`why` is the cause and the hint of the refusal, for where there is no interpreter."""

    def operate(self, name: str, /, *operands: object) -> Any: ...

    def attribute(self, owner: Any, name: str, /) -> Any: ...

    def hosted(self, items: list[Any], /) -> Any:
        """A new list of its own with these items."""

    def unpacked(self, value: Any, count: int, /) -> tuple[object, ...]: ...

    def convert(self, function: Callable[..., object], /, *operands: object) -> Any:
        """For a function such as `len` or `bool`, whose result has one type."""


class Control(Protocol):
    """Calls, branches, loops and exceptions."""

    @property
    def operators(self) -> Operators:
        """What rewritten code calls while it is traced."""

    @property
    def interpreter(self) -> Interpreter: ...

    def call(self, function: object, /, *args: object, **kwargs: object) -> Any: ...

    def call_here(self, function: object, /, *args: object, **kwargs: object) -> Any:
        """The same, but no loop of the function itself is compiled apart, and `*items` is one."""

    def invoke(
        self,
        entry: Implementation,
        name: str,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        /,
    ) -> object:
        """Call the implementation of a method."""

    def read(self, owner: object, name: str, /) -> Any:
        """An attribute, with all that it depends on guarded."""

    def may_ask(self) -> bool:
        """Whether what is being traced may call into the interpreter."""

    def captured(self, function: object, /) -> object:
        """What traced code sees of a callable that it reads from a global or a closure."""

    def switch(self, index: Size, arms: Sequence[Callable[[], object]], /) -> Any: ...

    def for_each(
        self,
        items: object,
        body: Callable[[Any], object],
        until: Callable[[], object] | None = None,
        *,
        eager: bool = True,
    ) -> None: ...

    def generalised(self, kind: Any) -> Any:
        """A kind that has room for the strings, lists and tuples in this one to grow."""

    def substitute(self, cls: type) -> type:
        """What traced code sees of a class."""

    def loop_over(
        self,
        cursor: object,
        body: Callable[[Any], object],
        until: Callable[[], object] | None,
        code: Hashable,
        /,
    ) -> None: ...

    def item_of(self, container: object, key: object, /) -> Any: ...

    def compare(self, left: object, symbol: str, right: object, /) -> Any: ...

    def raise_unless(
        self, condition: object, kind: type[Exception], template: str, /, *values: object
    ) -> None: ...


class Library(Protocol):
    """NumPy and the builtins."""

    def lookup(self, function: object, /) -> Implementation | None: ...

    def method(self, name: str, /) -> Implementation | None:
        """Of arrays, which NumPy's scalars share."""

    def attribute(self, name: str, /) -> Callable[[Any], object] | None: ...

    def method_of_remote(self, owner: Any, name: str, /) -> Callable[..., object] | None:
        """That of another library's object. It may decline, by giving `NotImplemented`."""

    def property_of_remote(self, owner: Any, name: str, /) -> object:
        """`NotImplemented` if malt has no code for it."""

    def stand_in(self, value: object, /) -> object:
        """What traced code sees in place of an object such as `np.mgrid`; or else the object."""

    def operate(self, name: str, /, *operands: object) -> Any: ...

    def wide(self, name: str, left: object, right: object, /) -> object:
        """An operation whose result goes to `wide` or `narrow`."""

    def narrow(self, name: str, left: object, right: object, /) -> object: ...

    def prepared(self, function: object, arguments: list[Any], /) -> list[Any]:
        """The arguments, with fewer types for a number where the function treats those alike."""

    def watched(self, function: object, run: Callable[..., Any], /, *arguments: Any) -> Any:
        """Run a function's implementation, and raise the floating-point errors that NumPy would."""

    def as_string(self, value: object) -> Any:
        """Any string, with its characters in memory."""

    def on_strings(self, name: str, /, *operands: object, **keywords: object) -> Any:
        """An operator, by its name in the `operator` module, or a method of `str`."""

    def cursor_maker(self, function: object, /) -> Any:
        """For a function that gives an iterator, one that gives it as a cursor; or else None."""

    def get_item(self, value: Any, key: object, /) -> Any: ...

    def set_item(self, array: Array, key: object, value: object, /) -> None: ...

    def reshape_in_place(self, array: Array, shape: object, /) -> Array: ...

    def as_array(self, value: object, /) -> Array: ...

    def as_index(self, value: object, /) -> Size: ...

    def slice_bounds(self, key: slice, length: Size, /) -> tuple[Size, Size, Size]:
        """The start, the count and the step."""

    def repeat_list(self, items: Any, times: int | Scalar, /) -> Any: ...

    def collection(self, cls: type, /, *args: object, **kwargs: object) -> object:
        """A dict, a set or a deque that lives in memory."""

    def transposed(self, rows: Any, /) -> object:
        """`zip(*rows)` of a list in memory."""

    def vectorized(self, function: np.vectorize, /, *args: object, **kwargs: object) -> object: ...


class JaxBridge(Protocol):
    """JAX's functions and values."""

    @property
    def is_nested(self) -> bool:
        """Whether JAX is tracing a function of its own, such as the body of a `lax.scan`."""

    @property
    def is_open(self) -> bool:
        """Whether JAX or one of its libraries has called the code that is being traced."""

    def seal(self) -> None:
        """Trace again, if the function that JAX has called can then be traced by malt alone."""

    def receiving(self) -> AbstractContextManager[None]:
        """While this is open, the primitives that JAX binds on this thread come to the trace."""

    def precision(self, x64: bool, /) -> AbstractContextManager[object]:
        """Sets it for this thread alone."""

    def call(self, function: Any, /, *args: object, **kwargs: object) -> object: ...

    def subclass_of(self, cls: type, /) -> type:
        """What traced code uses for a class of the user's that derives from a JAX library's."""

    def operate(self, name: str, /, *operands: object) -> Any: ...

    def attribute(self, value: Any, name: str, /) -> object: ...

    def get_item(self, value: object, key: object, /) -> Any: ...

    def set_item(self, value: object, key: object, item: object, /) -> object:
        """The value with an item replaced."""

    def tracer_of(self, value: Any, /) -> object:
        """What JAX sees of a stand-in."""

    def as_given(self, value: object, /) -> Any:
        """What one of JAX's tracers stands for, if JAX has only kept it. Or else the value."""

    def adopt(self, value: object, /) -> Any:
        """What traced code sees of one of JAX's arrays or tracers."""
