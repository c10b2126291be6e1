"""Looks up a run-time index in a long Python sequence of constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.ir.jax_api import Var
from malt.ir.types import Atom, as_var
from malt.tracing.core import nests
from malt.tracing.core.context import current, state, trusted
from malt.tracing.core.scalar import Scalar, Size, atom_of, is_python, known, maximum, python_value
from malt.tracing.values import strings
from malt.tracing.values.strings import MOST_WORDS
from malt.tracing.values.union import Union


class LookedUp(dict[Var, Atom]):
    """The index behind each value that comes from a table."""


def table_of(items: Sequence[Any], shortest: int) -> Callable[[Size], object] | None:
    """What gives the item at an index, for strings, numbers of one type, or tuples of those."""
    if len(items) <= shortest or len(set(map(type, items))) > 1:
        return None
    if type(items[0]) is tuple:
        return _of_tuples(items)
    options = sorted(set(items)) if type(items[0]) is str else []
    if len(options) > MOST_WORDS:
        return _of_words(items)
    if options:
        tags = {option: tag for tag, option in enumerate(options)}
        values = np.array([tags[each] for each in items])
    elif isinstance(items[0], int | float | complex | np.number):
        values = np.array(items)
        if values.dtype != np.dtype(type(items[0])):
            return None
    else:
        return None
    table, fixed = nests.constant(values), tuple(items)

    def item(index: Size) -> object:
        if isinstance(index := known(index), int) or len(options) == 1:
            return fixed[index if isinstance(index, int) else 0]
        value = Scalar(table.load(index).atom, bool(options) or is_python(fixed[0]))
        state(LookedUp)[as_var(value.atom)] = atom_of(index)
        if not options:
            return value
        current().builder.facts.limit(as_var(value.atom), 0, len(options) - 1)
        return Union(value, options)

    return item


def _of_tuples(rows: Sequence[tuple[object, ...]]) -> Callable[[Size], object] | None:
    if len(set(map(len, rows))) > 1:
        return None
    columns: list[Any] = [table_of(column, 0) for column in zip(*rows)]
    return (lambda index: tuple(each(index) for each in columns)) if all(columns) else None


def _of_words(items: Sequence[str]) -> Callable[[Size], object]:
    whole, words = strings.constant("".join(items)), tuple(items)
    edges = nests.constant(np.cumsum([0, *map(len, items)]))

    def item(index: Size) -> object:
        if isinstance(index := known(index), int):
            return words[index]
        with trusted():
            start, end = (python_value(edges.load(index + n).atom) for n in (0, 1))
            word = strings.Str(whole.codes, whole.start + start, maximum(end - start, 0))
        state(LookedUp)[as_var(whole.codes.buffer)] = atom_of(index)
        return word

    return item
