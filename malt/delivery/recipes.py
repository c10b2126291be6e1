"""The steps by which Python makes values, changes and errors of what a message holds.

Each takes the delivery last, so a `functools.partial` of all its other arguments is a `Recipe`.
"""

from __future__ import annotations

import collections
import time
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

from malt.delivery.changes import change, change_numbers
from malt.delivery.messages import Delivery, Recipe
from malt.delivery.readers import Maker, Reader, filled, word_at
from malt.errors import CompileError, Location
from malt.runtime.native.layout import Descriptor
from malt.runtime.tracebacks import add_callers, raise_at
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.signature.structure import Numbers

Contents = Callable[[Delivery], Mapping[Hashable, Any]]
"""A recipe for the slots of a mutable object."""
Lines = Sequence[Location]

# Values


def constant(value: object, _: Delivery) -> object:
    return value


def leaf(position: int, delivery: Delivery) -> Any:
    return delivery.values[position]


def passed(position: int, delivery: Delivery) -> object:
    """One of the caller's mutable objects."""
    return delivery.outside[position]


def caught(delivery: Delivery) -> object:
    return delivery.caught


class Once:
    """Gives one object, however many recipes of a message refer to it."""

    recipe: Recipe | None = None
    """It is set later, as a function may refer to itself."""

    def __call__(self, delivery: Delivery) -> Any:
        if id(self) not in delivery.made:
            assert self.recipe is not None
            delivery.made[id(self)] = self.recipe(delivery)
        return delivery.made[id(self)]


class Cell(Once):
    """A closure's cell, which is made before its contents."""

    def __call__(self, delivery: Delivery) -> Any:
        if id(self) not in delivery.made:
            assert self.recipe is not None
            delivery.made[id(self)] = cell = types.CellType()
            objects.set_slot(cell, 0, self.recipe(delivery))
        return delivery.made[id(self)]


def one_of(tag: Recipe, options: Sequence[Recipe], delivery: Delivery) -> object:
    return options[tag(delivery)](delivery)


def called(function: Recipe, args: Sequence[Recipe], delivery: Delivery) -> object:
    return function(delivery)(*[each(delivery) for each in args])


def applied(function: Callable[..., object], args: Recipe, delivery: Delivery) -> object:
    """`args` gives a tuple."""
    return function(*args(delivery))


def tuple_of(cls: type, items: Sequence[Recipe], delivery: Delivery) -> tuple[object, ...]:
    return tuple.__new__(cls, [each(delivery) for each in items])


def slots(pairs: Sequence[tuple[Recipe, Recipe]], delivery: Delivery) -> dict[Hashable, object]:
    return {key(delivery): item(delivery) for key, item in pairs}


def by_position(items: Recipe, delivery: Delivery) -> dict[Hashable, object]:
    return dict(enumerate(items(delivery)))


def blank(cls: type, setting: Any = None, keys_are_attributes: bool = False) -> Any:
    """An object with no slots. The `setting` is a default factory, or a deque's greatest length."""
    result = objects.blank(None, cls)
    if isinstance(result, collections.deque):
        collections.deque.__init__(result, (), setting)
    elif isinstance(result, collections.defaultdict):
        result.default_factory = setting
    if keys_are_attributes:
        object.__setattr__(result, "__dict__", result)
    return result


def new_object(make: Callable[[], object], contents: Contents, delivery: Delivery) -> object:
    objects.set_slots(result := make(), contents(delivery))
    return result


def exception(cls: Any, count: int, contents: Contents, delivery: Delivery) -> BaseException:
    """It has so many arguments, and their number is the key of their slot."""
    found = contents(delivery)
    objects.set_slots(result := cls.__new__(cls, *found[count]), found)
    return result


def in_memory(read: Reader, parts: Sequence[Recipe], delivery: Delivery) -> object:
    return filled(read([part(delivery) for part in parts], delivery), delivery)


def record_address(handle: Recipe, delivery: Delivery) -> int:
    return word_at(handle(delivery), Descriptor.DATA)


# Changes to the caller's objects


def after(updates: Sequence[Recipe], result: Recipe, delivery: Delivery) -> object:
    for update in updates:
        update(delivery)
    return result(delivery)


def assign(locate: Recipe, changed: Contents, delivery: Delivery) -> None:
    for key, value in changed(delivery).items():
        if value is not UNBOUND or not isinstance(locate(delivery), dict):
            objects.set_slot(locate(delivery), key, value)


def replace(locate: Recipe, contents: Contents, delivery: Delivery) -> None:
    target, items = locate(delivery), contents(delivery)
    if (before := delivery.outside.before.get(id(target))) is not None:
        return change(target, before, items.values())
    objects.set_slots(target, items)


def renumber(locate: Recipe, cls: type, vector: Recipe, delivery: Delivery) -> None:
    target = locate(delivery)
    before = delivery.outside.before.get(id(target), target)
    change_numbers(target, before, Numbers(cls, vector(delivery)))


def write_back(written: Sequence[tuple[int, Maker]], delivery: Delivery) -> None:
    """Make known the objects that came in columns, and give the written groups their changes."""
    bulk = delivery.outside.bulk
    groups, (seconds, nanoseconds) = bulk.groups, bulk.started.tolist()
    bulk.seconds_of_work = time.clock_gettime(time.CLOCK_MONOTONIC) - seconds - nanoseconds / 1e9
    for group in groups:
        delivery.records.update(zip(group.addresses.tolist(), group.members))
    for number, read in written:
        group = groups[number]
        contents = [read(address, delivery) for address in group.addresses.tolist()]
        filled(None, delivery)
        for triple in zip(group.members, group.before, contents):
            change(*triple)


# Errors


def failed_check(
    kind: type[Exception],
    template: str,
    values: Recipe,
    lines: Lines,
    location: Location | None,
    delivery: Delivery,
) -> NoReturn:
    wording, every = template.format(*values(delivery)), [*delivery.callers, *lines]
    place = every[-1] if every else location
    if kind is CompileError:
        cause, _, hint = wording.partition("\n")
        raise_at(CompileError(cause, hint, place), every)
    raise_at(kind(f"{wording} ({place})" if place else wording), every)


def raised(
    made: Recipe, numbered: Sequence[Lines], location: Location | None, delivery: Delivery
) -> NoReturn:
    """`made` gives the program's own exception, and the numbers of its lines."""
    error, numbers = made(delivery)
    every = [*delivery.callers, *(line for n in numbers for line in numbered[n])]
    note = f"raised by compiled code at {every[-1] if every else location}"
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)
    raise_at(error, every)


def passed_on(delivery: Delivery) -> NoReturn:
    """For the exception that the call has taken from the host."""
    add_callers(delivery.caught, delivery.callers)
    raise delivery.caught


def unused(_: Delivery) -> NoReturn:
    raise AssertionError("a message with a form is delivered")
