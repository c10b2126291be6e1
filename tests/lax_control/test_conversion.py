"""The rewriter on its own: on plain values, and as `lax` control flow under JAX."""

import collections
import contextlib
import functools
import inspect
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conformance import CASES, control_flow
from oracle import compare
from tiers import sweep

import malt


@pytest.mark.parametrize("case", CASES, ids=str)
def test_converted_code_is_plain_python(case):
    compare(case.function, malt.to_graph(case.function), *case.calls, raises=case.raises)


@sweep("case", control_flow.CASES, quick=control_flow.CASES[::3], ids=str)
def test_control_flow_under_jit(case):
    jitted = jax.jit(malt.to_graph(case.function))
    with jax.enable_x64(True):
        for call in case.calls:
            got, want = jitted(*call()), case.function(*call())
            for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
                np.testing.assert_allclose(mine, theirs, rtol=1e-12)


def newton(a):
    x = a
    while abs(x * x - a) > 1e-4:
        x = (x + a / x) / 2
    return x


def smoothed(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        if x[i] < 0:
            continue
        y[i] = 0.5 * y[i - 1] + math.sin(x[i])
    return y.sum()


@pytest.mark.slow
def test_vmap_and_grad():
    np.testing.assert_allclose(jax.vmap(malt.to_graph(newton))(jnp.array([4.0, 81])), [2, 9], 1e-4)
    x = np.sin(np.arange(40.0))
    np.testing.assert_allclose(jax.grad(malt.to_graph(smoothed))(x), malt.grad(smoothed)(x), 1e-5)
    assert str(jax.make_jaxpr(malt.to_graph(smoothed))(x)).count("scan") == 1


def test_recursive_decides_whether_helpers_are_converted():
    def twice(a):
        return 2 * newton(a)

    assert jax.jit(malt.convert(recursive=True)(twice))(4.0) == pytest.approx(4, 1e-4)
    with pytest.raises(jax.errors.TracerBoolConversionError):
        jax.jit(malt.convert()(twice))(4.0)


@pytest.mark.parametrize("mark", [malt.do_not_convert, malt.experimental.do_not_convert()])
def test_do_not_convert(mark):
    helper = mark(newton)

    def caller(a):
        return helper(a)

    assert malt.to_graph(caller)(4.0) == newton(4.0)
    with pytest.raises(jax.errors.TracerBoolConversionError):
        jax.jit(malt.to_graph(caller))(4.0)
    with pytest.raises(malt.CompileError):
        malt.compile(caller)(np.array([4.0]))


def test_diastatic_malts_signatures():
    def names(function):
        return list(inspect.signature(function).parameters)

    assert names(malt.to_graph) == names(malt.to_code)
    assert names(malt.to_code) == ["entity", "recursive", "experimental_optional_features"]
    features = (malt.experimental.Feature.LISTS,)
    assert malt.convert(recursive=True, optional_features=features)(newton)(4.0) == newton(4.0)


def test_methods_state_and_prints(capsys):
    class Counter:
        total = 0

        def count(self, x):
            self.total = 0
            for value in x:
                if value > 0:
                    self.total += 1
                    print(f"found {value}")
            return self.total

    assert jax.jit(malt.to_graph(Counter().count))(jnp.array([3, -1, 5])) == 2
    jax.effects_barrier()
    assert capsys.readouterr().out == "found 3\nfound 5\n"


def growing(x):
    found = []
    while x > 1:
        found.append(x)
        x = x / 2
    return len(found)


def raising(x):
    if x < 0:
        raise ValueError("negative")
    return x


def sized(x):
    return np.zeros(int(x))


def through_an_alias(x):
    a = np.zeros(3)
    b = a
    b[0] = x
    return a


def fill(a, x):
    for i in range(20):
        a[i % 3] += x
    return a


def on_one_line(x):
    a = np.zeros(3)
    return fill(a, x)[0] + a[0]


def through_a_helper(x):
    a = np.zeros(3)
    fill(a, x)
    return a


def through_a_view(x):
    a = np.zeros((3, 2)) + x
    for row in a:
        row[0] = 0
    return a


def past_a_view(x):
    a = np.zeros((3, 2)) + x
    column = a.T.reshape(2, 3)[:1]
    a[1] = 0
    return column


def handled(x):
    try:
        return raising(x)
    except Exception:
        return 0.0


def suppressed(x):
    with contextlib.suppress(Exception):
        return raising(x)
    return 0.0


def dropped(x):
    try:
        raise KeyError
    finally:
        if x > 2:
            return x  # noqa: B012


def advanced(x):
    items = iter([1.0, 2.0])
    if x > 5:
        next(items)
    return next(items)


def left_over(x):
    items = iter([1.0, 5.0, 9.0])
    for item in items:
        if item > x:
            break
    return sum(items)


def filled(x):
    a = np.zeros(2)
    if x > 5:
        a.fill(1)
    return a


class Tally:
    count = 0


def in_a_class(x):
    if x > 5:
        Tally.count += 1
    return Tally.count


class Scaler:
    def __call__(self, x):
        return 2 * x if x > 1 else x


def signs(x):
    for n in range(2):
        yield x if x > n else -x


LEVEL = [0]


def raise_level():
    LEVEL[0] += 1


def calls_of_all_kinds(x):
    LEVEL[0] = 0
    if x > 5:
        raise_level()
    return Scaler()(x), functools.partial(Scaler(), x)(), sum(signs(x)), LEVEL[0]


def iterators_are_used_once(x):
    pairs, items = enumerate(range(3)), iter([1, 2, 3])
    first = next(pairs)[1] + len(list(pairs)) + len(list(pairs))
    for _ in items:
        break
    return x + first, next(items)


@pytest.mark.parametrize("function", [calls_of_all_kinds, iterators_are_used_once])
def test_pythons_answer_under_jit(function):
    assert jax.jit(malt.to_graph(function))(3.0) == function(3.0)


def test_a_handler_does_not_see_an_error_of_an_arm_that_may_not_run():
    def parses(x):
        try:
            return x * int("many") if x > 5 else x
        except ValueError:
            return 0.0

    with pytest.raises(ValueError, match="under a traced condition"):
        jax.jit(malt.to_graph(parses))(3.0)


def test_stores_that_nothing_else_must_see():
    def run(start, x):
        a = start
        for _ in range(20):
            a = fill(a, x)
            a[1:] += 1
            a[0] = a[2]
        return a

    np.testing.assert_array_equal(jax.jit(malt.to_graph(run))(np.ones(3), 2.0), run(np.ones(3), 2))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (growing, "length"),
        (raising, "ValueError"),
        (sized, "shape"),
        (handled, "ValueError"),
        (suppressed, "ValueError"),
        (dropped, "`finally` drops"),
        (advanced, "an iterator"),
        (left_over, "an iterator"),
        (filled, "in place"),
        (in_a_class, "the class `Tally`"),
        (through_an_alias, "`a` in `through_an_alias` must see"),
        (through_a_helper, "`a` in `through_a_helper` must see"),
        (on_one_line, "`a` in `on_one_line` must see"),
        (through_a_view, "`a` in `through_a_view` must see"),
        (past_a_view, "`column` in `past_a_view` must see"),
    ],
)
def test_what_xla_cannot_express(function, cause):
    with pytest.raises(malt.CompileError, match=f"XLA cannot express .*{cause}") as caught:
        jax.jit(malt.to_graph(function))(3.0)
    assert caught.value.location.filename == __file__


def test_assigning_the_factory_of_a_defaultdict():
    def f(x):
        table = collections.defaultdict(int)
        table.default_factory = lambda: 2.0
        return x * table["key"]

    assert jax.jit(malt.to_graph(f))(3.0) == 6.0
