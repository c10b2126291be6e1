"""The parts of SciPy that malt has code for."""
