"""Where versions of Python and NumPy differ, compiled code follows the one that runs it."""

import math
import sys

import numpy as np
import pytest
from oracle import check

import malt


def test_sums_of_floats():
    def sums(x, p):
        items = x.tolist()
        mixed = [1, *items[:1], 3, p, np.float64(1), p, p]
        return sum(items), sum([p] * 10), sum(items, p), sum(x), sum(mixed), sum([-0.0], -0.0 * p)

    vectors = [1e16, 1.0, -1e16], [math.inf, 1.0, 2.0], [1e308, 1e308, -1e308]
    check(sums, *((np.array(each), 0.1) for each in vectors))


def test_a_sum_has_its_plain_derivative():
    slopes = malt.grad(lambda x: sum(float(each) ** 2 for each in x))(np.array([1e8, 1.0, 3.0]))
    assert slopes.tolist() == [2e8, 2.0, 6.0]


def test_a_real_with_a_complex():
    def mixed(x, z):
        return x - z, z - x, x + z, x * z, z * x

    compiled = malt.compile(mixed)
    for args in (1.0, 5 + 0j), (2.0, complex(math.inf, 1)), (3.0, complex(1, -0.0)):
        assert repr(compiled(*args)) == repr(mixed(*args))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [1, 2])
def test_an_array_of_one_element_as_a_number(count):
    def stored(x):
        y = np.zeros(2)
        y[0] = x[:count]
        return y

    for function in stored, lambda x: float(x[:count]):
        try:
            want = repr(function(np.ones(2)))
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                malt.compile(function)(np.ones(2))
        else:
            assert repr(malt.compile(function)(np.ones(2))) == want


def compiled_from(source, folder, level=0):
    (path := folder / "shipped.py").write_text(source)
    exec(compile(source, str(path), "exec", optimize=level), names := {})
    return malt.compile(names["half"])


@pytest.mark.parametrize("level", [1, 2])
def test_bytecode_without_assertions(level, tmp_path):
    source = 'def half(x):\n    "Doc"\n    assert x > 0\n    return 0 if __debug__ else x / 2\n'
    assert compiled_from(source, tmp_path, level)(-1.0) == -0.5


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_that_name_nothing(tmp_path):
    assert compiled_from("def half(x: Nothing) -> Else:\n    return x / 2\n", tmp_path)(3.0) == 1.5


def test_keywords_reach_the_branches_of_a_switch():
    @malt.compile
    def scaled(which, x):
        choice = malt.switch(which)(lambda value, gain=1.0: gain * value)
        return choice.branch(1)(lambda value, gain=1.0: -gain * value)(x, gain=3.0)

    assert (scaled(0, 2.0), scaled(1, 2.0)) == (6.0, -6.0)
