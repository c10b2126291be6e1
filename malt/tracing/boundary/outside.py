"""Everything that traced code gets from outside: arguments, globals, closures and classes.

The code sees copies, in which numbers and arrays are parameters of the jaxpr. Each source that it
reads is recorded, so that a later call can tell whether the compiled code is still right, and
what it changes in a copy is done to the original when the call ends.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
import operator
import types
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import equation
from malt.rewriter.operators import Operators
from malt.runtime.native.layout import SHARE
from malt.signature import entanglement, exposed, objects
from malt.signature.assumptions import Assumptions
from malt.signature.binding import Argument
from malt.signature.source import Question, Source, imported
from malt.signature.structure import (
    Columns,
    Flattener,
    Identity,
    KeyObject,
    MutableStructure,
    Structure,
)
from malt.tracing.boundary import purity
from malt.tracing.boundary.classes import Classes
from malt.tracing.boundary.importing import Imports
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.boundary.namespaces import Globals, LibraryModule, Module, stand_in
from malt.tracing.boundary.parameters import Parameters, Stager
from malt.tracing.core.array import Array
from malt.tracing.core.context import (
    TraceAgain,
    UserGlobals,
    current,
    natively,
    refuse,
    state,
)
from malt.tracing.core.scalar import PYTHON_DTYPES
from malt.tracing.core.staged import Staged
from malt.tracing.values import escapes, lists, remote, walk
from malt.tracing.values.basic_kinds import Number
from malt.tracing.values.copies import Copies, Copy, original_of
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.opaque import Opaque
from malt.tracing.values.packed import BYTE, Packed, StoredBytes, packed_list
from malt.tracing.values.random_source import RandomSource
from malt.tracing.values.references import Heap
from malt.tracing.values.remote import Remote
from malt.tracing.values.snapshot import OpenSnapshots
from malt.tracing.values.storage import Storage
from malt.tracing.values.wide import of_limbs

T = TypeVar("T")

_PLAIN_MODULES = frozenset(
    "scipy jax malt operator itertools functools builtins dataclasses".split()
)


class Outside:
    def __init__(self) -> None:
        self.flattener = Flattener(
            Columns.NONE if current().options.standalone else current().policy.columns,
            is_standalone=bool(current().options.standalone),
        )
        self.parameters = Parameters()
        self.sources: list[tuple[Source, Structure | Identity]] = []
        self.classes = Classes(self.guard)
        self.holds_gil = False
        """Whether the code works on state that nothing but the GIL guards."""
        self.is_open_to_c = False
        """Whether it calls C code that may have kept the address of an array."""
        self.generators: set[int] = set()
        """The positions, among the caller's objects, of the generators that the code uses."""
        self.lacking_attributes: set[types.FunctionType] = set()
        """The copies of functions that have been made without their attributes."""
        self.has_jax_arrays = False
        """Whether one has come from outside so far."""
        self.library_code: set[int] = set()
        """The functions and wrappers from outside that JAX or one of its libraries has made."""
        self._shared: set[int] = set()
        self._questions: dict[Question, Question] = {}
        self.builtins = types.ModuleType("builtins")
        vars(self.builtins).update(vars(builtins), __import__=self._import)
        self._captured: dict[tuple[int, str], object] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, object] = {}
        self._objects: list[object] = []

    def arguments(self, given: Sequence[Argument]) -> list[object]:
        """Their stand-ins. Their leaves are the first parameters, as a call passes them first."""
        if current().options.standalone:
            state(Lasting).start(self.classes.substitute)
        values = [self._enter(each, captured=False)[1] for each in given]
        self.finish_classes()
        return values

    def capture(self, source: Source, variable: str = "") -> Any:
        """`variable` is the name of a cell."""
        key = (id(source.holder), source.name)
        if key not in self._captured:
            root = Argument(source.label, source.read())
            with current().builder.at(current().builder.root):
                structure, value = self._enter(root, captured=True, path=variable)
                slot = id(source.holder), 0 if variable else source.name
                self._captured[key] = state(Lasting).stand_in(slot, root.value, value, variable)
            self.sources.append((source, structure))
            self.finish_classes()
        return self._captured[key]

    def attribute(self, holder: object, name: str) -> Any:
        """One that is stored in an object of which traced code has no copy."""
        return self.capture(Source(vars(holder), name))

    def substitute(self, cls: type) -> type:
        """What traced code sees of a class."""
        result = self.classes.substitute(cls)
        self.finish_classes()
        return result

    def share(self, words: Array) -> None:
        """Allow for other threads' draws from a generator, whenever the code polls."""
        if id(words) not in self._shared and not current().options.standalone:
            self._shared.add(id(words))
            with current().builder.at(current().builder.root):
                current().builder.emit(p.extern, [words.handle()], [], symbol=SHARE, writes=())

    def is_entangled(self) -> bool:
        """Whether the interpreter could reach one of the objects that the code has copies of."""
        return entanglement.is_entangled(self.parameters.leaves, self.flattener)

    def share_arrays(self) -> None:
        """Allow for the interpreter's using any array from outside, whenever the code calls it."""
        eqns = current().builder.root.eqns
        params = {"symbol": SHARE, "writes": ()}
        eqns[:0] = [
            equation(p.extern, [x.buffer], [], params, None) for x in self.parameters.arrays
        ]

    def assumptions(self) -> Assumptions:
        return Assumptions(self.parameters.leaves, self.sources, self.flattener.roots)

    def guard(self, source: Source) -> None:
        """Make the compiled code depend on which object is at a source."""
        if (key := (id(source.holder), f"is {source.name}")) not in self._captured:
            self._captured[key] = source.read()
            self.sources.append((source, ("is", source.read())))

    def namespace(self, real: dict[str, object], owner: type | None = None) -> UserGlobals:
        """`owner` is the class whose dict this is, if any."""
        if isinstance(real, UserGlobals):
            return real
        if id(real) not in self._copies:
            copy = self._copy_of(real, Globals(real, self.builtins, self.capture))
            state(Lasting).watch(real, copy)
            self._track(copy, owner or real)
        return self._copies[id(real)][1]

    def cell(self, real: types.CellType, name: str) -> types.CellType:
        if id(real) in self._originals:
            return real
        if id(real) not in self._copies:
            copy = self._copy_of(real, types.CellType())
            objects.set_slot(copy, 0, self.capture(Source(real, "cell_contents"), name))
            state(Lasting).watch(real, copy)
            self._track(copy, real)
        return self._copies[id(real)][1]

    def _copy_of(self, real: object, copy: T) -> T:
        self._copies[id(real)], self._originals[id(copy)] = (real, copy), real
        return copy

    def _track(self, copy: object, origin: object) -> None:
        state(Copies)[id(copy)] = Copy(copy, objects.slots(copy), origin)
        for snapshot in state(OpenSnapshots):
            snapshot.add(copy)

    def _import(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = None,
        level: int = 0,
    ) -> object:
        package = (globals or {}).get("__package__") if level else None
        args = name, package, tuple(fromlist or ()), level
        try:
            module = natively(imported, *args)
        except ImportError:
            self.rely_on(Question(imported, args))
            raise
        self.rely_on(Question(imported, args))
        return self._constant(module)

    def rely_on(self, question: Question) -> None:
        """Make the compiled code depend on its answer."""
        self.guard(Source(self._questions.setdefault(question, question), "answer"))

    def _enter(self, root: Argument, captured: bool, path: str = "") -> tuple[Structure, object]:
        """Flatten a value, and build its stand-in. Nothing else may be flattened meanwhile."""
        flattener = self.flattener
        first_leaf, first_object = len(flattener.leaves), len(flattener.objects)
        structure = flattener.flatten(root.value, captured)
        leaves = flattener.leaves[first_leaf:]
        counts = len(flattener.roots), len(flattener.leaves), len(flattener.objects)
        stager = Stager(self.parameters, root, leaves, captured)
        stager.path = path or stager.path
        value = self._build(structure, stager)
        if counts != (len(flattener.roots), self.parameters.count, len(self._objects)):
            raise AssertionError(f"the parameters for `{root.name}` are not its leaves")
        for position, copy in enumerate(self._objects[first_object:], first_object):
            if not isinstance(copy, RandomSource):
                self._track(copy, position)
        if isinstance(value, type):
            value = self.classes.substitute(value)
        elif callable(value) and structure[0] == "constant" and not isinstance(value, Staged):
            value = current().control.captured(value)
        return structure, value

    def finish_classes(self) -> None:
        """Capture the arrays and containers of the classes that have been met."""
        self.classes.finish(self.capture)

    def _build(self, structure: Structure, leaf: Stager) -> Any:
        if structure[0] == "number" or structure[0] == "array" or structure[0] == "text":
            return leaf(structure)
        if structure[0] == "bulk":
            value = self._build(structure[1], leaf)
            others = [self._build(each, leaf) for each in structure[2]]
            state(Imports).add(structure[3], others, leaf.column)
            return value
        if structure[0] == "reference":
            _, cls, what, hint = structure
            return leaf.reference(structure, cls, (f"{what} cannot be used in compiled code", hint))
        if structure[0] == "exposed":
            return self._exposed(leaf.peek(), *structure[1:], leaf)
        if structure[0] == "bytes":
            return StoredBytes((bytes, _packed(BYTE, leaf)))
        if structure[0] == "member":
            group = self.flattener.objects.bulk.groups[structure[1]]
            return state(Imports).member(
                group.number, group.cls, group.setting, leaf(("number", int))
            )
        if structure[0] == "wide":
            return of_limbs(
                structure[1], [leaf(("number", np.uint64)) for _ in range(structure[2])]
            )
        if structure[0] == "constant":
            return self._constant(structure[1].value)
        if structure[0] == "unsupported":
            return Opaque(*structure[1:])
        if structure[0] == "seen":
            state(Lasting).met_again.add(id(self._objects[structure[1]]))
            return self._objects[structure[1]]
        if structure[0] == "tuple":
            cls = self.classes.substitute(structure[1])
            keys = getattr(cls, "_fields", range(len(structure[2])))
            return tuple.__new__(cls, self._items(keys, structure[2], leaf))
        if structure[0] == "jax":
            _, weak, foreign, array = structure
            if array[0] == "unsupported":
                return self._build(array, leaf)
            data, self.has_jax_arrays = leaf(array), True
            return JaxValue(data if data.ndim else data.load(), weak, foreign)
        if structure[0] == "random":
            _, cls, words = structure
            self._objects.append(RandomSource(cls, leaf(words), len(self._objects)))
            return self._objects[-1]
        if structure[0] == "callable":
            _, cls, namespace, parts = structure
            assert parts[0] == "tuple"
            built = tuple(self._build(each, leaf) for each in parts[2])
            return self._callable(cls, namespace.value, built)
        return self._object(structure, leaf)

    def _items(self, keys: Iterable[object], items: Sequence[Structure], leaf: Stager) -> list[Any]:
        found: list[Any] = []
        for key, item in zip(keys, items):
            with leaf.inside(key if isinstance(key, str | int) else len(found)):
                found.append(self._build(item, leaf))
        return found

    def _exposed(
        self, real: object, own: Structure, names: Sequence[str], items: Sequence[Any], leaf: Stager
    ) -> Remote:
        def built(item: Any) -> object:
            if item[0] == "constant":
                return item[1].value
            return leaf(item, is_open=True) if item[0] == "array" else self._build(item, leaf)

        reference = self._build(own, leaf)._reference
        found = exposed.described(real, dict(zip(names, map(built, items))))
        return Remote(dataclasses.replace(reference, insides=found))

    def _object(self, structure: MutableStructure, leaf: Stager) -> object:
        real = self.flattener.objects[len(self._objects)]
        if structure[0] == "numbers":
            dtype = np.dtype(structure[1])
            values = leaf(("array", dtype, 1, "C", True), is_open=True)
            item = Number(dtype, structure[1] in PYTHON_DTYPES)
            copy: object = lists.GrowableList.over(Storage(item, values.sizes[0], (values,)))
            self._objects.append(copy)
        elif structure[0] == "packed":
            cls = packed_list(structure[1])
            self._objects.append(copy := cls.over(_packed(cls.dtype, leaf)))
        elif structure[0] == "set":
            self._objects.append(members := set(real))
            keys = [self._key(each, leaf) for each in structure[1]]
            if any(map(operator.is_not, keys, real)):
                objects.set_slots(members, dict(enumerate(keys)))
            copy = members
        else:
            copy = objects.blank(
                real, lists.List if type(real) is list else self.classes.substitute(type(real))
            )
            if isinstance(copy, collections.defaultdict):
                copy.default_factory = purity.routed(copy.default_factory)
            self._objects.append(copy)
            keys = [self._key(each, leaf) for each in structure[2][0]]
            with leaf.reading_settings(objects.is_jax_object(real)):
                items = self._items(keys, structure[4], leaf)
            objects.set_slots(copy, dict(zip(keys, items)))
        if leaf.is_built_in:
            state(Lasting).adopt(real, copy, leaf.path)
        return self._copy_of(real, copy)

    def _key(self, key: Any, leaf: Stager) -> object:
        """What traced code will look for in place of a key."""
        if isinstance(key, KeyObject):
            return self._build(key.structure, leaf)
        if isinstance(key, type):
            return self.classes.substitute(key)
        if type(key) is tuple:
            parts = tuple(self._key(each, leaf) for each in key)
            return parts if any(map(operator.is_not, parts, key)) else key
        if objects.is_mutable(key) and (cls := self.classes.substitute(type(key))) is not type(key):
            return walk.with_items(key, objects.slots(key), cls)
        return key

    def _callable(self, cls: type, namespace: Any, parts: tuple[Any, ...]) -> object:
        if cls is types.MethodType and isinstance(parts[1], RandomSource):
            return getattr(parts[1], parts[0].__name__)
        if cls is types.BuiltinMethodType and isinstance(parts[1], Remote):
            return types.MethodType(parts[0], parts[1])
        if cls is types.BuiltinMethodType:
            return getattr(parts[1], parts[0].__name__)
        if cls is functools.partial:
            return functools.partial(parts[0], *parts[1], **dict(parts[2]))
        if cls is not types.FunctionType:
            return cls(*parts)
        code, defaults, keywords, closure, attributes = parts
        function = types.FunctionType(code, self.namespace(namespace), None, defaults, closure)
        function.__kwdefaults__ = dict(keywords)
        if type(attributes) is dict:
            function.__dict__ = attributes
        else:
            self.classes.watch(function)
            self.lacking_attributes.update([] if attributes is None else [function])
        return function

    def member(self, module: types.ModuleType, name: str) -> object:
        """An attribute of a library's module."""
        value, source = natively(getattr, module, name), Source(vars(module), name)
        if isinstance(value, np.ndarray | int | float) or objects.is_mutable(value):
            if name in vars(module) and not purity.is_jax_code(value):
                return self.capture(source)
        if objects.has_hidden_state(value) and not callable(value) and current().control.may_ask():
            return current().control.interpreter.call(getattr, (module, name), {})
        self.guard(source)
        is_numerical = module.__name__.partition(".")[0] in ("numpy", "math", "cmath")
        return (
            stand_in(value)
            if is_numerical and callable(value) and not objects.has_hidden_state(value)
            else self._constant(value)
        )

    def _constant(self, value: object) -> object:
        if current().library.stand_in(value) is not value:
            return stand_in(value)
        if isinstance(value, types.ModuleType):
            if value.__name__.partition(".")[0] in _PLAIN_MODULES:
                return value
            if objects.is_library(value.__name__):
                return LibraryModule(value, self.member)
            return Module(value, self.namespace(vars(value)))
        if isinstance(value, Operators):
            return current().control.operators
        if callable(value) and purity.is_jax_code(value):
            self.library_code.add(id(value))
        return remote.constant(value) if objects.has_hidden_state(value) else value

    def _expect_changes(self) -> None:
        """A number that the code itself assigns would have it compiled again on the next call."""
        assigned = {
            (Source(copy.value.real, str(name)).label, 0)
            for copy in state(Copies).values()
            if isinstance(copy.value, Globals)
            for name in copy.value.keys() - copy.before.keys()
        }
        fixed = {
            x.name for x in self.parameters.leaves if x.structure[0] == "number" and not x.is_passed
        }
        if not current().options.standalone and current().policy.let_vary(assigned & fixed):
            raise TraceAgain

    def check_unchanged(self) -> None:
        escapes.check_copies(assigns_items=state(Heap).stores > 0)
        for real, copy in self._copies.values():
            is_record = objects.is_record(type(real)) and not objects.is_on_heap(copy)
            if is_record and original_of(type(copy)) is not type(real):
                refuse("assigning to the `__class__` of a caller's object is not supported")
            if isinstance(real, collections.defaultdict):
                if original_of(copy.default_factory) is not real.default_factory:
                    refuse(
                        "assigning to the `default_factory` of a caller's dict is not supported",
                        "assign it outside the compiled function",
                    )
        self._expect_changes()
        if changed := self.classes.undo_changes():
            refuse(
                f"assigning to the attribute `{changed}` is not supported",
                "keep it in an instance or a global",
            )


def _packed(dtype: np.dtype, leaf: Stager) -> Storage:
    values = leaf(("array", dtype, 1, "C", True), is_open=True)
    return Storage(Packed(dtype), values.sizes[0], (values,))
