"""Leads the calls that JAX and its libraries make of the user's code back through the tracer.

Nothing is patched. A library gets a new function in place of each of the user's, and a copy of
each of its own wrappers that leads to one. For a class it gets a subclass with such methods. As
these are new, none of JAX's caches mixes them up with the originals.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from malt.signature import jax_values, objects, packages
from malt.tracing.boundary import purity
from malt.tracing.boundary.outside import Outside
from malt.tracing.core.context import is_tracing, refuse, state
from malt.tracing.values import walk
from malt.tracing.values.copies import Originals, is_local, original_of

Callback = Callable[..., object]
"""Takes one of the user's functions, and its arguments."""
_NOT_ROUTED = frozenset(
    """__new__ __del__ __repr__ __str__ __hash__ __eq__ __init_subclass__ __class_getitem__
    __getnewargs__ __annotate_func__""".split()
)
_HOLDERS = (types.CellType, tuple, list, dict, functools.partial)


def _is_for_the_tracer(value: object) -> bool:
    """Whether a library must not call it by itself."""
    if isinstance(value, types.FunctionType):
        if id(value) in state(Originals) or objects.is_synthesised(value):
            return False
        return not purity.is_jax_code(value)
    is_compiled = type(value).__module__.startswith("malt.") and callable(value)
    is_users = callable(value) and objects.is_users_method(type(value), "__call__")
    return is_compiled or (is_users and not objects.is_jax_object(value))


def _is_wrapper(value: object) -> bool:
    """Whether it is an object in which JAX or a library keeps functions, such as a `custom_vjp`."""
    cls = type(value)
    is_used_as_code = callable(value) or hasattr(cls, "__get__")
    is_open = objects.is_written_in_python(cls) and hasattr(value, "__dict__")
    return is_used_as_code and is_open and packages.is_traced_by_jax(cls.__module__)


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        is_closure = packages.is_traced_by_jax(value.__globals__.get("__name__"))
        return (value.__closure__ or ()) if is_closure else ()
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, functools.cached_property) or _is_wrapper(value):
        return vars(value).values()
    return walk.children(value) if isinstance(value, _HOLDERS) else ()


def _needs_routing(value: object) -> bool:
    """Whether it leads to code or to state of the user's."""
    return any(
        _is_for_the_tracer(each) or objects.is_jax_object(each) or isinstance(each, np.ndarray)
        for each in walk.reachable(value, _parts)
    )


def routed(value: Any, callback: Callback, give: Callable[[object], Any]) -> object:
    """What a library is to see of a callable, or else the value. `give` converts its parts."""
    if isinstance(value, types.MethodType) and objects.is_jax_object(value.__self__):
        result: object = types.MethodType(give(value.__func__), give(value.__self__))
    elif isinstance(value, functools.partial) and not purity.is_jax_code(value.func):
        result = _through(callback, value)
    elif isinstance(value, functools.partial):
        result = functools.partial(give(value.func), *give(value.args), **give(value.keywords))
    elif isinstance(value, types.MethodType):
        result = value if purity.is_jax_code(value) else _through(callback, value)
    elif _is_for_the_tracer(value):
        result = _through(callback, value)
    elif isinstance(value, types.FunctionType) and _needs_routing(value):
        result = _with_cells(value, give)
    elif _is_wrapper(value) and _needs_routing(value) and not objects.is_jitted(value):
        result = _with_attributes(value, give)
    else:
        result = value
    if result is not value:
        state(Originals).add(result, value)
    return result


def unrouted(value: object) -> object:
    return original_of(value) if callable(value) and not isinstance(value, type) else value


def _through(callback: Callback, function: Callable[..., object]) -> Callable[..., object]:
    def traced(*args: object, **kwargs: object) -> object:
        if not is_tracing() and not is_local(function):  # a library has kept it in a result
            return function(*args, **kwargs)
        return callback(function, *args, **kwargs)

    keeps_attributes = isinstance(function, types.FunctionType)
    updated = functools.WRAPPER_UPDATES if keeps_attributes else ()
    return functools.update_wrapper(traced, function, updated=updated)


def _with_cells(function: types.FunctionType, give: Callable[[object], Any]) -> object:
    outside = state(Outside)

    def cell(own: types.CellType) -> types.CellType:
        if not _needs_routing(own):
            return own
        contents = own.cell_contents
        if id(function) in outside.library_code:
            contents = outside.cell(own, "variable").cell_contents
        return types.CellType(give(contents))

    closure = tuple(map(cell, function.__closure__ or ()))
    result = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, closure
    )
    result.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(result, function)
    result.__dict__ = vars(function).copy()
    return result


def _with_attributes(wrapper: Any, give: Callable[[object], Any]) -> object:
    result, outside = objects.blank(wrapper), state(Outside)
    is_outside = id(wrapper) in outside.library_code
    for name, value in vars(wrapper).items():
        if _needs_routing(value):
            value = give(outside.attribute(wrapper, name) if is_outside else value)
        vars(result)[name] = value
    return result


def subclass_of(cls: type, callback: Callback) -> type:
    """It is made as the user would make it, so that the library registers it."""
    members = _routed_members(cls, callback)
    if not members:
        return cls
    if objects.watches_subclasses(cls):
        refuse(
            f"`{cls.__name__}` derives from a library's class, and has its own `__init_subclass__`",
            "use a class decorator instead",
        )
    members |= {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    parents = [base for base in cls.__bases__ if objects.is_jax_class(base)]
    others = [x for x in map(state(Outside).substitute, parents) if x not in parents]
    result = types.new_class(cls.__name__, (cls, *others), {}, lambda body: body.update(members))
    # A subclass does not inherit what a decorator has registered.
    return result if jax_values.is_node(result) == jax_values.is_node(cls) else cls


def _routed_members(cls: type, callback: Callback) -> dict[str, object]:
    def member(value: Any) -> Any:
        if not any(map(_is_for_the_tracer, walk.reachable(value, _parts))):
            return value
        if isinstance(value, property):
            return property(member(value.fget), member(value.fset), member(value.fdel))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(member(value.__func__))
        if isinstance(value, functools.cached_property):
            return functools.cached_property(member(value.func))
        if isinstance(value, tuple | list | dict):
            return walk.mapped(member, value)
        return routed(value, callback, member)

    fields = getattr(cls, "__dataclass_fields__", ())
    own = [base for base in cls.__mro__ if not objects.is_library(base.__module__)]
    names = dict.fromkeys(name for base in own for name in vars(base))
    found = {
        name: inspect.getattr_static(cls, name)
        for name in names
        if name not in _NOT_ROUTED and name not in fields
    }
    code = {name: value for name, value in found.items() if hasattr(type(value), "__get__")}
    return {name: new for name, value in code.items() if (new := member(value)) is not value}
