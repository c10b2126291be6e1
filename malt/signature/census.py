"""Describes outside objects by their contents, so that another process can find their counterparts.

Within a process, a guard compares by identity. A census stands in for that between processes. It
numbers each object as it meets it, and hashes all of it that no guard would look at: a function's
code but not its globals, and a class's methods but not its data. If two processes add the same
things in the same order and get one digest, then objects with the same number correspond.

Only what is listed here has a description. Anything else raises `Nameless`.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import functools
import hashlib
import pickle
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from malt.rewriter.outputs import nested_code
from malt.signature import jax_values, objects, packages
from malt.signature.structure import Constant, KeyObject

_WRITTEN = (types.NoneType, bool, str, bytes, range, types.EllipsisType, types.NotImplementedType)
"""Their `repr` tells all."""
_BUILTIN_BASES = (int, float, complex, str, bytes, tuple, frozenset)
_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
VALUE_MODULES = frozenset("datetime decimal fractions operator pathlib re types typing".split())
"""Their objects never change, and `__reduce__` gives all that there is to them."""
_UNREAD = frozenset(
    "__dict__ __weakref__ __doc__ __firstlineno__ __slotnames__ __static_attributes__".split()
)
_RUN_UNSEEN = frozenset(
    "__hash__ __repr__ __str__ __format__ __init_subclass__ __class_getitem__".split()
)
"""The methods that Python may call by itself while tracing, behind the gate's back."""


class Nameless(Exception):
    """Something that another process could not find again. The text says what."""


def name_in_library(value: Any) -> tuple[str, str] | None:
    """The module and the name by which it is imported, unless it is the user's."""
    if objects.is_users_method(type(value), "__getattr__"):
        return None
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if type(value) is np.ufunc and module is None:
        module = "numpy" if vars(np).get(value.__name__) is value else "scipy.special._ufuncs"
    if type(module) is not str or type(name) is not str or not objects.is_library(module):
        return None
    for path in name, name.rpartition(".")[2]:
        found = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, part, None)
        if found is value:
            return module, path
    return None


def module_of(namespace: object) -> str | None:
    """The name of the imported module whose dict this is."""
    name = namespace.get("__name__") if type(namespace) is dict else None
    is_found = type(name) is str and getattr(sys.modules.get(name), "__dict__", None) is namespace
    return name if is_found else None


def has_steady_hash(value: object) -> bool:
    """Any other depends on an address, or on the seed of Python's hashes."""
    if isinstance(value, tuple | frozenset):
        return all(map(has_steady_hash, value))
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, enum.Enum)
    return is_number and value == value


def has_unsteady_order(value: object) -> bool:
    is_set = isinstance(value, set | frozenset) and len(value) > 1
    return is_set and not all(map(has_steady_hash, value))  # type: ignore[call-overload]


@functools.cache
def _release(package: str) -> str:
    """What tells one version of an imported library from another."""
    namespace = vars(sys.modules[package])
    if package == "malt" or package in sys.stdlib_module_names:  # which are in every key
        return ""
    if "__version__" in namespace or not namespace.get("__file__"):
        return str(namespace.get("__version__"))
    return hashlib.sha256(Path(namespace["__file__"]).read_bytes()).hexdigest()


def _sorting_key(item: object) -> str:
    if isinstance(item, tuple):
        return ",".join(map(_sorting_key, item))
    if isinstance(item, enum.Enum | type):
        return str(item.name if isinstance(item, enum.Enum) else item.__qualname__)
    return repr(item) if type(item) in (*_WRITTEN, int, float) else ""


def _in_steady_order(items: Iterable[object]) -> list[object]:
    found = list(items)
    return found if all(map(has_steady_hash, found)) else sorted(found, key=_sorting_key)


class Census:
    def __init__(self, *given: object) -> None:
        """Each process has its own of the `given` objects, and they need no description."""
        self.objects = list(given)
        self.numbers = {id(each): number for number, each in enumerate(given)}
        self.codes: list[types.CodeType] = []
        """All that it has met. Their files and lines are not in the digest."""
        self._hash = hashlib.sha256()
        self._described: set[tuple[int, bool]] = set()
        self._packages: set[str] = set()
        self._open_classes: list[type] = []
        """The user's classes that code which runs unseen may look into."""
        self._mentioned: dict[str, None] = {}
        """The names in such code."""

    def fork(self) -> Census:
        other = Census(*self.objects)
        other.codes, other._hash = self.codes.copy(), self._hash.copy()
        other._described, other._packages = self._described.copy(), self._packages.copy()
        other._open_classes, other._mentioned = self._open_classes.copy(), self._mentioned.copy()
        return other

    def digest(self) -> bytes:
        return self._hash.digest()

    def say(self, *words: object) -> None:
        """Add words whose `repr` is the same in every process."""
        self._hash.update(ascii(words).encode())

    def note(self, value: object) -> None:
        """Add an object without its contents, which have guards of their own if they matter."""
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        self.say(self.numbers[id(value)])

    def add_identity(self, value: object) -> None:
        """Add what a guard compares by identity alone."""
        is_data = isinstance(value, np.ndarray) or objects.is_mutable(value)
        if is_data or _is_left_to_the_interpreter(value):
            self.note(value)
            self.add(type(value))
        else:
            self.add(value)

    def add(self, value: Any, runs: bool = False) -> None:
        """If it `runs` unseen by the gate, so do the functions in it, and what they name counts."""
        cls = type(value)
        if cls in _WRITTEN:
            self.say(value)
        elif cls is tuple:
            self._tuple(value, runs)
        elif cls is int:
            self.say("int", hex(value))
        elif cls in (float, complex) or (issubclass(cls, np.generic) and cls is not np.object_):
            self.say(cls.__name__, np.asarray(value).dtype, np.asarray(value).tobytes())
        elif issubclass(cls, np.dtype):
            self.say(value)
        elif cls is frozenset:
            self.add(("frozenset", *_in_steady_order(value)), runs)
        elif cls is Constant:
            self._constant(value.value)
        elif cls is KeyObject:
            self.add(("key", value.structure))
        else:
            self.note(value)
            if (id(value), runs) not in self._described:
                self._described.add((id(value), runs))
                self._object(value, runs)

    def _tuple(self, items: tuple[Any, ...], runs: bool) -> None:
        """It may be a structure."""
        tag = items[0] if items and type(items[0]) is str else None
        if tag == "set" and len(items) == 3 and type(items[1]) is tuple:
            items = (tag, *_in_steady_order(items[1]))  # their types are told with them
        elif tag == "jax" and "jax" in sys.modules:
            self._package("jax")
        self.say("tuple", len(items))
        for item in items:
            self.add(item, runs)

    def _constant(self, value: Any) -> None:
        if type(value) is dict and "__builtins__" in value:  # a function's globals
            self._globals(value)
        else:
            if type(value) is tuple:
                self.note(value)
            self.add(value)

    def _package(self, module: str) -> None:
        package = module.partition(".")[0]
        if package not in self._packages and package in sys.modules:
            self._packages.add(package)
            self.say(package, _release(package))
            if packages.is_traced_by_jax(package):  # which runs while tracing
                self.say(sorted(sys.modules["jax"].config.values.items()))

    def _globals(self, namespace: dict[str, Any]) -> None:
        self.note(namespace)
        self.say(name := str(namespace.get("__name__")), namespace.get("__package__"))
        if objects.is_library(name):
            self._package(name)

    def _object(self, value: Any, runs: bool) -> None:
        cls = type(value)
        if cls is types.CodeType:
            self._code(value)
        elif issubclass(cls, types.ModuleType):
            self._globals(vars(value))
        elif cls is types.FunctionType:
            self._function(value, runs)
        elif issubclass(cls, type):
            self._class(value, runs)
        elif issubclass(cls, enum.Enum):
            self.note(vars(value))
            own = {name: each for name, each in vars(value).items() if name[0] != "_"}
            self.add((cls, value._name_, value._value_, *own.items()), runs)
        elif _is_users_or_mutable(value):
            self._instance(value, runs)
        elif (parts := _parts_of(value)) is not None:
            self.add((cls.__name__, *parts), runs)
            if hasattr(value, "__dict__"):
                self.note(vars(value))
        elif name := (callable(value) and name_in_library(value)) or _name_of_singleton(value):
            self.say(name)
            self._package(name[0])
        elif cls in _BOUND:
            self.add((cls.__name__, value.__name__, getattr(value, "__func__", None)), runs)
            (self.add if runs else self.add_identity)(value.__self__)
        elif issubclass(cls, _BUILTIN_BASES) or cls is np.ndarray:
            self._instance(value, runs)
        elif _is_value(value) or (objects.has_hidden_state(value) and not runs):
            self.add(_reduced(value), runs)
        else:
            raise Nameless(f"it uses an object of type `{cls.__name__}`")

    def _instance(self, value: Any, runs: bool) -> None:
        """With all its contents."""
        self.add(cls := type(value), runs)
        base: Any = next((each for each in _BUILTIN_BASES if issubclass(cls, each)), None)
        if cls is np.ndarray and not value.dtype.hasobject:
            self.say(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif base is not None:
            plain = base(value) if base is frozenset else base.__getnewargs__(value)
            self.add((plain, *getattr(value, "__dict__", {}).items()), runs)
        elif isinstance(value, set):
            self.add(frozenset(value), runs)
        elif objects.is_mutable(value) and not objects.own_behaviour(value):
            self.add(tuple(objects.slots(value).items()), runs)
        elif objects.has_hidden_state(value) and not runs:
            self.add(_reduced(value))
        else:
            raise Nameless(f"it uses an object of type `{cls.__name__}`")

    def _code(self, code: types.CodeType) -> None:
        self.codes.append(code)
        self.say(code.co_name, code.co_qualname, code.co_flags, code.co_code)
        self.say(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        self.say(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        self.say(code.co_exceptiontable)
        self.add(code.co_consts)

    def _function(self, function: types.FunctionType, runs: bool) -> None:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        is_users = objects.is_user_function(function)
        self._globals(function.__globals__)
        if not is_users and (name := name_in_library(function)):
            return self.say(name)
        self.say(function.__name__, function.__qualname__)
        self.say(len(function.__defaults__ or ()), *(function.__kwdefaults__ or ()))
        self.add(code)
        for holder in vars(function), *cells.values():
            self.note(holder)
        is_synthesised = objects.is_synthesised(function)
        if is_users and not runs and not is_synthesised:
            return self.add(cells.get("__class__"))
        runs |= packages.is_traced_by_jax(module)
        self.add((function.__defaults__, function.__kwdefaults__, *cells.values()), runs)
        if is_users:
            self._named_by(function, runs)

    def _named_by(self, function: types.FunctionType, runs: bool) -> None:
        """The globals that it may read, and their like in the user's modules and classes."""
        codes = list(nested_code(function.__code__))
        names = [name for code in codes for name in code.co_names]
        spaces = [function.__globals__]
        for space in spaces:
            for name in filter(space.__contains__, names):
                self.add((name, value := space[name]), runs)
                if type(value) is types.ModuleType and not objects.is_library(value.__name__):
                    spaces += [] if any(vars(value) is x for x in spaces) else [vars(value)]
        if runs:
            names += [each for code in codes for each in code.co_consts if type(each) is str]
            new = dict.fromkeys(name for name in names if name not in self._mentioned)
            self._mentioned |= new
            for cls in self._open_classes.copy():
                self._members(cls, new)

    def _members(self, cls: type, names: Iterable[str]) -> None:
        for name in [each for each in names if each in vars(cls) and each not in _UNREAD]:
            self.add((name, vars(cls)[name]), runs=True)

    def _class(self, cls: type, runs: bool) -> None:
        if (path := name_in_library(cls)) or cls.__flags__ & objects.IMMUTABLE_TYPE:
            self.say(path or (cls.__module__, cls.__qualname__))
            return self._package(cls.__module__)
        if objects.is_jax_class(cls) or (jax_values.is_node(cls) and not issubclass(cls, tuple)):
            raise Nameless(f"JAX or its libraries work on a `{cls.__name__}` by their own code")
        self.say(cls.__module__, cls.__name__, cls.__qualname__)
        self.note(objects.namespace_of(cls))
        is_open = runs or any(_unseen_methods(base) for base in cls.__mro__)
        self.add((type(cls), cls.__bases__), is_open)
        unseen = _unseen_methods(cls, runs)
        for name, member in list(vars(cls).items()):
            is_special = name.startswith("_") and name.endswith("_")
            if name in _UNREAD or type(member) in _DESCRIPTORS:
                continue
            if name in unseen or (is_special and name.startswith("__")):
                self.add((name, member), name in unseen)
            elif hasattr(type(member), "__get__"):
                self.say(name)
                self.add_identity(member)
        if issubclass(cls, enum.Enum):
            self.add(tuple(cls.__members__.items()))
        if is_open and cls not in self._open_classes:
            self._open_classes.append(cls)
            self._members(cls, self._mentioned)


def _unseen_methods(cls: type, all_special: bool = False) -> list[str]:
    """Those of a user's class that Python may call by itself while tracing."""
    if objects.is_library(cls.__module__):
        return []
    is_traced = objects.has_traced_methods(cls) and not all_special
    return [
        name
        for name, member in vars(cls).items()
        if name[:1] == name[-1:] == "_"
        and hasattr(type(member), "__get__")
        and type(member) not in _DESCRIPTORS
        and (name in _RUN_UNSEEN or not is_traced or not name.startswith("__"))
    ]


def _is_value(value: object) -> bool:
    is_listed = type(value).__module__ in VALUE_MODULES or isinstance(value, types.GenericAlias)
    return is_listed and not isinstance(value, types.GeneratorType)


def _is_left_to_the_interpreter(value: object) -> bool:
    is_described = _is_value(value) or isinstance(value, tuple) or _parts_of(value) is not None
    return not is_described and objects.has_hidden_state(value)


def _is_users_or_mutable(value: object) -> bool:
    """Cython's functions have a class of no library, but can be named."""
    is_foreign = objects.is_library(type(value).__module__) or name_in_library(value)
    return not is_foreign or objects.is_mutable(value)


def _parts_of(value: Any) -> tuple[object, ...] | None:
    """What there is to a wrapper or a descriptor, or to one of a few other objects of libraries."""
    cls = type(value)
    if cls in _DESCRIPTORS:
        return value.__objclass__, value.__name__
    if (attributes := _ATTRIBUTES.get(cls)) is not None:
        return tuple(getattr(value, name) for name in attributes)
    if cls.__name__ == "KeyTy" and cls.__module__.startswith("jax."):
        return (value._impl.name,)
    if cls is types.MappingProxyType:
        return tuple(value.items())
    if cls is functools._lru_cache_wrapper:
        return value.__wrapped__, value.cache_parameters()
    if cls.__module__.startswith("numba.") and hasattr(value, "py_func"):
        return value.py_func, value._can_compile
    describe: Callable[[], tuple[object, ...]] | None = getattr(value, "_as_parts", None)
    return describe() if describe and cls.__module__.startswith("malt") else None


_ATTRIBUTES: dict[type, Iterable[str]] = {
    slice: ("start", "stop", "step"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func", "attrname"),
    typing.TypeVar: ("__name__", "__bound__", "__constraints__"),
    typing.NewType: ("__name__", "__supertype__"),
    np.finfo: ("dtype",),
    np.iinfo: ("dtype",),
    dataclasses.Field: vars(dataclasses.Field)["__slots__"],
    (_PARAMETERS := vars(dataclasses)["_DataclassParams"]): _PARAMETERS.__slots__,
}


def _name_of_singleton(value: object) -> tuple[str, str] | None:
    """For one such as `np.mgrid`, which the module of its class holds."""
    module = type(value).__module__
    if module.startswith("malt") and type(name := value.__reduce__()) is str:
        return module, name
    found = vars(sys.modules[module]).items() if module in sys.modules else ()
    return next(((module, name) for name, each in list(found) if each is value), None)


def _reduced(value: object) -> tuple[object, ...]:
    """What `pickle` would store, which for one of a library's own objects is its name."""
    cls = type(value)
    reduce = copyreg.dispatch_table.get(cls)
    try:
        parts = reduce(value) if reduce else value.__reduce_ex__(2)
    except (TypeError, pickle.PicklingError):
        parts = ""
    if not isinstance(parts, str):
        return cls, *(tuple(each) if isinstance(each, Iterator) else each for each in parts)
    if getattr(sys.modules.get(cls.__module__), parts, None) is not value:
        raise Nameless(f"it uses an object of type `{cls.__name__}`")
    return cls, parts
