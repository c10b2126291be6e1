"""Converts the arguments and the results of JAX's functions, and of the libraries built on JAX.

JAX gets tracers for stand-ins, and plain copies of the containers that hold them. An object of a
library, such as a module of Flax's, must keep its identity. So its slots are replaced in place for
the length of the call, and whatever the library has changed meanwhile stays changed.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from malt.ir import jax_api
from malt.jax_bridge import routing
from malt.jax_bridge.callbacks import Callbacks
from malt.jax_bridge.jax_types import is_symbolic
from malt.jax_bridge.session import MaltTracer, adopt, session, tracer_of
from malt.library.core.coercion import as_array
from malt.signature import jax_values, objects, packages
from malt.tracing.boundary import purity
from malt.tracing.boundary.outside import Outside
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array, Shape
from malt.tracing.core.context import natively, state
from malt.tracing.core.scalar import Scalar, known
from malt.tracing.core.staged import Staged
from malt.tracing.values import walk
from malt.tracing.values.bookkeeping import InUse
from malt.tracing.values.copies import original_of
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.mixed import as_promoted
from malt.tracing.values.union import Union

Slots = dict[Hashable, object]
_CONTAINERS = (list, List, dict, collections.OrderedDict, collections.defaultdict)
_PLAIN = (types.NoneType, bool, int, float, str)
_TOP_LEVEL = jax_api.level_of(None)
"""To a library, compiled code must look like code that is under no transformation."""


class Undecided(BaseException):
    """JAX is to be given a value whose structure depends on the path taken."""

    def __init__(self, union: Union) -> None:
        self.union = union


@dataclass(eq=False)
class _Hidden:
    """Keeps a stand-in from JAX, which would turn it into a JAX value."""

    value: object


@dataclass
class _Lent:
    """A mutable object, and the one that JAX has for it, which may be the same."""

    own: object
    theirs: object
    before: Slots
    given: Slots


def is_integer(value: object) -> bool:
    """Whether this is a run-time integer: Python's, NumPy's or JAX's."""
    value = known(value.data if isinstance(value, JaxValue) else value)
    return isinstance(value, Scalar) and value.dtype.kind in "iu"


class Crossing:
    """The values of one call, on their way to JAX and back."""

    def __init__(self, chosen: Mapping[int, object] = {}, hides: bool = False) -> None:
        """`chosen` has an option for the identity of each union.

        If it `hides`, the call only rearranges trees, and leaves numbers and NumPy arrays as such.
        """
        self._chosen, self._hides = chosen, hides
        self._given: dict[int, tuple[object, object]] = {}
        self._taken: dict[int, tuple[object, object]] = {}
        self._lent: list[_Lent] = []
        self._recast: list[tuple[object, type]] = []
        self.routes_methods = not hides
        """If not, objects have the user's own classes, as in a tree's structure from outside."""
        self.passes_through = False
        """Whether a number or a NumPy array that comes back inside a container is still that."""

    # To JAX

    def give(self, value: object, is_inside: bool = False) -> Any:
        """`is_inside` tells that it is held by an object of a library."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Staged):
            return self._stand_in(value, is_inside)
        if id(value) not in self._given:
            self._given[id(value)] = value, value  # for what leads back to it
            self._given[id(value)] = value, self._converted(value, is_inside)
        return self._given[id(value)][1]

    def _stand_in(self, value: object, is_inside: bool) -> object:
        if id(value) in self._chosen:
            return self.give(self._chosen[id(value)], is_inside)
        is_hidden = self._hides and not is_inside
        if is_hidden and isinstance(value, GrowableList):
            return [self.give(item) for item in value]
        if isinstance(value, Union) and not value.is_numeric:
            if not is_hidden or any(map(_is_tree, value._options)):
                raise Undecided(value)
        if is_hidden:
            return _Hidden(value)
        value = known(as_array(value) if isinstance(value, GrowableList) else as_promoted(value))
        return tracer_of(value) if isinstance(value, Scalar | Array | JaxValue) else value

    def _converted(self, value: Any, is_inside: bool) -> object:
        cls = type(value)
        if isinstance(value, tuple | slice):
            items = {key: self.give(x, is_inside) for key, x in walk.items_of(value).items()}
            plain = tuple if cls is Shape else original_of(cls)
            is_same = plain is cls and objects.same_slots(items, walk.items_of(value))
            return value if is_same else walk.with_items(value, items, plain)
        if cls in _CONTAINERS or objects.is_jax_object(value):
            return self._lend(value, is_inside)
        if isinstance(value, type):
            return state(Outside).substitute(value) if objects.is_jax_class(value) else value
        if jax_values.is_description(value):
            return session().own_level if value == _TOP_LEVEL else value
        if jax_values.is_node(original_of(cls)):
            return _by_leaves(functools.partial(self.give, is_inside=is_inside), value)
        if self._hides:
            return value
        return routing.routed(value, _callback, functools.partial(self.give, is_inside=True))

    def _lend(self, node: object, is_inside: bool) -> object:
        is_object, before = objects.is_jax_object(node), objects.slots(node)
        if (
            is_object
            and not self._hides
            and any(map(_tells_floats_from_arrays, type(node).__mro__))
        ):
            _require_constant_floats(tuple(before.values()))
        given = {key: self.give(item, is_inside or is_object) for key, item in before.items()}
        theirs = node
        if is_object:
            _assign(node, given, before)
            cls = (state(Outside).substitute if self.routes_methods else original_of)(type(node))
            if cls is not type(node):
                self._recast.append((node, type(node)))
                objects.set_class(node, cls)
        elif type(node) is List or not objects.same_slots(given, before):
            theirs = walk.with_items(node, given, list if type(node) is List else None)
        self._lent.append(_Lent(node, theirs, before, given))
        return theirs

    # Back from JAX

    def finish(self, result: object = None) -> Any:
        """Give the lent objects their own values again, or the new ones; and convert the result."""
        for each in self._lent:
            self._taken[id(each.theirs)] = each.theirs, each.own
        for each in self._lent:
            now = objects.slots(each.theirs)
            kept = {key: self._kept(each, key, value) for key, value in now.items()}
            _assign(each.own, kept, objects.slots(each.own))
        for node, cls in self._recast:
            objects.set_class(node, cls)
        return adopt(result) if isinstance(result, MaltTracer) else self.take(result)

    def _kept(self, lent: _Lent, key: Hashable, value: object) -> object:
        """Libraries often replace a part of an object with an equal one, which is no change."""
        if key in lent.given and walk.are_alike(value, lent.given[key]):
            return lent.before[key]
        return self.take(value, is_inside=True)

    def take(self, value: Any, is_inside: bool = False) -> Any:
        """While a library's call is under way, its objects go on holding what it has put there."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, _Hidden):
            return value.value
        if id(value) in self._taken:
            return self._taken[id(value)][1]
        if is_inside and session().open_calls:
            return value
        if isinstance(value, MaltTracer):
            is_kept = value.origin is not None and (is_inside or self.passes_through)
            return value.origin if is_kept else adopt(value)
        if not objects.is_jax_object(value) and is_symbolic(value):  # one may pose as its array
            return session().symbols.size(value)
        self._taken[id(value)] = value, value
        self._taken[id(value)] = value, self._restored(value, is_inside)
        return self._taken[id(value)][1]

    def _restored(self, value: Any, is_inside: bool) -> object:
        cls = type(value)
        if objects.is_jax_object(value):
            if not session().open_calls:
                now = objects.slots(value)
                _assign(value, {key: self.take(item, True) for key, item in now.items()}, now)
            return value
        if isinstance(value, tuple | slice) or cls in _CONTAINERS:
            items = {key: self.take(item, is_inside) for key, item in walk.items_of(value).items()}
            return walk.with_items(value, items, List if cls is list else _traced_class(cls))
        if jax_values.is_description(value):
            return _TOP_LEVEL if value == session().own_level else value
        if not isinstance(value, Staged) and jax_values.is_node(cls):
            result = _by_leaves(functools.partial(self.take, is_inside=is_inside), value)
            return _as_class(result, _traced_class(type(result)))
        return routing.unrouted(value)


def _package_of(code: object) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


def _tells_floats_from_arrays(code: object) -> bool:
    """Equinox trains the arrays in a tree, and leaves Python's numbers alone."""
    return _package_of(code) == "equinox"


def _require_constant_floats(fields: object) -> None:
    for each in walk.leaves(fields, lambda x: isinstance(x, (tuple, *_CONTAINERS))):
        if isinstance(each, Scalar) and each.python and isinstance(known(each), Scalar):
            if each.dtype.kind in "fc":
                each.needed("as a setting of a module", "make it an array, with `jnp.asarray`")


def _is_tree(value: object) -> bool:
    return value is None or isinstance(value, tuple) or objects.is_mutable(value)


def _assign(node: object, slots: Slots, now: Slots) -> None:
    if not objects.same_slots(slots, now):
        objects.set_slots(node, slots)


def _traced_class(cls: type) -> type:
    return state(Outside).substitute(cls) if objects.has_traced_methods(cls) else cls


def _by_leaves(convert: Callable[[object], object], value: object) -> object:
    """For a class that the user has registered with JAX."""
    plain = _as_class(value, original_of(type(value)))
    children, node = jax.tree.flatten(plain, is_leaf=lambda item: item is not plain)
    converted = list(map(convert, children))
    unchanged = all(new is old for new, old in zip(converted, children))
    return plain if unchanged else jax.tree.unflatten(node, converted)


def _as_class(value: object, cls: type) -> object:
    """JAX knows a user's class as a pytree, and not the subclass that traced code uses for it."""
    return value if type(value) is cls else walk.with_items(value, walk.items_of(value), cls)


def to_jax(value: object) -> Any:
    """A value as JAX is to see it from now on."""
    try:
        return Crossing().give(value)
    except Undecided as undecided:
        undecided.union.needed("as a result for JAX, and its structure depends on the path taken")


def from_jax(value: object) -> Any:
    """What JAX gave, as traced code is to see it."""
    return Crossing().take(value)


@contextlib.contextmanager
def _calling() -> Iterator[None]:
    session().calls += not session().open_calls
    session().open_calls += 1
    try:
        yield
    finally:
        session().open_calls -= 1


def across(crossing: Crossing, function: Any, args: object, kwargs: object) -> Any:
    """Call one of JAX's functions, or a library's."""
    result = None
    crossing.routes_methods &= not isinstance(function, jax.stages.Wrapped)
    crossing.passes_through = packages.is_jax_library(_package_of(function))
    if isinstance(function, types.FunctionType) and _tells_floats_from_arrays(function):
        _require_constant_floats((args, kwargs))
    try:
        callee = function if purity.is_own_code(function) else crossing.give(function)
        positional, keywords = crossing.give(args), crossing.give(kwargs)
        with _calling():
            result = callee(*positional, **keywords)
    finally:
        result = crossing.finish(result)
    return result


def _callback(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """How JAX, or a library, calls one of the user's functions."""

    def body(arguments: Any) -> object:
        positional, keywords = from_jax(arguments)
        theirs, in_use = tuple(filter(objects.is_jax_object, positional)), state(InUse)
        in_use.append(theirs)
        try:
            result = call(function, *positional, **keywords)
        finally:
            in_use.pop()
        to_jax(theirs)  # whose lists may have grown
        return to_jax(result)

    return state(Callbacks).run(function, body, (args, kwargs))


def subclass_of(cls: type) -> type:
    """What traced code uses for a class of the user's that derives from a library's."""
    return routing.subclass_of(cls, _callback)


def call_on_leaves(
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    chosen: Mapping[int, object],
) -> object:
    """Call one of `jax.tree`'s functions."""

    def argument(value: object) -> object:
        if not callable(value) or isinstance(value, Staged) or jax_values.is_node(type(value)):
            return value

        def on_leaves(*given: object, **named: object) -> object:
            return Crossing(hides=True).give(call(value, *from_jax(given), **from_jax(named)))

        return on_leaves

    def run(*given: object, **named: object) -> object:
        return natively(function, *given, **named)

    keywords = {key: argument(value) for key, value in kwargs.items()}
    return across(Crossing(chosen, hides=True), run, tuple(map(argument, args)), keywords)
