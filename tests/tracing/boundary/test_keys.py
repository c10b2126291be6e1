"""The keys of the caller's dicts and sets, and their order."""

import collections
from dataclasses import dataclass

from oracle import check

import malt


class Pipe:
    def __init__(self, flow):
        self.flow = flow

    @property
    def is_dry(self):
        return self.flow == 0


@dataclass(frozen=True)
class Site:
    row: int

    @property
    def is_odd(self):
        return self.row % 2


def test_an_object_is_found_in_the_dict_or_the_set_that_holds_it():
    @malt.compile
    def f(demands, pipe, opened):
        demands[pipe] += pipe.flow
        return pipe in opened, (pipe, 1) in opened, {pipe: 1}

    a, b = Pipe(1.0), Pipe(2.0)
    demands = {a: 3.0, b: 5.0}
    assert f(demands, b, {a, (b, 1)}) == (False, True, {b: 1})
    assert f(demands, a, {a, (b, 1)}) == (True, False, {a: 1})
    assert demands == {a: 4.0, b: 7.0}


def test_classes_and_frozen_objects_as_keys():
    table = {Pipe: 1.0, Site(1): 2.0}
    check(lambda pipe: (table.get(type(pipe)), table.get(Site(1)), table), (Pipe(0.0),))


def test_a_change_of_order_alone_counts():
    def f(recent, touch):
        if touch:
            recent.move_to_end("a")
        return list(recent)

    check(f, *((collections.OrderedDict(a=1.0, b=2.0), touch) for touch in (True, False)))


def test_the_bound_of_a_deque_counts():
    def f(window):
        window.append(6.0)
        return sum(window)

    check(f, *((collections.deque([1.0, 2.0], bound),) for bound in (2, 5)))


def test_a_saved_method_of_a_list():
    def f(x, values, note):
        while x > 1:
            note(x := x / 2)

    check(f, lambda: (8.0, values := [], values.append))
