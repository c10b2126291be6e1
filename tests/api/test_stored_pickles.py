"""`stored/format_1.pickle` was written by malt 0.1.0, and must load in every later release."""

import pickle
import pickletools
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored")
DATA = (STORED / "format_1.pickle").read_bytes()


@pytest.fixture
def functions(monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    return pickle.loads(DATA)


def test_a_stored_pickle_loads_and_runs(functions):
    assert functions["by_name"](2.0, power=3) == 8.0
    assert functions["with_options"](2.0) == 12.0
    assert "fastmath" in functions["with_options"].lower(2.0).mlir
    assert functions["gradient"](2.0) == 12.0


def test_a_new_pickle_names_the_same_modules(functions):
    def modules(data):
        words = (argument for _, argument, _ in pickletools.genops(data))
        return {each for each in words if isinstance(each, str) and each.startswith("malt.")}

    assert modules(pickle.dumps(functions)) == modules(DATA)
