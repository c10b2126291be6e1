"""Where versions of Python and NumPy differ, compiled code follows the one that runs it."""

import collections
import copy
import dataclasses
import datetime
import math
import sys
import types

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


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there is no math.sumprod")
def test_sums_of_products():
    def sums(x, y, n):
        p, q = x.tolist(), y.tolist()
        mixed = math.sumprod([n, p[0], n, p[1]], [3, q[0], n, q[1]])
        return math.sumprod(p, q), math.sumprod(x, y), mixed, math.sumprod(range(n), range(n))

    vectors = [1e16, 0.1, -1e16], [1e308, 1e308, -1.0], [0.1, 0.2, 0.3]
    cases = [(np.array(each), np.array([1.1, 3.3, 1.1]), 4) for each in vectors]
    check(sums, *cases, nopython=True)
    check(lambda x, n: math.sumprod(x, range(n)), (np.ones(3), 2), raises=ValueError)
    check(lambda x: math.sumprod([x, x], [x]), (1.0,), raises=ValueError)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="there is no math.fma")
def test_a_fused_product():
    cases = (0.1, 10.0, -1.0), (math.inf, 0.0, 1.0), (1e308, 9.0, 0.0), (math.nan, 0.0, 1.0)
    errors = ValueError, OverflowError
    check(lambda x, y, z: math.fma(x, y, z), *cases, raises=errors, nopython=True)


@dataclasses.dataclass(frozen=True)
class Body:
    place: float
    mass: float = 1.0
    seen: int = dataclasses.field(default=0, init=False)


Pair = collections.namedtuple("Pair", "a b")


class Doubling:
    def __replace__(self, x):
        return 2 * x if x > 0 else x


@pytest.mark.skipif(sys.version_info < (3, 13), reason="there is no copy.replace")
def test_replacing_parts():
    def moved(x, n):
        body, pair, space = Body(x), Pair(x, n), types.SimpleNamespace(u=x, v=n)
        for i in range(n):
            body, pair = copy.replace(body, place=body.place + i), copy.replace(pair, b=i)
        return body, pair, copy.replace(Doubling(), x=x), copy.replace(space, u=-x).u, space.u

    check(moved, (1.5, 3), (-1.0, 0), nopython=True)
    check(lambda x: copy.replace([x], a=1), (1.0,), raises=TypeError)
    check(lambda day, n: copy.replace(day, day=n), (datetime.date(2020, 1, 1), 3))
    check(lambda n: copy.replace(datetime.date(2020, 1, 1), day=n), (3,))


def test_replacing_a_field_that_is_no_argument():
    kind = ValueError if sys.version_info < (3, 13) else TypeError
    check(lambda x: dataclasses.replace(Body(x), seen=1), (1.0,), raises=kind)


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
