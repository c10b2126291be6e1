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
import functools
import gc
import inspect
import itertools
import numbers
import pathlib
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES

T = TypeVar("T")

_LIBRARIES = frozenset(
    "malt numpy scipy jax jaxlib ml_dtypes optax pandas matplotlib numba torch tqdm".split()
)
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


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=1024)(function)


def is_library(module: str | None) -> bool:
    """Whether a module is one that malt implements or refuses, instead of rewriting it."""
    top = (module or "").partition(".")[0]
    if top in _LIBRARIES or top in _given_up or _has_extensions(top):
        return True
    # A user's own file may be called `random.py`; the standard library's sit beside `enum.py`.
    path = getattr(sys.modules.get(top), "__file__", None)
    home = enum.__file__.rpartition("enum.py")[0]
    return top in sys.stdlib_module_names and (path is None or path.startswith(home))


_given_up: set[str] = set()
"""The installed packages whose code has turned out not to compile."""
_INSTALLED = ("site-packages", "dist-packages")
_own: set[str] = set()
"""The packages that have compiled functions of their own."""


def installed_package(filename: str) -> str | None:
    """That which a file belongs to, if it has been installed and is not the user's own."""
    parts = pathlib.PurePath(filename).parts
    inside = [name for before, name in itertools.pairwise(parts) if before in _INSTALLED]
    top = inside[-1].removesuffix(".py") if inside else None
    return None if top in _own else top


def claim_package(filename: str) -> None:
    if (top := installed_package(filename)) is not None:
        _own.add(top)
        _forget_classes()


def give_up_package(filename: str) -> bool:
    """Take the package of this file for a library from now on. Gives whether that is new."""
    if (top := installed_package(filename)) is None or is_library(top):
        return False
    set_given_up(given_up() | {top})
    return True


def given_up() -> frozenset[str]:
    return frozenset(_given_up)


def set_given_up(packages: frozenset[str]) -> None:
    if packages != _given_up:
        _given_up.intersection_update(packages)
        _given_up.update(packages)
        _forget_classes()


def _forget_classes() -> None:
    for cached in (_has_extensions, is_record, fits_a_record, is_container_subclass):
        cached.cache_clear()  # type: ignore[attr-defined]


@functools.cache
def _has_extensions(top: str) -> bool:
    """Whether it is an installed package that is partly machine code already."""
    path = getattr(sys.modules.get(top), "__file__", None) or ""
    if installed_package(path) != top:
        return False
    files = pathlib.Path(path).parent.rglob("*.so") if path.endswith("__init__.py") else [path]
    return any(str(each).endswith(".so") for each in files)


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


@_per_class
def is_record(cls: type) -> bool:
    """Whether instances of this class are nothing but their attributes."""
    if issubclass(cls, _NAMESPACES) or issubclass(cls, Stateful):
        return True
    if issubclass(cls, Stateless):
        return False
    builtin = [base for base in cls.__mro__[:-1] if not base.__flags__ & _HEAP_TYPE]
    plain = not builtin and not cls.__flags__ & IMMUTABLE_TYPE and not issubclass(cls, enum.Enum)
    return plain and (not is_library(cls.__module__) or hasattr(cls, "__dataclass_fields__"))


_HEAP_TYPE = 1 << 9
IMMUTABLE_TYPE = 1 << 8
"""Marks a type from an extension module, such as that of Cython's functions."""


@_per_class
def fits_a_record(cls: type) -> bool:
    """Whether it is a class of the user's whose instances can live on the heap."""
    if not is_record(cls) or issubclass(cls, (Stateful, *_NAMESPACES)):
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
_OF_CONSTANTS = ("jax", "typing", "malt", "operator", "optax", "flax", "equinox", "chex")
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
    if (
        isinstance(value, _UNCHANGING)
        or module.partition(".")[0].removesuffix("lib") in _OF_CONSTANTS
    ):
        return False
    is_function = inspect.isroutine(value) or any(
        hasattr(type(value), name) for name in _OF_FUNCTIONS
    )
    return not is_function and module not in _TOOLS


def is_mutable(value: object) -> bool:
    """Whether it has slots."""
    return (isinstance(value, _MUTABLE) or is_record(type(value))) and not is_on_heap(value)


def is_on_heap(value: object) -> bool:
    """Whether it stands for an object whose attributes are in memory, and not in slots."""
    return HEAP_KEY in type(value).__dict__


@_per_class
def slot_descriptors(cls: type) -> dict[Hashable, types.MemberDescriptorType]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return {
        name: member
        for name, member in members
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    }


@_per_class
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
    found = dict(getattr(node, "__dict__", {}))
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
    return isinstance(a, int | str | bytes | range | np.dtype) and a == b


def become(node: object, cls: type) -> None:
    """Give one of the tracer's objects another representation, without any attribute of the old.

    Any number of variables may refer to it, so it has to stay the same object.
    """
    if not is_on_heap(node):
        set_slots(node, {})
    vars(object)["__class__"].__set__(node, cls)
