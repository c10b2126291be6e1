"""Attributes that a class computes, and those of a value whose class depends on the path."""

import functools
import types

import pytest
from oracle import check, refusal


class Settings:
    def __init__(self, **values):
        self.values = values

    def __getattr__(self, name):
        if name == "values" or name not in self.values:
            raise AttributeError(name)
        return self.values[name]


class Proxy:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return getattr(self.target, name)


class Item:
    """An item."""

    def __init__(self, number):
        self.needed, self._tag, self.stop = number > 1, "tag", None

    def get(self):
        return self._tag

    def stop(self):
        return 1


class Other(Item):
    pass


class Lazy:
    def __init__(self, number):
        self.number = number

    @functools.cached_property
    def twice(self):
        return 2 * self.number

    @property
    def positive(self):
        """Only if there is one."""
        if self.number < 1:
            raise AttributeError("positive")
        return self.number


class Lenient(Lazy):
    def __getattr__(self, name):
        return -1


class Counting:
    def __init__(self):
        self.reads, self.rate = 0, 2

    def __getattribute__(self, name):
        if name == "rate":
            self.reads += 1
        return object.__getattribute__(self, name)


def either(n):
    return Item(n) if n else Other(n)


def names_that_malt_uses(n):
    item = either(n)
    return item.needed, item._tag, item.__doc__


def data_over_a_method(n):
    named = types.SimpleNamespace(index=3) if n else "abc"
    return either(n).stop is None, named.index == 3


def bound_methods(n):
    item = either(n)
    listeners = [item.get]
    listeners.remove(item.get)
    return len(listeners), item.get == item.get, item.get.__name__


def a_missing_method(n):
    items = [1] if n else {1}
    try:
        add = items.append
    except AttributeError:
        add = items.add
    add(2)
    return len(items)


def a_method_is_found_before_its_arguments(n):
    items, log = [1] if n else None, []
    try:
        items.append(log.append(1))
    except AttributeError:
        log.append(2)
    return log


def special_methods(n):
    return bool(Proxy([])), (Settings(rate=n) or Settings(rate=5)).rate


def asking(n):
    settings = Settings(rate=n)
    return hasattr(settings, "rate"), hasattr(settings, "step"), getattr(settings, "step", 3)


def asking_a_property(n):
    return hasattr(Lazy(n), "positive"), getattr(Lazy(n), "positive", 0.5), Lazy.positive.__doc__


def falling_back(n):
    return Lenient(n).positive


def matching(n):
    match Settings(rate=n):
        case Settings(step=1):
            return "step"
        case Settings(rate=1):
            return "rate"
    return "neither"


def a_local_class(n):
    asked = []

    class Noting:
        def __getattr__(self, name):
            asked.append(len(name))
            return 1

    noting, total = Noting(), 0
    for _ in range(n):
        total += noting.rate
    return total, asked


def forgetting(n):
    lazy = Lazy(n)
    if n:
        lazy.number += lazy.twice
    try:
        del lazy.twice
    except AttributeError:
        return -1
    return lazy.twice


PROGRAMS = [
    *(names_that_malt_uses, data_over_a_method, bound_methods, a_missing_method),
    *(a_method_is_found_before_its_arguments, special_methods, asking),
    *(asking_a_property, falling_back, matching, a_local_class, forgetting),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.__name__)
def test_as_in_python(program):
    check(program, (0,), (1,), (2,))


def test_a_class_that_sees_every_read_is_refused():
    assert "`__getattribute__`" in str(refusal(lambda: Counting().rate, nopython=False))
    assert "`__getattribute__`" in str(refusal(lambda each: each.rate, Counting(), nopython=False))
