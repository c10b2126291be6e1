"""Generates programs that reach a value outside by a chain of routes, which changes between calls.

    PYTHONPATH=tests/support python tests/whole_programs/stale_routes.py --count 2000

A route makes a holder of a value, reads the value from that, and puts another in its place. With
`--restarts`, each call is made by a new process, which finds the earlier ones' versions on disk.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import operator
import os
import queue
import random
import subprocess
import sys
import tempfile
import types
import warnings
from unittest import mock

import numpy as np
from oracle import assert_same, outcome

import malt

Route = collections.namedtuple("Route", "make read write")


def _set(name):
    return lambda holder, value: setattr(holder, name, value)


def _set_item(key):
    return lambda holder, value: operator.setitem(holder, key, value)


def _get_value(holder):
    return holder.value


def _call(holder):
    return holder()


class Plain:
    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value

    def __call__(self):
        return self.value

    def __getitem__(self, key):
        return self.value


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Forwarding:
    def __init__(self, value):
        self.table = {"value": value}

    def __getattr__(self, name):
        return self.table[name]


class Stored:
    """A descriptor."""

    def __init__(self, value):
        self.value = value

    def __get__(self, instance, cls):
        return self.value


def a_class(value):
    class Holder:
        @classmethod
        def get(cls):
            return cls.value

    Holder.value = value
    return Holder


def a_subclass(value):
    class Derived(a_class(value)):
        def inherited(self):
            return super().value

    return Derived


def with_a_property(value):
    box = [value]

    class Base:
        @property
        def value(self):
            return box[0]

    class Derived(Base):
        @property
        def value(self):
            return super().value

    Derived.box = box
    return Derived()


def with_a_descriptor(value):
    return type("Holder", (), {"value": Stored(value)})()


def with_a_metaclass(value):
    return type("Meta", (type,), {"value": value})("Holder", (), {})


def a_closure(value):
    return lambda: value


def with_a_default(value):
    return lambda given=value: given


def with_a_keyword(value):
    return lambda *, given=value: given


def with_an_attribute(value):
    def function():
        return None

    function.value = value
    return function


def a_module(value):
    module = types.ModuleType("settings")
    module.value = value
    return module


def a_member(value):
    class Choice(enum.Enum):
        ONLY = 1

        @property
        def through(self):
            return self.held

    Choice.ONLY.held = value
    return Choice.ONLY


def with_a_factory(value):
    box = types.SimpleNamespace(value=value)

    @dataclasses.dataclass
    class Made:
        value: object = dataclasses.field(default_factory=lambda: box.value)

    Made.box = box
    return Made


def a_queue(value):
    (result := queue.Queue()).put(value)
    return result


def an_object_array(value):
    (result := np.empty(1, object))[0] = value
    return result


def _same(given):
    return given


ROUTES = {
    "list": Route(lambda v: [0, v], lambda h: h[1], _set_item(1)),
    "long list": Route(lambda v: [*[0.0] * 40, v], lambda h: h[-1], _set_item(-1)),
    "dict": Route(lambda v: {"k": v}, lambda h: h["k"], _set_item("k")),
    "deque": Route(lambda v: collections.deque([v]), lambda h: h[0], _set_item(0)),
    "tuple": Route(lambda v: ([v],), lambda h: h[0][0], lambda h, v: _set_item(0)(h[0], v)),
    "saved get": Route(
        lambda v: {"k": v}.get, lambda h: h("k"), lambda h, v: _set_item("k")(h.__self__, v)
    ),
    "view": Route(
        lambda v: (table := {"k": v}, table.values()),
        lambda h: list(h[1])[0],
        lambda h, v: _set_item("k")(h[0], v),
    ),
    "proxy": Route(
        lambda v: (table := {"k": v}, types.MappingProxyType(table)),
        lambda h: h[1]["k"],
        lambda h, v: _set_item("k")(h[0], v),
    ),
    "attribute": Route(Plain, _get_value, _set("value")),
    "getattr": Route(Plain, lambda h: getattr(h, "value", None), _set("value")),
    "slot": Route(Slotted, _get_value, _set("value")),
    "namespace": Route(lambda v: types.SimpleNamespace(value=v), _get_value, _set("value")),
    "method": Route(lambda v: Plain(v).get, _call, lambda h, v: _set("value")(h.__self__, v)),
    "callable": Route(Plain, _call, _set("value")),
    "subscript": Route(Plain, lambda h: h[0], _set("value")),
    "forwarded": Route(Forwarding, _get_value, lambda h, v: _set_item("value")(h.table, v)),
    "class": Route(a_class, _get_value, _set("value")),
    "class by getter": Route(a_class, operator.attrgetter("value"), _set("value")),
    "class by key": Route(
        a_class, lambda h: list(map(operator.attrgetter("value"), [h]))[0], _set("value")
    ),
    "class by its type": Route(a_class, lambda h: type.__getattribute__(h, "value"), _set("value")),
    "class by its dict": Route(a_class, lambda h: h.__dict__["value"], _set("value")),
    "class by object": Route(
        lambda v: a_class(v)(),
        lambda h: object.__getattribute__(h, "value"),
        lambda h, v: _set("value")(type(h), v),
    ),
    "function by getter": Route(with_an_attribute, operator.attrgetter("value"), _set("value")),
    "module by getter": Route(a_module, operator.attrgetter("value"), _set("value")),
    "class method": Route(a_class, lambda h: h.get(), _set("value")),
    "saved class method": Route(
        lambda v: a_class(v).get, _call, lambda h, v: _set("value")(h.__self__, v)
    ),
    "base": Route(a_subclass, _get_value, lambda h, v: _set("value")(h.__base__, v)),
    "shadowed": Route(a_subclass, _get_value, _set("value")),
    "instance's class": Route(
        lambda v: a_subclass(v)(), _get_value, lambda h, v: _set("value")(type(h), v)
    ),
    "shadowed by instance": Route(lambda v: a_class(v)(), _get_value, _set("value")),
    "type": Route(
        lambda v: a_class(v)(), lambda h: type(h).value, lambda h, v: _set("value")(type(h), v)
    ),
    "super": Route(
        lambda v: a_subclass(v)(),
        lambda h: h.inherited(),
        lambda h, v: _set("value")(type(h).__base__, v),
    ),
    "property": Route(with_a_property, _get_value, lambda h, v: _set_item(0)(h.box, v)),
    "descriptor": Route(
        with_a_descriptor, _get_value, lambda h, v: _set("value")(vars(type(h))["value"], v)
    ),
    "metaclass": Route(with_a_metaclass, _get_value, lambda h, v: _set("value")(type(h), v)),
    "closure": Route(a_closure, _call, lambda h, v: _set("cell_contents")(h.__closure__[0], v)),
    "default": Route(with_a_default, _call, lambda h, v: _set("__defaults__")(h, (v,))),
    "keyword": Route(with_a_keyword, _call, lambda h, v: _set_item("given")(h.__kwdefaults__, v)),
    "new keywords": Route(
        with_a_keyword, _call, lambda h, v: _set("__kwdefaults__")(h, {"given": v})
    ),
    "function": Route(with_an_attribute, _get_value, _set("value")),
    "partial": Route(
        lambda v: functools.partial(_same, given=v),
        _call,
        lambda h, v: _set_item("given")(h.keywords, v),
    ),
    "module": Route(a_module, _get_value, _set("value")),
    "enum": Route(a_member, lambda h: h.through, _set("held")),
    "factory": Route(with_a_factory, lambda h: h().value, lambda h, v: _set("value")(h.box, v)),
    "exception": Route(ValueError, lambda h: h.args[0], lambda h, v: _set("args")(h, (v,))),
    "queue": Route(a_queue, lambda h: h.queue[0], lambda h, v: _set_item(0)(h.queue, v)),
    "chain map": Route(lambda v: collections.ChainMap({"k": v}), lambda h: h["k"], _set_item("k")),
    "mock": Route(lambda v: mock.Mock(return_value=v), _call, _set("return_value")),
    "object array": Route(an_object_array, lambda h: h[0], _set_item(0)),
}
ROOT = None
CALLS = 4


def a_leaf(chance):
    number = chance.choice([2, 3, 2.0, 0.5, -0.0, np.float32(1.5)])
    return chance.choice([number, number, np.full(2, number)])


def holders_for(routes, leaf):
    """The outermost first, and last the leaf."""
    found = [leaf]
    for route in reversed(routes):
        found.insert(0, route.make(found[0]))
    return found


def program(reads, root, way):
    def follow(value, x):
        for read in reads:
            value = read(value)
        return x * value

    global ROOT
    ROOT = root
    if way == "argument":
        return follow, (root, 3)
    return (lambda x: follow(ROOT, x)) if way == "global" else (lambda x: follow(root, x)), (3,)


def try_one(seed, names=None, only=None):
    """Raises if a result is stale. Gives false if the program is refused.

    With `only`, just the call of that number is made, through the disk cache.
    """
    chance = random.Random(seed)
    names = names or chance.choices(list(ROUTES), k=chance.randint(1, 3))
    routes, way = [ROUTES[name] for name in names], chance.choice(["global", "closure", "argument"])
    holders = holders_for(routes, a_leaf(chance))
    function, args = program(tuple(each.read for each in routes), holders[0], way)
    compiled = malt.compile(function, cache=only is not None)
    for number in range(CALLS):
        if only in (None, number):
            error, got = outcome(compiled, *args)
            wanted_error, want = outcome(function, *args)
            if isinstance(error, malt.CompileError):
                return False
            # A function that a class holds becomes a method, and then may not take its instance.
            where = f"seed {seed}, {way}, {names}"
            assert_same((repr(error), got), (repr(wanted_error), want), where)
        level = chance.randrange(len(holders))
        if level < len(routes):
            holders[level + 1 :] = holders_for(routes[level + 1 :], a_leaf(chance))
            routes[level].write(holders[level], holders[level + 1])
        elif isinstance(holders[-1], np.ndarray):
            holders[-1] += 1
    return True


def with_restarts(seed, count, folder):
    """Gives a status. The first call comes again at the end, and meets all the versions."""
    command = [sys.executable, __file__, f"--seed={seed}", f"--count={count}", f"--cache={folder}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    runs = [[*command, f"--call={number}"] for number in (*range(CALLS), 0)]
    return max(subprocess.run(each, env=environment).returncode for each in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--count", type=int, default=200, help="how many programs to run")
    parser.add_argument("--restarts", action="store_true", help="start Python again for each call")
    parser.add_argument("--call", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--cache", help=argparse.SUPPRESS)
    options, verdicts = parser.parse_args(), collections.Counter()
    if options.restarts:
        with tempfile.TemporaryDirectory() as folder:
            return with_restarts(options.seed, options.count, folder)
    warnings.simplefilter("ignore")
    for seed in range(options.seed, options.seed + options.count):
        if options.cache:  # the programs share their code, and would crowd one entry
            os.environ["MALT_CACHE_DIR"] = os.path.join(options.cache, str(seed))
        try:
            verdicts["agreed" if try_one(seed, only=options.call) else "refused"] += 1
        except Exception as error:
            verdicts["wrong"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print(", ".join(f"{count} {name}" for name, count in verdicts.items()))
    return bool(verdicts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
