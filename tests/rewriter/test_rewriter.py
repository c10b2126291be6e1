"""On plain values, rewritten code does just what the original does."""

import contextlib
import types

import pytest
from conformance import CASES
from oracle import compare

from malt.rewriter.driver import rewrite
from malt.rewriter.operators import Operators


def rewritten(function):
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return rewrite(function).instantiate(function.__globals__, Operators(), cells.__getitem__)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_conformance_case(case):
    compare(case.function, rewritten(case.function), *case.calls, raises=case.raises)


def jumps_through_handlers(n, log):
    for i in range(n):
        try:
            if i == 1:
                continue
            value = 10 // (i - 2)
            if i == 4:
                break
        except ZeroDivisionError as error:
            log.append(str(error))
            if n == 3:
                return "handled"
        else:
            log.append(value)
        finally:
            log.append(-i)
    with contextlib.suppress(KeyError):
        if n:
            value = "set"
            value = {}[n]
    return value


def late_binding(n, log):
    makers = []
    for i in range(n):
        if i % 2:
            makers.append(lambda: i)
    box = types.SimpleNamespace(items=[0, 0])
    box.items[n % 2], (first, *others) = n, [m() for m in makers]
    return box.items, first, others, [j for _, _, j in [(1, 2, 3)]]


@pytest.mark.parametrize(
    ("function", "raises"),
    [(jumps_through_handlers, UnboundLocalError), (late_binding, ValueError)],
)
def test_scopes_and_handlers(function, raises):
    compare(function, rewritten(function), *((n, []) for n in range(7)), raises=raises)
