"""Decides which dicts, sets and deques live in memory.

One starts as Python's own. If run-time values turn out to decide what it holds, the function is
traced again, and the line that made it makes a `Collection` instead.
"""

from __future__ import annotations

import collections
import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

from malt.delivery.readers import PlainForm
from malt.signature import objects
from malt.tracing.core.context import NeedsValue, current, refuse, state, user_frames
from malt.tracing.core.rejections import SYMBOLS, require_types
from malt.tracing.core.scalar import Condition, Size
from malt.tracing.core.staged import Staged
from malt.tracing.values.copies import Copies


class Collection(Staged, objects.Stateful):
    """A container in memory, other than a list."""

    python_type: type
    length: Size

    def stream(self) -> Any:
        """Its items, as something that a loop can run over."""
        raise NotImplementedError

    def by_position(self) -> Any:
        """Its items, as something that `zip` can index."""
        self._unsupported("`zip` of")

    @classmethod
    def plain_form(cls) -> PlainForm:
        _unsupported("returning or printing", cls.python_type)

    def exported(self) -> tuple[object, ...]:
        """A function and its arguments, which make Python's own container."""
        function, first, names = self.plain_form()
        return function, *first, *(getattr(self, name) for name in names)

    def as_list(self) -> object:
        """What NumPy sees, if this is a sequence."""
        self._unsupported("making an array of")

    def copy(self) -> Collection:
        self._unsupported("`copy` of")

    def has(self, item: object) -> Condition:
        found: Any = current().control.operators.in_(item, self.stream())
        return found

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stream())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "python_type" or not hasattr(self.python_type, name):
            raise AttributeError(name)
        self._unsupported(f"`{name}` of")

    def _unsupported(self, action: str) -> NoReturn:
        _unsupported(action, self.python_type)


def _unsupported(action: str, cls: type) -> NoReturn:
    refuse(
        f"{action} a `{cls.__name__}` whose size is known only at run time is not supported",
        "make a `list` of it first, or write a loop over its items",
    )


def _refuse_operation(
    name: str, written: str, function: Callable[..., object], reflected: bool = False
) -> None:
    """Give collections a special method that raises Python's own error, or else refuses."""

    def method(self: Collection, *others: object) -> NoReturn:
        require_types(function, *((*others, self) if reflected else (self, *others)))
        self._unsupported(f"{written} on")

    setattr(Collection, f"__{name}__", method)


for _name in "eq ne lt le gt ge".split():
    _refuse_operation(_name, f"`{SYMBOLS[_name]}`", getattr(operator, _name))
for _name in "add sub mul and or xor".split():
    _symbol, _function = SYMBOLS[_name], getattr(operator, f"__{_name}__")
    _refuse_operation(_name, f"`{_symbol}`", _function)
    _refuse_operation(f"r{_name}", f"`{_symbol}`", _function, reflected=True)
    _refuse_operation(f"i{_name}", f"`{_symbol}=`", getattr(operator, f"i{_name}"))
_refuse_operation("pos", "unary `+`", operator.pos)
_refuse_operation("neg", "unary `-`", operator.neg)
_refuse_operation("len", "`len`", len)
_refuse_operation("contains", "`in`", operator.contains)
_refuse_operation("reversed", "`reversed`", reversed)
_refuse_operation("getitem", "indexing", operator.getitem)
_refuse_operation("setitem", "assignment to an item", operator.setitem)
_refuse_operation("delitem", "`del` of an item", operator.delitem)


OUTSIDE = "outside"
"""The site of the caller's containers."""
_PYTHONS = (dict, set, collections.deque)


class _Sites(dict[int, tuple[object, Hashable]]):
    """By its identity, each container with the line that made it."""


def _site(cls: type) -> Hashable:
    frame = next(user_frames(), None)
    return frame and (frame.f_code, frame.f_lineno, cls)


def make(cls: type, plain: Callable[[], object], *args: object, **kwargs: object) -> Any:
    """`cls(*args, **kwargs)`, which is `plain()` unless this line's container lives in memory."""
    trace, site = current(), _site(cls)
    if site in trace.policy.hosted:
        return trace.control.interpreter.call(cls, args, kwargs)
    is_in_memory = site in trace.policy.in_memory
    try:
        container = trace.library.collection(cls, *args, **kwargs) if is_in_memory else plain()
    except NeedsValue as need:
        need.container_site = need.container_site or (None if is_in_memory else site)
        raise
    state(_Sites)[id(container)] = (container, site)
    return container


def new_list(items: object) -> Any:
    """A list that the current line has just made, or else what the interpreter has in its place."""
    if not isinstance(items, list) or id(items) in state(_Sites):
        return items
    if (site := _site(list)) in current().policy.hosted:
        return current().control.interpreter.hosted(items)
    state(_Sites)[id(items)] = (items, site)
    return items


def birthplace(container: object) -> Hashable:
    return state(_Sites).get(id(container), (None, None))[1]


def site_of(container: object) -> Hashable:
    """That of one of Python's own dicts, sets and deques."""
    return None if isinstance(container, list | Collection) else birthplace(container)


def note_copy(copy: object, original: object) -> None:
    if (site := birthplace(original)) is not None:
        state(_Sites)[id(copy)] = (copy, site)


@contextlib.contextmanager
def using(container: object) -> Iterator[None]:
    """Offer to move this container into memory, if the block needs a run-time value."""
    try:
        yield
    except NeedsValue as need:
        is_callers = isinstance(container, _PYTHONS) and id(container) in state(Copies)
        site = OUTSIDE if is_callers else site_of(container)
        need.container_site = need.container_site or site
        raise
