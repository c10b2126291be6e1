"""Operators on numbers whose type depends on the path taken.

Where every type of an operand leads to the same machine operation, that is emitted once. Python's
own checks then stand under a test of the tag, and only the result's tag depends on it otherwise.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malt.ir.dtypes import BOOL, COMPLEX, FLOAT, INT
from malt.library.core.coercion import in_dtype, only_if
from malt.library.numpy.maths import ufuncs
from malt.library.python import arithmetic
from malt.tracing.core.array import Array
from malt.tracing.core.context import current
from malt.tracing.core.scalar import (
    Scalar,
    Size,
    as_scalar,
    cast,
    dtype_of,
    is_number,
    is_python,
    is_too_wide,
    select,
)
from malt.tracing.core.staged import COMPARISONS
from malt.tracing.values import mixed
from malt.tracing.values.mixed import Mixed
from malt.tracing.values.union import split

_Plan = tuple[np.dtype, ...]
"""The dtypes in which an operation takes its operands."""
_INTEGERS_OR_FLOATS = {(INT, INT), (FLOAT, FLOAT)}
_NEVER_CHECKED = (*COMPARISONS, "pos", "and", "or", "xor", "invert")
_CHECKED_FOR_INTEGERS = ("add", "sub", "mul", "neg")


def operate(
    name: str, ufunc: np.ufunc | None, operands: Sequence[Any], again: Callable[..., Any]
) -> Any:
    """`again` applies the operator to other operands."""
    combinations = list(itertools.product(*map(_options, operands)))
    plans = {_plan(name, ufunc, each) for each in combinations}
    if (
        plans == _INTEGERS_OR_FLOATS
        and name in _CHECKED_FOR_INTEGERS
        and not current().raised_flags
    ):
        if all(
            is_number(x) and dtype_of(x) in (INT, FLOAT) for x in itertools.chain(*combinations)
        ):
            return _in_both_channels(name, operands, combinations, again)
    if len(plans) > 1 or (plan := plans.pop()) is None or current().raised_flags:
        return _apart(operands, again)
    values = [in_dtype(x, dtype) if isinstance(x, Mixed) else x for x, dtype in zip(operands, plan)]
    are_python = [all(map(is_python, each)) for each in combinations]
    if not any(are_python):
        return again(*values)
    pythons = [
        Scalar(new.atom, True) if new is not old else old for new, old in zip(values, operands)
    ]
    if all(are_python):
        return again(*pythons)
    flags = (mixed.has_type(each, is_python) for each in operands if isinstance(each, Mixed))
    is_pythons = functools.reduce(operator.and_, flags)
    result = as_scalar(again(*values))
    if name not in _NEVER_CHECKED and (plan[0] == INT or name not in _CHECKED_FOR_INTEGERS):
        only_if(is_pythons, lambda: arithmetic.operate(name, *pythons))
    return mixed.twin(result, is_pythons)


def _in_both_channels(
    name: str,
    operands: Sequence[Any],
    combinations: Sequence[Sequence[Any]],
    again: Callable[..., Any],
) -> Mixed:
    """Where integers and floats meet, both results cost less than a branch."""

    def in_channel(dtype: np.dtype) -> list[Any]:
        return [
            mixed.converted(x, dtype) if isinstance(x, Mixed) else cast(x, dtype) for x in operands
        ]

    def are_all(test: Callable[[Any], bool]) -> Any:
        flags = (mixed.has_type(x, test) if isinstance(x, Mixed) else test(x) for x in operands)
        return functools.reduce(operator.and_, flags)

    are_whole, are_pythons = are_all(lambda x: dtype_of(x) != FLOAT), are_all(is_python)
    integers = [mixed.whole(x) if isinstance(x, Mixed) else cast(x, INT) for x in operands]
    pythons = [Scalar(each.atom, python=True) for each in integers]
    only_if(are_whole & are_pythons, lambda: arithmetic.operate(name, *pythons))
    whole = as_scalar(again(*integers))
    real = as_scalar(select(are_whole, cast(whole, FLOAT), again(*in_channel(FLOAT))))
    types = {(FLOAT not in map(dtype_of, each), all(map(is_python, each))) for each in combinations}
    ordered = sorted(types, reverse=True)
    tag: Size = 0
    for number, (is_whole, is_pythons) in enumerate(ordered):
        tag = select((are_whole == is_whole) & (are_pythons == is_pythons), number, tag)
    return Mixed(
        tag, [Scalar((whole if is_whole else real).atom, python) for is_whole, python in ordered]
    )


def _options(value: object) -> Sequence[Any]:
    return value._options if isinstance(value, Mixed) else [value]


def _apart(operands: Sequence[Any], again: Callable[..., Any]) -> Any:
    for union in operands:
        if isinstance(union, Mixed) and len(mixed.dtypes_of(union)) > 1:
            return mixed.by_dtype(
                union, lambda one: again(*(one if x is union else x for x in operands))
            )
    return split(again, *operands)


def _plan(name: str, ufunc: np.ufunc | None, operands: Sequence[Any]) -> _Plan | None:
    """None unless the result, if there is one, is that of NumPy's loop for these dtypes."""
    if ufunc is None or ufunc.nout > 1:
        return None
    if not all(isinstance(x, Array) or (is_number(x) and not is_too_wide(x)) for x in operands):
        return None
    if all(map(is_number, operands)) and arithmetic.stays_pythons(*operands):
        return None
    if all(map(is_python, operands)):
        return _python_plan(name, operands)
    try:
        plan = ufuncs.resolve(ufunc, operands)[: ufunc.nin]
    except TypeError as error:
        current().genuine.remove(error)
        return None
    has_weak_integer = any(is_python(x) and dtype_of(x) == INT for x in operands)
    if name in COMPARISONS and has_weak_integer and any(d.kind in "iu" and d != INT for d in plan):
        return None  # which compares by value
    return plan


def _python_plan(name: str, operands: Sequence[Any]) -> _Plan | None:
    dtypes = set(map(dtype_of, operands))
    if dtypes == {BOOL} and name in ("and", "or", "xor", "eq", "ne"):
        return (BOOL, BOOL)
    if COMPLEX in dtypes:
        return (COMPLEX,) * len(operands) if name in (*_CHECKED_FOR_INTEGERS, "eq", "ne") else None
    if FLOAT not in dtypes:
        return None if name in ("truediv", "pow") else (INT,) * len(operands)
    wholes = [as_scalar(x) for x in operands if dtype_of(x) == INT]
    is_rounded = name in COMPARISONS and not all(map(arithmetic.is_small, wholes))
    return None if is_rounded or name in arithmetic.INTEGERS_ONLY else (FLOAT,) * len(operands)
