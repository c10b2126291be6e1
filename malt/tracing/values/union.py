"""Values whose type depends on the path taken: optional, maybe unbound, or one of several."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeVar

from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.core.context import current, fail, natively
from malt.tracing.core.naming import python_type
from malt.tracing.core.scalar import Size
from malt.tracing.core.staged import Operand
from malt.tracing.values.remote import Remote

T = TypeVar("T")
_MOST_PAIRS = 256


class Union(Operand):
    """`options[tag]`. Each operation on it is traced once for each option."""

    __slots__ = ("_options", "_tag")
    _options: tuple[object, ...]
    _tag: Size
    is_numeric = False
    __array_ufunc__ = None  # so that NumPy's scalars leave binary operators to this class

    def __init__(self, tag: Size, options: Sequence[object]) -> None:
        object.__setattr__(self, "_tag", tag)
        object.__setattr__(self, "_options", tuple(options))

    def operate(self, name: str, *operands: object) -> Any:
        counts = [len(each._options) for each in operands if isinstance(each, Union)]
        if len(counts) > 1 and math.prod(counts) > _MOST_PAIRS:
            self.needed("with another, and each may be one of many things", "number those things")
        function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        return split_unions(function, *operands)

    def __getattr__(self, name: str) -> Any:
        """For malt's own code. The program's goes through the gate."""
        if name.startswith("__") or name == "python_type":
            raise AttributeError(name)
        return to_be_called(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        split(lambda owner: current().control.call(setattr, owner, name, value), self)

    def __getitem__(self, key: object) -> Any:
        return split(lambda owner: natively(current().control.item_of, owner, key), self)

    def __setitem__(self, key: object, value: object) -> None:
        split(lambda owner: natively(operator.setitem, owner, key, value), self)

    def __delitem__(self, key: object) -> None:
        split(lambda owner: natively(operator.delitem, owner, key), self)

    def __delattr__(self, name: str) -> None:
        split(lambda owner: natively(delattr, owner, name), self)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return split(lambda function: current().control.call(function, *args, **kwargs), self)

    def __iter__(self) -> Iterator[Any]:
        items = split(tuple, self)
        if isinstance(items, Union):
            self.needed("as a sequence, and its length depends on the path taken")
        return iter(items)


def is_one_of_several(value: object) -> bool:
    """Whether it is a union, other than one of numbers alone."""
    return isinstance(value, Union) and not value.is_numeric


def unless_unbound(value: object, otherwise: Callable[[], object]) -> object:
    """An attribute that may be set on some paths only, or else `otherwise()`."""
    if not isinstance(value, Union) or not any(each is UNBOUND for each in value._options):
        return otherwise() if value is UNBOUND else value
    arms = [otherwise if each is UNBOUND else _giving(each) for each in value._options]
    return current().control.switch(value._tag, arms)


def _giving(value: object) -> Callable[[], object]:
    return lambda: value


def to_be_called(union: Union, name: str) -> Any:
    """An attribute. A method is looked up as it is called, to spare a union of bound methods."""
    call, read = current().control.call, current().control.read
    others = [each for each in union._options if not _is_method(each, name)]
    if len(others) == len(union._options) or any(_may_have(each, name) for each in others):
        return split(read, union, name)
    if others:  # which raise before the arguments are evaluated
        split(lambda owner: None if _is_method(owner, name) else read(owner, name), union)
    return lambda *args, **kwargs: split(
        lambda owner: call(read(owner, name), *args, **kwargs), union
    )


def _may_have(owner: object, name: str) -> bool:
    cls = python_type(owner)
    is_open = objects.is_record(cls) or not objects.is_library(cls.__module__)
    return is_open or isinstance(owner, type | ModuleType) or hasattr(cls, name)


def _is_method(owner: object, name: str) -> bool:
    """Not all that can be called is one: a class may hold another class, or a static function."""
    member = inspect.getattr_static(python_type(owner), name, None)
    is_bound = callable(member) and hasattr(type(member), "__get__")
    if is_bound and not isinstance(member, staticmethod):
        return objects.is_library(type(member).__module__)
    return isinstance(member, classmethod) or (
        isinstance(owner, Operand)
        and not isinstance(owner, Remote)
        and current().library.method(name) is not None
    )


def split(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, on each combination of the options of the arguments that are unions."""
    return _split(function, args, keeps_numbers=False)


def split_unions(function: Callable[..., T], *args: object) -> T:
    """Like `split`, for a function that itself takes a number of several types."""
    return _split(function, args, keeps_numbers=True)


def _split(function: Callable[..., T], args: Sequence[object], keeps_numbers: bool) -> T:
    for union in args:
        if union is UNBOUND:
            fail(AttributeError, "a variable or an attribute that only some paths set has no value")
        if isinstance(union, Union) and not (keeps_numbers and union.is_numeric):

            def arm(option: object) -> Callable[[], T]:
                chosen = [option if each is union else each for each in args]
                return lambda: _split(function, chosen, keeps_numbers)

            return current().control.switch(union._tag, [arm(each) for each in union._options])
    return natively(function, *args) if isinstance(function, type | type(len)) else function(*args)
