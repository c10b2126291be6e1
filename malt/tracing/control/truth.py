"""What `if`, `not`, `is`, `in` and the comparison of sequences mean for run-time values."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Tracer
from malt.rewriter.operators import COMPARISONS
from malt.signature import objects
from malt.signature.objects import is_synthesised
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.control.branches import branch
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, natively, refuse, state
from malt.tracing.core.scalar import (
    Condition,
    Scalar,
    Size,
    apply,
    as_scalar,
    is_number,
    known,
    nonzero,
    python_value,
)
from malt.tracing.core.staged import Operand, Staged
from malt.tracing.values import escapes, heap
from malt.tracing.values.containers import Collection
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import GrowableList
from malt.tracing.values.mixed import Mixed, dtypes_of
from malt.tracing.values.packed import PackedList
from malt.tracing.values.remote import Remote
from malt.tracing.values.strings import Characters, acts_as_string, is_string
from malt.tracing.values.tuples import StoredTuple
from malt.tracing.values.union import Union, split, split_unions
from malt.tracing.values.walk import has_staged
from malt.tracing.values.wide import Wide


def truth(value: Any) -> Condition:
    """`bool(value)`."""
    value = adopt(value)
    if isinstance(value, Tracer):
        current().jax.seal()
        refuse("this condition depends on a value that JAX traces", "use jnp.where or lax.cond")
    if isinstance(value, JaxValue):
        value = value.data
    if isinstance(value, Array):
        check(
            value.size == 1,
            ValueError,
            "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()",
            value.size,
        )
        value = value.load(*[0] * value.ndim)
    if isinstance(value, Scalar):
        return python_value(nonzero(value).atom)
    if isinstance(value, Mixed) and len(dtypes_of(value)) == 1:
        return truth(value._options[0])
    if isinstance(value, Union):
        return split(truth, value)
    if isinstance(value, Remote):
        return current().control.interpreter.convert(operator.truth, value)
    if isinstance(value, Wide):
        return value != 0
    if getattr(type(value), "python_type", None) is range:
        return value.length > 0
    if isinstance(value, Collection | GrowableList | StoredTuple):
        return value.length > 0
    if isinstance(value, Characters):
        return current().library.as_string(value).length > 0
    if objects.is_record(type(value)):
        for name in ("__bool__", "__len__"):
            if method := getattr(value, name, None):
                return truth(method())
    return natively(bool, value)


def negation(value: object) -> Condition:
    value = truth(value)
    return python_value(apply(p.not_, value).atom) if isinstance(value, Scalar) else not value


def identity(left: object, right: object) -> Condition:
    """`left is right`."""
    left, right = known(left), known(right)
    if left is right:
        return True
    if (isinstance(left, Mixed) and right is None) or (left is None and isinstance(right, Mixed)):
        return False
    if isinstance(left, Union) or isinstance(right, Union):
        union, other = (left, right) if isinstance(left, Union) else (right, left)
        is_plain = other is None and not any(isinstance(x, Remote) for x in union._options)
        answers = [identity(option, other) for option in union._options] if is_plain else None
        if answers is not None and sum(answers) == 1:
            return union._tag == answers.index(True)  # which later operations on it will recognise
        return split(identity, left, right)
    if isinstance(left, Remote) or isinstance(right, Remote):
        return _same_object(*((left, right) if isinstance(left, Remote) else (right, left)))
    if isinstance(left, Array) and isinstance(right, Array):
        return _same_array(left, right)
    if is_number(left) and is_number(right) and has_staged((left, right)):
        types = {as_scalar(each).python_type for each in (left, right)}
        if len(types) == 1 and as_scalar(left).dtype.kind != "b":
            refuse("`is` compares two numbers by identity", "use `==`")
        return len(types) == 1 and truth(left == right)
    if is_string(left) and is_string(right) and has_staged((left, right)):
        refuse("`is` compares two strings by identity", "use `==`")
    if objects.is_on_heap(left) or objects.is_on_heap(right):
        return heap.are_same(left, right)
    if type(left) is type(right):
        escapes.require_own_identity(left, right)
    if type(left) is type(right) and escapes.is_copy(left) and escapes.is_copy(right):
        escapes.needs_identity(left, "two objects are compared that compiled code has had to copy")
    return False


def _same_object(left: Remote, right: object) -> Condition:
    if (right is None and left._reference.cls is not None) or objects.is_mutable(right):
        return False
    return current().control.interpreter.convert(operator.is_, left, right)


def _same_array(left: Array, right: Array) -> Condition:
    if any(map(state(Lasting).is_copy, (left, right))):
        refuse("the state of a standalone build holds a copy of an array", "keep a flag instead")
    if not (left.is_alias or right.is_alias) or (left.dtype, left.ndim) != (
        right.dtype,
        right.ndim,
    ):
        return False
    layouts = [(each.address(), *each.sizes, *each.element_strides()) for each in (left, right)]
    return functools.reduce(operator.and_, map(operator.eq, *layouts))


def membership(item: Any, container: Any) -> Condition:
    """`item in container`."""
    if isinstance(item, Union) or isinstance(container, Union):
        return split(membership, item, container)
    if isinstance(container, Collection):
        return container.has(item)
    if isinstance(container, Remote) or (isinstance(item, Remote) and is_string(container)):
        return current().control.interpreter.convert(operator.contains, container, item)
    if acts_as_string(container) and has_staged((item, container)):
        return current().library.on_strings("contains", container, item)
    if isinstance(container, Array | JaxValue):
        return truth((container == item).any())
    if (
        objects.is_record(type(container))
        and hasattr(container, "__contains__")
        and not isinstance(container, Staged)
    ):
        return truth(container.__contains__(item))
    is_plain = not has_staged(item) and not escapes.is_copy(item)
    if is_plain and (isinstance(container, dict) or not has_staged(container)):
        return natively(operator.contains, container, item)
    if getattr(type(container), "python_type", type(container)) is range and is_number(item):
        start, stop, step = container.start, container.stop, container.step
        inside = ((step > 0) & (start <= item) & (item < stop)) | (
            (step < 0) & (stop < item) & (item <= start)
        )
        return truth(inside & ((item - start) % step == 0))
    found: Condition = False

    def look(candidate: object) -> None:
        nonlocal found
        found = matches(candidate, item)

    current().control.for_each(container, look, lambda: found)
    return found


def matches(left: object, right: object) -> Condition:
    """How containers compare their items: by identity, and then by `==`."""

    def are_equal() -> Condition:
        return left is right or truth(compare(left, "==", right))

    if not objects.is_on_heap(left) or _is_equal_only_to_itself(left):
        return are_equal()
    return branch(identity(left, right), lambda: True, are_equal)


def _is_equal_only_to_itself(value: object) -> bool:
    cls = type(value)
    return objects.is_record(cls) and cls.__eq__ is object.__eq__ and cls.__ne__ is object.__ne__


def compare(left: Any, symbol: str, right: Any) -> Any:
    """A comparison whose operands may be sequences of run-time values."""
    if isinstance(left, Union) or isinstance(right, Union):
        words = [*_options(left), *_options(right)]
        if all(type(each) is str for each in words):
            ranks = {word: n for n, word in enumerate(sorted(set(words)))}
            return COMPARISONS[symbol](_rank(left, ranks), _rank(right, ranks))
        if not all(
            isinstance(each, Mixed) or not isinstance(each, Union) for each in (left, right)
        ):
            return split_unions(lambda a, b: compare(a, symbol, b), left, right)
    if isinstance(left, Remote) or isinstance(right, Remote):
        return current().control.interpreter.operate(COMPARISONS[symbol].__name__, left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        method = getattr(type(left), f"__{COMPARISONS[symbol].__name__}__")
        if isinstance(method, types.FunctionType) and objects.is_user_function(method):
            return current().control.call(method, left, right)  # a named tuple's own
    if symbol in ("==", "!=") and all(map(_is_equal_only_to_itself, (left, right))):
        return identity(left, right) if symbol == "==" else negation(identity(left, right))
    is_alike = heap.plain_class(left) is heap.plain_class(right)
    if is_alike and (fields := _compared_fields(left, symbol)) is not None:
        return compare(_values(left, fields), symbol, _values(right, fields))
    if type(left) is type(right) is dict and symbol in ("==", "!=") and left.keys() == right.keys():
        return compare(tuple(left.values()), symbol, tuple(right[key] for key in left))
    if any(isinstance(each, StoredTuple | PackedList) for each in (left, right)):
        if len({_family(each) for each in (left, right)}) == 1:
            return _compare_lists(left, symbol, right)
        if not any(isinstance(each, Operand | np.ndarray) for each in (left, right)):
            unlike = (x if objects.fits_a_record(type(x)) else object() for x in (left, right))
            return natively(COMPARISONS[symbol], *unlike)
    for kind in (tuple, list):
        if isinstance(left, kind) and isinstance(right, kind) and has_staged((left, right)):
            if isinstance(left, GrowableList) or isinstance(right, GrowableList):
                return _compare_lists(left, symbol, right)
            return _lexicographic(left, symbol, right, 0)
    if isinstance(left, Operand) or isinstance(right, Operand):
        return COMPARISONS[symbol](left, right)
    if isinstance(left, GrowableList) and isinstance(right, np.generic | np.ndarray):
        return COMPARISONS[symbol](current().library.as_array(left), right)
    if isinstance(left, GrowableList) and not isinstance(right, Staged):
        left = []
    return natively(COMPARISONS[symbol], left, right)


def _family(value: object) -> type:
    """Sequences of one family compare item by item."""
    cls = getattr(type(value), "python_type", type(value))
    return bytes if cls is bytearray else tuple if issubclass(cls, tuple) else cls


def _compared_fields(value: object, symbol: str) -> list[str] | None:
    """The names that a dataclass compares, if the comparison is the one that was made for it."""
    if not dataclasses.is_dataclass(type(value)):
        return None
    if symbol == "!=" and type(value).__ne__ is object.__ne__:
        symbol = "=="
    name = f"__{COMPARISONS[symbol].__name__}__"
    owner = next(cls for cls in type(value).__mro__ if name in vars(cls))
    method = vars(owner)[name]
    if not isinstance(method, types.FunctionType) or not is_synthesised(method):
        return None
    return [field.name for field in dataclasses.fields(owner) if field.compare]


def _values(record: object, names: list[str]) -> tuple[object, ...]:
    return tuple(getattr(record, name) for name in names)


def _options(value: object) -> Sequence[Any]:
    return value._options if isinstance(value, Union) else [value]


def _rank(word: object, ranks: dict[str, int]) -> Size:
    """A number that compares as a string does. It spares a branch for each that it may be."""
    numbers = tuple(ranks[option] for option in _options(word))
    if not isinstance(word, Union):
        return numbers[0]
    if numbers == tuple(range(len(numbers))):
        return word._tag
    return current().control.item_of(numbers, word._tag)


def _lexicographic(
    left: Sequence[object], symbol: str, right: Sequence[object], position: int
) -> object:
    if position == min(len(left), len(right)) or (
        symbol in ("==", "!=") and len(left) != len(right)
    ):
        return COMPARISONS[symbol](len(left), len(right))
    a, b = left[position], right[position]
    return branch(
        matches(a, b),
        lambda: _lexicographic(left, symbol, right, position + 1),
        lambda: symbol == "!=" if symbol in ("==", "!=") else compare(a, symbol, b),
    )


def _compare_lists(left: Sequence[object], symbol: str, right: Sequence[object]) -> object:
    call, is_equality = current().control.call, symbol in ("==", "!=")
    lengths = call(len, left), call(len, right)
    result, is_settled = COMPARISONS[symbol](*lengths), is_equality and lengths[0] != lengths[1]

    def settle(a: object, b: object) -> None:
        nonlocal result, is_settled
        result, is_settled = symbol == "!=" if is_equality else compare(a, symbol, b), True

    def look(pair: tuple[object, object]) -> None:
        branch(matches(*pair), lambda: None, lambda: settle(*pair))

    branch(
        is_settled,
        lambda: None,
        lambda: current().control.for_each(call(zip, left, right), look, lambda: is_settled),
    )
    return result
