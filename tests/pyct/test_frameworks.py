"""A framework's own operators, by diastatic-malt's protocol."""

import contextlib
import functools
import inspect
import subprocess
import sys
import types

import numpy as np
import pytest

import malt
from malt.core import ag_ctx, config, converter
from malt.impl import api
from malt.operators import Undefined, py_builtins

OPTIONS = converter.ConversionOptions(recursive=True)


class BothWays(api.PyToPy):
    """It runs both arms of a branch as a tracer does, and notes each statement's state."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def get_extra_locals(self):
        found = super().get_extra_locals()
        plain = found["ag__"].for_stmt

        def for_stmt(items, goes_on, body, get_state, set_state, names, options):
            self.seen.append((names, options))
            plain(items, goes_on, body)

        vars(found["ag__"]).update(if_stmt=self.if_stmt, for_stmt=for_stmt)
        return found

    def if_stmt(self, test, body, orelse, get_state, set_state, names, count):
        before, after = get_state(), []
        self.seen.append((names, [isinstance(each, Undefined) for each in before]))
        for arm in (orelse, body):
            set_state(before)
            arm()
            after.append(get_state())
        set_state(after[bool(test)])


@pytest.fixture
def framework(monkeypatch):
    monkeypatch.setattr(api, "_TRANSPILER", BothWays())
    return api._TRANSPILER


def run(function, *args):
    return api.converted_call(function, args, None, options=OPTIONS)


def clipped(x):
    if x > 2:
        return 2
    return x


def tally(box, items):
    assert items
    total = 0
    for item in items:
        malt.experimental.set_loop_options(maximum_iterations=box.most + 1)
        if item < 0:
            box.count += 1
            step = -item
        else:
            step = clipped(item)
        total += step
    return total, box.count


def test_state_goes_through_the_operators(framework):
    assert run(tally, types.SimpleNamespace(count=0, most=8), [1, -3, 5]) == (6, 1)
    assert framework.seen[:3] == [
        (("box.count", "total"), {"maximum_iterations": 9}),
        (("box.count", "step"), [False, True]),
        (("result",), [False]),
    ]


def test_jumps(framework):
    def search(limit):
        n = 0
        while True:
            n += 1
            if n % 2:
                continue
            if n > limit:
                break
        for k in range(n):
            if k * k > limit:
                return n, k
        return None

    assert [run(search, limit) for limit in (0, 7)] == [(2, 1), (8, 3)]


def test_rules_statuses_and_builtins(framework, monkeypatch):
    with ag_ctx.ControlStatusCtx(ag_ctx.Status.DISABLED):
        assert run(clipped, 3) == 2
    monkeypatch.setitem(py_builtins.BUILTIN_FUNCTIONS_MAP, "len", lambda _: 7)
    assert run(lambda x: len(x), []) == 7
    monkeypatch.setattr(config, "CONVERSION_RULES", (config.DoNotConvert(__name__),))
    assert run(clipped, 3) == 2 and not framework.seen


def test_the_converted_source_can_be_read(framework):
    converted, _, _ = framework.transform(clipped, converter.ProgramContext(OPTIONS))
    assert "if_stmt" in inspect.getsource(converted) and framework._cache.has(clipped, OPTIONS)


def test_it_imports_no_compiler():
    code = "import sys, malt.impl.api; print({'jax', 'mlir', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


class Doubler:
    def __call__(self, x, times=1):
        return x * 2**times if x else None


def test_to_graph_takes_any_callable():
    assert malt.to_graph(Doubler())(3) == 6
    assert malt.convert()(functools.partial(Doubler(), times=2))(3) == 12
    assert malt.convert()(functools.partial(max, 2))(1) == 2


def echo(log):
    try:
        for n in range(2):
            log.append((yield n))
    except KeyError:
        yield "caught"
    return "done"


def relay(log):
    with contextlib.suppress(ValueError):
        log.append((yield from echo(log)))
        yield 5
    try:
        yield 6
    finally:
        log.append("closed")


@pytest.mark.parametrize("error", [KeyError, ValueError])
def test_to_graph_takes_generators(error):
    def drive(function):
        items = function(log := [])
        found = [next(items), items.send("a"), items.throw(error), next(items, None)]
        items.close()
        return found, log

    assert drive(malt.to_graph(relay)) == drive(relay)


class Tracing(api.PyToPy):
    """It is as strict as PennyLane: its state must be defined, and its logic is eager.

    Both arms run, and so does one trial trip of a loop. Tuples stand for immutable arrays.
    """

    def get_extra_locals(self):
        found = super().get_extra_locals()
        vars(found["ag__"]).update(
            if_stmt=self.if_stmt,
            for_stmt=self.for_stmt,
            while_stmt=self.while_stmt,
            set_item=self.set_item,
            and_=lambda a, b: all([a(), b()]),
            not_=lambda a: not (a() if callable(a) else a),
        )
        return found

    def defined(self, state):
        assert not any(isinstance(each, Undefined) for each in state)
        return state

    def if_stmt(self, test, body, orelse, get_state, set_state, *_):
        before, after = get_state(), []
        for arm in (orelse, body):
            set_state(before)
            arm()
            after.append(self.defined(get_state()))
        set_state(after[bool(test)])

    def for_stmt(self, items, goes_on, body, get_state, set_state, *_):
        before = self.defined(get_state())
        body(items[0])
        set_state(before)
        for item in items:
            body(item)

    def while_stmt(self, test, body, get_state, set_state, *_):
        for _ in range(50):
            state, holds = get_state(), test()
            set_state(state)
            if not holds:
                return
            body()

    def set_item(self, target, key, value):
        if isinstance(target, tuple):
            return (*target[:key], value, *target[key + 1 :])
        target[key] = value
        return target


SETTINGS = types.SimpleNamespace()


def changes_in_place(x):
    table, items, array, rows = {"a": 0}, [1], np.zeros(2), [[], []]
    alias = items
    if x:
        table["a"] += 1
        items.append(2)
        array += 1
        rows[x].append(3)
    else:
        items += [4]
    return table, alias, array.tolist(), rows


def chooses_a_container(x):
    first, second = [1], [2]
    if x:
        chosen = first
    else:
        chosen = second
    chosen[0] = 9
    return first, second


def stores_into_a_global(x):
    SETTINGS.level = 0
    if x:
        SETTINGS.level = 1
    return SETTINGS.level


class Meter:
    def __init__(self):
        self.__last, self.count = 0, 0

    def tick(self):
        self.count += 1

    def note(self, x):
        if x:
            self.__last = 5
        return self.__last


def changes_through_calls(x):
    meter, count = Meter(), 0

    def tick():
        nonlocal count
        count += 1

    for _ in range(3):
        tick()
        meter.tick()
    return count, meter.count, meter.note(x)


def binds_without_assigning(x):
    if x:
        from math import pi as value
    else:
        from math import e as value
    return value


def captures_in_loops(x):
    carried = 1
    for i in range(3):
        x += sum(i * k for k in (1, 2))
    for i in range(3):
        with contextlib.nullcontext():
            step = i + 1
        x = (lambda: x + i * step * carried)()
        carried *= 2
    return x


def assigns_in_a_test(x):
    n = 0
    while (n := n + 1) < 4:
        x += n
        if x > 6:
            break
    return x, n


def skips_operands(x):
    assert changes_in_place
    match x:
        case (1, _):
            return None
    return [k for k in (None, 1) if k is not None if k > x]


def has_a_generator(x):
    def odd():
        for n in range(4):
            if n % 2:
                yield n + x

    return list(odd()), "Meter" in globals()


@pytest.mark.parametrize(
    "function",
    [
        changes_in_place,
        chooses_a_container,
        stores_into_a_global,
        changes_through_calls,
        binds_without_assigning,
        captures_in_loops,
        assigns_in_a_test,
        skips_operands,
        has_a_generator,
    ],
)
def test_a_tracing_framework_gets_pythons_answer(function, monkeypatch):
    monkeypatch.setattr(api, "_TRANSPILER", Tracing())
    assert [run(function, x) for x in (0, 1)] == [function(x) for x in (0, 1)]


def test_set_item_replaces_any_container(monkeypatch):
    def stores(box):
        shared = (0, 0)

        def store():
            nonlocal shared
            shared[1] = 4

        store()
        box.row[0] = 1
        box.rows[0][1] += 2
        if not box:
            box.row[1] = 3
        return box.row, box.rows, shared

    monkeypatch.setattr(api, "_TRANSPILER", Tracing())
    box = types.SimpleNamespace(row=(0, 0), rows=[(0, 1)])
    assert run(stores, box) == ((1, 0), [(0, 3)], (0, 4))


def test_a_requested_conversion_enables_its_calls(framework):
    def outer():
        def inner():
            return 1

        converted, _, _ = framework.transform(inner, converter.ProgramContext(OPTIONS))
        return converted(), malt.control_status_ctx().status

    requested = converter.ProgramContext(converter.ConversionOptions(user_requested=True))
    with ag_ctx.ControlStatusCtx(ag_ctx.Status.DISABLED):
        assert framework.transform(outer, requested)[0]() == (1, ag_ctx.Status.ENABLED)


def test_to_graph_keeps_what_is_around_a_function():
    class Static:
        __call__ = staticmethod(clipped)

    class Shifted(functools.partial):
        def __call__(self, x):
            return super().__call__(x) + 10

    converted = malt.to_graph(clipped)

    @functools.wraps(converted)
    def decorated(x):
        return converted(x) + 100

    for callee in (Static(), Shifted(clipped), decorated, staticmethod(clipped)):
        assert malt.to_graph(callee)(3) == callee(3)


def test_builtins_that_look_at_their_caller():
    assert malt.to_graph(lambda: globals())() is globals()
    with pytest.raises(malt.CompileError, match="`locals` cannot see") as caught:
        malt.to_graph(lambda x: locals())(1)
    assert caught.value.location.filename == __file__


def test_generators_at_their_edges():
    def delegates():
        yield from [1, 2]

    def enters_a_number():
        with 3:
            yield

    def pairs():
        yield [(yield 1), (yield 2)]

    next(items := malt.to_graph(delegates)())
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        items.throw(StopIteration)
    with pytest.raises(TypeError, match="context manager"):
        next(malt.to_graph(enters_a_number)())
    assert list(malt.to_graph(pairs)()) == list(pairs())
