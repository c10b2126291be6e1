"""Generated programs do what they do in plain Python. `fuzz.py` can run many more."""

import os
import subprocess
import sys
from pathlib import Path

import fuzz
import oracle
import pytest


@pytest.mark.parametrize(("seed", "count"), [(2, 2), pytest.param(0, 60, marks=pytest.mark.slow)])
def test_seeded_programs(seed, count, tmp_path):
    tally = fuzz.run_batch(seed=seed, count=count, directory=tmp_path)
    assert not tally["wrong"] and not tally["refused"]
    assert tally["agreed"] > 2 * tally["always raised"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", fuzz.FAULTS)
def test_a_planted_fault_is_found(fault, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(oracle.__file__).parent), prepend=os.pathsep)
    command = [sys.executable, fuzz.__file__, "--plant", fault, "--seed", "1", "--count", "1000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "def program(" in done.stdout
    assert done.stdout.endswith((" 1 wrong\n", " 1 crashed\n"))
