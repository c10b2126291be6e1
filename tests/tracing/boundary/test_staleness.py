"""What a function reads from outside is seen afresh on every call, and what it writes arrives."""

import gc
import sys
import types
from unittest import mock

import numpy as np
import pytest
from oracle import refusal

import malt

SCALE = 2.0
TABLE = np.arange(3.0)
SETTINGS = {"offset": 1.0}
COUNT = 0


class Config:
    RATE = 0.5
    WEIGHTS = np.ones(2)


def helper(x):
    return x + 1


@pytest.fixture
def change(monkeypatch):
    return lambda name, value: monkeypatch.setattr(sys.modules[__name__], name, value)


def agree(compiled, *args):
    for _ in range(2):  # the second call takes the native path
        np.testing.assert_array_equal(compiled(*args), compiled.py_func(*args))


def test_global_number(change):
    compiled = malt.compile(lambda x: x * SCALE, cache=False)
    for value in (2.0, 3.0, 4.0, 5.0, 7):
        change("SCALE", value)
        agree(compiled, 1.5)
    assert compiled.stats.compilations == 3  # a constant, then a float that varies, then an int


def test_global_array(change):
    change("TABLE", np.arange(3.0))
    compiled = malt.compile(lambda x: x * TABLE[0] + TABLE.sum())
    agree(compiled, 1.5)
    TABLE[0] = 10
    agree(compiled, 1.5)
    change("TABLE", np.ones(5, np.int32))
    agree(compiled, 1.5)


def test_global_container(monkeypatch):
    compiled = malt.compile(lambda x: x + SETTINGS["offset"] + len(SETTINGS))
    agree(compiled, 1.0)
    monkeypatch.setitem(SETTINGS, "offset", 5.0)
    agree(compiled, 1.0)
    monkeypatch.setitem(SETTINGS, "more", "text")
    agree(compiled, 1.0)


def test_redefined_helper_and_shadowed_builtin(change, monkeypatch):
    compiled = malt.compile(lambda x: abs(helper(x)))
    agree(compiled, -5.0)
    change("helper", lambda x: x * 100)
    agree(compiled, -5.0)
    monkeypatch.setitem(globals(), "abs", lambda x: x - 1)
    agree(compiled, -5.0)


def test_closure_variable():
    gain, data = 1.0, np.ones(2)
    compiled = malt.compile(lambda x: x * gain + data)
    agree(compiled, 2.0)
    gain, data = 3.0, np.zeros(3)
    agree(compiled, 2.0)


def test_class_attributes(monkeypatch):
    monkeypatch.setattr(Config, "WEIGHTS", np.ones(2))
    compiled = malt.compile(lambda c: Config.RATE * c.WEIGHTS[0] + Config.WEIGHTS.sum())
    agree(compiled, Config())
    Config.WEIGHTS[0] = 4
    agree(compiled, Config())
    monkeypatch.setattr(Config, "RATE", 9.0)
    agree(compiled, Config())


def test_module_attributes(monkeypatch):
    module = types.ModuleType("settings_of_a_user")
    module.size, module.data = 2, np.ones(2)
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def f(x):
        from settings_of_a_user import size

        return x * size + module.data[0] * 2

    compiled = malt.compile(f)
    agree(compiled, 1.0)
    module.size = 5
    module.data[0] = 7
    agree(compiled, 1.0)


def test_writes_to_globals_take_effect(change):
    change("COUNT", 0)
    change("TABLE", np.zeros(2))

    @malt.compile
    def f(n):
        global COUNT
        for _ in range(n):
            COUNT += 1
            TABLE[0] += 2

    for n in (3, 0, 4, 1):
        f(n)
    assert (COUNT, TABLE[0]) == (8, 16)


def test_nonlocal_of_an_enclosing_function():
    total = 0.0

    @malt.compile
    def add(v):
        nonlocal total
        if v > 0:
            total += v

    for v in (1.5, -1.0, 2.0):
        add(v)
    assert total == 3.5


def test_mutable_default_argument():
    def remember(v, seen=[]):  # noqa: B006
        seen.append(v)
        return sum(seen)

    compiled = malt.compile(lambda v: remember(v))
    assert [compiled(1.0), compiled(2.0), remember(4.0)] == [1.0, 3.0, 7.0]


def test_assigning_to_a_class_without_rewriting_is_refused_and_undone():
    def f(x):
        Config.RATE = x

    assert "Config.RATE" in str(refusal(f, 1.0, autograph=False))
    assert Config.RATE == 0.5


def test_attributes_of_classes_and_functions_can_be_assigned():
    class Cell:
        made = 0

        def __init__(self):
            type(self).made += 1
            self.number = self.made

    def helper():
        helper.calls += 1

    def f(n):
        for _ in range(n):
            helper()
            last = Cell()
        return last.number, helper.calls

    helper.calls, compiled = 0, malt.compile(f)
    assert [compiled(2), f(1), compiled(3)] == [(2, 2), (3, 3), (6, 6)]
    assert (Cell.made, compiled.stats.reasons) == (6, [])


def test_a_patched_function_of_numpy():
    compiled = malt.compile(lambda x: np.sqrt(x))
    assert compiled(4.0) == 2
    with mock.patch("numpy.sqrt", lambda x: x + 1):
        assert compiled(4.0) == 5
    assert compiled(4.0) == 2


def test_only_a_real_object_is_finalised():
    closed = []

    class Resource:
        def __init__(self, scale):
            self.scale = scale

        def __del__(self):
            closed.append(self.scale)

    kept = Resource(2.0)
    assert malt.compile(lambda given: given.scale * Resource(3.0).scale)(kept) == 6.0
    gc.collect()
    assert closed == [3.0]
