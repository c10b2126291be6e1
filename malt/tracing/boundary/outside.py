"""Everything that traced code gets from outside: arguments, globals, closures and classes.

The code sees copies, in which numbers and arrays are parameters of the jaxpr. Each source that it
reads is recorded, so that a later call can tell whether the compiled code is still right, and
what it changes in a copy is done to the original when the call ends.
"""

from __future__ import annotations

import builtins
import enum
import functools
import numbers
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES
from malt.signature.source import Source
from malt.signature.structure import Flattener, Structure
from malt.tracing.boundary import purity
from malt.tracing.boundary.classes import Classes
from malt.tracing.boundary.messages import Delivery, Exporter, Recipe
from malt.tracing.boundary.parameters import Parameters
from malt.tracing.core import registry
from malt.tracing.core.context import TraceAgain, UserGlobals, current, fail, natively, refuse
from malt.tracing.core.scalar import PYTHON_DTYPES
from malt.tracing.values import kinds, lists, objects
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.union import UNBOUND

_PLAIN_MODULES = frozenset(
    "scipy jax malt operator itertools functools builtins dataclasses".split()
)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))
_IMMUTABLE = (
    *(str, bytes, range, frozenset, tuple, types.NoneType, types.EllipsisType, types.CodeType),
    *(np.dtype, np.finfo, np.iinfo, enum.Enum, numbers.Number, BaseException),
)


class _Globals(UserGlobals):
    """Holds the globals that traced code assigns, and captures the others as they are read."""

    def __init__(self, outside: Outside, real: dict[str, Any]) -> None:
        super().__init__({key: real.get(key) for key in ("__name__", "__package__", "__spec__")})
        self["__builtins__"] = outside.builtins
        self.real, self._outside = real, outside

    def original(self, name: str) -> Any:
        return self._outside.capture(Source(self.real, name))

    def __missing__(self, name: str) -> Any:
        if (value := self.original(name)) is UNBOUND:
            raise KeyError(name)
        return value


class _Module:
    """A module whose attributes are captured."""

    def __init__(self, namespace: _Globals) -> None:
        object.__setattr__(self, "_namespace", namespace)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._namespace[name]
        except KeyError:
            module = self._namespace["__name__"]
            fail(AttributeError, f"module '{module}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        self._namespace[name] = value


class _NumericalModule:
    """NumPy or `math`, whose attributes do not change."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(natively(getattr, self._module, name))


def _stand_in(value: Any) -> Any:
    """What traced code sees of something from a numerical module."""
    if isinstance(value, types.ModuleType):
        return _NumericalModule(value)
    is_function = isinstance(value, _FUNCTIONS) or purity.is_random(value)
    if is_function and not current().options.autograph:
        return functools.partial(registry.HOOKS["call"], value)  # no rewritten call does this
    return registry.STAND_INS.get(id(value), value)


class Outside:
    def __init__(self) -> None:
        self.flattener = Flattener()
        self.parameters = Parameters()
        self.sources: list[tuple[Source, Structure]] = []
        self.classes = Classes(self)
        self.builtins = types.ModuleType("builtins")
        vars(self.builtins).update(vars(builtins), __import__=self._import)
        self._captured: dict[tuple[int, str], Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._tracked: dict[int, tuple[Any, dict[Any, Any], Recipe]] = {}
        self._objects: list[Any] = []
        self._unfinished: list[Any] = []

    # Coming in

    def argument(self, name: str, value: Any, fixed: bool = False, axes: Any = None) -> Any:
        start = len(self.flattener.leaves)
        structure = self.flattener.flatten(value)
        leaves = self.parameters.stager(name, self.flattener.leaves[start:], False, fixed, axes)
        return self._whole(structure, leaves)

    def capture(self, source: Source) -> Any:
        key = (id(source.holder), source.name)
        if key not in self._captured:
            start = len(self.flattener.leaves)
            structure = self.flattener.flatten(source.read(), captured=True)
            self.sources.append((source, structure))
            name = f"{source.name}@{id(source.holder)}"
            leaves = self.parameters.stager(name, self.flattener.leaves[start:], True)
            with current().builder.at(current().builder.root):
                self._captured[key] = self._whole(structure, leaves)
        return self._captured[key]

    def guard(self, source: Source) -> None:
        """Make the compiled code depend on which object is at a source."""
        if (key := (id(source.holder), f"is {source.name}")) not in self._captured:
            self._captured[key] = source.read()
            self.sources.append((source, ("is", source.read())))

    def namespace(self, real: dict[str, Any]) -> UserGlobals:
        if isinstance(real, UserGlobals):
            return real
        if id(real) not in self._copies:
            self._track(self._copy_of(real, _Globals(self, real)), lambda _: real)
        return self._copies[id(real)][1]

    def cell(self, real: types.CellType) -> types.CellType:
        if id(real) in self._originals:
            return real
        if id(real) not in self._copies:
            copy = self._copy_of(real, types.CellType())
            objects.set_slot(copy, 0, self.capture(Source(real, "cell_contents")))
            self._track(copy, lambda _: real)
        return self._copies[id(real)][1]

    def _copy_of(self, real: Any, copy: Any) -> Any:
        self._copies[id(real)], self._originals[id(copy)] = (real, copy), real
        return copy

    def _track(self, copy: Any, locate: Recipe) -> None:
        self._tracked[id(copy)] = (copy, objects.slots(copy), locate)
        for snapshot in current().snapshots:
            snapshot.add(copy)

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self._constant(natively(__import__, *args, **kwargs))

    def _whole(self, structure: Structure, leaf: Callable[[Structure], Any]) -> Any:
        value = self._build(structure, leaf)
        while self._unfinished:  # only now, as a class's attributes are flattened in their turn
            copy = self._unfinished.pop()
            if (cls := self.classes.substitute(type(copy))) is not type(copy):
                object.__setattr__(copy, "__class__", cls)
            self._track(copy, self._tracked[id(copy)][2])
        if isinstance(value, type):
            return self.classes.substitute(value)
        return (
            registry.HOOKS["captured_callable"](value)
            if callable(value) and structure[0] == "constant" and not isinstance(value, Opaque)
            else value
        )

    def _build(self, structure: Structure, leaf: Callable[[Structure], Any]) -> Any:
        kind, *details = structure
        if kind in ("number", "array"):
            return leaf(structure)
        if kind == "constant":
            return self._constant(details[0].value)
        if kind == "unsupported":
            return Opaque(*details)
        if kind == "seen":
            return self._objects[details[0]]
        if kind == "tuple":
            cls = self.classes.substitute(details[0])
            return tuple.__new__(cls, [self._build(item, leaf) for item in details[1:]])
        if kind == "jax":
            weak, key_dtype, array = details
            if array[0] == "unsupported":
                return self._build(array, leaf)
            data = leaf(array)
            if not data.ndim:
                return JaxValue(data.load(), weak)
            return JaxValue(data, weak, key_dtype)
        if kind == "random":
            self._objects.append(RandomSource(details[0], leaf(details[1]), len(self._objects)))
            return self._objects[-1]
        if kind == "callable":
            return self._callable(details[0], details[1].value, self._build(details[2], leaf))
        return self._object(structure, leaf)

    def _object(self, structure: Structure, leaf: Callable[[Structure], Any]) -> Any:
        position = len(self._objects)
        real = self.flattener.objects[position]
        if structure[0] == "numbers":
            dtype = np.dtype(structure[1])
            values = leaf(("array", dtype, 1, "C", True, "open"))
            item = kinds.Number(dtype, structure[1] in PYTHON_DTYPES)
            copy: Any = lists.GrowableList.over(lists.Storage(item, values.sizes[0], (values,)))
            self._objects.append(copy)
        elif structure[0] == "set":
            self._objects.append(copy := set(real))
        else:
            copy = objects.blank(real, lists.List if type(real) is list else None)
            self._objects.append(copy)
            items = [self._build(item, leaf) for item in structure[4:]]
            objects.set_slots(copy, dict(zip(structure[2][0], items)))
        self._copy_of(real, copy)
        self._tracked[id(copy)] = (copy, {}, lambda delivery: delivery.outside[position])
        self._unfinished.append(copy)
        return copy

    def _callable(self, cls: type, namespace: Any, parts: tuple[Any, ...]) -> Any:
        if cls is types.MethodType and isinstance(parts[1], RandomSource):
            return getattr(parts[1], parts[0].__name__)
        if cls is functools.partial:
            return functools.partial(parts[0], *parts[1], **dict(parts[2]))
        if cls is not types.FunctionType:
            return cls(*parts)
        code, defaults, keywords, closure = parts
        function = types.FunctionType(code, self.namespace(namespace), None, defaults, closure)
        function.__kwdefaults__ = dict(keywords)
        return function

    def _constant(self, value: Any) -> Any:
        if id(value) in registry.STAND_INS:
            return _stand_in(value)
        if isinstance(value, types.ModuleType):
            if value.__name__.partition(".")[0] in ("numpy", "math", "cmath"):
                return _stand_in(value)
            if value.__name__.partition(".")[0] in _PLAIN_MODULES:
                return value
            return _Module(self.namespace(vars(value)))  # type: ignore[arg-type]
        if callable(value):
            return value
        if isinstance(value, np.generic) and value.dtype not in DTYPES:
            return Opaque(f"a scalar of dtype `{value.dtype}`", "use a numeric dtype", value)
        if (
            value is UNBOUND
            or isinstance(value, _IMMUTABLE)
            or type(value).__module__.startswith(("jax", "typing"))
        ):
            return value
        hint = "take the numbers and arrays out of it before calling the compiled function"
        return Opaque(f"an object of type `{type(value).__name__}`", hint, value)

    # Going out

    def mutable(self) -> Iterator[Any]:
        return (copy for copy, _, _ in self._tracked.values())

    def locator(self, copy: Any) -> Recipe | None:
        """The recipe that gives the caller's own object, if this is a copy of one."""
        return self._tracked[id(copy)][2] if id(copy) in self._tracked else None

    def original_of(self, value: Any) -> Any:
        if isinstance(value, Opaque):
            return value.needed() if value._value is None else value._value
        if isinstance(value, _NumericalModule):
            return value._module
        if isinstance(value, _Module):
            return sys.modules[value._namespace["__name__"]]
        return self.classes.original(value) if isinstance(value, type) else value

    def is_local(self, value: Any) -> bool:
        """Whether this is a function or an iterator that means nothing outside the trace."""
        return isinstance(getattr(value, "__globals__", None), UserGlobals) or isinstance(
            value, Iterator
        )

    def updates(self, exporter: Exporter) -> list[Callable[[Delivery], None]]:
        """The changes that have been made so far to the caller's objects."""
        found = []
        for copy, before, locate in list(self._tracked.values()):
            after = objects.slots(copy)
            if objects.same_slots(before, after):
                continue
            if isinstance(copy, _Globals | types.CellType) or (
                not isinstance(copy, list | set) and before.keys() <= after.keys()
            ):
                changed = {
                    k: v
                    for k, v in after.items()
                    if not objects.identical(v, before.get(k, UNBOUND))
                }
                found.append(functools.partial(_assign, locate, exporter.export(changed)))
            else:
                found.append(functools.partial(_replace, locate, exporter.contents(copy)))
        return found  # type: ignore[return-value]

    def check_unchanged(self) -> None:
        for node, before, location in current().frozen:
            if not objects.same_slots(before, objects.slots(node)):
                if isinstance(node, list) and current().policy.shared_items is None:
                    current().policy.shared_items = {}
                    raise TraceAgain
                name = "list" if isinstance(node, list) else type(node).__name__
                raise CompileError(
                    f"a `{name}` is changed after compiled code has had to copy it here",
                    "keep data that changes in arrays, instead of in objects that a run-time list "
                    "or several variables share",
                    location,
                )
        if changed := self.classes.undo_changes():
            refuse(
                f"assigning to the attribute `{changed}` is not supported",
                "keep it in an instance or a global",
            )


def _assign(locate: Recipe, changed: Recipe, delivery: Delivery) -> None:
    for key, value in changed(delivery).items():
        if value is not UNBOUND or not isinstance(locate(delivery), dict):
            objects.set_slot(locate(delivery), key, value)


def _replace(locate: Recipe, contents: Recipe, delivery: Delivery) -> None:
    objects.set_slots(locate(delivery), contents(delivery))
