import pytest
from conformance import CASES
from oracle import check


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(("function", "calls"), CASES)
def test_case(function, calls, dynamic):
    check(function, *calls, dynamic=dynamic, rtol=1e-6 if "weak" in function.__name__ else 1e-9)
