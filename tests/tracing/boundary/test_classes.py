"""The user's classes behave in a trace as they do in Python, and the trace leaves them alone."""

import abc
import collections

import pytest
from oracle import check, refusal


@pytest.mark.parametrize("base", [object, abc.ABC, collections.namedtuple("Empty", "")])
def test_init_subclass_does_not_run_again(base):
    registry = {}

    class Shape(base):
        def __init_subclass__(cls, *, key):
            registry[key] = cls

    class Square(Shape, key="square"):
        @property
        def sides(self):
            return 4

    check(lambda x, given: x * Square().sides + given.sides, (2.0, Square()))
    check(lambda x: x * registry["square"]().sides, (2.0,))
    assert registry == {"square": Square}


@pytest.mark.parametrize("base", [type, abc.ABCMeta])
def test_a_metaclass_does_not_see_another_class(base):
    seen = []

    class Registering(base):
        def __new__(cls, name, bases, body):
            seen.append("new")
            return super().__new__(cls, name, bases, body)

        def __init__(cls, name, bases, body):
            seen.append("init")

    class Doubler(metaclass=Registering):
        def __call__(self, x):
            return 2 * x

    check(lambda x: Doubler()(x), (2.0,))
    assert seen == ["new", "init"]


def test_an_abstract_class_stays_abstract():
    class Shape(abc.ABC):
        @property
        @abc.abstractmethod
        def sides(self): ...

        @abc.abstractmethod
        def area(self): ...

    check(lambda: Shape(), (), raises=TypeError)


@pytest.mark.parametrize("base", [object, float, list])
def test_a_metaclass_with_its_own_call_is_refused(base):
    class Replacing(type):
        def __call__(cls):
            return 5

    class Five(base, metaclass=Replacing):
        pass

    def f():
        return Five()

    error = refusal(f)
    assert "metaclass" in error.cause and error.location.line == f.__code__.co_firstlineno + 1
