"""What the interpreter is handed keeps its identity and its meaning."""

import collections
import contextlib
import decimal
import json
import warnings

import numpy as np
import pytest
import scipy.optimize
from oracle import check
from tiers import sweep

import malt


def helper(x):
    return x + 1


def an_exception_keeps_its_identity_through_finally():
    try:
        try:
            json.loads("{")
        finally:
            with contextlib.suppress(ValueError):
                json.loads("[")
    except json.JSONDecodeError as error:
        return error.doc
    return None


def a_bound_method_of_a_list_is_called_back():
    seen = []
    with contextlib.ExitStack() as stack:
        stack.callback(seen.append, 3)
    return seen


def a_function_is_found_in_a_librarys_container():
    items = collections.UserList()
    items.append(helper)
    return helper in items, items.count(helper)


def a_chain_of_dicts_writes_the_first():
    first, second = {"a": 1}, {"b": 2}
    chain = collections.ChainMap(first, second)
    chain["b"] = 5
    return first, second


def warnings_are_recorded():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn("careful", stacklevel=1)
    return [str(each.message) for each in caught]


def errstate_holds_in_the_interpreter():
    try:
        with np.errstate(divide="raise"):
            np.divide(np.fromstring("1 2", sep=" "), 0)
    except FloatingPointError:
        return "raised"
    return "silent"


def decimals_follow_the_context():
    with decimal.localcontext(prec=3):
        return str(decimal.Decimal(1) / decimal.Decimal(3))


def a_remote_sequence_and_dict_are_spread():
    return scipy.optimize.brentq(helper, *json.loads("[-4, 4]"), **json.loads('{"maxiter": 50}'))


PROGRAMS = [
    an_exception_keeps_its_identity_through_finally,
    a_bound_method_of_a_list_is_called_back,
    a_function_is_found_in_a_librarys_container,
    a_chain_of_dicts_writes_the_first,
    warnings_are_recorded,
    errstate_holds_in_the_interpreter,
    decimals_follow_the_context,
    a_remote_sequence_and_dict_are_spread,
]


@sweep("function", PROGRAMS, quick=PROGRAMS[:2], ids=lambda each: each.__name__)
def test_programs(function):
    check(function, ())


def test_a_kept_closure_does_not_see_old_values():
    def f(kept, n):
        k = 1
        kept.append(lambda: k)
        k = n

    malt.compile(f)(kept := collections.UserList(), 5)
    with pytest.raises(malt.CompileError, match="has kept this function"):
        kept[0]()
