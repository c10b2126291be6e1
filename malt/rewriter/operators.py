"""The operators that rewritten code calls, as they act on plain Python values.

Rewritten code knows one instance, as `ag`. The tracer passes a subclass that stages what depends
on run-time values.
"""

from __future__ import annotations

import builtins
import functools
import operator
import sys
import types
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from malt.rewriter import resumed

T = TypeVar("T")

Thunk = Callable[[], object]
Clause = tuple[Thunk, Callable[..., object]]
"""Gives the classes that an `except` takes; and its body, which may take the exception."""
Pattern = str | tuple["Pattern", ...]
"""The form of an assignment's target: `a, (b, *c)` is `("name", ("name", "*"))`."""

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


class _Nothing:
    """What a function's result holds until it returns. Nothing ever reads it."""

    def __reduce__(self) -> str:
        return "Operators.NOTHING"


class _Key:
    """`key[1:, 0]` is the index that Python would pass to `__getitem__`."""

    def __getitem__(self, key: T) -> T:
        return key


def _relation(symbol: str) -> Callable[[Operators, object, object], object]:
    return lambda self, left, right: self.compare(left, symbol, right)


class Operators:
    NOTHING = _Nothing()
    ANY = BaseException
    ENDED = resumed.ENDED
    key = _Key()
    type = type

    iadd = staticmethod(operator.iadd)
    iand = staticmethod(operator.iand)
    ifloordiv = staticmethod(operator.ifloordiv)
    ilshift = staticmethod(operator.ilshift)
    imatmul = staticmethod(operator.imatmul)
    imod = staticmethod(operator.imod)
    imul = staticmethod(operator.imul)
    ior = staticmethod(operator.ior)
    ipow = staticmethod(operator.ipow)
    irshift = staticmethod(operator.irshift)
    isub = staticmethod(operator.isub)
    itruediv = staticmethod(operator.itruediv)
    ixor = staticmethod(operator.ixor)

    def _as_parts(self) -> tuple[object, ...]:
        """For the fingerprint of rewritten code that has these in its closure."""
        return (builtins.type(self),)

    def __reduce__(self) -> tuple[builtins.type, tuple[()]]:
        return builtins.type(self), ()

    @functools.cached_property
    def cell(self) -> types.CellType:
        """That through which rewritten code reaches this object."""
        return types.CellType(self)

    # Statements

    def if_stmt(self, test: object, body: Thunk, orelse: Thunk = lambda: None) -> None:
        self.if_exp(test, body, orelse)

    def while_stmt(self, test: Thunk, body: Thunk, until: Thunk | None = None) -> None:
        while test():
            body()
            if until and until():
                break

    def for_stmt(
        self, items: Iterable[object], body: Callable[[object], object], until: Thunk | None = None
    ) -> None:
        for item in items:
            body(item)
            if until and until():
                break

    def statement(self, keyword: str) -> None:
        """Announces a statement that is left as it was written."""

    def try_stmt(
        self,
        body: Thunk,
        *clauses: Clause,
        orelse: Thunk = lambda: None,
        final: Thunk = lambda: None,
        until: Thunk = lambda: False,
    ) -> None:
        """`until` tells whether `final` has jumped, which drops an exception."""
        try:
            self._try(body, clauses, orelse)
        except BaseException:
            final()
            if not until():
                raise
        else:
            final()

    def _try(self, body: Thunk, clauses: Sequence[Clause], orelse: Thunk) -> None:
        try:
            body()
        except BaseException as error:
            for classes, handler in clauses:
                if isinstance(error, classes()):  # type: ignore[arg-type]
                    handler(*[error] * handler.__code__.co_argcount)
                    return
            raise
        orelse()

    def with_stmt(self, manager: Any, body: Callable[[object], object]) -> None:
        with manager as value:
            body(value)

    def raised(self, *given: Any) -> Any:
        """What `raise` raises, given its exception and its cause if it has them."""
        if not given:
            return sys.exception() or RuntimeError("No active exception to reraise")
        error, *cause = (each() if isinstance(each, type) else each for each in given)
        if cause and isinstance(error, BaseException):
            error.__cause__ = cause[0]
        return error

    def chained(self, error: object, name: str) -> object:
        return getattr(error, name)

    def decorator(self, function: Callable[[Any], object]) -> Callable[[Any], object]:
        return function

    def defined(self, cls: T) -> T:
        """The result of a `class` statement."""
        return cls

    # Expressions

    def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    def call_starred(self, function: Callable[..., object], args: Iterable[object]) -> object:
        return self.call(function, *args)

    def bound(self, read: Thunk) -> object:
        try:
            return read()
        except NameError:
            raise unbound_error(read.__code__.co_freevars[0]) from None

    def captured(self, read: Thunk) -> object:
        return read()

    def if_exp(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        return then() if test else otherwise()

    def and_(self, value: object, *rest: Thunk) -> object:
        return (value and self.and_(rest[0](), *rest[1:])) if rest else value

    def or_(self, value: object, *rest: Thunk) -> object:
        return (value or self.or_(rest[0](), *rest[1:])) if rest else value

    def not_(self, value: object) -> object:
        return not value

    def is_(self, left: object, right: object) -> object:
        return left is right

    def is_not(self, left: object, right: object) -> object:
        return self.not_(self.is_(left, right))

    def in_(self, item: object, container: Container[object]) -> object:
        return item in container

    def not_in(self, item: object, container: Container[object]) -> object:
        return self.not_(self.in_(item, container))

    def compare(self, left: object, symbol: str, right: object) -> object:
        return COMPARISONS[symbol](left, right)

    eq, ne, lt, le, gt, ge = map(_relation, ("==", "!=", "<", "<=", ">", ">="))

    def wide(self, name: str, left: object, right: object) -> object:
        """An operation, by its name in `operator`, whose result goes to `wide` or `narrow`."""
        return getattr(operator, f"__{name}__")(left, right)

    def narrow(self, name: str, left: object, right: object) -> object:
        return Operators.wide(self, name, left, right)

    def f_string(self, template: str, *values: object) -> object:
        return template.format(*values)

    def percent(self, template: str, values: object) -> object:
        return template % values

    # Containers

    def owner(self, value: object) -> object:
        """What stands for a value whose attribute is about to be read or assigned."""
        return value

    def subscripted(self, value: object) -> object:
        return value

    def receiver(self, value: object) -> object:
        """Likewise, if the attribute is about to be called."""
        return self.owner(value)

    def keywords(self, mapping: object) -> object:
        return mapping

    def at(self, container: object) -> object:
        return container

    def fitted(self, value: object, pattern: Pattern) -> object:
        """A value that is about to be unpacked into targets of this pattern."""
        return value

    def set_item(self, container: Any, key: object, value: object) -> object:
        container[key] = value
        return container

    def each(
        self,
        items: Iterable[object],
        element: Callable[..., Any],
        where: Callable[..., object] | None = None,
        unpack: Pattern = "name",
        nested: bool = False,
    ) -> object:
        """A generator expression. With `nested`, `element` gives the iterable of an inner `for`."""
        targets = (unpacked(item, unpack) for item in items)
        results = (element(*names) for names in targets if where is None or where(*names))
        return (inner for outer in results for inner in outer) if nested else results

    def generator(self, start: Callable[..., Any], *args: object, **forms: Any) -> object:
        """What a generator function gives. `generators` describes its forms."""
        return resumed.generator(start(*args))

    iterate: Callable[..., object] = staticmethod(iter)
    advance: Callable[..., object] = staticmethod(resumed.advance)
    context: Callable[..., object] = resumed.Context

    def list_of(self, items: Iterable[object]) -> object:
        return list(items)

    def spread(self, items: Iterable[object]) -> object:
        return [*items]

    def tuple_of(self, items: Iterable[object]) -> object:
        return tuple(items)

    def starred(self, items: Iterable[object], before: int, after: int) -> tuple[object, ...]:
        """What each target takes, where one between so many others has a star."""
        found = list(items)
        if (end := len(found) - after) < before:
            least = f"expected at least {before + after}, got {len(found)}"
            raise ValueError(f"not enough values to unpack ({least})")
        return *found[:before], self.list_of(found[before:end]), *found[end:]

    def set_of(self, items: Iterable[object]) -> object:
        return set(items)

    def dict_of(self, pairs: Iterable[tuple[object, object]]) -> object:
        return dict(pairs)

    # Patterns

    def matched(self, captured: object) -> bool:
        return True

    def is_sequence(self, value: object, length: int, starred: bool) -> object:
        if not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray):
            return False
        actual: Any = self.call(len, value)
        return actual >= length if starred else actual == length

    def has_keys(self, value: object, keys: tuple[object, ...]) -> bool:
        return isinstance(value, Mapping) and all(key in value for key in keys)

    def without_keys(
        self, value: Mapping[object, object], keys: tuple[object, ...]
    ) -> dict[object, object]:
        return {key: item for key, item in value.items() if key not in keys}

    def has_fields(self, value: object, cls: builtins.type, *fields: int | str) -> object:
        if not fields:
            return self.call(isinstance, value, cls)

        def has_last() -> object:
            name = _field_name(cls, fields[-1])
            return name is None or self.call(hasattr, value, name)

        return self.and_(self.has_fields(value, cls, *fields[:-1]), has_last)

    def field(self, value: object, cls: builtins.type, field: int | str) -> object:
        name = _field_name(cls, field)
        return value if name is None else self.call(getattr, value, name)


def _field_name(cls: type, field: int | str) -> str | None:
    """The attribute that a class pattern matches, or None for the value itself."""
    if isinstance(field, str):
        return field
    names = getattr(cls, "__match_args__", (None,) if issubclass(cls, _MATCH_THEMSELVES) else ())
    if field >= len(names):
        raise TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
    return names[field]


def unbound_error(name: str) -> UnboundLocalError:
    return UnboundLocalError(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )


def unpacked(item: Any, pattern: Pattern) -> list[object]:
    """The values that a comprehension's target binds, in order."""
    if not isinstance(pattern, tuple):
        return [item]
    parts = list(item)
    if "*" in pattern and len(parts) >= len(pattern) - 1:
        start = pattern.index("*")
        stop = len(parts) - (len(pattern) - start - 1)
        parts[start:stop] = [parts[start:stop]]
    if len(parts) > len(pattern):
        raise ValueError(f"too many values to unpack (expected {len(pattern)})")
    if len(parts) < len(pattern):
        expected = f"at least {len(pattern) - 1}" if "*" in pattern else len(pattern)
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(parts)})")
    return [value for part, inner in zip(parts, pattern) for value in unpacked(part, inner)]
