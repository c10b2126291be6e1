"""Says why a function is being compiled again."""

from __future__ import annotations

from collections.abc import Sequence

from malt.ir.dtypes import short_name
from malt.signature.assumptions import Assumptions
from malt.signature.structure import Flattener, Structure

OFTEN = 10
"""From this many compilations of one function, a warning says so."""


def _described(structure: Structure) -> str:
    if structure[0] == "array":
        _, dtype, rank, layout, writeable = structure
        order = {"C": "", "F": " in Fortran order"}.get(layout, " with gaps")
        access = "" if writeable else "read-only "
        return f"a {access}{rank}-d {short_name(dtype)} array{order}"
    if structure[0] == "text" or structure[0] == "bytes":
        return "a `str`" if structure[0] == "text" else "`bytes`"
    if structure[0] == "reference":
        return structure[2]
    if structure[0] == "exposed":
        return _described(structure[1])
    if structure[0] == "bulk":
        return "a large container"
    if structure[0] == "wide":
        return "an integer beyond `int64`"
    if structure[0] == "constant":
        return repr(structure[1].value)[:60]
    kind, detail = structure[0], structure[1]
    return f"a `{detail.__name__}`" if isinstance(detail, type) else f"a {kind} value"


def _difference(name: str, old: Structure, new: Structure) -> str:
    before, after = _described(old), _described(new)
    return (
        f"`{name}` was {before}, and is {after}"
        if before != after
        else f"what `{name}` holds has changed"
    )


def reason(
    names: Sequence[str],
    old: Sequence[Structure],
    new: Sequence[Structure],
    last: Assumptions,
    arguments: Flattener,
) -> str:
    """Compares a call with the last one that was compiled or run."""
    if len(old) != len(new):
        return "the call has other arguments"
    for name, before, after in zip(names, old, new):
        if before != after:
            return _difference(name, before, after)
    flattener = arguments.fork()
    for source, structure in last.sources:
        name = {"cell_contents": "a closure variable"}.get(source.name, source.name)
        if structure[0] == "is":
            if source.read() is not structure[1]:
                return f"`{name}` is another object"
        elif (found := flattener.flatten(source.read(), captured=True)) != structure:
            return _difference(name, structure, found)
    for leaf, value in zip(last.leaves, flattener.leaves):
        if not leaf.accepts(value):
            name = leaf.name[0].partition("@")[0].replace("cell_contents", "a closure variable")
            if leaf.is_passed:
                return f"the shape of `{name}` was {leaf.shape}, and is {value.shape}"
            if leaf.structure[0] == "text":
                return f"`{name}` was {leaf.value!r:.60}, and is {value!r:.60}"
            return f"`{name}` was compiled in as {leaf.value!r}, and is {value!r}"
    return "the call has other keywords"
