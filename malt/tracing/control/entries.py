"""The kinds in which a function of the IR takes its arguments and the state that it reaches."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from malt.tracing.control.reach import ARGUMENTS, Place, Reach
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    current,
)
from malt.tracing.core.scalar import Scalar, is_number
from malt.tracing.values import kinds
from malt.tracing.values.basic_kinds import Buffer, Kind, Scope
from malt.tracing.values.growth import generalised

Kinds = dict[Place, Kind]


def note_arguments(code: Hashable, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    """Learn which constants and sizes differ from call to call."""
    for key, value in (*enumerate(args), *kwargs.items()):
        _varying_parts(code, key, value)


def _varying_parts(code: Hashable, key: Hashable, value: object) -> list[bool]:
    is_steady = current().policy.is_steady
    if isinstance(value, Array):
        sizes = (size if isinstance(size, int) else None for size in value.sizes)
        return [not is_steady((code, key, axis), size) for axis, size in enumerate(sizes)]
    if is_number(value) and not isinstance(value, bool):
        return [not is_steady((code, key), None if isinstance(value, Scalar) else value)]
    return []


def general(code: Hashable, reach: Reach, own: Kinds) -> Kinds:
    """An entry that is likely to serve a helper's other calls too."""
    entry = dict(own)
    for (name, key), value in reach.values.items():
        varies = _varying_parts(code, key, value) if name == ARGUMENTS else []
        if isinstance(value, Scalar | Array) or any(varies):
            kind = kinds.describe(
                value, Scope(lambda _: False, lambda _: True, loosens=is_number(value))
            )
            entry[name, key] = _with_open_sizes(kind, varies) if isinstance(kind, Buffer) else kind
    return entry


def _with_open_sizes(kind: Buffer, varies: list[bool]) -> Buffer:
    if not any(varies):
        return kind
    sizes = tuple(None if is_open else size for size, is_open in zip(kind.sizes, varies))
    shape = [size if isinstance(size, int) else None for size in sizes]
    stored = type(kind.handle).dense_of(kind.handle.dtype, [shape[axis] for axis in kind.order])
    return replace(kind, sizes=sizes, handle=kind.handle.join(stored))


def joined(first: Kinds, second: Kinds, reach: Reach) -> Kinds:
    """A place that one of them lacks is a slot of the caller's that has not changed."""

    def kind_in(side: Kinds, place: Place) -> Kind:
        return side[place] if place in side else reach.kind_of(place, reach.unchanged(place))

    return {
        place: kinds.join(kind_in(first, place), kind_in(second, place))
        for place in {**first, **second}
    }


def count_options(entry: Kinds) -> int:
    return sum(len(getattr(kind, "options", getattr(kind, "types", ()))) for kind in entry.values())


def grown(before: Kinds, after: Kinds) -> Kinds:
    return {
        place: kind if kind == before.get(place) else generalised(kind)
        for place, kind in after.items()
    }
