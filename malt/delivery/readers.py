"""Makes Python values of what lies in the memory of a call: lists, and objects on the heap.

A reader takes a row, which has a number for each scalar of a kind and an address for each handle.
`at` is where in the row its value starts. Objects on the heap are first made empty and filled in
later, so neither a cycle nor a long chain leads to any recursion.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from malt.delivery.messages import Delivery, Recipe
from malt.delivery.plain import from_limbs
from malt.runtime.native.layout import WORD, Boxed, Descriptor
from malt.signature import objects
from malt.signature.columns import CODE
from malt.signature.objects import UNBOUND

Row = Sequence[Any]
Reader = Callable[[Row, Delivery], Any]
ItemsReader = Callable[[list[np.ndarray], int, Delivery], list[Any]]
"""Takes the columns of a list, and its length."""
Maker = Callable[[int, Delivery], Any]
"""Takes the address of a record."""
Slots = dict[Hashable, Any]
Fill = Callable[[Any, Slots], None]
PlainForm = tuple[Callable[..., object], tuple[object, ...], tuple[str, ...]]
"""What makes Python's own container: a function, its first arguments, and the slots that follow."""


def word_at(address: int, position: int) -> int:
    return ctypes.c_int64.from_address(address + WORD * position).value


def filled(value: object, delivery: Delivery) -> object:
    """A value that a reader has given, once all its objects have their contents."""
    while waiting := delivery.unfilled or delivery.unhashed:
        waiting.pop()()
    return value


# Rows


def by_recipe(recipe: Recipe, _: Row, delivery: Delivery) -> object:
    return recipe(delivery)


def atom(at: int, row: Row, _: Delivery) -> object:
    return row[at]


def converted(convert: Callable[[Any], object], at: int, row: Row, _: Delivery) -> object:
    return convert(row[at])


def wide(is_signed: bool, at: int, end: int, row: Row, _: Delivery) -> int:
    return from_limbs(is_signed, *row[at:end])


def string(at: int, row: Row, _: Delivery) -> str:
    handle, start, length = row[at : at + 3]
    address = word_at(handle, Descriptor.DATA) + CODE.itemsize * start
    return str(ctypes.string_at(address, CODE.itemsize * length), "utf-32-le", "surrogatepass")


def reference(at: int, row: Row, delivery: Delivery) -> object:
    return delivery.object_at(row[at])


def array(boxes: Sequence[Boxed], axes: list[int], at: int, row: Row, delivery: Delivery) -> object:
    """If there are two boxes, the row tells whether it is the second, writeable one."""
    found = delivery.array_at(row[at], boxes[row[at + 1] if len(boxes) > 1 else 0])
    delivery.made[id(found)] = found  # its memory goes when the last view of it does
    return found if axes == sorted(axes) else found.transpose(axes)


def one_of(options: Sequence[Reader], at: int, row: Row, delivery: Delivery) -> object:
    return options[row[at]](row, delivery)


def applied(function: Callable[[Any], object], part: Reader, row: Row, delivery: Delivery) -> Any:
    return function(part(row, delivery))


def called(function: Reader, parts: Sequence[Reader], row: Row, delivery: Delivery) -> object:
    return function(row, delivery)(*[filled(part(row, delivery), delivery) for part in parts])


def tuple_of(cls: type, items: Sequence[Reader], row: Row, delivery: Delivery) -> object:
    return tuple.__new__(cls, [each(row, delivery) for each in items])


def copied_object(
    make: Callable[[], object],
    fill: Fill,
    parts: Mapping[Hashable, Reader],
    row: Row,
    delivery: Delivery,
) -> object:
    contents = {key: each(row, delivery) for key, each in parts.items()}
    fill(result := make(), contents)
    return result


def copied_collection(
    form: PlainForm, parts: Mapping[Hashable, Reader], row: Row, delivery: Delivery
) -> object:
    return _collection(form, {key: each(row, delivery) for key, each in parts.items()}, delivery)


def extend(result: Any, contents: Slots) -> None:
    """The `Fill` of a list."""
    result.extend(contents["storage"])


def _collection(form: PlainForm, contents: Slots, delivery: Delivery) -> object:
    """It gets its items last, as the hash of a key may depend on its attributes."""
    function, first, names = form
    parts = [contents[name] for name in names]
    result = function(*first, *([] if isinstance(each, list) else each for each in parts))
    delivery.unhashed.append(
        lambda: objects.set_slots(result, objects.slots(function(*first, *parts)))
    )
    return result


# Lists


class Column(NamedTuple):
    """How a list holds one atom of its items."""

    dtype: np.dtype
    words: int = 0
    """For handles, how many each one takes."""
    has_records: bool = False

    def read(self, handle: int, count: int) -> np.ndarray:
        """The numbers, or the addresses."""
        start = word_at(handle, Descriptor.DATA)
        if not self.words:
            return np.frombuffer(ctypes.string_at(start, count * self.dtype.itemsize), self.dtype)
        if not self.has_records:
            return start + WORD * self.words * np.arange(count)
        rows = np.frombuffer(ctypes.string_at(start, WORD * self.words * count), np.int64)
        return rows[Descriptor.DATA :: self.words]


def list_of(
    columns: Sequence[Column], items: ItemsReader, at: int, row: Row, delivery: Delivery
) -> list[object]:
    if not (count := row[at]):
        return []
    return items([x.read(row[at + n], count) for n, x in enumerate(columns, 1)], count, delivery)


def numpy_numbers(at: int, columns: list[np.ndarray], *_: object) -> list[object]:
    return list(columns[at])


def python_numbers(at: int, columns: list[np.ndarray], *_: object) -> list[object]:
    return columns[at].tolist()


def tuples(parts: Sequence[ItemsReader], *given: Any) -> list[object]:
    return list(zip(*(part(*given) for part in parts)))


def by_rows(
    read: Reader, at: int, end: int, columns: list[np.ndarray], count: int, delivery: Delivery
) -> list[object]:
    rows = zip(*(each.tolist() for each in columns[at:end])) if end > at else [()] * count
    return [read(row, delivery) for row in rows]


# Records


def record(
    makers: Mapping[int, Maker], species: int, at: int, row: Row, delivery: Delivery
) -> object:
    address = row[at]
    if address not in delivery.records:
        delivery.records[address] = makers[species](address, delivery)
    return delivery.records[address]


def object_at(
    make: Callable[[], object], fill: Fill, contents: Maker, address: int, delivery: Delivery
) -> object:
    result = make()
    delivery.unfilled.append(lambda: fill(result, contents(address, delivery)))
    return result


def collection_at(form: PlainForm, contents: Maker, address: int, delivery: Delivery) -> object:
    return _collection(form, contents(address, delivery), delivery)


def items_at(contents: Maker, address: int, delivery: Delivery) -> list[object]:
    return contents(address, delivery)["storage"]


NUMBER, COMPLEX, HANDLE = range(3)
"""What starts at a word of a record. A reference to another record is read as a number."""


def slots_at(
    layout: str,
    atoms: Sequence[tuple[int, int]],
    readers: Mapping[Hashable, Reader],
    address: int,
    delivery: Delivery,
) -> Slots:
    """`layout` is in the format of `struct`. Each of the atoms has its sort, and its first word."""
    words = struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))
    row = [words[at] if sort == NUMBER else _other(sort, at, words, address) for sort, at in atoms]
    found = ((name, each(row, delivery)) for name, each in readers.items())
    return {name: value for name, value in found if value is not UNBOUND}


def _other(sort: int, at: int, words: Row, address: int) -> object:
    return complex(words[at], words[at + 1]) if sort == COMPLEX else address + WORD * at
