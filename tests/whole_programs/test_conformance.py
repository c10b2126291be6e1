"""The conformance programs, compiled with fixed sizes at first and with run-time sizes."""

import pytest
from conformance import CASES


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case, dynamic):
    case.check(dynamic=dynamic)
