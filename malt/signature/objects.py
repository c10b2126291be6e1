"""A uniform view of the Python objects that can hold run-time values.

A mutable object is a set of slots: a cell has one, a list one for each item, a dict one for each
key, and an instance of a user's class one for each attribute.
"""

from __future__ import annotations

import abc
import argparse
import array
import collections
import decimal
import enum
import gc
import inspect
import numbers
import sys
import types
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES
from malt.signature import jax_values, packages
from malt.signature.packages import is_library

_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
UNMERGEABLE = (set, collections.deque, bytearray, array.array)
"""Containers that may change, but not under a condition that is known only at run time."""
_MUTABLE = (list, dict, types.CellType, BaseException, *UNMERGEABLE)
HEAP_KEY = "__heap_key__"
_LINKS = ("__cause__", "__context__")


class _Unbound:
    def __repr__(self) -> str:
        return "unbound"

    def __reduce__(self) -> str:
        return "UNBOUND"


UNBOUND = _Unbound()
"""The content of a variable that has no value."""


class Link(BaseException):
    """Holds a stand-in for a cause or a context, where Python takes only an exception."""


class Stateful:
    """One of malt's own objects whose attributes are slots."""

    def copy(self) -> Stateful:
        raise NotImplementedError


class Stateless:
    """One of malt's own dataclasses, which never changes."""


def is_user_function(function: types.FunctionType) -> bool:
    # Decorators copy `__module__`; the globals tell where the code really is.
    module = function.__globals__.get("__name__") or ""
    return not is_library(module) and not module.startswith("namedtuple_")


def is_synthesised(function: types.FunctionType) -> bool:
    """Whether a library wrote this method from a template, as `dataclass` does `__init__`."""
    code = function.__code__
    return code.co_name.startswith("__") and code.co_filename.startswith(("<string>", "<attrs"))


def namespace_of(owner: object) -> dict[str, object]:
    """The dict behind a class or a function."""
    return gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)


def is_users_method(cls: type, name: str) -> bool:
    method = getattr(cls, name, None)
    return isinstance(method, types.FunctionType) and is_user_function(method)


@packages.remembered
def is_record(cls: type) -> bool:
    """Whether instances of this class are nothing but their attributes."""
    if issubclass(cls, _NAMESPACES) or issubclass(cls, Stateful):
        return True
    if issubclass(cls, Stateless):
        return False
    builtin = [base for base in cls.__mro__[:-1] if not base.__flags__ & _HEAP_TYPE]
    plain = not builtin and not cls.__flags__ & IMMUTABLE_TYPE and not issubclass(cls, enum.Enum)
    is_data = hasattr(cls, "__dataclass_fields__") or is_jax_class(cls)
    return plain and (is_data or not is_library(cls.__module__))


def is_written_in_python(cls: type) -> bool:
    """Whether it and all its bases are, and it is no enum."""
    makers = (vars(base).get("__new__") for base in cls.__mro__[:-1])
    return not issubclass(cls, enum.Enum) and not any(map(inspect.isbuiltin, makers))


@packages.remembered
def is_jax_class(cls: type) -> bool:
    """Whether code that JAX traces works on the attributes of its instances.

    That is so if it derives from a class of a library built on JAX, or is a pytree of JAX's own.
    """
    if not is_written_in_python(cls):
        return False
    is_jaxs = packages.is_traced_by_jax(cls.__module__) and jax_values.is_node(cls)
    return is_jaxs or any(packages.is_jax_library(base.__module__) for base in cls.__mro__)


def is_jax_object(value: object) -> bool:
    cls = type(value)
    return is_jax_class(cls) and id(value) not in _singletons(cls) and not is_jitted(value)


def is_jitted(value: object) -> bool:
    """Whether it is a library's wrapper that has put a function under `jax.jit`: code, not data."""
    if not callable(value) or not is_library(type(value).__module__):
        return False
    held = getattr(value, "__dict__", {})
    return "__wrapped__" in held and any(type(x).__name__ == "PjitFunction" for x in held.values())


@packages.remembered
def _singletons(cls: type) -> dict[int, object]:
    """The instances that a library keeps beside their class, and compares by identity."""
    if not is_library(cls.__module__) or cls.__module__ not in sys.modules:
        return {}
    return {id(x): x for x in vars(sys.modules[cls.__module__]).values() if type(x) is cls}


_HEAP_TYPE = 1 << 9
IMMUTABLE_TYPE = 1 << 8
"""Marks a type from an extension module, such as that of Cython's functions."""


@packages.remembered
def fits_a_record(cls: type) -> bool:
    """Whether it is a class of the user's whose instances can live on the heap."""
    if not is_record(cls) or issubclass(cls, (Stateful, *_NAMESPACES)) or is_jax_class(cls):
        return False
    hooks = [
        "__getattribute__",
        "__del__",
        *([] if is_frozen(cls) else ["__setattr__", "__delattr__"]),
    ]
    return not any(is_users_method(cls, name) for name in hooks)


_ROWS: dict[Hashable, type] = {}


def lasting_tuple_class(cls: type) -> type:
    """pandas makes a new named tuple class for each loop over rows. The first stands for all."""
    module = sys.modules.get(cls.__module__)
    if not is_library(cls.__module__) or getattr(module, cls.__name__, None) is cls:
        return cls
    fields = getattr(cls, "_fields", None)
    is_plain = fields is not None and cls.__bases__ == (tuple,)
    return _ROWS.setdefault((cls.__module__, cls.__name__, fields), cls) if is_plain else cls


def is_frozen(cls: type) -> bool:
    return getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


_UNCHANGING = (
    *(str, bytes, range, frozenset, types.NoneType, types.EllipsisType, types.CodeType, type),
    *(np.dtype, np.finfo, np.iinfo, np.ufunc, enum.Enum, numbers.Number, types.ModuleType),
    *(types.MethodWrapperType, types.GenericAlias, types.UnionType, types.NotImplementedType),
)
_OF_CONSTANTS = ("typing", "malt", "operator")
_OF_FUNCTIONS = ("cache_info", "recompile", "cast_python_value")
"""What marks a cached function, one under Numba, and one of Numba's types."""
_TOOLS = {
    "numpy.lib._index_tricks_impl",
    "scipy.stats._continuous_distns",
    "scipy.stats._discrete_distns",
}


def has_hidden_state(value: object) -> bool:
    """Whether it is another library's object, whose contents malt cannot follow."""
    if isinstance(value, np.generic):
        return value.dtype not in DTYPES and not isinstance(value, str | bytes)
    if isinstance(value, decimal.Decimal):  # whose arithmetic follows the thread's context
        return True
    module = type(value).__module__
    if isinstance(value, _UNCHANGING) or module.partition(".")[0] in _OF_CONSTANTS:
        return False
    if packages.is_traced_by_jax(module):
        return False
    is_function = inspect.isroutine(value) or any(
        hasattr(type(value), name) for name in _OF_FUNCTIONS
    )
    return not is_function and module not in _TOOLS


def is_mutable(value: object) -> bool:
    """Whether it has slots."""
    cls = type(value)
    if is_record(cls):
        return not is_on_heap(value) and (not is_jax_class(cls) or is_jax_object(value))
    return issubclass(cls, _MUTABLE) and not is_on_heap(value)


def is_on_heap(value: object) -> bool:
    """Whether it stands for an object whose attributes are in memory, and not in slots."""
    return HEAP_KEY in type(value).__dict__


@packages.remembered
def slot_descriptors(cls: type) -> dict[Hashable, types.MemberDescriptorType]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return {
        name: member
        for name, member in members
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    }


@packages.remembered
def is_container_subclass(cls: type) -> bool:
    return issubclass(cls, (list, dict, *UNMERGEABLE)) and not is_library(cls.__module__)


def has_traced_methods(cls: type) -> bool:
    """Whether it is a user's class whose instances the trace holds copies of."""
    is_tuple = issubclass(cls, tuple) and not issubclass(cls, enum.Enum)
    return is_record(cls) or is_tuple or is_container_subclass(cls)


def own_behaviour(node: object) -> str | None:
    """What keeps an instance of a user's subclass of a container from being just its items."""
    if not is_container_subclass(cls := type(node)):
        return None
    base = next(each for each in cls.__mro__ if is_library(each.__module__))
    names = [name for each in cls.__mro__[: cls.__mro__.index(base)] for name in vars(each)]
    names = [name for name in names if name not in _HARMLESS and callable(getattr(base, name, 0))]
    if (attributes := getattr(node, "__dict__", {})) is not node:
        names += attributes
    return f"a `{cls.__name__}`, a container with its own `{names[0]}`," if names else None


_HARMLESS = "__init__ __repr__ __str__ __setattr__ __delattr__ __hash__".split()
USE_AN_ATTRIBUTE = "keep a plain container in an attribute of an ordinary class"


def slots(node: object) -> dict[Hashable, Any]:
    if is_on_heap(node):
        return {}
    if what := own_behaviour(node):
        raise CompileError(f"{what} is not supported", USE_AN_ATTRIBUTE)
    if isinstance(node, types.CellType):
        try:
            return {0: node.cell_contents}
        except ValueError:
            return {0: UNBOUND}
    if isinstance(node, dict):
        return dict(node.items())
    if isinstance(node, (list, *UNMERGEABLE)) and not isinstance(node, Stateful):
        return dict(enumerate(node))
    found: dict[Any, Any] = dict(vars(node)) if type(node).__dictoffset__ else {}
    for name, member in slot_descriptors(type(node)).items():
        try:
            found[name] = member.__get__(node)
        except AttributeError:
            continue
    return _exception_slots(node, found) if isinstance(node, BaseException) else found


def _exception_slots(error: BaseException, found: dict[Hashable, Any]) -> dict[Hashable, Any]:
    for name, member in slot_descriptors(type(error)).items():
        # A built-in member that is not set reads as None, and `obj` is only for Python's hints.
        if member.__objclass__.__module__ == "builtins" and (found[name] is None or name == "obj"):
            del found[name]
    links = {name: linked(error, name) for name in _LINKS}
    # The key of the arguments is their number, as the keys of a list tell its length.
    hides = {"__suppress_context__": error.__suppress_context__}
    return found | links | hides | {len(error.args): error.args}


def linked(error: object, name: str) -> object:
    """The cause or the context of an exception."""
    other = getattr(error, name)
    return other.args[0] if isinstance(other, Link) else other


def set_slot(node: object, key: Any, value: object) -> None:
    if isinstance(node, types.CellType):
        node.cell_contents = value
        if value is UNBOUND:
            del node.cell_contents
    elif isinstance(node, dict | list) and not isinstance(node, Stateful):
        node[key] = value
    elif isinstance(node, type):
        if value is not UNBOUND:
            setattr(node, key, value)
    elif isinstance(node, BaseException) and key in _LINKS:
        if value is not linked(node, key):
            is_plain = value is None or isinstance(value, BaseException)
            getattr(BaseException, key).__set__(node, value if is_plain else Link(value))
    elif isinstance(node, BaseException) and key == "__suppress_context__":
        node.__suppress_context__ = value is not False
    elif isinstance(node, BaseException) and isinstance(key, int):
        if isinstance(value, tuple):
            node.args = value
    elif member := slot_descriptors(type(node)).get(key):
        member.__set__(node, value)
        if value is UNBOUND:
            member.__delete__(node)
    elif value is UNBOUND:
        vars(node).pop(key, None)
    else:
        vars(node)[key] = value


def set_slots(node: object, contents: Mapping[Hashable, object]) -> None:
    """Make these the node's only slots."""
    if isinstance(node, types.CellType):
        set_slot(node, 0, contents[0])
    elif isinstance(node, dict):
        if list(node) != list(contents):  # or else a loop over it keeps its place
            node.clear()
        if type(node) is collections.Counter:  # whose own `update` adds
            dict[Any, Any].update(node, contents)
        else:
            node.update(contents)
    elif isinstance(node, (list, *UNMERGEABLE)) and not isinstance(node, Stateful):
        items: Iterable[Any] = contents.values()
        if isinstance(node, set):
            node.clear()
            node.update(items)
        elif isinstance(node, array.array):
            node[:] = array.array(node.typecode, items)
        else:
            node.clear()
            node.extend(items)
    else:
        for key, value in {**dict.fromkeys(slots(node), UNBOUND), **contents}.items():
            set_slot(node, key, value)


def blank(like: object, cls: type | None = None) -> Any:
    """An object of the same kind with no slots, made without running the user's code."""
    cls = cls or type(like)
    if cls is types.CellType:
        return types.CellType()
    if isinstance(like, dict) and issubclass(cls, dict):
        result: Any = dict.__new__(cls)
        if isinstance(like, collections.defaultdict):
            result.default_factory = like.default_factory
        if getattr(like, "__dict__", None) is like:  # its keys are its attributes
            object.__setattr__(result, "__dict__", result)
        return result
    if isinstance(like, collections.deque):
        return collections.deque(maxlen=like.maxlen)
    builtin = next(
        base for base in cls.__mro__ if not base.__flags__ & _HEAP_TYPE or base in _NAMESPACES
    )
    return builtin.__new__(cls)  # type: ignore[call-overload]


def watches_subclasses(cls: type) -> bool:
    """Whether the first `__init_subclass__`, which alone Python calls, is the user's."""
    first = next(base for base in cls.__mro__ if "__init_subclass__" in vars(base))
    return not is_library(first.__module__)


def subclass(cls: type, members: Mapping[str, object]) -> type:
    """One of the same name, made without the user's `__init_subclass__` and metaclass's hooks."""
    body = {"__slots__": (), "__module__": cls.__module__}
    bases: tuple[type, ...] = (cls,)
    if watches_subclasses(cls):
        bases = (
            type(cls.__name__, (), {"__slots__": (), "__init_subclass__": lambda _: None}),
            cls,
        )
    new: Any = abc.ABCMeta.__new__ if isinstance(cls, abc.ABCMeta) else type.__new__
    return new(type(cls), cls.__name__, bases, {**body, "__hash__": cls.__hash__, **members})


def same_slots(a: Mapping[Hashable, object], b: Mapping[Hashable, object]) -> bool:
    return list(a) == list(b) and all(map(identical, a.values(), b.values()))


def identical(a: object, b: object) -> bool:
    """Whether two values cannot be told apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, float | complex | np.generic):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    is_value = isinstance(a, int | str | bytes | range | np.dtype) or jax_values.is_description(a)
    return is_value and a == b


def become(node: object, cls: type) -> None:
    """Give one of the tracer's objects another representation, without any attribute of the old.

    Any number of variables may refer to it, so it has to stay the same object.
    """
    if not is_on_heap(node):
        set_slots(node, {})
    set_class(node, cls)


def set_class(node: object, cls: type) -> None:
    vars(object)["__class__"].__set__(node, cls)
