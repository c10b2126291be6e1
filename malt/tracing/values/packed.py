"""`array.array`, `bytearray` and `bytes`: lists whose items are stored in one dtype."""

from __future__ import annotations

import array
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from malt.ir.dtypes import FLOAT, INT
from malt.ir.types import Atom, Aval, scalar
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, fail, refuse
from malt.tracing.core.scalar import Scalar, cast, known
from malt.tracing.values.basic_kinds import Kind
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.storage import Storage, new_column
from malt.tracing.values.strings import is_string
from malt.tracing.values.text import Text
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.wide import LIMB, Wide

BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Packed(Kind):
    """Python's numbers, once they are known to fit a dtype."""

    dtype: np.dtype

    def avals(self) -> list[Aval]:
        return [scalar(self.dtype)]

    def atoms(self, value: Any) -> list[Atom]:
        return [cast(value.limbs[0] if isinstance(value, Wide) else value, self.dtype).atom]

    def build(self, atoms: Iterator[Atom]) -> object:
        value = Scalar(next(atoms))
        if self.dtype == LIMB:
            return Wide.of(value)
        return known(
            Scalar(cast(value, FLOAT if self.dtype.kind == "f" else INT).atom, python=True)
        )

    def merge(self, other: Kind) -> Kind:
        return self


class PackedList(GrowableList):
    """It has a subclass for `bytearray`, and one for each type code."""

    dtype: ClassVar[np.dtype]
    typecode: ClassVar[str]

    @classmethod
    def of(cls, items: Iterable[object] = ()) -> PackedList:
        column = new_column(scalar(cls.dtype), 0)
        (result := cls.over(Storage(Packed(cls.dtype), 0, (column,)))).extend(items)
        return result

    @property
    def elements(self) -> Array:
        return self.storage.columns[0].narrow(0, 0, self.length)

    def _fitted(self, value: Any) -> object:
        if self.dtype.kind == "f":
            if is_string(value):
                fail(TypeError, "must be real number, not str")
            return current().control.call(float, value)
        number = value if isinstance(value, Wide) else current().library.as_index(value)
        limits, error = np.iinfo(self.dtype), OverflowError if self.typecode else ValueError
        fits = (number >= limits.min) & (number <= limits.max)
        check(fits, error, f"the number {{}} is out of bounds for {self.dtype}", number)
        return number

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(
            key, self._alike(value) if isinstance(key, slice) else self._fitted(value)
        )

    def append(self, value: object) -> None:
        super().append(self._fitted(value))

    def extend(self, items: Iterable[object]) -> None:
        super().extend(self._alike(items) if isinstance(items, PackedList) else items)

    def _alike(self, other: Any) -> Any:
        if self.typecode and getattr(other, "typecode", None) != self.typecode:
            fail(TypeError, "an array goes only with another of the same kind")
        return other

    def __add__(self, other: Any) -> GrowableList:
        if not isinstance(other, PackedList | StoredBytes | bytes):
            return NotImplemented
        (result := self.copy()).extend(self._alike(other))
        return result

    def __radd__(self, other: object) -> Any:
        return StoredBytes.over(other) + self if isinstance(other, bytes) else NotImplemented

    def tolist(self) -> List:
        (result := List()).extend(self)
        return result

    def sort(self, **options: object) -> NoReturn:
        fail(AttributeError, f"'{self.python_type.__name__}' object has no attribute 'sort'")

    def __getattr__(self, name: str) -> Any:
        if name == "itemsize" and self.typecode:
            return self.dtype.itemsize
        return _method_of_bytes(self, name)


@functools.cache
def packed_list(typecode: str) -> type[PackedList]:
    """The class for a type code; or, for none, that of `bytearray`."""
    dtype = np.dtype(np.dtype(typecode).name) if typecode else BYTE
    members = {
        "dtype": dtype,
        "typecode": typecode,
        "python_type": array.array if typecode else bytearray,
    }
    return type("PackedList", (PackedList,), members)


class StoredBytes(StoredTuple):
    __slots__ = ()
    python_type = bytes

    @classmethod
    def over(cls, items: Iterable[object] = ()) -> StoredBytes:
        return cls((bytes, packed_list("").of(items).storage))

    def __getattr__(self, name: str) -> Any:
        return _method_of_bytes(self, name)


def _method_of_bytes(value: PackedList | StoredBytes, name: str) -> Any:
    if name.startswith("_") or not hasattr(value.python_type, name):
        raise AttributeError(name)
    if name not in ("decode", "hex"):
        refuse(f"`{value.python_type.__name__}.{name}` is not supported", "write it with a loop")
    copy = StoredBytes.over(value)
    return lambda *args: current().library.as_string(Text((getattr(bytes, name), copy, *args)))
