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


def test_only_the_program_calls_getattr():
    class Settings:
        def __init__(self):
            self.asked, self.table = 0, {"rate": 0.5}

        def __getattr__(self, name):
            self.asked += 1
            return self.table[name]

    def f(n):
        settings, total = Settings(), 0.0
        for i in range(n):
            total += i * settings.rate
        return total, getattr(settings, "rate", None), f"{settings.rate}", settings.asked

    check(f, (3,), (0,))


class Metric:
    factor = 2


class Imperial:
    factor = 3


class Disc:
    units, scale = Metric, staticmethod(abs)

    def size(self):
        return 1


class Rod:
    units, scale = Imperial, staticmethod(round)

    def __init__(self):
        self.size = 0


class Ball(Disc):
    def size(self):
        return 5


@pytest.mark.parametrize(
    "use",
    [
        lambda shape: (shape.units.factor, shape.units is Metric, shape.units().factor),
        lambda shape: (shape.scale is abs, shape.scale(-2.25)),
        lambda shape: (shape.size == 0, bool(shape.size)),
        lambda shape: shape.size if isinstance(shape, Rod) else shape.size(),
    ],
)
def test_what_can_be_called_is_not_always_a_method(use):
    check(lambda n: use(Disc() if n == 0 else Rod() if n == 1 else Ball()), (0,), (1,), (2,))


def test_each_class_of_a_factory_keeps_its_own_methods():
    def scaling(factor):
        class Scaled:
            def __init__(self, value):
                self.value = value

            def get(self):
                return factor * self.value

        return Scaled

    def f(n):
        first, second = scaling(1), scaling(-10)
        ones, tens = [first(i) for i in range(n)], [second(i) for i in range(n)]
        for one, ten in zip(ones, tens):
            one.value, ten.value = one.value + 1, ten.value + 2
        return sum(each.get() for each in ones), sum(each.get() for each in tens)

    check(f, (50,))
