"""What all stand-ins for run-time values have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from malt.errors import CompileError
from malt.tracing.core.context import NeedsValue, current, fail, user_location
from malt.tracing.core.naming import MARKER, class_name, disguise, type_name, variable_holding

BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod".split()
COMPARISONS = "lt le gt ge eq ne".split()
UNARY = "neg pos abs invert".split()


class Staged:
    """A value that exists only when the compiled code runs."""

    __slots__ = ()
    _to_be_known = "compute it from scalar arguments, constants and the counters of short loops"
    """The usual hint, for where its value is needed at compile time."""

    def __init_subclass__(cls) -> None:
        kind, description = getattr(cls, "python_type", None), getattr(cls, "description", None)
        if isinstance(kind, type):
            description = class_name(kind)
        disguise(cls, f"{MARKER}{description if isinstance(description, str) else 'value'}>")

    def needed(self, purpose: str, hint: str = "") -> NoReturn:
        """Ask for this value at compile time."""
        if name := variable_holding(self):
            cause = f"`{name}`, which is known only at run time, is used {purpose}"
        else:
            cause = f"a value that is known only at run time is used {purpose}"
        hint = hint or f"{self._to_be_known}, or do this outside the compiled function"
        raise NeedsValue(self, CompileError(cause, hint, user_location()))

    def __bool__(self) -> bool:
        self.needed(
            "as a condition in code that malt has not rewritten",
            "write that part yourself, with `if` and loops"
            if current().options.autograph
            else "compile with autograph=True, or use malt.cond and malt.while_loop",
        )

    def __hash__(self) -> int:
        hint = "use a plain `dict` or `set`, a sorted tuple, or an array that it indexes"
        self.needed("as a key of a dict or a set", hint)

    def __str__(self) -> str:
        self.needed("as text", "format it with an f-string")

    def __format__(self, spec: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        return type(self).__name__


class Composite(Staged):
    """A stand-in that refers to other values."""

    __slots__ = ()
    parts: tuple[Any, ...]
    """Those values, so that changes to them are found."""


class Deferred(Composite):
    """The immutable value `parts[0](*parts[1:])`, which Python makes if it leaves compiled code."""

    __slots__ = ("parts",)

    def __init__(self, parts: tuple[object, ...]) -> None:
        self.parts = parts

    @classmethod
    def of(cls, parts: tuple[Any, ...]) -> Deferred:
        """The same value, where paths have met."""
        return cls(parts)


class Operand(Staged):
    """A stand-in whose operators all go to `operate`."""

    __slots__ = ()
    __hash__ = Staged.__hash__

    def operate(self, name: str, *operands: object) -> Any:
        """Apply the function of this name in the `operator` module."""
        raise NotImplementedError

    if TYPE_CHECKING:

        def _any(self, *other: Any) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _any
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _any
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = __rmatmul__ = _any
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _any
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _any
        __neg__ = __pos__ = __abs__ = __invert__ = _any


def _operator(name: str, reflected: bool = False) -> Callable[..., object]:
    def method(self: Operand, *others: object) -> object:
        return self.operate(name, *((*others, self) if reflected else (self, *others)))

    return method


for _name in (*BINARY, *COMPARISONS, *UNARY, *(f"i{name}" for name in BINARY[:-1])):
    setattr(Operand, f"__{_name}__", _operator(_name))
for _name in BINARY:
    setattr(Operand, f"__r{_name}__", _operator(_name, reflected=True))


class Numeric(Operand):
    """A scalar or an array with the behaviour that Python and NumPy give it."""

    __slots__ = ()

    @property
    def python_type(self) -> type:
        raise NotImplementedError

    def operate(self, name: str, *operands: object) -> Any:
        return current().library.operate(name, *operands)

    def __getitem__(self, key: object) -> Any:
        return current().library.get_item(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        fail(TypeError, f"'{type_name(self)}' object does not support item assignment")

    def __delitem__(self, key: object) -> None:
        if self.python_type is np.ndarray:
            fail(ValueError, "cannot delete array elements")
        fail(TypeError, f"'{type_name(self)}' object doesn't support item deletion")

    def __getattr__(self, name: str) -> Any:
        kind = self.python_type
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(kind, name):
            fail(AttributeError, f"'{type_name(self)}' object has no attribute '{name}'")
        library, label = current().library, f"{kind.__name__}.{name}"
        if (read := library.attribute(name)) is not None:
            return read(self)
        if (entry := library.method(name)) is None:
            why = (f"`{label}` is not supported", "do this outside the compiled function")
            return current().control.interpreter.call(getattr, (self, name), {}, why)
        return lambda *args, **kwargs: current().control.invoke(entry, label, (self, *args), kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return current().control.call(function, *args, **kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        return current().control.call(function, *args, **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self.needed("by NumPy code that malt has not rewritten")

    def __jax_array__(self) -> object:
        return current().jax.tracer_of(self)
