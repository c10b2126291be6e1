"""The two tiers of tests: `pytest` runs the quick one, and `pytest -m slow` the other.

A test is marked `slow` if it takes more than about a second, or needs an emulator, a cluster or a
kernel. Each family of tests keeps a representative in the quick tier.
"""

import pytest


def sweep(name, values, *, quick, **options):
    """`pytest.mark.parametrize`, with all but the `quick` values in the slow tier."""
    assert all(value in values for value in quick)
    cases = [
        value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values
    ]
    return pytest.mark.parametrize(name, cases, **options)
