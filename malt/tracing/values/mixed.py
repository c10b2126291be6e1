"""Numbers whose type depends on the path taken, such as `s` after `s = 0` and `s += x[i]`.

They are unions, and so any code is right for them that is right for each type. To be fast as well,
one travels as a tag and a channel for each dtype, and each channel holds the value whenever NumPy
would promote that to the channel's dtype. Most uses then read one channel, and never test the tag.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.types import Atom, Aval, as_var, is_literal, scalar
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    Condition,
    NumberLike,
    Scalar,
    Size,
    apply,
    as_scalar,
    cast,
    known,
    python_value,
    select,
)
from malt.tracing.values.basic_kinds import Kind, Number, promoted
from malt.tracing.values.union import Union, split_unions

_TAG = np.dtype(np.uint8)


def _type_of(option: Scalar) -> Number:
    return Number(option.dtype, option.python)


def _order(kind: Number) -> tuple[int, bool]:
    return kind.dtype.num, not kind.python


def _widens(kind: Number, dtype: np.dtype) -> bool:
    return promoted(kind, Number(dtype, python=False)).dtype == dtype


class Mixed(Union):
    """Its options are scalars in a fixed order. Those of one dtype share their atom."""

    __slots__ = ()
    _options: tuple[Scalar, ...]
    is_numeric = True

    def operate(self, name: str, *operands: object) -> Any:
        return split_unions(lambda *chosen: current().library.operate(name, *chosen), *operands)


def twin(value: Scalar, is_python: Condition) -> Scalar | Mixed:
    """A Python number if the condition holds, and otherwise NumPy's of the same dtype."""
    if not isinstance(is_python := known(is_python), Scalar):
        return Scalar(value.atom, bool(is_python))
    return Mixed(select(is_python, 0, 1), [Scalar(value.atom, True), Scalar(value.atom)])


def dtypes_of(value: Mixed) -> list[np.dtype]:
    return list(dict.fromkeys(option.dtype for option in value._options))


def has_type(value: Mixed, test: Callable[[Scalar], bool]) -> Condition:
    """Whether the option that the path has taken passes a test of its type."""
    return _by_tag(value, [test(option) for option in value._options])


def _by_tag(value: Mixed, choices: Sequence[Any]) -> Any:
    result = choices[-1]
    for tag in reversed(range(len(choices) - 1)):
        result = select(value._tag == tag, choices[tag], result)
    return result


def converted(value: Mixed, dtype: np.dtype) -> Scalar:
    """A NumPy scalar, as `cast` gives it."""
    return _channel(value, dtype, value._options)


def whole(value: Mixed) -> Scalar:
    """The value if it is an `int64` or an `int`, and otherwise any number."""
    return _channel(value, INT, [option for option in value._options if option.dtype == INT])


def _channel(value: Mixed, dtype: np.dtype, wanted: Sequence[Scalar]) -> Scalar:
    """In this dtype, the value if it is one of the wanted options, and otherwise any number."""
    for option in value._options:
        if option.dtype == dtype and all(_widens(_type_of(each), dtype) for each in wanted):
            return Scalar(option.atom)
    is_wanted = [any(each is option for each in wanted) for option in value._options]
    choices = [cast(o if kept else 0, dtype) for o, kept in zip(value._options, is_wanted)]
    return as_scalar(_by_tag(value, choices))


def as_promoted(value: object) -> Any:
    """Where there is room for one type only: the type of all its options. Else the value itself."""
    if not isinstance(value, Mixed):
        return value
    kind = promoted(*map(_type_of, value._options))
    return Scalar(converted(value, kind.dtype).atom, kind.python)


def by_dtype(value: Mixed, function: Callable[[Scalar | Mixed], object]) -> Any:
    """`function` of the value, with a branch for each dtype instead of each type."""
    dtypes = dtypes_of(value)

    def arm(dtype: np.dtype) -> object:
        first, *others = (n for n, option in enumerate(value._options) if option.dtype == dtype)
        option = value._options[first]
        return function(twin(option, value._tag == first) if others else option)

    index: Size = _by_tag(value, [dtypes.index(option.dtype) for option in value._options])
    return current().control.switch(index, [lambda dtype=dtype: arm(dtype) for dtype in dtypes])


@dataclass(frozen=True)
class Numbers(Kind):
    types: tuple[Number, ...]

    @staticmethod
    def of(kinds: Iterable[Number]) -> Numbers:
        """What is known of the `int64` channel must hold for all that passes through it."""
        kinds = list(kinds)
        wide = [kind for kind in kinds if kind.dtype == INT]
        has_signed = any(kind.dtype.kind == "i" and kind.dtype != INT for kind in kinds)
        natural = all(kind.natural for kind in wide) and not has_signed
        counter = all(kind.counter for kind in wide)
        types = {
            replace(kind, natural=natural, counter=counter) if kind.dtype == INT else kind
            for kind in kinds
        }
        return Numbers(tuple(sorted(types, key=_order)))

    @property
    def _channels(self) -> dict[np.dtype, Number]:
        return {kind.dtype: kind for kind in self.types}

    def _tag_of(self, option: NumberLike) -> int:
        return next(n for n, kind in enumerate(self.types) if kind.holds(option))

    def avals(self) -> list[Aval]:
        return [scalar(_TAG), *map(scalar, self._channels)]

    def atoms(self, value: NumberLike | Mixed) -> list[Atom]:
        if not isinstance(value, Mixed):
            value = Mixed(0, [as_scalar(value)])
        tags = [self._tag_of(option) for option in value._options]
        if tags == list(range(len(tags))):  # LLVM takes cubic time over a chain of selects
            atoms = [cast(value._tag, _TAG).atom]
        else:
            atoms = [as_scalar(_by_tag(value, list(map(_TAG.type, tags)))).atom]
        for dtype in self._channels:
            wanted = [option for option in value._options if _widens(_type_of(option), dtype)]
            atoms.append(_channel(value, dtype, wanted).atom)
        return atoms

    def build(self, atoms: Iterator[Atom]) -> NumberLike | Mixed:
        tag = apply(p.convert, Scalar(next(atoms)), dtype=INT).atom
        channels = {dtype: as_scalar(kind.build(atoms)) for dtype, kind in self._channels.items()}
        options = [Scalar(channels[kind.dtype].atom, kind.python) for kind in self.types]
        if is_literal(tag):
            return known(options[int(tag.val)])
        current().builder.facts.limit(as_var(tag), 0, len(options) - 1)
        return Mixed(python_value(tag), options)

    def merge(self, other: Kind) -> Kind | None:
        if isinstance(other, Number | Numbers):
            return Numbers.of([*self.types, *getattr(other, "types", [other])])
        return None

    def holds(self, value: object) -> bool:
        options = value._options if isinstance(value, Mixed) else [value]
        return all(any(kind.holds(option) for kind in self.types) for option in options)

    def as_number(self) -> Number:
        return promoted(*self.types)


def narrowed(value: object, kind: Kind) -> object:
    """A value that is known to be of a kind, without the other types that it could have had."""
    if isinstance(value, Mixed) and isinstance(kind, Number):
        return next((known(option) for option in value._options if kind.holds(option)), value)
    return value
