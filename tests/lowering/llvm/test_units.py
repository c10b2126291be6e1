"""A large module is compiled in pieces."""

import numpy as np
import pytest
from oracle import check

import malt
from malt.lowering.llvm import units
from malt.runtime import llvm


@pytest.fixture(autouse=True)
def small_units(monkeypatch):
    for name in "_LARGE_MODULE", "_UNIT", "_LARGE_FUNCTION":
        monkeypatch.setattr(units, name, 300)


def module(*helpers):
    """Its entry calls one function for each factor."""
    functions = [
        f"""@table{n} = private constant i64 {factor}
define internal i64 @part{n}(i64 %0) #{n} {{
  %2 = load i64, ptr @table{n}
  %3 = mul i64 %0, %2
  ret i64 %3
}}
attributes #{n} = {{ noinline }}"""
        for n, factor in enumerate(helpers)
    ]
    calls = [f"  %{n + 2} = call i64 @part{n}(i64 %0)" for n in range(len(helpers))]
    return "\n".join([*functions, "define void @malt_entry(i64 %0) {", *calls, "  ret void", "}"])


def test_equal_functions_become_one():
    assert "".join(units.split(module(2, 3, 2, 2))).count("define i64") == 2


def test_a_unit_does_not_depend_on_its_callers(monkeypatch):
    monkeypatch.setattr(units, "_UNIT", 0)
    assert len({*units.split(module(2, 3))} & {*units.split(module(5, 3, 7))}) == 1


def test_shared_state_keeps_a_module_whole():
    text = module(2, 3).replace("private constant", "internal global")
    assert units.split(text) == [text]


def depth(n, x):
    return x.sum() if n == 0 else depth(n - 1, np.sin(x) + np.array([1.0, 2.0])[n % 2]) + x[n]


def test_parts_recursion_tables_and_errors():
    def f(n, x):
        return depth(n, x) * np.exp(x)

    calls = [(3, np.ones(200_000)), (5, np.ones(4))]
    check(f, *calls, raises=IndexError, rtol=1e-12, dynamic=True, cache=False)


def test_an_edited_caller_reuses_the_code_of_its_loops(tmp_path, monkeypatch):
    monkeypatch.setenv("MALT_CACHE_DIR", str(tmp_path))
    counts = []

    def object_codes(texts, *args, original=llvm.object_codes):
        counts.append(len(texts))
        return original(texts, *args)

    monkeypatch.setattr(llvm, "object_codes", object_codes)
    x = np.zeros(200_000)
    assert malt.compile(lambda x: np.cos(x)[::2].tolist()[0] + 1)(x) == 2
    assert malt.compile(lambda x: np.cos(x)[::2].tolist()[0] + 2)(x) == 3
    assert counts[1] == 1 < counts[0]
