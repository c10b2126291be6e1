"""The gate through which traced code reads the attributes of what it holds no copy of.

Those are classes, functions and modules, and what an instance gets from its class. Data is captured
as a global is, and can be assigned as one; code is guarded and traced. So is the absence of a name.
"""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from malt.signature import objects
from malt.signature.objects import UNBOUND, namespace_of
from malt.signature.source import Source
from malt.tracing.boundary.outside import Outside
from malt.tracing.control import trying
from malt.tracing.core.context import TraceAgain, current, fail, natively, refuse, state
from malt.tracing.core.naming import python_type, type_name
from malt.tracing.core.rejections import require_types
from malt.tracing.core.staged import Staged
from malt.tracing.values import hash_order, walk
from malt.tracing.values.copies import LocalClasses, is_local, original_of
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.references import Heap, key_of
from malt.tracing.values.union import Union, split, to_be_called, unless_unbound

_INSIDES_OF_FUNCTIONS = frozenset(
    "__annotations__ __closure__ __code__ __defaults__ __dict__ __globals__ __kwdefaults__".split()
)


class _Gate:
    __slots__ = ("_owner",)

    def __init__(self, owner: object) -> None:
        object.__setattr__(self, "_owner", owner)

    def __getattribute__(self, name: str) -> object:
        return read(object.__getattribute__(self, "_owner"), name)

    def __setattr__(self, name: str, value: object) -> None:
        write(object.__getattribute__(self, "_owner"), name, value)

    def __delattr__(self, name: str) -> None:
        target = object.__getattribute__(self, "_owner")
        if isinstance(target, type | types.FunctionType | types.ModuleType | enum.Enum):
            refuse(f"deleting the attribute `{name}` is not supported")
        natively(delattr, target, name)


class _Receiver(_Gate):
    __slots__ = ()

    def __getattribute__(self, name: str) -> object:
        return to_be_called(object.__getattribute__(self, "_owner"), name)


class _StandIn(_Gate):
    """Shows only the attributes that the true value has, and so none of the stand-in's own."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> object:
        value = object.__getattribute__(self, "_owner")
        require_attribute(value, name)
        return getattr(value, name)

    def __setattr__(self, name: str, new: object) -> None:
        value = object.__getattribute__(self, "_owner")
        require_attribute(value, name)
        try:
            setattr(value, name, new)
        except AttributeError:
            require_types(lambda specimen, given: setattr(specimen, name, given), value, new)
            raise


def _has_fixed_attributes(value: object) -> bool:
    """Whether it stands for a built-in type, whose instances have none of their own."""
    cls = python_type(value)
    return cls is not type(value) and not cls.__dictoffset__ and not isinstance(value, JaxValue)


def lacks(value: object, name: str) -> bool:
    """Whether it is a stand-in whose true value has no such attribute, whatever it has itself."""
    return _has_fixed_attributes(value) and not hasattr(python_type(value), name)


def require_attribute(value: object, name: str) -> None:
    if lacks(value, name):
        fail(AttributeError, f"'{type_name(value)}' object has no attribute '{name}'")


def owner(value: object) -> object:
    if _has_fixed_attributes(value):
        return _StandIn(value)
    return _Gate(value) if isinstance(value, Union) or _is_gated(value) else value


def receiver(value: object) -> object:
    return _Receiver(value) if isinstance(value, Union) else owner(value)


def _is_gated(value: object) -> bool:
    if isinstance(value, Staged):
        return False
    if isinstance(value, types.MethodType):  # which shows the attributes of its function
        return isinstance(value.__func__, types.FunctionType) and _is_gated(value.__func__)
    if isinstance(value, types.FunctionType):
        is_outside = objects.is_user_function(value) and not is_local(value)
        return is_outside or value in state(Outside).lacking_attributes
    if isinstance(value, super | types.ModuleType) or _is_wrapper(value):
        return True
    if objects.is_jax_object(value):
        return True
    return not objects.is_library((value if isinstance(value, type) else type(value)).__module__)


def _is_wrapper(value: object) -> bool:
    """Whether it is a library's, around a function, and may have been given attributes."""
    return type(value) is functools._lru_cache_wrapper or type(value).__module__ == "malt.compiled"


def _bases(cls: type) -> list[type]:
    """The user's own, of those that were there before the trace."""
    real = original_of(cls).__mro__
    return [
        x for x in real if not objects.is_library(x.__module__) and x not in state(LocalClasses)
    ]


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def read(value: Any, name: str, native: Callable[[Any, str], object] = getattr) -> object:
    if isinstance(value, Union):
        return split(read, value, name, native)
    plain = functools.partial(natively, native, value, name)
    if not _is_gated(value):
        try:
            return plain()
        except AttributeError:
            require_attribute(value, name)
            raise
    if objects.is_jax_object(value):
        return _of_jax_object(value, name)
    if name == "__dict__" and isinstance(value, type) and original_of(value) in _bases(value):
        return _members(original_of(value))
    if _is_special(name):
        found = plain()
        _rely_on_special(value, name, found)
        return found
    if _is_wrapper(value):
        return _data(value, name) if name in vars(value) and not callable(plain()) else plain()
    if isinstance(value, types.ModuleType):
        return state(Outside).member(value, name)
    if isinstance(value, types.MethodType):
        return read(value.__func__, name)
    if isinstance(value, types.FunctionType):
        if value in state(Outside).lacking_attributes:
            refuse(
                f"the attributes of `{value.__name__}` hold what compiled code cannot copy",
                "keep them in an object, and pass that",
            )
        missing = functools.partial(
            fail, AttributeError, f"'function' object has no attribute '{name}'"
        )
        return unless_unbound(_data(value, name), missing)
    if isinstance(value, super):
        bases = original_of(value.__self_class__).__mro__  # type: ignore[attr-defined]
        later = bases[bases.index(value.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        instance = value.__self__  # type: ignore[attr-defined]
        return _inherited(later, name, None if isinstance(instance, type) else instance, plain)
    if isinstance(value, type):
        from_metaclass = functools.partial(_inherited, type(value).__mro__, name, value, plain)
        is_found = any(name in vars(base) for base in original_of(value).__mro__)
        return _inherited(
            original_of(value).__mro__, name, None, plain if is_found else from_metaclass
        )
    if isinstance(value, enum.Enum) and name in vars(value):
        return _data(value, name)
    if isinstance(value, enum.Enum) and name == "value" and walk.holds_mutable(value.value):
        return _data(value, "_value_")
    if is_own(value, name):
        return plain()
    cls = original_of(type(value))
    inherited = functools.partial(_inherited, cls.__mro__, name, value, plain)
    if native is getattr and _is_computed(cls, name) and hasattr(cls, "__getattr__"):
        return _unless_missing(inherited, lambda: natively(type(value).__getattr__, value, name))
    return inherited()


def _of_jax_object(value: object, name: str) -> object:
    """Such an object has its attributes to itself, or from code of the user's or the library's."""
    cls = original_of(type(value))
    member = inspect.getattr_static(cls, name, UNBOUND)
    if is_own(value, name) or inspect.ismemberdescriptor(member):
        return adopt(natively(object.__getattribute__, value, name))
    if isinstance(member, types.FunctionType):
        return _inherited(cls.__mro__, name, value, lambda: types.MethodType(member, value))
    if _is_special(name):
        return natively(getattr, value, name)
    return _inherited(cls.__mro__, name, value, lambda: current().jax.call(getattr, value, name))


def read_or_unbound(value: object, name: str) -> object:
    """It may be `UNBOUND`, or a union with that."""
    cls = original_of(type(value))
    if _is_gated(value) and (_is_computed(cls, name) or hasattr(cls, "__getattr__")):
        return _unless_missing(lambda: read(value, name), lambda: UNBOUND)
    try:
        return read(value, name)
    except AttributeError:
        return UNBOUND


def _is_computed(cls: type, name: str) -> bool:
    """Whether code of the user's gives this attribute of an instance."""
    member = inspect.getattr_static(cls, name, None)
    is_property = isinstance(member, property | functools.cached_property)
    return is_property or objects.is_users_method(type(member), "__get__")


def _unless_missing(get: Callable[[], object], otherwise: Callable[[], object]) -> object:
    """`get()`, which may raise `AttributeError` on some paths."""
    found = None

    def take(source: Callable[[], object]) -> None:
        nonlocal found
        found = source()

    trying.attempt(lambda: take(get), trying.ignoring(AttributeError, then=lambda: take(otherwise)))
    return found


def _rely_on_special(value: object, name: str, found: object) -> None:
    """The others of a class are part of its description on disk."""
    is_plain = isinstance(found, str | int | float | None)
    if is_plain and isinstance(value, type | types.FunctionType):
        state(Outside).guard(Source(original_of(value), name))
    elif name == "__doc__" or (callable(value) and name in _INSIDES_OF_FUNCTIONS):
        hash_order.tie(f"`{name}`")


def _members(cls: type) -> types.MappingProxyType[str, object]:
    """The `__dict__` of a class, with its data captured."""
    state(Outside).classes.watch(cls)
    members = dict(vars(cls))
    for name, member in members.items():
        if not _is_special(name) and not hasattr(type(member), "__get__"):
            members[name] = _data(cls, name)
    return types.MappingProxyType(members)


def is_own(value: object, name: str) -> bool:
    if objects.is_on_heap(value):
        return name in state(Heap).species[key_of(value)].layout.kinds
    member = inspect.getattr_static(type(value), name, None)
    return name in getattr(value, "__dict__", ()) and not inspect.isdatadescriptor(member)


def _data(holder: object, name: str) -> object:
    """It may be `UNBOUND`, or a union with that."""
    overlay = state(Outside).namespace(
        namespace_of(holder), holder if isinstance(holder, type) else None
    )
    return overlay[name] if name in overlay else overlay.original(name)  # type: ignore[attr-defined]


def _inherited(bases: Sequence[type], name: str, instance: object, plain: Any) -> object:
    """What the first of these classes that has the name gives."""
    for position, base in enumerate(bases):
        member = vars(base).get(name, UNBOUND)
        if base not in _bases(base):
            if member is not UNBOUND:
                break
        elif member is UNBOUND or not hasattr(type(member), "__get__"):
            later = functools.partial(_inherited, bases[position + 1 :], name, instance, plain)
            return unless_unbound(_data(base, name), later)
        elif objects.is_users_method(type(member), "__get__"):
            cls = state(Outside).substitute(bases[0])
            return current().control.call(type(member).__get__, _data(base, name), instance, cls)
        else:
            state(Outside).guard(Source(namespace_of(base), name))
            getter = getattr(member, "fget", None)
            if instance is not None and isinstance(getter, types.FunctionType):
                return current().control.call(getter, instance)
            break
    return plain()


def takes(target: object, name: object) -> bool:
    """Whether `write` is the way to assign this."""
    return _is_gated(target) and isinstance(name, str) and name != "default_factory"


def write(target: Any, name: str, value: object) -> None:
    is_class = isinstance(target, type) and original_of(target) in _bases(target)
    is_code = isinstance(value, types.FunctionType) and is_class
    if is_code or (_is_special(name) and (is_class or isinstance(target, types.FunctionType))):
        refuse(f"assigning to `{name}` of a class or a function is not supported")
    if is_class and not issubclass(target, enum.Enum):
        cls, assigned = original_of(target), current().policy.assigned
        if (cls, name) not in assigned:  # so that its value is no longer compiled in
            assigned.add((cls, name))
            raise TraceAgain
        state(Outside).namespace(namespace_of(cls), cls)[name] = value
    elif isinstance(target, types.FunctionType) and not is_local(target) and _is_gated(target):
        state(Outside).namespace(vars(target))[name] = value
    elif isinstance(target, enum.Enum) or _is_wrapper(target):
        state(Outside).namespace(vars(target))[name] = value
    elif isinstance(target, types.ModuleType):
        current().control.interpreter.call(setattr, (target, name, value), {})
    elif objects.is_jax_object(target):
        current().jax.call(setattr, target, name, value)
    elif (member := _descriptor_of(target, name)) is not None:
        current().control.call(original_of(type(member)).__set__, member, target, value)
    else:
        natively(setattr, target, name, value)


def _descriptor_of(instance: object, name: str) -> object:
    """One of the user's, which takes the assignments to this attribute."""
    if objects.is_users_method(original_of(type(instance)), "__setattr__"):
        return None
    for base in _bases(type(instance)):
        if name in vars(base):
            is_users = objects.is_users_method(type(vars(base)[name]), "__set__")
            return _data(base, name) if is_users else None
    return None
