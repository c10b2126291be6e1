"""What users are told: at compile time, and when compiled code raises."""

import ast
import time
import traceback

import numpy as np
import pytest
from oracle import check, refusal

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
