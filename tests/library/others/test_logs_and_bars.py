"""Loggers, progress bars and clocks in the middle of compiled code."""

import io
import logging
import time
from unittest import mock

import numpy as np
import pytest
from oracle import check
from tqdm import tqdm, trange

import malt

log = logging.getLogger("simulation")


def test_records_are_pythons(caplog):
    def f(n):
        for i in range(n):
            log.debug("hidden %d", i)
            log.info("step %d of %s", i, [n])
        try:
            return np.zeros(2)[n]
        except IndexError:
            logging.getLogger("simulation").warning(f"past {n}")
            logging.error("at the root")

    def records(function):
        caplog.clear()
        function(2)
        return [(x.name, x.levelno, x.funcName, x.lineno, x.getMessage()) for x in caplog.records]

    caplog.set_level(logging.INFO)
    assert records(malt.compile(f)) == records(f) and len(caplog.records) == 4


def test_a_logger_that_is_off_is_not_called():
    def f(n):
        for i in range(n):
            log.debug("step %d", i)

    (compiled := malt.compile(f))(100)
    assert not compiled.stats.python_calls
    with mock.patch.object(log, "debug") as replaced:
        compiled(2)
    assert replaced.mock_calls == [mock.call("step %d", 0), mock.call("step %d", 1)]


def test_a_gradient_goes_past_a_logger(caplog):
    def f(x):
        log.warning("at %.1f", x)
        return x * x

    assert malt.grad(f)(3.0) == 6.0 and caplog.messages == ["at 3.0"]


@pytest.mark.slow
def test_bars():
    def f(x):
        total, shown = 0.0, io.StringIO()
        bar = tqdm(x, file=shown)
        for value in bar:
            bar.set_description(f"{total:.1f}")
            total += value
        for i in trange(len(x), file=shown):
            if i == 3:
                break
            total += i
        with tqdm(range(5), file=shown) as other:
            for i in other:
                total += i
        return total, bar.n, other.n

    check(f, (np.arange(6.0),))


@pytest.mark.parametrize("name", ["time", "perf_counter", "monotonic_ns", "process_time"])
def test_a_clock_needs_no_interpreter(name):
    clock = getattr(time, name)
    compiled = malt.compile(lambda: clock(), nopython=True)
    compiled()
    before, middle, after = clock(), compiled(), clock()
    assert before <= middle <= after and type(middle) is type(before)


def test_a_level_that_changes_during_a_call(caplog):
    logger = logging.getLogger("changing")

    def f(n):
        for i in range(n):
            logger.setLevel(logging.INFO if i % 2 else logging.ERROR)
            logger.info("trip %d", i)

    malt.compile(f)(6)
    assert caplog.messages == ["trip 1", "trip 3", "trip 5"]
