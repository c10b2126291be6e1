"""The conformance programs, compiled with fixed sizes at first and with run-time sizes."""

from conformance import CASES
from tiers import sweep


@sweep("dynamic", [None, True], quick=[None])
@sweep("case", CASES, quick=CASES[::2], ids=str)
def test_case(case, dynamic):
    case.check(dynamic=dynamic)
