import pytest
from conformance import control_flow, dynamic_shapes, errors, mutation, numpy_semantics, programs
from oracle import check

GROUPS = (control_flow, mutation, errors, dynamic_shapes, numpy_semantics, programs)
CASES = [pytest.param(*case, id=case[0].__name__) for group in GROUPS for case in group.CASES]


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(("function", "calls"), CASES)
def test_case(function, calls, dynamic):
    check(function, *calls, dynamic=dynamic, rtol=1e-6 if "weak" in function.__name__ else 1e-9)
