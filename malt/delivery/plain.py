"""Makes Python's own values of the parts in which compiled code holds them."""

from __future__ import annotations

import array
import collections
import functools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from malt.signature.objects import UNBOUND

REMOVED = -2
"""The link of an entry that has been taken out of a table."""


def from_limbs(is_signed: bool, *limbs: int) -> int:
    data = np.array(limbs, "<u8").tobytes()
    return int.from_bytes(data, "little", signed=is_signed)


def call_method(owner: str, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    return getattr(owner, name)(*args, **kwargs)


def packed(typecode: str, items: Iterable[Any] = ()) -> Any:
    return array.array(typecode, items) if typecode else bytearray(items)


def dict_of(
    empty: Callable[[], dict[object, object]],
    keys: list[object],
    values: list[object],
    links: list[int],
) -> dict[object, object]:
    result = empty()
    for key, value, link in zip(keys, values, links):
        if link != REMOVED:
            result[key] = value
    return result


def default_dict_of(factory: Callable[[], object] | None, *columns: Any) -> dict[object, object]:
    return dict_of(lambda: collections.defaultdict(factory), *columns)


def set_of(keys: list[object], links: list[int]) -> set[object]:
    return {key for key, link in zip(keys, links) if link != REMOVED}


def deque_of(items: list[object], head: int, maxlen: int | None) -> collections.deque[object]:
    return collections.deque(items[head:], maxlen)


def cell(contents: object) -> types.CellType:
    return types.CellType() if contents is UNBOUND else types.CellType(contents)


def completed(function: Any, defaults: dict[str, object], attributes: dict[str, object]) -> object:
    function.__kwdefaults__ = defaults
    vars(function).update(attributes)
    return function


def partial(function: Any, args: Sequence[object], keywords: Mapping[str, object]) -> object:
    return functools.partial(function, *args, **keywords)
