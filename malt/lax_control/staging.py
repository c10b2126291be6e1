"""The operators that stage control flow with `lax`, where it depends on JAX's tracers."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from malt.ir.jax_api import Tracer, is_eager
from malt.lax_control import functions, sharing
from malt.lax_control.calls import PlainOperators, bound_call, converted_or_plain, is_partial
from malt.lax_control.functions import Count, Counted
from malt.lax_control.state import (
    RESULT,
    State,
    described,
    holds_tracers,
    is_held,
    joined,
    packed,
    raise_if_from_tracing,
    refuse,
    unpacked,
)
from malt.rewriter.operators import Clause, Pattern, Thunk
from malt.signature import objects
from malt.signature.packages import is_library

Truth: TypeAlias = bool | jax.Array

_UNROLLED = 16
"""A loop of up to this many trips stays Python's, so that it may index and extend lists."""
_VIEWS = frozenset(["ravel", "reshape", "squeeze", "swapaxes", "transpose"])


def is_transforming() -> bool:
    return not is_eager()


@functools.cache
def operators(recursive: bool) -> LaxOperators:
    return LaxOperators(recursive)


def _is_traced(value: object) -> TypeGuard[Tracer]:
    return isinstance(value, Tracer)


def _truth(value: object) -> Truth:
    if not _is_traced(value):
        return bool(value)
    if value.size != 1:
        raise ValueError("The truth value of an array with more than one element is ambiguous")
    return value.reshape(()).astype(bool)


def _has_ended(until: Thunk | None) -> object:
    return until is not None and until()


def _in_place(name: str) -> staticmethod[[object, object], object]:
    """A NumPy array cannot take traced values, or change under a traced condition."""

    def apply(target: object, value: object) -> object:
        if isinstance(target, np.ndarray) or sharing.is_view(target):
            sharing.require_unshared(target)
        if not isinstance(target, np.ndarray):
            return getattr(operator, f"__i{name}__")(target, value)
        result = getattr(operator, f"__{name}__")(target, value)
        return result.astype(
            jax.dtypes.canonicalize_dtype(target.dtype) if _is_traced(result) else target.dtype
        )

    return staticmethod(apply)


class _Indexed:
    def __init__(self, container: Any) -> None:
        self._container = container

    def __getitem__(self, key: object) -> object:
        return sharing.part_of(functions.indexable(self._container, key), key)

    @property
    def T(self) -> object:
        return sharing.shared(self._container.T, self._container)

    def __setitem__(self, key: object, value: object) -> None:
        if isinstance(self._container, jax.Array | np.ndarray):
            refuse("a store into an array that is not a local variable", "assign it to one first")
        self._container[key] = value

    def __delitem__(self, key: object) -> None:
        del self._container[key]

    def _set_factory(self, factory: object) -> None:
        self._container.default_factory = factory

    default_factory = property(fset=_set_factory)


class LaxOperators(PlainOperators):
    watches_views = True

    def __init__(self, recursive: bool) -> None:
        self._recursive = recursive

    def call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        owner = getattr(function, "__self__", None)
        if sharing.is_array(owner) and function.__name__.lstrip("_") in _VIEWS:
            return sharing.shared(function(*args, **kwargs), owner)
        if (other := functions.for_tracers(function, args, kwargs)) is not None:
            return other(*args, **kwargs)
        if isinstance(function, types.MethodType):
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        if isinstance(function, functools.partial) and is_partial(function):
            return self.call(function.func, *function.args, *args, **function.keywords | kwargs)
        if isinstance(function, types.FunctionType) and objects.is_user_function(function):
            function = converted_or_plain(function, self) if self._recursive else function
        elif not is_library(type(function).__module__) and (call := bound_call(function)):
            return self.call(call, *args, **kwargs)
        return super().call(function, *args, **kwargs)

    def try_stmt(
        self,
        body: Thunk,
        *clauses: Clause,
        orelse: Thunk = lambda: None,
        final: Thunk = lambda: None,
        until: Thunk = lambda: False,
    ) -> None:
        def no_classes() -> tuple[()]:
            raise_if_from_tracing(sys.exception())
            return ()

        def drops_error() -> object:
            raise_if_from_tracing(sys.exception())
            if _is_traced(jumped := until()):
                refuse("an exception that `finally` drops under a traced condition")
            return jumped

        first = (no_classes, lambda: None)
        super().try_stmt(body, first, *clauses, orelse=orelse, final=final, until=drops_error)

    def with_stmt(self, manager: Any, body: Callable[[object], object]) -> None:
        swallowed = None
        with manager as value:
            try:
                body(value)
            except Exception as error:
                swallowed = error
                raise
        raise_if_from_tracing(swallowed)

    def at(self, container: object) -> object:
        return _Indexed(container)

    def set_item(self, container: object, key: object, value: object) -> object:
        if not isinstance(container, jax.Array | np.ndarray) and not holds_tracers(key):
            return super().set_item(container, key, value)
        sharing.require_unshared(container)
        array = jnp.asarray(container)
        if isinstance(key, jax.Array) and key.dtype == bool and not jnp.ndim(value):
            return jnp.where(key, jnp.asarray(value, array.dtype), array)
        functions.indexable(array, key)
        return array.at[key].set(jnp.asarray(value).astype(array.dtype))

    def not_(self, value: object) -> Truth:
        return ~_truth(value) if _is_traced(value) else not value

    def and_(self, value: object, *rest: Thunk) -> object:
        return (
            self.if_exp(value, lambda: self.and_(rest[0](), *rest[1:]), lambda: value)
            if rest
            else value
        )

    def or_(self, value: object, *rest: Thunk) -> object:
        return (
            self.if_exp(value, lambda: value, lambda: self.or_(rest[0](), *rest[1:]))
            if rest
            else value
        )

    def in_(self, item: object, container: Any) -> Truth:
        if not holds_tracers(item, container) or isinstance(container, dict | str):
            return item in container
        return jnp.any(
            jnp.asarray(container if hasattr(container, "shape") else list(container)) == item
        )

    def f_string(self, template: str, *values: object) -> object:
        return (
            functions.Template(template, values)
            if holds_tracers(values)
            else template.format(*values)
        )

    def each(
        self,
        items: Iterable[object],
        element: Callable[..., object],
        where: Callable[..., object] | None = None,
        unpack: Pattern = "name",
        nested: bool = False,
    ) -> object:
        if where is None:
            return super().each(items, element, None, unpack, nested)

        def decided(*names: object) -> object:
            if _is_traced(test := where(*names)):
                refuse("a comprehension whose length depends on traced values")
            return test

        return super().each(items, element, decided, unpack, nested)

    def if_exp(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        if not _is_traced(test := _truth(test)):
            return then() if test else otherwise()
        state = State(then, otherwise)
        arms = [state.trace(then), state.trace(otherwise)]
        before = {slot: state.before(slot) for arm in arms for slot in arm.changed}
        kinds = {
            slot: joined(*(arm.changed.get(slot, described(value)) for arm in arms))
            for slot, value in before.items()
        }
        yes, no = (lambda arm=arm: packed(before | arm.run(), kinds) for arm in arms)
        found = unpacked(jax.lax.cond(test, yes, no), kinds)
        for slot, value in before.items():
            if not all(slot in arm.changed for arm in arms):
                sharing.shared(found[slot], value)
        return state.install(found)

    def while_stmt(self, test: Thunk, body: Thunk, until: Thunk | None = None) -> None:
        def trip(_: Count) -> Truth:
            body()
            return _truth(self.and_(self.not_(_has_ended(until)), lambda: _truth(test())))

        holds = _truth(test())
        while not _is_traced(holds):
            if not holds:
                return
            holds = trip(0)
        _loop(State(test, body, until), trip, holds, None)

    def for_stmt(
        self, items: Iterable[object], body: Callable[[object], object], until: Thunk | None = None
    ) -> None:
        counted = functions.counted(items)
        is_fixed = counted is not None and isinstance(counted.length, int)
        if counted is None or (
            is_fixed and (counted.length <= _UNROLLED or not holds_tracers(items, body))
        ):
            self._unroll(items if counted is None else counted, body, until)
            return

        def trip(index: Count) -> Truth:
            body(counted.item(index))
            return self.not_(_has_ended(until))

        _loop(State(body, until), trip, True, counted, has_exits=until is not None)

    def _unroll(
        self, items: Iterable[object], body: Callable[[object], object], until: Thunk | None
    ) -> None:
        stopped: object = False
        for item in items:
            self.if_exp(stopped, lambda: None, functools.partial(body, item))
            if not _is_traced(stopped := _has_ended(until)):
                if stopped:
                    return
            elif isinstance(items, Iterator) and is_held(items):
                refuse("how much of an iterator a loop uses, if a traced condition ends it")


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
    setattr(LaxOperators, f"i{_name}", _in_place(_name))


def _loop(
    state: State,
    trip: Callable[[Count], Truth],
    holds: Truth,
    counted: Counted | None,
    has_exits: bool = True,
) -> None:
    """Run `trip(index)` while it gives true. A fixed count makes a `scan`, which `grad` takes."""
    kinds = {RESULT: described(np.True_)}

    def starts() -> list[jax.Array]:
        return packed({slot: state.before(slot) for slot in kinds} | {RESULT: holds}, kinds)

    def traced(index: Count, arrays: list[jax.Array]) -> Truth:
        state.install(unpacked(arrays, kinds))
        return trip(index)

    while True:
        region = state.trace(traced, 0, starts())
        wider = kinds | {
            slot: joined(kinds.get(slot, described(state.before(slot))), kind)
            for slot, kind in region.changed.items()
        }
        if wider == kinds:
            break
        kinds = wider

    def step(index: Count, arrays: list[jax.Array]) -> list[jax.Array]:
        return packed(unpacked(arrays, kinds) | region.run(index, arrays), kinds)

    def guarded(index: Count, arrays: list[jax.Array]) -> list[jax.Array]:
        return jax.lax.cond(arrays[0], step, lambda _, same: same, index, arrays)

    if counted is not None and isinstance(counted.length, int):
        found = jax.lax.fori_loop(0, counted.length, guarded if has_exits else step, starts())
    else:
        _, found = jax.lax.while_loop(
            lambda pair: pair[1][0] & (counted is None or pair[0] < counted.length),
            lambda pair: (pair[0] + 1, step(*pair)),
            (0, starts()),
        )
    state.install(unpacked(found, kinds))
