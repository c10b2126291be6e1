"""Whole programs from many fields, written with no thought of a compiler, compile unchanged."""

import runpy
from pathlib import Path

import pytest
from oracle import check

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
EXACT = {"bioinformatics", "graphs", "number_theory", "puzzles"}
"""The others have reductions or transcendental functions."""


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_program(path):
    program = runpy.run_path(str(path))
    check(program["main"], *program["CALLS"], rtol=0 if path.stem in EXACT else 1e-8)
