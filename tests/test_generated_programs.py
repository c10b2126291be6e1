"""Random programs do what they do in plain Python. `program_generator.py` can run many more."""

import pytest
from program_generator import Generator, run


@pytest.mark.parametrize("seed", range(10))
def test_generated_program(seed, tmp_path):
    assert run(Generator(seed).program(), seed, tmp_path) is None
