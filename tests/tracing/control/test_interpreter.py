"""Other libraries run in the interpreter, at run time, between stretches of machine code."""

import collections
import contextlib
import csv
import dataclasses
import datetime
import decimal
import fractions
import gc
import hashlib
import io
import json
import os
import queue
import re
import statistics
import struct
import sys
import tempfile
import traceback
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.interpolate
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from oracle import ROUNDING, check, refusal, sample
from tiers import sweep

import malt


def smooth(x):
    return scipy.ndimage.gaussian_filter1d(x, 2.0)


def calls_by_offset(compiled):
    first = compiled.py_func.__code__.co_firstlineno
    counts = compiled.stats.python_calls
    return {int(place.rpartition(":")[2]) - first: count for place, count in counts.items()}


def test_each_effect_happens_once_and_in_order():
    def f(sink, n):
        sink.open("start")
        for i in range(n):
            if i % 2:
                sink.write(i, half=i / 2)
            else:
                sink.note(f"{i}!")

    plain, given = mock.Mock(), mock.Mock()
    f(plain, 5)
    (compiled := malt.compile(f))(given, 5)
    assert given.mock_calls == plain.mock_calls
    assert calls_by_offset(compiled) == {1: 1, 4: 2, 6: 3}
    assert compiled.lower(given, 5).report.count("calls into the interpreter") == 3


def test_nopython_lists_every_line():
    def f(x):
        y = scipy.signal.medfilt(x)
        x += 1
        return y, os.getpid()

    error, first = refusal(f, sample(5)), f.__code__.co_firstlineno
    assert error.location.line == first + 1 and "medfilt" in error.cause
    assert f"{__file__}:{first + 3}: " in error.hint


def test_a_build_and_a_gradient_refuse_the_interpreter(tmp_path):
    def f(x):
        return float(smooth(x).sum())

    with pytest.raises(malt.CompileError, match="gaussian_filter1d"):
        malt.compile(f).lower("f64[5]").build(tmp_path / "f")
    with pytest.raises(malt.CompileError, match="gaussian_filter1d"):
        malt.grad(f)(sample(5))


def test_the_callee_shares_arrays():
    def f(x):
        y, before = np.zeros(len(x)), x * 2
        scipy.ndimage.gaussian_filter1d(x, 1.0, output=y)
        scipy.ndimage.uniform_filter1d(y, 3, output=x)
        return y + before

    check(f, (sample(8),))


def test_a_library_that_keeps_an_array():
    def f(n):
        data = np.ones(n)
        matrix = scipy.sparse.csr_array((data, np.arange(n), np.arange(n + 1)), copy=False)
        tripled = data * 3
        data[0] = 5
        product = matrix @ np.ones(n)
        matrix.data[1] = 7
        return product, data.copy(), tripled

    check(f, (4,))


def test_the_callee_shares_containers():
    def own(n):
        items, packed, waiting = [n], bytearray(8), queue.Queue()
        waiting.put(items)
        items.append(2)
        waiting.get().append(3)
        struct.pack_into("d", packed, 0, n * 1.5)
        return items, packed

    def callers(items):
        items.append(7)
        (waiting := queue.Queue()).put(items)
        items.append(8)
        return len(waiting.queue[0]), waiting.get() is items

    check(own, (5,))
    check(callers, ([3, 1],))


LEVEL = 0


def test_the_callee_sees_globals_and_cannot_leave_them_stale():
    def report(reader):
        global LEVEL
        LEVEL = 3
        return reader()

    def raise_level():
        global LEVEL
        LEVEL += 1

    def f(action):
        before = LEVEL
        action()
        return LEVEL - before

    assert malt.compile(report)(mock.Mock(side_effect=lambda: LEVEL)) == 3
    with pytest.raises(malt.CompileError, match="has changed `LEVEL`"):
        malt.compile(f)(mock.Mock(side_effect=raise_level))


def test_an_exception_from_the_callee():
    def caught(text):
        try:
            return json.loads(text)
        except ValueError as error:
            return error.pos, str(error), isinstance(error, json.JSONDecodeError)

    def passed_on(state, text):
        state["tries"] += 1
        return json.loads(text * state["tries"])

    check(caught, ("[1]",), ("[1",))
    check(passed_on, ({"tries": 0}, "{"), raises=json.JSONDecodeError)
    with pytest.raises(json.JSONDecodeError) as info:
        malt.compile(passed_on)({"tries": 0}, "{")
    frames = traceback.extract_tb(info.tb)
    assert [each.name for each in frames[1:3]] == ["passed_on", "loads"]
    assert frames[1].lineno == passed_on.__code__.co_firstlineno + 2


def test_an_object_lives_as_long_as_its_variable():
    def f(n):
        folder = tempfile.TemporaryDirectory()
        name = folder.name
        with open(os.path.join(name, "n"), "w") as file:
            file.write(str(n))
        return name, os.listdir(name)

    with pytest.warns(ResourceWarning):
        name, files = malt.compile(f)(3)
    assert files == ["n"] and not os.path.exists(name)


def test_objects_are_freed_as_a_loop_goes_and_after_an_error():
    alive, counts = weakref.WeakSet(), []

    def make(_):
        counts.append(len(alive))
        alive.add(made := mock.NonCallableMock(size=1))
        gc.collect(0)
        return made

    def f(maker, x):
        for i in range(20):
            kept = maker(x * i)
        return kept.size + x[99]

    x = sample(3)
    references = sys.getrefcount(x)
    with pytest.raises(IndexError):
        malt.compile(f)(mock.Mock(side_effect=make), x)
    gc.collect()
    assert len(counts) == 20 and not alive and sys.getrefcount(x) == references


@pytest.mark.slow
def test_a_loop_over_results_is_machine_code_on_the_first_call():
    def f(x):
        y = scipy.ndimage.gaussian_filter1d(x, 2.0)
        total, found = 0.0, []
        for i, (a, b) in enumerate(zip(x, y)):
            if b > 0.5:
                total += a * y[i - 1]
                found.append(i)
        return total, found, sum(v * v for v in y)

    assert sum(check(f, (sample(2000),)).stats.python_calls.values()) < 10


@pytest.mark.slow
def test_a_loop_that_calls_a_library_learns_the_results():
    def f(n, steps):
        matrix = scipy.sparse.diags([-1.0, 3, -1], [-1, 0, 1], shape=(n, n), format="csc")
        factors, u = scipy.sparse.linalg.splu(matrix), np.ones(n)
        for _ in range(steps):
            u = factors.solve(u)
            for i in range(1, n - 1):
                u[i] += 0.1 * u[i - 1]
            u = u * 1.01
        return u

    compiled = check(f, (20, 0), (20, 1), (20, 30))
    assert calls_by_offset(compiled)[4] == 30 and sum(compiled.stats.python_calls.values()) < 40


@pytest.mark.slow
def test_a_result_of_another_type_is_not_misread():
    def f(source, n):
        total, others = 0, []
        for _ in range(n):
            value = source.get()
            if value is None or isinstance(value, str):
                others.append(value)
            else:
                total = total + value * 2
        return total, others

    values = [*range(12), 2.5, None, "a", 2**70, np.float32(3), np.arange(2), 1]

    def source():
        return mock.Mock(get=mock.Mock(side_effect=values)), len(values)

    assert repr(malt.compile(f)(*source())) == repr(f(*source()))


def test_one_warning_for_a_line_that_is_slower_than_python():
    def f(table, n):
        for _ in range(n):
            table.maps  # noqa: B018

    compiled = malt.compile(f)
    with pytest.warns(RuntimeWarning, match="slower than plain Python") as seen:
        compiled(collections.ChainMap(), 1_100_000), compiled(collections.ChainMap(), 1_100_000)
    assert [each.lineno for each in seen] == [f.__code__.co_firstlineno + 2]


@pytest.mark.parametrize("function", [lambda x: eval("x"), lambda x: locals(), lambda x: globals()])
def test_what_looks_at_its_caller_is_refused(function):
    assert "cannot be compiled" in refusal(function, 1, nopython=False).cause


def leaves_early(x):
    for i, value in enumerate(smooth(x)):
        if value > 0.2:
            return i, x[i]
    return None


def changes_in_place(x):
    y = alias = x.copy()
    y += smooth(x)
    y[2:4] = smooth(x)[:2]
    result = smooth(x)
    result *= 2
    first, *others = result
    return alias, x[np.argsort(result)], first, others


def counts_labels(x):
    labels, count = scipy.ndimage.label(x > 0)
    sizes, tally = np.zeros(count + 1, int), collections.Counter()
    for i in range(len(x)):
        sizes[labels[i]] += 1
        tally[labels[i]] += 1
    return sizes, tally


def reads_files(x):
    with tempfile.TemporaryDirectory() as folder:
        with open(Path(folder) / "table.csv", "w") as file:
            for i, value in enumerate(x):
                csv.writer(file).writerow([i, f"{value:.4f}"])
        total = 0.0
        with open(Path(folder) / "table.csv") as file:
            for line in file:
                position, value = line.strip().split(",")
                total += int(position) * float(value)
        return total


def prints_elsewhere(x):
    with contextlib.redirect_stdout(buffer := io.StringIO()):
        for value in x[:3]:
            print(value)
            sys.stdout.write("-")
    print("end", len(x), file=buffer)
    return buffer.getvalue()


def shares_a_generator(x):
    rng = np.random.default_rng(len(x))
    first = rng.normal(size=3)
    return first, scipy.stats.gamma.rvs(2.0, size=3, random_state=rng), rng.random()


@dataclasses.dataclass
class Settings:
    scale: float


def uses_the_standard_library(x):
    n, text = len(x), json.dumps({"settings": dataclasses.asdict(Settings(float(x[0])))})
    return (
        json.loads(text)["settings"]["scale"] + 1,
        str(decimal.Decimal("1.5") * n),
        float(fractions.Fraction(1, 3) + n),
        (datetime.date(2020, 1, 1) + datetime.timedelta(days=n)).isoformat(),
        statistics.stdev([1.0, 3.0, n]),
        sum(int(each.group()) for each in re.finditer(r"\d", text)),
        hashlib.md5(text.encode()).hexdigest(),
    )


def uses_more_of_numpy(x):
    stamps = (1000 * abs(x)).astype(int).astype("datetime64[s]")
    return (
        np.array2string(x),
        x.tobytes(),
        x.view(np.complex128),
        np.ma.masked_less(x, 0).sum(),
        int((np.diff(stamps) > np.timedelta64(1, "m")).sum()),
        scipy.interpolate.CubicSpline(np.arange(len(x)), x)(np.linspace(0, 5, 4)),
    )


PROGRAMS = [
    leaves_early,
    changes_in_place,
    counts_labels,
    reads_files,
    prints_elsewhere,
    shares_a_generator,
    uses_the_standard_library,
    uses_more_of_numpy,
]


@sweep("function", PROGRAMS, quick=[changes_in_place, shares_a_generator])
def test_programs(function):
    check(function, (sample(40),), (sample(40, seed=1),), rtol=ROUNDING)


@pytest.mark.slow
def test_a_frame():
    pandas = pytest.importorskip("pandas")

    def f(frame):
        frame["double"] = frame.value * 2
        totals = {}
        for row in frame.itertuples():
            totals[row.group] = totals.get(row.group, 0) + row.double
        return frame.groupby("group")["value"].mean().to_numpy(), totals

    frames = [pandas.DataFrame({"group": [1, 2, 1, 3, 2], "value": sample(5)}) for _ in range(2)]
    assert repr(malt.compile(f)(frames[0])) == repr(f(frames[1])) and frames[0].equals(frames[1])


@pytest.mark.slow
def test_an_installed_package_is_compiled_if_it_can_be(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "plain_helpers.py").write_text("def twice(x):\n    return 2 * x\n")
    (folder / "odd_helpers.py").write_text("def twice(x):\n    return 2 * eval('x')\n")
    monkeypatch.syspath_prepend(folder)
    import odd_helpers
    import plain_helpers

    assert not check(lambda x: plain_helpers.twice(x), (1.5,)).stats.python_calls
    assert check(lambda x: odd_helpers.twice(x), (1.5,)).stats.python_calls


def test_the_id_of_a_list_is_its_own():
    def f(x):
        first, second = [x], [x]
        seen, alias = {id(first)}, first
        return id(alias) in seen, id(second) in seen

    check(f, (1.0,))
    assert "`id`" in refusal(lambda x: id(x[1:]) == id(x[2:]), np.ones(3)).cause
