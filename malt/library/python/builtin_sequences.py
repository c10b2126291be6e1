"""Python's built-in functions on iterables."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT, INT
from malt.ir.facts import MAX_SIZE
from malt.ir.operations import Op
from malt.library.core.algorithm import algorithm
from malt.library.core.coercion import as_index
from malt.library.core.registry import implements
from malt.library.numpy.arrays.flat_iterator import FlatIterator
from malt.library.python.builtin_numbers import item
from malt.library.python.iterators import mapped
from malt.library.python.sets import GrowableSet
from malt.library.python.spelling import as_string
from malt.signature import objects
from malt.tracing.control import iteration, origins, resuming
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Generator, Range, Stream, collect, for_each
from malt.tracing.control.operators import item_of, lookup
from malt.tracing.control.truth import compare, matches, negation, truth
from malt.tracing.control.unrolling import require_fresh
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, fail, natively
from malt.tracing.core.derivatives import is_differentiating, like
from malt.tracing.core.naming import type_name
from malt.tracing.core.rejections import require_types
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    dtype_of,
    is_number,
    is_python,
    maximum,
    minimum,
    select,
)
from malt.tracing.values import containers, walk
from malt.tracing.values.basic_kinds import NOTHING, Number
from malt.tracing.values.containers import Collection
from malt.tracing.values.cursors import Cursor, nothing_sent
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.storage import from_array
from malt.tracing.values.strings import Characters, is_string_kind
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split
from malt.tracing.values.walk import has_staged

_MISSING = object()
_TIED = "items of a set tie, and its order is not reproduced\nuse `sorted(...)` of the set"


@implements(len, folds=False)
def length(value: Any, /) -> Size:
    if isinstance(value, Array | JaxValue):
        return value.shape[0] if value.shape else fail(TypeError, "len() of unsized object")
    if isinstance(value, GrowableList | Collection | Range | FlatIterator | StoredTuple):
        return value.length
    if isinstance(value, Characters):
        return as_string(value).length
    if objects.is_record(type(value)) and hasattr(value, "__len__"):
        return value.__len__()
    if isinstance(value, Scalar | Stream | Cursor):
        fail(TypeError, f"object of type '{type_name(value)}' has no len()")
    return natively(len, value)


@implements(range)
def _range(first: Size, /, *rest: Size) -> Range:
    bounds = [as_index(each) for each in (first, *rest)]
    return Range(*[*bounds, 1][:3]) if rest else Range(0, bounds[0], 1)


implements(list, folds=False)(lambda iterable=(), /: collect(iterable))


@implements(tuple, folds=False)
def _tuple(iterable: Any = (), /) -> object:
    return (
        iterable
        if type(iterable) is StoredTuple
        else containers.make(tuple, lambda: natively(tuple, iterable), iterable)
    )


@implements(method="tolist")
def _tolist(a: Value) -> object:
    if not isinstance(a, Array) or not a.ndim:
        return item(a)
    return collect(Generator(a, _tolist))


def repeat_list(items: List, times: Size) -> GrowableList:
    result, times = items.copy().growable(), maximum(as_index(times), 0)
    count = result.length
    check(times <= MAX_SIZE // maximum(count, 1), MemoryError, "the list would be too long")
    result.storage = result.storage.moved(result.storage.item, times * count, length=0)
    for_each(Range(0, times, 1), lambda _: result.extend(items))
    return result


@implements(next, folds=False)
def _next(iterator: object, default: object = _MISSING, /) -> object:
    if isinstance(iterator, Cursor):
        return resuming.next_item(iterator, nothing_sent, *[default] * (default is not _MISSING))
    if iteration.is_users_iterator(iterator):
        if default is _MISSING:
            return resuming.call_next(iterator)
        return _next(resuming.cursor_of(iterator), default)
    if not isinstance(iterator, Stream):
        require_types(next, iterator)
        require_fresh(iterator)
        if default is _MISSING:
            if (item := natively(next, iterator, _MISSING)) is _MISSING:
                origins.stopping()
                check(False, StopIteration, "the iterator is empty")
            return item
        return natively(next, iterator, default)
    found, first = False, NOTHING if default is _MISSING else default

    def take(value: object) -> None:
        nonlocal found, first
        found, first = True, value

    for_each(iterator, take, lambda: found)
    if default is _MISSING and found is not True:
        origins.stopping()
    check(found | (default is not _MISSING), StopIteration, "the iterator is empty")
    return first


def _register_test(function: Callable[..., object], decisive: bool) -> None:
    @implements(function, folds=False)
    def test(iterable: Iterable[object], /) -> Condition:
        decided: Condition = False

        def look(value: object) -> None:
            nonlocal decided
            decided = truth(value) if decisive else negation(value)

        for_each(iterable, look, lambda: decided)
        return decided if decisive else negation(decided)


_register_test(any, True)
_register_test(all, False)


@implements(functools.reduce, folds=False)
def fold(
    function: Callable[..., object], iterable: Iterable[object], initial: object = _MISSING, /
) -> Any:
    started: Condition = initial is not _MISSING
    result = initial if started else NOTHING

    def step(value: object) -> None:
        nonlocal result, started
        previous = result
        if previous is NOTHING:
            result = value
        else:
            result = branch(started, lambda: call(function, previous, value), lambda: value)
        started = True

    for_each(iterable, step)
    check(started, TypeError, "reduce() of empty iterable with no initial value")
    return result


@implements(math.prod)
def _prod(iterable: Iterable[object], /, *, start: object = 1) -> object:
    return fold(operator.mul, iterable, start)


def _sharing_ties(extreme: Op, chosen: Any, a: Any, b: Any) -> Any:
    """One of two numbers, which has the derivative of `np.maximum` or the like where they tie."""
    if not (is_number(a) and is_number(b)) or dtype_of(chosen).kind != "f":
        return chosen
    own = as_scalar(chosen)
    x, y = cast(a, own.dtype), cast(b, own.dtype)
    return like(own, select(x == y, apply(extreme, x, y), cast(own, own.dtype)))


def _register_extreme(function: Callable[..., object], symbol: str) -> None:
    def better(best: tuple[Any, object], other: tuple[Any, object]) -> tuple[object, object]:
        is_own_key = best[1] is best[0]
        a, b = best[0], other[0]
        # A tie keeps the first. If that is an integer, it has no derivative to share.
        if is_own_key and is_differentiating() and is_number(a) and dtype_of(a).kind == "f":
            a, b = (_sharing_ties(p.max_ if function is max else p.min_, x, a, b) for x in (a, b))
        if (
            is_own_key
            and is_number(a)
            and is_number(b)
            and (dtype_of(a), is_python(a)) == (dtype_of(b), is_python(b))
        ):
            if dtype_of(a) == np.int64 and is_python(a):
                return ((maximum if function is max else minimum)(a, b),) * 2
            return (select(compare(b, symbol, a), b, a),) * 2
        if is_own_key:
            return (branch(truth(compare(b, symbol, a)), lambda: b, lambda: a),) * 2
        return branch(truth(compare(b, symbol, a)), lambda: other, lambda: best)

    @implements(function, splits=False)
    def extreme(
        *values: object, key: Callable[..., object] | None = None, default: object = _MISSING
    ) -> object:
        if isinstance(key, Union):
            return split(lambda chosen: extreme(*values, key=chosen, default=default), key)
        found: Condition = False
        best: Any = NOTHING

        def look(value: object) -> None:
            nonlocal found, best
            new, old = (value if key is None else call(key, value), value), best
            if old is not NOTHING:
                old = (old[0], old[0]) if key is None else old
                new = branch(found, lambda: better(old, new), lambda: new)
            best, found = new, True

        items = values if len(values) > 1 else values[0]
        for_each(items.unordered() if isinstance(items, GrowableSet) else items, look)
        if isinstance(items, GrowableSet) and key is not None and best is not NOTHING:
            ties = mapped(lambda value: compare(call(key, value), "==", best[0]), items.unordered())
            check(fold(operator.add, ties, 0) <= 1, CompileError, _TIED)
        if default is _MISSING:
            check(found, ValueError, f"{function.__name__}() iterable argument is empty")
        return branch(found, lambda: best[1], lambda: default)


_register_extreme(max, ">")
_register_extreme(min, "<")


@implements(sorted)
def _sorted(
    iterable: Iterable[object],
    /,
    *,
    key: Callable[..., object] | None = None,
    reverse: Condition = False,
) -> List:
    if isinstance(iterable, GrowableSet) and key is None:
        iterable = iterable.unordered()
    items = collect(iterable)
    keys = items if key is None else collect(mapped(key, items))
    if not walk.holds_staged(keys) and not has_staged(reverse):
        return List(
            items[n]
            for n in natively(sorted, range(len(keys)), key=keys.__getitem__, reverse=reverse)
        )
    for_each(keys, _require_ordered, eager=False)
    if key is None and isinstance(items, GrowableList) and type(reverse) is bool:
        if isinstance(item := items.storage.item, Number) and item.dtype in (INT, FLOAT):
            values = items.storage.columns[0].narrow(0, 0, items.length)
            return GrowableList.over(from_array(_sorted_numbers(values, reverse), item))
    keys = (
        collect(mapped(as_string, keys))
        if isinstance(keys, GrowableList) and is_string_kind(keys.storage.item)
        else keys
    )
    order = _stable_order(
        List(keys).growable() if type(keys) is List else keys, ">" if reverse else "<"
    )
    return collect(Generator(order, lambda n: item_of(items, n)))


@algorithm
def _sorted_numbers(values: Array, reverse: bool) -> Array:
    """Equal numbers can be told apart only if they are zeros, so only those keep their order."""
    ordered = call(np.sort, values)
    if reverse:
        ordered = nests.copy(ordered[::-1])
    if values.dtype.kind == "f":
        position = as_index(np.sum(values > 0 if reverse else values < 0))
        for n in range(values.sizes[0]):
            if values.load(n) == 0:
                ordered.store([position], values.load(n))
                position += 1
    return ordered


def _require_ordered(key: object) -> None:
    """With a NaN among the keys, the result depends on the very comparisons that Python makes."""
    if isinstance(key, Union):
        split(_require_ordered, key)
    elif isinstance(key, tuple):
        for part in key:
            _require_ordered(part)
    elif is_number(key):
        check(key == key, CompileError, "a NaN cannot be sorted\nleave it out, or use np.sort")


@algorithm
def _stable_order(keys: Any, symbol: str) -> Any:
    """The positions of a list's items in sorted order, by merging runs of doubling width."""
    count = len(keys)
    order, spare = np.arange(count), np.empty(count, np.int64)
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            i, j = start, middle
            for k in range(start, stop):
                if j < stop and (i == middle or compare(keys[order[j]], symbol, keys[order[i]])):
                    spare[k] = order[j]
                    j += 1
                else:
                    spare[k] = order[i]
                    i += 1
        order, spare = spare, order
        width *= 2
    return order


@implements(list.sort, folds=False)
def _sort_list(items: List, /, **options: Any) -> None:
    result = _sorted(items, **options)
    if isinstance(result, GrowableList):
        items.growable().storage = result.storage
    else:
        items[:] = result


@implements(list.count, tuple.count)
def _count(items: Sequence[object], value: object, /) -> Size:
    return fold(operator.add, mapped(lambda item: matches(item, value), items), 0)


@implements(list.index, tuple.index)
def _index(items: Sequence[object], value: object, /) -> Size:
    position: Size = -1
    found: Condition = False

    def look(item: object) -> None:
        nonlocal position, found
        position, found = position + 1, matches(item, value)

    for_each(items, look, lambda: found)
    check(found, ValueError, "{} is not in the sequence", value)
    return position


@implements(dict.get, folds=False, splits=False)
def _get(table: dict[object, object], key: object, default: object = None, /) -> object:
    return lookup(table, key, lambda: default) if has_staged(key) else table.get(key, default)
