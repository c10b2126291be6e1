"""`copy.copy`, `copy.deepcopy`, and the `replace` of `copy` and of `dataclasses`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import types
from collections.abc import Hashable, Iterator
from typing import Any

from malt.library.core.registry import if_present, implements
from malt.library.python.sets import GrowableSet
from malt.library.python.tables import GrowableDict
from malt.signature import objects
from malt.tracing.control import outlining
from malt.tracing.control.branches import branch
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import for_each
from malt.tracing.core import nests
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import fail, natively, refuse, state
from malt.tracing.values import containers, escapes, heap, walk
from malt.tracing.values.basic_kinds import Buffer, Kind
from malt.tracing.values.containers import Collection
from malt.tracing.values.copies import original_of
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.packed import PackedList
from malt.tracing.values.references import Heap, key_of
from malt.tracing.values.remote import Remote
from malt.tracing.values.storage import Storage
from malt.tracing.values.union import is_one_of_several, split

_PICKLING = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"


def _has_own(value: object, method: str) -> bool:
    if objects.is_users_method(original_of(type(value)), method):
        return True
    for name in _PICKLING:
        if objects.is_users_method(original_of(type(value)), name):
            refuse(
                f"copying an object that has its own `{name}` is not supported",
                f"give it `{method}`",
            )
    return False


@implements(copy.copy, folds=False)
def _copy(x: Any) -> object:
    if _has_own(x, "__copy__"):
        return call(x.__copy__)
    if isinstance(x, Array):
        return nests.copy(x, memory_order([x]))
    if type(x) in (dict, set):
        return call(x.copy)
    is_record = objects.is_on_heap(x) and not isinstance(x, objects.Stateful)
    heap.made(result := heap.shallow_copy(x) if is_record else walk.copied(x, lambda item: item))
    return result


@implements(dataclasses.replace, folds=False)
def _replace_fields(obj: Any, /, **changes: object) -> object:
    """Python chooses the arguments, for a likeness of the object whose class is `dict`."""
    cls = heap.plain_class(obj)
    if not dataclasses.is_dataclass(cls):
        fail(TypeError, "replace() should be called on dataclass instances")
    own = {"__class__": dict, "__dataclass_fields__": cls.__dataclass_fields__}

    class Likeness:
        __dataclass_fields__ = own["__dataclass_fields__"]

        def __getattribute__(self, name: str) -> object:
            return own[name] if name in own else call(getattr, obj, name)

    return call(cls, **natively(dataclasses.replace, Likeness(), **changes))


@implements(*if_present(copy, "replace"), folds=False)
def _replace(obj: Any, /, **changes: object) -> object:
    if isinstance(obj, Remote) or not isinstance(cls := call(type, obj), type):
        return call(call(getattr, obj, "__replace__"), **changes)
    if (method := getattr(cls, "__replace__", None)) is None:
        fail(TypeError, f"replace() does not support {cls.__name__} objects")
    if getattr(method, "__module__", None) == "dataclasses":
        return _replace_fields(obj, **changes)
    if cls is types.SimpleNamespace:
        result = _copy(obj)
        for name, value in changes.items():
            call(setattr, result, name, value)
        return result
    return call(call(getattr, cls, "__replace__"), obj, **changes)


class _Memo(objects.Stateful):
    """The copies so far, at run time, in a table for each kind."""

    def __init__(self, value: object) -> None:
        stored = [each.item for each in walk.reachable(value) if isinstance(each, Storage)]
        species = (
            state(Heap).species
            if any(map(objects.is_on_heap, walk.reachable(value))) or stored
            else {}
        )
        stored += [kind for each in species.values() for kind in each.layout.kinds.values()]
        arrays = [each for kind in stored for each in _arrays_in(kind)]
        self.tables = {key: GrowableDict() for key in (*species, *arrays)}


def _arrays_in(kind: Kind) -> Iterator[Hashable]:
    if isinstance(kind, Buffer):
        yield kind.handle.dtype, len(kind.order)
    for inner in kind.inner():
        yield from _arrays_in(inner)


@implements(copy.deepcopy, folds=False, splits=False)
def _deepcopy(x: object, memo: object = None) -> object:
    """The dict that a `__deepcopy__` gets is only for passing on."""
    if not isinstance(memo, dict) or _Memo not in memo:
        (memo := memo if isinstance(memo, dict) else {})[_Memo] = _Seen(_Memo(x))
    return _deep(x, memo[_Memo].memo, memo[_Memo].copies)


class _Seen:
    """Holds what has been copied while tracing, where no snapshot looks for it."""

    def __init__(self, memo: _Memo, copies: dict[int, tuple[object, object]] | None = None) -> None:
        self.memo, self.copies = memo, {} if copies is None else copies

    @property
    def traced_functions(self) -> tuple[object, ...]:
        return (self.memo,)


def _deep(value: Any, memo: _Memo, seen: dict[int, tuple[object, object]]) -> object:
    if is_one_of_several(value):
        return split(lambda option: _deep(option, memo, dict(seen)), value)
    if id(value) not in seen:
        seen[id(value)] = value, _deep_once(value, memo, seen)
    return seen[id(value)][1]


def _deep_once(value: Any, memo: _Memo, seen: dict[int, tuple[object, object]]) -> object:
    if _has_own(value, "__deepcopy__"):
        return call(value.__deepcopy__, {_Memo: _Seen(memo, seen)})
    if objects.is_on_heap(value):
        copier = _copier(list(state(Heap).species).index(key_of(value)))
        return outlining.shared(copier, value, memo)
    if escapes.is_copy(value):
        escapes.require_distinct(type(value), value)
    if isinstance(value, Array):
        return _of_array(value, memo)
    if isinstance(value, PackedList):
        return value.copy()
    if isinstance(value, GrowableList | Collection):
        _fill(result := _emptied(value), value, memo)
        return result
    if not objects.is_mutable(value) or isinstance(value, set):
        return walk.copied(value, lambda item: _deep(item, memo, seen))
    seen[id(value)] = value, (result := objects.blank(value))
    containers.note_copy(result, value)
    items = objects.slots(value).items()
    objects.set_slots(result, {_deep(k, memo, seen): _deep(v, memo, seen) for k, v in items})
    heap.made(result)
    return result


@functools.cache
def _copier(number: int) -> types.FunctionType:
    """Each key gets a function of its own, whose result has just that kind."""
    return types.FunctionType(_of_record.__code__.replace(co_name=f"deepcopy{number}"), globals())


def _of_array(array: Array, memo: _Memo) -> object:
    if (table := memo.tables.get((array.dtype, array.ndim))) is None:
        return _copy(array)
    key = (array.address(), *array.sizes, *array.element_strides())
    return branch(table.has(key), lambda: table[key], lambda: table.setdefault(key, _copy(array)))


def _of_record(value: Any, memo: _Memo) -> object:
    table = memo.tables[key_of(value)]

    def new() -> object:
        is_container = isinstance(value, objects.Stateful)
        heap.move(
            result := _emptied(value) if is_container else heap.shallow_copy(value), key_of(value)
        )
        table[heap.address_of(value)] = result
        if is_container:
            _fill(result, value, memo)
            return result
        for name, item in heap.contents(value).items():
            heap.write(result, name, _deep(item, memo, {}))
        return result

    address = heap.address_of(value)
    return branch(table.has(address), lambda: table[address], new)


def _emptied(container: GrowableList | Collection) -> Any:
    if isinstance(container, GrowableList) and not isinstance(container, PackedList):
        return List().growable()
    result: Any = container.copy()
    result.clear()
    return result


def _fill(result: Any, container: Any, memo: _Memo) -> None:
    def deep(item: object) -> Any:
        return _deep(item, memo, {})

    if isinstance(container, GrowableDict):
        for_each(container.items(), lambda pair: result.__setitem__(*deep(pair)))
    elif isinstance(container, GrowableSet):
        for_each(container.unordered(), lambda item: result.add(deep(item)))
    else:
        for_each(container, lambda item: result.append(deep(item)))
