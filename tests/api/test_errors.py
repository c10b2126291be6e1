"""What users are told: at compile time, and when compiled code raises."""

import ast
import os
import pdb
import re
import time
import traceback

import jax
import numpy as np
import pytest
from jax import lax
from oracle import check, refusal
from scipy import special

import malt
from malt.rewriter import syntax

X = np.arange(4.0)


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def test_message_has_place_source_cause_and_remedy():
    def f(n):
        return n * time.sleep(0)

    error = refusal(f, 5)
    assert str(error).splitlines() == [
        f"{__file__}:{line_of(f, 1)}: `time.sleep` cannot be compiled",
        "    return n * time.sleep(0)",
        "    ^^^^^^^^^^^^^^^^^^^^^^^^",
        "hint: call it outside the compiled function, and pass the result in",
    ]
    assert len(traceback.extract_tb(error.__traceback__)) <= 4


def test_unsupported_statements():
    def generator(x):
        yield x

    def catching(x):
        try:
            x[9] = 1
        except* IndexError:
            pass

    for function, cause in (generator, "generator"), (catching, "except*"):
        error = refusal(function, X)
        assert cause in error.cause and error.location.line == line_of(function, 1)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array(["a"]), "dtype `<U1`"),
        (np.array([None]), "dtype `object`"),
        (np.ma.array([1.0]), "MaskedArray"),
        (X.astype(">f8"), "dtype `>f8`"),
        (np.zeros(17, np.uint8)[1:].view(np.float64), "aligned"),
    ],
)
def test_unsupported_arrays(value, cause):
    assert cause in refusal(lambda x: x + x, value).cause


def test_every_kind_of_syntax_is_classified():
    def kinds(cls):
        return [
            k
            for sub in cls.__subclasses__()
            if sub.__module__ == "ast"
            for k in (kinds(sub) or [sub.__name__])
        ]

    obsolete = "AugLoad AugStore Param Index ExtSlice Suite Num Str Bytes NameConstant Ellipsis"
    not_in_functions = "Module Interactive Expression FunctionType TypeIgnore"
    unknown = set(kinds(ast.AST)) - syntax.REWRITTEN - syntax.HARMLESS - set(syntax.REJECTED)
    assert unknown <= {*obsolete.split(), *not_in_functions.split()}


def test_run_time_error_names_the_users_line():
    def fetch(x, i):
        return x[i]

    def f(x, n):
        return sum(fetch(x, i) for i in range(n))

    with pytest.raises(
        IndexError, match="index 4 is out of bounds for axis 0 with size 4"
    ) as caught:
        malt.compile(f)(X, 9)
    assert f"{__file__}:{line_of(fetch, 1)}" in str(caught.value)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.name, last.line) == ("fetch", "return x[i]")


class Diverged(ArithmeticError):
    def __init__(self, step, value):
        super().__init__(f"diverged at step {step}: {value:.1f}")
        self.step = step


def test_raise_keeps_type_message_and_attributes():
    def f(x):
        for step in range(100):
            x *= 3
            if x > 100:
                raise Diverged(step, x)
        assert x < 0, f"{x} is not negative"

    with pytest.raises(Diverged) as caught:
        malt.compile(f)(2.0)
    assert (str(caught.value), caught.value.step) == ("diverged at step 3: 162.0", 3)
    with pytest.raises(AssertionError, match="0.0 is not negative"):
        malt.compile(f)(0.0)


def test_python_errors_wait_until_their_path_is_taken():
    def f(mode):
        if mode == 1:
            return [1][2]
        if mode == 2:
            return {}["key"]
        if mode == 3:
            return 1 / 0
        if mode == 4:
            return np.ones(2) + np.ones(3)
        if mode == 5:
            return undefined  # noqa: F821
        if mode == 6:
            raise NotImplementedError
        return 0

    check(
        f,
        *((mode,) for mode in range(7)),
        raises=(
            IndexError,
            KeyError,
            NameError,
            NotImplementedError,
            ValueError,
            ZeroDivisionError,
        ),
    )


def test_python_integers_raise_beyond_64_bits():
    def f(n):
        total = 1
        for i in range(1, n):
            total *= i
        return total

    compiled = check(f, (21,))
    for n in (22, 2**63):
        with pytest.raises(OverflowError):
            compiled(n)


def test_running_out_of_memory():
    compiled = malt.compile(lambda n: np.ones((n, n))[::2])
    for n in (2**22, 2**40):
        with pytest.raises(MemoryError):
            compiled(n)
    assert compiled(2).shape == (1, 2)


def test_read_only_argument():
    def f(x, flag):
        if flag:
            x[0] = 1

    frozen = np.broadcast_to(X, (2, 4))
    check(f, (frozen, False), (frozen, True), raises=ValueError)


def test_truth_of_an_array():
    check(lambda x: 1 if x > 1 else 0, (X,), (X[3:],), dynamic=True, raises=ValueError)


class Plain:
    pass


def grown(x):
    return list(range(int(x[3])))


def keyed(x):
    return dict.fromkeys(range(int(x[3])), 1.0)


def deleting(x):
    del x[0]


def labelling(x):
    grown(x).label = 1


def managing(x):
    with x:
        pass


def unpacking(x):
    first, second = grown(x)


MISTAKES = [
    lambda x: x.sizes,
    lambda x: float(x[0]).dtype,
    lambda x: grown(x).length,
    lambda x: str(x[0]).length,
    lambda x: getattr(grown(x), "storage"),  # noqa: B009
    lambda x: None | int(x[0]),
    lambda x: x + None,
    lambda x: float(x[0]) << 1,
    lambda x: float(x[0]) + Plain(),
    lambda x: grown(x) + None,
    lambda x: 1 | keyed(x),
    lambda x: keyed(x).keys() + 1,
    lambda x: -str(x[0]),
    lambda x: -[x],
    lambda x: x(),
    lambda x: len(x[0]),
    lambda x: next(x),
    lambda x: {x: 1},
    lambda x: grown(x).append(),
    lambda x: str(x[0]).upper(1),
    deleting,
    labelling,
    managing,
    unpacking,
]


def without_details(message):
    """Those that Python 3.14 adds."""
    message = re.sub(r"^cannot use .* \((unhashable type: .*)\)$", r"\1", message)
    return re.sub(r"^(too many values .*), got \d+", r"\1", message)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_has_the_type_and_the_words_of_pythons_error(mistake):
    with pytest.raises((AttributeError, TypeError, ValueError)) as expected:
        mistake(X)
    with pytest.raises(expected.type) as caught:
        malt.compile(mistake, nopython=True)(X)
    words = str(caught.value).partition(f" ({__file__}")[0]
    assert words and without_details(str(expected.value)).startswith(words)


def test_a_default_hides_the_attributes_of_a_stand_in():
    check(lambda x: (getattr(x, "sizes", 1), getattr(float(x[0]), "dtype", 2)), (X,))


def test_unpacking_a_range_or_a_dict_of_run_time_length():
    def f(x):
        a, b, c = range(int(x[3]))
        d, e, f = keyed(x)
        return a, b, c, d, e, f

    check(f, (X,), (X + 1,), (X - 1,), raises=ValueError)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: os.path.join("a", "b" * len(x)), "`os.path.join` cannot be compiled"),
        (lambda x: open(os.devnull), "`open` cannot be compiled"),
        (lambda x: np.emath.sqrt(x), "`numpy.emath.sqrt` is not supported"),
        (lambda x: {1: 2} | keyed(x), "`|` on a `dict` whose size"),
        (lambda x: np.sin(str(x[0])), "this `str` cannot be made an array"),
        (lambda x: zip(x, x)[0], "'iterator' object is not subscriptable"),
        (lambda x: lax.cond(x, abs, abs, x), "`jax.lax.cond` does not take these arguments"),
        (lambda x: lax.sin(x) + None, "`+` does not take these arguments"),
        (lambda x: jax.jit(len)(str(x[0])), "<class 'str'>"),
    ],
)
def test_a_refusal_names_things_as_the_program_does(function, cause):
    error = refusal(function, X)
    assert cause in error.cause and error.location.line == line_of(function, 0)
    assert not re.search(r"[Mm]alt|<run-time", error.cause)


def test_a_refusal_names_the_variable(monkeypatch):
    monkeypatch.setattr("malt.tracing.control.attempts._MOST_ROUNDS", 5)  # to give up sooner

    def summing(x):
        axis = int(x[0])
        return x.sum(axis)

    def nesting(x):
        nest = ()
        while x[0] < 9:
            nest = (nest,)
            x[0] += 1
        return nest

    def linking(x):
        shared = Plain()
        shared.nest = ()
        for each in [shared for _ in range(int(x[3]))]:
            each.nest = (each.nest,)

    error = refusal(linking, X)
    assert error.cause.startswith("`Plain.nest` has") and error.location.line == line_of(linking, 4)
    assert refusal(summing, X).cause.startswith("`axis`, which is known only at run time, is used")
    assert refusal(nesting, X.copy()).cause.startswith("`nest` has a new type after every trip")


def test_a_mistake_that_jax_finds_is_raised_as_it_is():
    with pytest.raises(TypeError, match="scan body output must be a pair"):
        malt.compile(lambda x: lax.scan(lambda total, v: (total, v, v), 0.0, x))(X)


@pytest.mark.parametrize("function", [lambda: breakpoint(), lambda: pdb.set_trace()])
def test_a_debugger_needs_plain_python(function):
    error = refusal(function, nopython=False)
    assert "MALT_DISABLE=1" in error.hint and error.location.line == line_of(function, 0)


def test_a_missing_derivative_names_the_call():
    def f(x):
        return special.struve(1.0, x).sum()

    with pytest.raises(malt.CompileError, match="`scipy.special.struve` has no deriv") as caught:
        malt.grad(f)(X)
    assert caught.value.location.line == line_of(f, 1)
