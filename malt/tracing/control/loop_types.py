"""Describes what each loop carries, in the user's names and in Python's words for types."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping

from malt.errors import Location
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.linking import every_equation
from malt.signature import objects
from malt.tracing.core.context import UserGlobals, state, user_location
from malt.tracing.values import kinds, walk
from malt.tracing.values.basic_kinds import Buffer, Jax, Kind, Never, Number, Same
from malt.tracing.values.growth import AnyLength
from malt.tracing.values.mixed import Numbers
from malt.tracing.values.packed import Packed
from malt.tracing.values.references import Heap, Ref
from malt.tracing.values.remote import RemoteKind
from malt.tracing.values.snapshot import Slot, Snapshot
from malt.tracing.values.storage import StorageKind
from malt.tracing.values.strings import StrKind
from malt.tracing.values.wide import WideKind

_Variables = dict[str, list[str]]


class _Notes(dict[Var, tuple[Location, _Variables]]):
    """By the last result of each loop, including those that the trace has since thrown away."""


def note(result: Var, snapshot: Snapshot, carried: Mapping[Slot, Kind]) -> None:
    names = _names(snapshot)
    variables: _Variables = {}
    for (position, key), kind in carried.items():
        node = snapshot.nodes[position][0]
        if isinstance(node, UserGlobals):
            variables[str(key)] = _options(kind)
        elif (name := names.get(id(node))) is None:
            continue
        elif not isinstance(node, objects.Stateful):
            variables[_inside(name, node, key)] = _options(kind)
        elif isinstance(node, list) and isinstance(kind, StorageKind):
            variables[name] = _options(kind)
        else:
            variables.setdefault(name, [_class_name(type(node))])
    variables = {name: options for name, options in variables.items() if options}
    if variables and (place := user_location()):
        state(_Notes)[result] = place, variables


def listing(jaxpr: Jaxpr) -> str:
    """A loop that was traced several times has the types of all its copies."""
    loops: dict[Location, _Variables] = {}
    for eqn in every_equation(jaxpr) if (notes := state(_Notes)) else ():
        if eqn.outvars and eqn.outvars[-1] in notes:
            place, variables = notes[eqn.outvars[-1]]
            for name, options in variables.items():
                loops.setdefault(place, {}).setdefault(name, []).extend(options)
    lines = []
    for place in sorted(loops, key=lambda each: (each.filename, each.line)):
        lines.append(f"# The loop at line {place.line}, in {place.function}, carries")
        for name, options in sorted(loops[place].items()):
            lines.append(f"#     {name}: {' | '.join(dict.fromkeys(options))}")
    return "".join(f"{line}\n" for line in lines)


def _names(snapshot: Snapshot) -> dict[int, str]:
    """The shortest way to write each object that the user's variables reach, by its identity."""
    found: list[tuple[object, str]] = [
        (cell, name)
        for each in snapshot.reached()
        if isinstance(each, types.FunctionType) and isinstance(each.__globals__, UserGlobals)
        for name, cell in zip(each.__code__.co_freevars, each.__closure__ or ())
    ]
    contents = {id(node): slots for node, _, slots in snapshot.nodes}
    names: dict[int, str] = {}
    for node, name in found:
        if id(node) in names:
            continue
        names[id(node)] = name
        if not isinstance(node, objects.Stateful):  # whose slots are malt's own
            slots = walk.items_of(node) if isinstance(node, tuple) else contents.get(id(node), {})
            found += [(item, _inside(name, node, key)) for key, item in slots.items()]
    return names


def _inside(name: str, node: object, key: object) -> str:
    if isinstance(node, types.CellType):
        return name
    return f"{name}[{key!r}]" if isinstance(node, list | tuple | dict) else f"{name}.{key}"


def _options(kind: Kind) -> list[str]:
    return list(dict.fromkeys(_spellings(kind)))


def _spelled(kind: Kind) -> str:
    return " | ".join(_options(kind))


def _spellings(kind: Kind) -> Iterator[str]:
    match kind:
        case Never():
            return
        case kinds.Either(options) | Numbers(options):
            for option in options:
                yield from _spellings(option)
        case Same(value) if value is None or value is objects.UNBOUND:
            yield "None" if value is None else "unbound"
        case Same():
            is_plain = isinstance(loose := kinds.loosened(kind), Same)
            yield from [_class_name(type(kind.value))] if is_plain else _spellings(loose)
        case Number(dtype, python):
            yield type(dtype.type().item()).__name__ if python else f"np.{dtype.name}"
        case Packed(dtype):
            yield type(dtype.type().item()).__name__
        case Buffer(handle):
            sizes = (str(size) if isinstance(size, int) else ":" for size in kind.sizes)
            yield f"np.{handle.dtype.name}[{', '.join(sizes) or '()'}]"
        case Jax(data):
            yield f"j{_spelled(data)}"
        case kinds.Record(cls) if cls is tuple:
            yield f"tuple[{', '.join(map(_spelled, kind.items))}]"
        case kinds.Record(cls):
            yield _class_name(cls)
        case AnyLength(classes, storage):
            yield f"{_class_name(classes[0])}[{_spelled(storage.item)}]".removesuffix("[]")
        case StorageKind(item):
            yield f"list[{_spelled(item)}]".removesuffix("[]")
        case Ref(key):
            yield _class_name(state(Heap).species[key].plain)
        case RemoteKind(cls):
            yield f"{(cls or object).__name__} (in the interpreter)"
        case StrKind():
            yield "str"
        case WideKind():
            yield "int"
        case kinds.Closure():
            yield "function"
        case _:
            yield getattr(kind, "python_type", object).__name__


def _class_name(cls: type) -> str:
    """Of what a stand-in stands for."""
    plain = getattr(cls, "python_type", None)
    if isinstance(plain, type):
        return plain.__name__
    return next(c.__name__ for c in cls.__mro__ if not c.__module__.startswith("malt."))
