"""Whole programs from many fields, written with no thought of a compiler, compile unchanged."""

import runpy
from pathlib import Path

from oracle import check
from tiers import sweep

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
EXACT = {"bioinformatics", "graphs", "number_theory", "puzzles"}
"""The others have reductions or transcendental functions."""


@sweep(
    "path",
    PROGRAMS,
    quick=[each for each in PROGRAMS[::5] if each.stem != "graphs"],
    ids=lambda path: path.stem,
)
def test_program(path):
    program = runpy.run_path(str(path))
    check(program["main"], *program["CALLS"], rtol=0 if path.stem in EXACT else 1e-8)
