"""A long compilation says so, and one that would be too long is refused."""

import io
import sys
import threading

import numpy as np
import pytest
from oracle import check, refusal

import malt
from malt.driver import progress
from malt.tracing.core import work


def multiplying(x):
    for a in ("a", "b") * 16:
        for b in ("a", "b") * 16:
            x = np.sin(x) if a == b else x + 1
    return x


@pytest.mark.slow
def test_too_much_work_is_blamed_on_the_line_that_multiplies():
    error = refusal(multiplying, np.ones(3), max_work=0.2)
    assert "more than about 0.2 s of work" in error.cause and "max_work" in error.hint
    assert error.location.text.startswith("for ")
    with pytest.raises(ValueError, match="max_work"):
        malt.compile(multiplying, max_work=0)


def test_a_short_loop_that_appends_is_compiled_once():
    def f(x):
        found = []
        for step in range(12):
            for i in range(len(x)):
                x[i] = np.floor(x[i] * 1.5) if x[i] > step else x[i] + 1
            found.append(x[0])
        return found

    assert check(f, (np.arange(40.0),)).lower("f64[40]").jaxpr.count("floor") == 1


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.written.set()


def test_progress_is_shown_on_a_terminal_and_cleared(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    def slow_pass(module):
        assert terminal.written.wait(60)

    assert malt.compile(abs, passes=slow_pass, cache=False)(-1) == 1
    text = terminal.getvalue()
    assert "malt: compiling `abs`" in text and text.endswith("\r\x1b[K") and "\n" not in text


def test_nothing_is_shown_elsewhere(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert malt.compile(abs)(-1) == 1
    assert capsys.readouterr().err == ""


def test_a_slow_compilation_takes_other_long_sizes(monkeypatch):
    def f(x):
        return x.sum(axis=0), x.shape

    monkeypatch.setattr(work, "_SLOW_TRACING", 0)
    compiled = malt.compile(f, cache=False)
    for shape, count in ((100, 3), 1), ((500, 3), 1), ((500, 2), 2):
        assert compiled(np.ones(shape))[1] == shape
        assert compiled.stats.compilations == count
