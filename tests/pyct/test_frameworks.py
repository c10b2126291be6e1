"""A framework's own operators, by diastatic-malt's protocol."""

import contextlib
import functools
import inspect
import subprocess
import sys
import types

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
