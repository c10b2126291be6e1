"""Changes a caller's object just where compiled code has, so that others' writes survive."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from typing import Any

import numpy as np

from malt.signature import objects
from malt.signature.structure import Numbers


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is float:
        return a == b and (a != 0 or math.copysign(1, a) == math.copysign(1, b))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return objects.identical(a, b)


def _differences(before: list[Any], after: list[Any]) -> list[int]:
    """The positions, in the part that both have."""
    classes = {*map(type, before), *map(type, after)}
    if classes == {int} or classes == {bool} or classes == {str}:
        return list(itertools.compress(itertools.count(), map(operator.ne, before, after)))
    if classes == {float}:
        count = min(len(before), len(after))
        old, new = (np.array(each[:count]).view(np.int64) for each in (before, after))
        return np.flatnonzero(old != new).tolist()
    return [n for n, is_same in enumerate(map(_is_same, before, after)) if not is_same]


def change(target: Any, before: Any, after: Any) -> None:
    """`before` and `after` are its contents: a list of items, or a dict of items or attributes."""
    if isinstance(before, Numbers):
        _change_items(target, before.items(), list(after))
    elif isinstance(target, set):
        target.difference_update(set(before).difference(after))
        target.update(after)
    elif not isinstance(before, dict):
        _change_items(target, list(before), list(after))
    elif isinstance(target, dict) and list(after)[: len(before)] != list(before):
        objects.set_slots(target, after)
    else:
        for key in before.keys() - after.keys():
            objects.set_slot(target, key, objects.UNBOUND)
        for key, value in after.items():
            if not _is_same(before.get(key, objects.UNBOUND), value):
                objects.set_slot(target, key, value)


def _change_items(target: Any, before: list[Any], after: list[Any]) -> None:
    if (
        isinstance(target, collections.deque)
        or len(after) < len(before)
        or len(target) < len(before)
    ):
        return objects.set_slots(target, dict(enumerate(after)))
    for position in _differences(before, after):
        target[position] = after[position]
    target.extend(after[len(before) :])


def change_numbers(target: list[Any], before: object, after: Numbers) -> None:
    """Like `change`, without a Python object for each item that is as it was."""
    if not isinstance(before, Numbers) or before.cls is not after.cls:
        return change(target, before, after.items())
    if (count := len(before.vector)) > min(len(target), len(after.vector)):
        return change(target, before, after.items())
    old, new = (each.vector[:count].view(f"V{each.vector.itemsize}") for each in (before, after))
    edges = np.flatnonzero(np.diff(old != new, prepend=False, append=False)).tolist()
    for start, stop in zip(edges[::2], edges[1::2]):
        target[start:stop] = after.items(np.s_[start:stop])
    target.extend(after.items(np.s_[count:]))
