"""The table of coefficients is what its generator prints."""

import subprocess
import sys
from pathlib import Path

from malt.lowering.llvm.vector_math import coefficients

GENERATOR = Path(__file__).parents[3] / "scripts" / "fit_coefficients.py"


def test_the_generator_prints_the_table():
    printed = subprocess.check_output([sys.executable, GENERATOR], text=True)
    assert printed == Path(coefficients.__file__).read_text()
