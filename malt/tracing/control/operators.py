"""The operators that rewritten code calls while it is traced."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import string
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL
from malt.rewriter.operators import Operators, Pattern, Thunk, unbound_error
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.boundary import requests
from malt.tracing.boundary.outside import Outside
from malt.tracing.boundary.raising import raise_unless
from malt.tracing.control import (
    apart,
    attributes,
    calls,
    interpreter,
    iteration,
    memoised,
    origins,
    resuming,
    statements,
    truth,
)
from malt.tracing.control.branches import branch, switch
from malt.tracing.control.invoking import invoke
from malt.tracing.control.iteration import comprehended
from malt.tracing.control.keywords import Keywords
from malt.tracing.core.array import Array
from malt.tracing.core.context import Verbatim, check, current, natively, refuse, state, trusted
from malt.tracing.core.scalar import Scalar, Size, known, select
from malt.tracing.core.staged import Staged
from malt.tracing.values import containers, hash_order, walk
from malt.tracing.values.constant_tables import table_of
from malt.tracing.values.containers import Collection
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.growth import generalised
from malt.tracing.values.jax_value import is_jax
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.packed import StoredBytes
from malt.tracing.values.remote import Remote, Spread
from malt.tracing.values.strings import Characters
from malt.tracing.values.text import text
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import has_staged

_SWITCHED = 8
"""A longer sequence of constants is indexed through a table, not by a chain of branches."""
_MOST_KEYS = 2**16


class _Subscripted:
    __slots__ = ("_container",)

    def __init__(self, container: object) -> None:
        self._container = container

    def __getitem__(self, key: object) -> object:
        return item_of(self._container, key)

    def __setitem__(self, key: object, value: object) -> None:
        _change(operator.setitem, self._container, key, value)

    def __delitem__(self, key: object) -> None:
        _change(operator.delitem, self._container, key)

    def _set_factory(self, factory: object) -> None:
        calls.call(setattr, self._container, "default_factory", factory)

    default_factory = property(fset=_set_factory)


def _change(action: Callable[..., None], container: Any, key: object, *value: object) -> None:
    """Assign to or delete an item of one of Python's own objects."""
    if isinstance(container, dict) and isinstance(key, Union):
        return split(lambda option: _change(action, container, option, *value), key)
    if objects.is_jax_object(container):
        current().jax.call(action, container, key, *value)
        return None
    with containers.using(container):
        natively(action, container, known(key), *value)


def item_of(container: Any, key: object) -> Any:
    """`container[key]`, where Python's own containers may get a run-time key."""
    key = known(key)
    if not isinstance(container, Staged | list | dict) and interpreter.holds_remote(key):
        if isinstance(container, tuple | str | bytes | range) and not walk.holds_mutable(container):
            return interpreter.operate("getitem", container, key)
    if type(container).__module__.startswith("jax") and has_staged(key):  # a tracer, or its `at`
        return current().jax.get_item(container, key)
    if objects.is_jax_object(container):
        return current().jax.call(operator.getitem, container, key)
    if isinstance(container, dict) and has_staged(key) and not isinstance(key, Union):
        if not hasattr(container, "__missing__"):
            return lookup(container, key, lambda: check(False, KeyError, "{}", key))
        with containers.using(container):
            return container[key]
    if isinstance(container, np.ndarray) and has_staged(key):
        container = current().library.as_array(container)
    if isinstance(container, Staged):
        return container[key]  # type: ignore[index]
    if isinstance(key, slice) and has_staged(key) and type(container) is str:
        return current().library.on_strings("getitem", container, key)
    if isinstance(key, slice) and has_staged(key) and type(container) is bytes:
        return StoredBytes.over(container)[key]
    if type(container) is collections.defaultdict and not has_staged(key):
        factory = container.default_factory
        if factory in (list, dict, set) and not natively(operator.contains, container, key):
            container[key] = calls.call(factory)  # unlike Python's own, this can move into memory
    if not isinstance(key, Staged):
        return natively(operator.getitem, container, key)
    if isinstance(key, Union) and not (
        key.is_numeric and isinstance(container, list | tuple | str)
    ):
        return split(item_of, container, key)
    if isinstance(container, range):
        return iteration.Range(container.start, container.stop, container.step)[key]
    if isinstance(container, bytes):
        container = tuple(container)
    if not isinstance(container, list | tuple | str):
        return container[key]
    position, length = current().library.as_index(key), len(container)
    name = (
        "list" if isinstance(container, list) else "string" if type(container) is str else "tuple"
    )
    check(
        length > 0 and (position >= -length) & (position < length),
        IndexError,
        Verbatim(f"{name} index out of range"),
    )
    with trusted():
        position = select(position < 0, position + length, position)
    if (look_up := table_of(container, _SWITCHED)) is not None:
        return look_up(position)
    return switch(position, [lambda item=item: item for item in container])


def lookup(table: Mapping[Hashable, object], key: object, missing: Thunk) -> Any:
    """`table[key]` for a run-time key, or else `missing()`."""
    position, values = _position(list(table), key), tuple(table.values())
    if len(values) > _SWITCHED:
        return branch(position < len(values), lambda: item_of(values, position), missing)
    return switch(position, [*(lambda item=item: item for item in values), missing])


def _position(keys: list[Hashable], key: object) -> Size:
    """Where a key is, or else their number. One made of a few known parts is found by a table."""
    parts = key if type(key) is tuple else (key,)
    choices = [part._options if isinstance(part, Union) else (part,) for part in parts]
    if all(type(each) in (str, int) for options in choices for each in options) and (
        math.prod(map(len, choices)) <= _MOST_KEYS
    ):
        places = {each: place for place, each in enumerate(keys)}
        index: Size = 0
        for part, options in zip(parts, choices):
            index = index * len(options) + (part._tag if isinstance(part, Union) else 0)
        possible = itertools.product(*choices) if type(key) is tuple else choices[0]
        return item_of(tuple(places.get(each, len(keys)) for each in possible), index)
    position: Size = len(keys)
    for candidate, each in enumerate(keys):
        position = select(truth.truth(truth.compare(each, "==", key)), candidate, position)
    return position


def _if_bound(value: object, error: NameError) -> object:
    if not isinstance(value, Union) or not any(each is UNBOUND for each in value._options):
        return value
    missing = [each is UNBOUND for each in value._options].index(True)
    check(value._tag != missing, type(error), str(error))
    rest = [each for each in value._options if each is not UNBOUND]
    with trusted():
        return rest[0] if len(rest) == 1 else Union(value._tag - (value._tag > missing), rest)


class TracingOperators(Operators):
    call = staticmethod(calls.call)
    owner = staticmethod(attributes.owner)
    receiver = staticmethod(attributes.receiver)
    not_ = staticmethod(truth.negation)
    is_ = staticmethod(truth.identity)
    in_ = staticmethod(truth.membership)
    compare = staticmethod(truth.compare)
    try_stmt = staticmethod(statements.try_stmt)
    with_stmt = staticmethod(statements.with_stmt)
    raised = staticmethod(statements.raised)
    chained = staticmethod(statements.chained)
    context = statements.Context
    iterate = staticmethod(resuming.cursor_of)
    advance = staticmethod(resuming.advance)
    fitted = staticmethod(iteration.fitted)

    def call_starred(self, function: Callable[..., object], args: Iterable[object]) -> object:
        hash_order.note_use(args)
        if isinstance(args, iteration.Stream | Cursor) and function is zip:
            args = iteration.collect(args)
        if function is zip and isinstance(args, GrowableList):
            return current().library.transposed(args)
        if isinstance(args, Union):
            return split(self.call_starred, function, args)
        if isinstance(args, Remote):
            return self.call(function, Spread(args._reference))
        return super().call_starred(function, args)

    def keywords(self, mapping: object) -> object:
        if isinstance(mapping, Union) and interpreter.holds_remote(mapping):
            mapping = interpreter.call(dict, [mapping], {})
        if isinstance(mapping, Collection):
            return {f"**{id(mapping)}": Keywords(mapping.copy())}  # a later argument may change it
        if not isinstance(mapping, Remote):
            return mapping
        return {f"**{id(mapping)}": Spread(mapping._reference)}

    def if_exp(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        return branch(truth.truth(test), then, otherwise)

    def while_stmt(self, test: Thunk, body: Thunk, until: Thunk | None = None) -> None:
        apart.run(apart.WHILE, body.__code__, None, test, body, until)

    def for_stmt(
        self, items: object, body: Callable[[object], object], until: Thunk | None = None
    ) -> None:
        apart.run(apart.FOR, getattr(body, "__code__", None), items, body, until)

    def and_(self, value: object, *rest: Thunk) -> object:
        if not rest:
            return value
        return self.if_exp(
            value, lambda: self.and_(rest[0](), *rest[1:]), lambda: _given(value, False)
        )

    def or_(self, value: object, *rest: Thunk) -> object:
        if not rest:
            return value
        return self.if_exp(
            value, lambda: _given(value, True), lambda: self.or_(rest[0](), *rest[1:])
        )

    def has_keys(self, value: object, keys: tuple[object, ...]) -> Any:
        if isinstance(value, Remote):
            return interpreter.call(Operators().has_keys, (value, keys), {})
        return super().has_keys(value, keys)

    def has_fields(self, value: object, cls: type, *fields: int | str) -> object:
        if isinstance(value, Remote):
            return interpreter.call(Operators().has_fields, (value, cls, *fields), {})
        return super().has_fields(value, cls, *fields)

    def field(self, value: object, cls: type, field: int | str) -> object:
        if isinstance(value, Remote):
            return interpreter.call(Operators().field, (value, cls, field), {})
        return super().field(value, cls, field)

    def statement(self, keyword: str) -> None:
        refuse(f"`{keyword}` cannot be compiled", "put it around the call of the compiled function")

    def generator(
        self,
        start: Callable[..., Any],
        *args: object,
        produce: object = None,
        has_cleanup: bool = False,
        **_: object,
    ) -> object:
        def cursor() -> Cursor:
            return resuming.coroutine(start(*args), has_cleanup)

        if produce is None:
            return cursor()
        return origins.made(lambda: iteration.generator(produce, *args), cursor)

    def decorator(self, function: Callable[[Any], object]) -> Callable[[Any], object]:
        is_users = isinstance(function, types.FunctionType) and objects.is_user_function(function)

        def decorate(target: object) -> object:
            result = calls.call(function, target) if is_users else function(target)
            if isinstance(result, functools._lru_cache_wrapper):
                memoised.give_table(result)
            return result

        return decorate

    def defined(self, cls: Any) -> Any:
        if isinstance(cls, type):
            state(Outside).classes.define(cls)
        return cls

    def wide(self, name: str, left: object, right: object) -> object:
        if interpreter.holds_remote((left, right)):
            return super().wide(name, left, right)
        return current().library.wide(name, left, right)

    def narrow(self, name: str, left: object, right: object) -> object:
        if interpreter.holds_remote((left, right)):
            return super().narrow(name, left, right)
        return current().library.narrow(name, left, right)

    def bound(self, read: Thunk) -> object:
        name = read.__code__.co_freevars[0]
        return _if_bound(super().bound(read), unbound_error(name))

    def captured(self, read: Thunk) -> object:
        message = (
            f"cannot access free variable '{read.__code__.co_freevars[0]}' where it is not "
            "associated with a value in enclosing scope"
        )
        return _if_bound(read(), NameError(message))

    def f_string(self, template: str, *values: object) -> object:
        specs = (
            spec for _, name, spec, _ in string.Formatter().parse(template) if name is not None
        )
        for value, spec in zip(values, specs if "!" not in template else ()):
            if spec and "{" not in spec and isinstance(value, Union | Scalar):
                split(functools.partial(_try_format, spec), value)
        return text(str.format, template, *values)

    def percent(self, template: str, values: object) -> object:
        return text(operator.mod, template, values)

    def at(self, container: object) -> object:
        return container if isinstance(container, Staged) else _Subscripted(container)

    def subscripted(self, value: object) -> object:
        return _Subscripted(value) if objects.is_jax_object(value) else value

    def set_item(self, container: Any, key: object, value: object) -> object:
        if isinstance(container, Union):
            results = split(
                lambda option: (
                    self.set_item(option, key, value)
                    if is_jax(option)
                    else natively(operator.setitem, option, key, value)
                ),
                container,
            )
            return (
                container
                if results is None
                else split(lambda old, new: old if new is None else new, container, results)
            )
        if is_jax(container):
            return current().jax.set_item(container, key, value)
        if type(key) is slice:
            hash_order.note_use(value)
        if isinstance(container, np.ndarray):
            refuse(
                "this array was made by code that malt has not compiled, and cannot be written to",
                "write to a copy",
            )
        if isinstance(container, Staged):
            if not hasattr(type(container), "__setitem__"):
                natively(operator.setitem, container, key, value)
            container[key] = value  # type: ignore[index]
        else:
            _change(operator.setitem, container, key, value)
        return container

    def each(
        self,
        items: object,
        element: Callable[..., object],
        where: Callable[..., object] | None = None,
        unpack: Pattern = "name",
        nested: bool = False,
    ) -> object:
        stream = iteration.Generator(items, element, where, unpack, nested)
        return origins.made(
            lambda: stream, lambda: current().library.cursor_maker(iteration.Generator)(stream)
        )

    def list_of(self, items: Iterable[object]) -> object:
        if type(items) is list:
            return containers.new_list(List(items))
        return calls.call(list, comprehended(items))

    def spread(self, items: Iterable[object]) -> Any:
        hash_order.note_use(items)
        if isinstance(items, Remote):
            return calls.call(list, items)
        is_open = isinstance(
            items,
            GrowableList
            | Union
            | iteration.Generator
            | Cursor
            | Characters
            | StoredTuple
            | Collection,
        ) or (isinstance(items, Array) and items.ndim and not isinstance(items.sizes[0], int))
        return iteration.collect(items) if is_open else List(items)

    def tuple_of(self, items: Iterable[object]) -> object:
        return calls.call(tuple, items)

    def starred(self, items: Iterable[object], before: int, after: int) -> tuple[object, ...]:
        if isinstance(items, Remote):
            parts = interpreter.call(Operators().starred, (items, before, after), {})
            return interpreter.unpacked(parts, before + 1 + after)
        found = self.spread(items)
        if not isinstance(found, GrowableList):
            return super().starred(found, before, after)
        template = f"not enough values to unpack (expected at least {before + after}, got {{}})"
        check(found.length >= before + after, ValueError, Verbatim(template), found.length)
        ends = [found[n] for n in range(before)], [found[n] for n in range(-after, 0)]
        return *ends[0], found[before : found.length - after], *ends[1]

    def set_of(self, items: Iterable[object]) -> object:
        comprehended(items)
        return containers.make(
            set, lambda: items if type(items) is set else set(iter(items)), items
        )

    def dict_of(self, pairs: Iterable[tuple[object, object]]) -> object:
        comprehended(pairs)
        return containers.make(
            dict, lambda: pairs if type(pairs) is dict else dict(iter(pairs)), pairs
        )

    def is_sequence(self, value: object, length: int, starred: bool) -> object:
        def test(option: object) -> object:
            if isinstance(option, Remote):
                return interpreter.call(Operators().is_sequence, (option, length, starred), {})
            option = option.items if type(option) is StoredTuple else option
            return Operators.is_sequence(self, option, length, starred)

        return split(test, value)


def _try_format(spec: str, value: object) -> None:
    """Raise now what Python would, as the text itself may be made later or never."""
    if isinstance(value, Scalar | str | None):
        natively(format, value.python_type(1) if isinstance(value, Scalar) else value, spec)


def _given(value: object, truth_value: bool) -> object:
    """The value of an `and` or an `or` that stopped at `value`."""
    if isinstance(value, Scalar) and value.dtype == BOOL:
        return truth_value if value.python else np.bool_(truth_value)
    return value


OPERATORS = TracingOperators()


class TracingControl:
    """The `Control` of every trace."""

    operators = OPERATORS
    interpreter = interpreter.Interpreter()
    call = staticmethod(calls.call)
    call_here = staticmethod(calls.call_here)
    read = staticmethod(attributes.read)
    may_ask = staticmethod(requests.is_allowed)
    invoke = staticmethod(invoke)
    captured = staticmethod(calls.captured_callable)
    switch = staticmethod(switch)
    for_each = staticmethod(iteration.for_each)
    generalised = staticmethod(generalised)
    substitute = staticmethod(lambda cls: state(Outside).classes.substitute(cls))
    loop_over = staticmethod(resuming.loop_over)
    item_of = staticmethod(item_of)
    compare = staticmethod(truth.compare)
    raise_unless = staticmethod(raise_unless)
