"""The messages of a standalone build, which are text that its own code writes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from malt.errors import Location
from malt.ir import primitives as p
from malt.ir.types import Atom, Aval
from malt.tracing.boundary.lasting import Lasting
from malt.tracing.boundary.templates import Choice, Field, Piece, Spec, Unprintable, pieces
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, refuse, state
from malt.tracing.core.scalar import Scalar

STDOUT, STDERR = 1, 2


@dataclass(frozen=True, eq=False)
class PlainMessage:
    label: str
    avals: tuple[Aval, ...]
    """Of the values that come with it."""
    text: tuple[str | tuple[int, Spec], ...] = ()
    """Fixed text, and the positions of values with their formats."""
    stream: int = STDOUT

    def __repr__(self) -> str:
        return self.label


def _compose(
    label: str, parts: Iterable[str | Field], stream: int
) -> tuple[list[Atom], PlainMessage]:
    atoms: list[Atom] = []
    text: list[str | tuple[int, Spec]] = []
    for part in parts:
        if isinstance(part, Field):
            text.append((len(atoms), part.spec))
            atoms.append(part.value.buffer if isinstance(part.value, Array) else part.value.atom)
        elif text and isinstance(text[-1], str):
            text[-1] += part
        elif part:
            text.append(part)
    return atoms, PlainMessage(label, tuple(atom.aval for atom in atoms), tuple(text), stream)


def write(values: Sequence[object], stream: int = STDOUT) -> None:
    """Print the text of each value, with nothing between them."""
    try:
        _write([piece for value in values for piece in pieces(value)], stream)
    except Unprintable as error:
        refuse(
            f"a standalone build cannot print {error}",
            "print numbers and arrays, on their own or in an f-string",
        )


def _write(parts: list[Piece], stream: int) -> None:
    plain: list[str | Field] = []
    choice = None
    for part in parts:
        if isinstance(part, Choice):
            choice = part
            break
        plain.append(part)
    atoms, message = _compose("print", plain, stream)
    if message.text:
        current().builder.emit(p.send, atoms, message=message)
    if choice is not None:
        for tag, option in enumerate(choice.union._options):
            nests.when(
                choice.union._tag == tag,
                lambda: _write([*pieces(option, choice.conversion, choice.spec)], stream),
            )
        _write(parts[len(plain) + 1 :], stream)


def raise_if(condition: Atom, label: str, detail: object, location: Location | None) -> None:
    """What only Python could format is left out of an error's text."""
    parts: list[str | Field] = [label if isinstance(detail, str) and not detail else f"{label}: "]
    try:
        for piece in pieces(detail):
            parts.append("..." if isinstance(piece, Choice) else piece)
    except Unprintable:
        parts.append("...")
    place = f" ({os.path.basename(location.filename)}:{location.line})" if location else ""
    atoms, message = _compose(label, [*parts, place], STDERR)
    if state(Lasting).has_changes():
        nests.when(Scalar(condition), state(Lasting).store)
    current().builder.emit(p.exit_, [condition, *atoms], message=message)
