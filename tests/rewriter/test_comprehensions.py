import pytest
from oracle import refusal


@pytest.mark.parametrize(
    "function",
    [lambda x: [x[0] for x[0] in range(3)], lambda x: [a for *(a, b), c in [(1, 2, 3)]]],
)
def test_a_target_that_is_not_made_of_names_is_refused(function):
    assert refusal(function, [0]).cause == "this target of a comprehension cannot be compiled"
