"""What traced code leaves to the interpreter: other libraries' functions, and their objects."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from malt.delivery import host
from malt.errors import CompileError
from malt.ir.types import Atom
from malt.runtime import inputs
from malt.runtime.inputs import Expected
from malt.signature import objects
from malt.signature.structure import TAKE_OUT
from malt.tracing.boundary import insides, purity, requests, results
from malt.tracing.boundary.requests import BOOLEAN, FLOAT, INTEGER, TEXT, Manner, Requests, ask
from malt.tracing.control import lending
from malt.tracing.control.handing import Reading, hand_over, is_users
from malt.tracing.control.iteration import Stream, collect
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    Unreachable,
    check,
    current,
    refuse,
    state,
    user_location,
)
from malt.tracing.core.scalar import Condition
from malt.tracing.core.staged import BINARY, Deferred, Staged
from malt.tracing.values import walk
from malt.tracing.values.basic_kinds import NOTHING
from malt.tracing.values.copies import original_of
from malt.tracing.values.cursors import Cursor, Step
from malt.tracing.values.exceptions import Handled
from malt.tracing.values.remote import Remote, Spread
from malt.tracing.values.union import Union, split_unions

_CALL_OUTSIDE = "call it outside the compiled function, and pass the result in"
_REAL = """acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees dist erf erfc exp
expm1 fabs fmod fsum gamma hypot lgamma log log10 log1p log2 pow radians sin sinh sqrt tan tanh"""
_ROUNDED = (math.ceil, math.floor, math.trunc)
_ANSWERS: dict[object, Expected] = {
    **dict.fromkeys([bool, isinstance, issubclass, hasattr, callable, any, all], BOOLEAN),
    **dict.fromkeys([operator.truth, operator.contains, operator.is_, math.isclose], BOOLEAN),
    **dict.fromkeys([math.isfinite, math.isinf, math.isnan], BOOLEAN),
    **dict.fromkeys([len, int, operator.index, ord, *_ROUNDED], INTEGER),
    **dict.fromkeys([float, *(getattr(math, name) for name in _REAL.split())], FLOAT),
    **dict.fromkeys([str, repr, format, ascii, str.format], TEXT),
}
"""The functions whose result has one type, whatever they are given."""
_TAKING_ALL = {
    *"extend join update writelines writerow writerows".split(),
    *"`pandas.DataFrame` `pandas.Series` `collections.Counter` `collections.deque`".split(),
    *"`collections.OrderedDict` `collections.defaultdict`".split(),
}
"""Methods and classes that use up an iterator before they return."""
_STORING = ("setitem", "iadd", "ior")


class Attributes(dict[Atom, tuple[Remote, str]]):
    """By its handle, each attribute that has been read, with its owner and its name."""


def holds_remote(values: object) -> bool:
    """One in an attribute of an object does not count."""

    def inside(value: object) -> Any:
        is_object = objects.is_record(type(value)) and not isinstance(value, Staged)
        return (
            ()
            if is_object or callable(value) and not isinstance(value, Union)
            else walk.children(value)
        )

    return any(isinstance(each, Remote) for each in walk.reachable(values, inside))


def _why(*values: object) -> tuple[str, str]:
    for each in (each._reference for each in values if isinstance(each, Remote)):
        if each.cls is not None:
            cause = f"an object of type `{each.cls.__name__}` cannot be used in compiled code"
            return each.why or (cause, TAKE_OUT)
    return "this works on a value that only the interpreter can use", _CALL_OUTSIDE


def operate(name: str, *operands: object) -> Any:
    """An operator, by its name in the `operator` module."""
    for method, args in (f"__{name}__", operands), (f"__r{name}__", operands[::-1]):
        if (result := _by_own_code(method, *args)) is not NotImplemented:
            return result
    is_in_place = name[0] == "i" and name[1:] in BINARY
    if isinstance(operands[0], Remote) and (is_in_place or name in ("setitem", "delitem")):
        insides.note_possible_change()
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    keeps = name in _STORING and not isinstance(operands[0], Array)
    position = operands[1] if name == "getitem" and type(operands[1]) is int else None
    learns = None if name in ("setitem", "delitem") else (name, position)
    manner = Manner(_why(*operands), is_operator=True, watches=True, learns=learns)
    lending.flush()
    if is_in_place and isinstance(operands[0], Array):
        return _update_array(function, operands[0], operands[1], manner)
    return hand_over(
        function, operands, {}, manner, Reading.NOTHING if keeps else Reading.CONTAINERS
    )


def _update_array(function: Any, array: Array, other: object, manner: Manner) -> object:
    """NumPy may leave it to the other operand, such as a sparse matrix, to make a new object."""
    manner = replace(manner, answers=[inputs.fixed(host.END)], learns=None)
    result = hand_over(host.unless_same, (function, array, other), {}, manner, Reading.CONTAINERS)
    if isinstance(other, Remote) and other._reference.cls is not None:
        return split_unions(lambda each: array if each is host.END else each, result)
    message = "this operand makes a new object instead of changing the array\nwrite `x = x + y`"
    check(split_unions(lambda each: each is host.END, result), CompileError, message)
    return array


def _by_own_code(name: str, owner: object, /, *args: object, **kwargs: object) -> Any:
    method = isinstance(owner, Remote) and current().library.method_of_remote(owner, name)
    return method(owner, *args, **kwargs) if method else NotImplemented


class _Method(Deferred):
    """That of a remote object, for which the library has code."""

    __slots__ = ()

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        _, owner, name = self.parts
        result = _by_own_code(name, owner, *args, **kwargs)
        return call(_fetched(owner, name), args, kwargs) if result is NotImplemented else result


def convert(function: Callable[..., object], *operands: object) -> Any:
    """One of the functions whose result has one type."""
    manner = Manner(_why(*operands), [_ANSWERS[function]], is_exact=True, is_operator=True)
    return hand_over(function, operands, {}, manner, Reading.CONTAINERS)


def attribute(owner: Remote, name: str) -> Any:
    if current().library.method_of_remote(owner, name):
        return _Method((getattr, owner, name))
    own = current().library.property_of_remote(owner, name)
    return _fetched(owner, name) if own is NotImplemented else own


def _fetched(owner: Remote, name: str) -> Any:
    result = ask(
        getattr,
        (owner, name),
        manner=Manner(_why(owner), is_operator=True, learns=requests.Attribute(name)),
    )
    if isinstance(result, Remote) and result._reference.handle is not None:
        state(Attributes)[result._reference.handle] = owner, name
    return result


def method_of(callee: object) -> tuple[Remote, str] | None:
    handle = callee._reference.handle if isinstance(callee, Remote) else None
    return None if handle is None else state(Attributes).get(handle)


def _as_part_of_a_call(method: Remote) -> None:
    """Looking a method up is not counted apart from its call."""
    eqn = current().builder.definitions[method._reference.handle]  # type: ignore[index]
    request = eqn.params["message"].request
    request.site, request.is_avoidable, request.is_counted = None, False, False
    state(Requests).cheap.pop(request, None)


def unpacked(value: Remote, count: int) -> tuple[object, ...]:
    items = ask(host.exactly, (value, count), manner=Manner(_why(value), is_operator=True))
    manners = (Manner(is_operator=True, learns=("item", n)) for n in range(count))
    return tuple(ask(operator.getitem, (items, n), manner=each) for n, each in enumerate(manners))


def call(
    function: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    why: tuple[str, str] | None = None,
) -> Any:
    """`why` is the refusal for where there is no interpreter."""
    if not any(isinstance(each, Spread) for each in (*args, *kwargs.values())):
        if (result := _by_own_code("__call__", function, *args, **kwargs)) is not NotImplemented:
            return result
    if isinstance(function, Remote) and function._reference.constant is not None:
        function = function._reference.constant
    name = "this" if isinstance(function, Staged) else f"`{purity.name_of(function)}`"
    written = name if isinstance(function, Staged) else f"`{purity.as_written(function)}`"
    if hint := purity.instead_of_frames(function):
        refuse(f"{written} cannot be compiled", hint)
    is_native = name != "this" and why is None and current().library.lookup(function) is not None
    why = why or (_why(function, *args) if is_native or name == "this" else None)
    requests.note(why := why or (f"{written} cannot be compiled", _CALL_OUTSIDE))
    manner = Manner(why, is_operator=is_native, watches=not is_native, learns="call")
    if is_native and function in _ANSWERS:
        manner = replace(manner, answers=[_ANSWERS[function]], is_exact=True, learns=None)
    elif not is_native:
        lending.flush()
    reading = Reading.of(function)
    shape = _shape_of_result(function, args, kwargs)
    if isinstance(shape, list):
        manner, shape = replace(manner, answers=shape, is_exact=True, learns=None), None
    elif shape is not None:
        manner = replace(manner, learns=None)
    if function is setattr or function is delattr or function is next:
        insides.note_possible_change()
    if not is_native and not _only_computes(function) and (place := user_location()):
        state(Requests).effects[place] = None
        insides.note_possible_change()
    is_eager = reading != Reading.NOTHING
    if method := method_of(function):
        is_eager = method[1] in _TAKING_ALL
        _as_part_of_a_call(function)
        if method[1] in ("query", "eval") and any(type(x) is str and "@" in x for x in args):
            refuse("a name after `@` cannot be compiled", "put the value into the text instead")
        manner = replace(manner, is_operator=hasattr(np.ndarray, method[1]))
    if isinstance(function, Remote):
        function, args = current().policy.workshop.dispatcher(user_location()), (function, *args)
    elif (
        isinstance(function, type)
        and objects.has_traced_methods(function)
        and not objects.is_library(function.__module__)
    ):
        function, args = (
            current().policy.workshop.compiled(original_of(function), user_location()),
            (function, *args),
        )
    elif is_users(function):
        function, args, reading = operator.call, (function, *args), Reading.NOTHING
    if name.startswith("`traceback.") and state(Handled) and state(Handled)[-1]:
        function, args = host.while_handling, (state(Handled)[-1][0], function, *args)
    if any(isinstance(each, Spread) for each in (*args, *kwargs.values())):
        stars = tuple(isinstance(each, Spread) for each in args)
        function, args = host.spreading, (function, stars, *args)
    args = [_all_items(each) if is_eager or name in _TAKING_ALL else each for each in args]
    return results.as_shape(hand_over(function, args, kwargs, manner, reading), shape)


def _shape_of_result(
    function: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> results.Shape:
    if method := method_of(function):
        return results.of_method(method[0]._reference.cls, method[1], args, kwargs)
    return None if isinstance(function, Staged) else results.of_function(function, args, kwargs)


def _all_items(value: object) -> object:
    """For a function that takes them all at once."""
    is_iterator = isinstance(value, Stream | Cursor) and not isinstance(value, Deferred)
    return Deferred((iter, collect(value))) if is_iterator else value


def _only_computes(function: object) -> bool:
    if isinstance(function, Staged):
        return False
    name = purity.name_of(function)
    is_scipys = name.startswith("scipy.") and not name.startswith("scipy.io") and "save" not in name
    return is_scipys or name.startswith("tqdm.") or purity.is_pure(function)


def call_method(
    name: str, args: Sequence[object], kwargs: Mapping[str, object], why: tuple[str, str] | None
) -> Any:
    """That of the first argument, an array or a random generator."""
    manner = Manner(why or _why(*args), is_operator=why is None, learns="call")
    method = Deferred((getattr, args[0], name))
    reading = Reading.NOTHING if name == "shuffle" else Reading.CONTAINERS
    return hand_over(host.call_bound, (method, *args), kwargs, manner, reading)


def show(
    function: object, args: Sequence[object], kwargs: Mapping[str, object], why: tuple[str, str]
) -> None:
    """Call a function that only looks at its arguments, as `print` does."""
    hand_over(function, args, kwargs, Manner(why, watches=True), Reading.OBJECTS)


def hosted(items: list[Any]) -> Remote:
    manner = Manner(("a library may change or keep this list", "give it a tuple"))
    is_stored = isinstance(items, Staged)
    return hand_over(
        list,
        [
            Deferred((iter, items)) if is_stored else tuple(items),
        ],
        {},
        manner,
        Reading.NOTHING,
    )


def iterator_of(items: Remote) -> Remote:
    return ask(iter, [items], manner=Manner(_why(items)))


def next_step(iterator: Remote) -> Step:
    manner = Manner(_why(iterator), [inputs.fixed(host.END)], is_operator=True, learns="next")
    insides.note_possible_change()
    return split_unions(
        lambda item: (False, NOTHING, None) if item is host.END else (True, item, None),
        ask(next, (iterator, host.END), manner=manner),
    )


def tick(iterator: Remote, unless: Callable[[], object] | None = None) -> None:
    """Take an item, and drop it."""

    def take() -> None:
        ask(next, (iterator, None), manner=Manner(_why(iterator), [inputs.fixed(None)]))

    current().control.operators.if_stmt(unless and unless(), lambda: None, take)


def enter(manager: Remote) -> object:
    lending.flush()
    insides.note_possible_change()
    return ask(host.enter, [manager], manner=Manner(_why(manager), watches=True))


def leave(manager: Remote, error: object) -> Condition:
    """Gives whether the manager has dealt with the exception."""
    lending.flush()
    manner = Manner(_why(manager), [BOOLEAN], is_exact=True, watches=True, shows_text=False)
    return ask(host.leave, (manager, error), manner=manner)


def throw(error: Remote, *cause: object) -> NoReturn:
    ask(host.throw, [error, *cause])
    check(False, AssertionError, "the interpreter has not raised")
    raise Unreachable


class Interpreter:
    operate = staticmethod(operate)
    attribute = staticmethod(attribute)
    call = staticmethod(call)
    convert = staticmethod(convert)
    hosted = staticmethod(hosted)
    unpacked = staticmethod(unpacked)
