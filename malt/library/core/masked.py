"""Remembers which arrays are selections by a mask, so that they need not be gathered at all.

`x[mask]` is traced as the copy that it is. While nothing has been written since, formulas of such
selections, their sums and `y[mask] = ...` work on the whole arrays instead, which vectorises; the
copy is then never read, and is removed as dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from malt.ir.types import identity
from malt.library.core.coercion import Operand
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, state
from malt.tracing.core.scalar import Size, atom_of

T = TypeVar("T")


class _Notes(dict[Hashable, Any]):
    """What is known of the arrays of this trace."""


@dataclass(frozen=True)
class Selected:
    """Says of a vector that it is `whole[mask]`."""

    mask: Array
    whole: Array


def _moment() -> Hashable:
    """Changes with every write, and from one block to another."""
    builder = current().builder
    return builder.block, builder.writes


def _sizes(values: Sequence[Size]) -> Hashable:
    return tuple(identity(atom_of(value)) for value in values)


def contents(value: Operand) -> Hashable:
    """A key that is equal for values that are certain to be equal now."""
    if not isinstance(value, Array):
        return identity(atom_of(value))
    steps = tuple((tuple(each), _sizes(list(each.values()))) for each in value.steps)
    buffer = state(_Notes).get(("formula", value.buffer, _moment()), value.buffer)
    return buffer, _sizes(value.sizes), _sizes(value.starts), steps


def note_formula(result: object, function: Hashable, operands: Sequence[Operand]) -> None:
    """Record how a mask was computed, so that `x[x > 0]` written twice is seen to be one mask."""
    if isinstance(result, Array):
        state(_Notes)["formula", result.buffer, _moment()] = (function, *map(contents, operands))


def note_selection(vector: Array, selected: Selected) -> None:
    state(_Notes)["selection", contents(vector), _moment()] = selected


def selection_of(value: object) -> Selected | None:
    if not isinstance(value, Array) or value.ndim != 1:
        return None
    return state(_Notes).get(("selection", contents(value), _moment()))


def common_mask(operands: Sequence[object]) -> Array | None:
    """The one mask that all the arrays among the operands are selections by."""
    found = [selection_of(each) for each in operands if isinstance(each, Array)]
    masks = {contents(each.mask): each.mask for each in found if each}
    return next(iter(masks.values())) if len(masks) == 1 and all(found) else None


def whole_of(value: T) -> T | Array:
    selected = selection_of(value)
    return selected.whole if selected else value


def shared(kind: str, mask: Array, compute: Callable[[], T]) -> T:
    """Something that depends only on a mask, computed once while the mask is unchanged."""
    notes, key = state(_Notes), (kind, contents(mask), _moment())
    if key not in notes:
        notes[key] = compute()
    return notes[key]
