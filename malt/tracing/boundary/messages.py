"""How values leave compiled code: as results, or on their way to `print` or a callback.

The code hands over atoms. A message holds the recipe that makes Python values of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from malt.delivery import recipes
from malt.delivery.messages import Recipe
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, INT
from malt.ir.operations import Op
from malt.ir.types import Atom, literal, scalar
from malt.runtime.native.layout import Boxed
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.tracing.boundary.exporting import Exporter, updates
from malt.tracing.boundary.forming import Former, NoForm
from malt.tracing.core import nests
from malt.tracing.core.callers import Lines, Numbered
from malt.tracing.core.context import (
    Catcher,
    FromHost,
    current,
    refuse,
    user_frames,
)
from malt.tracing.core.scalar import Scalar
from malt.tracing.values import walk
from malt.tracing.values.exceptions import FOREIGN, Foreign
from malt.tracing.values.references import handle_of
from malt.tracing.values.remote import Remote
from malt.tracing.values.storage import Storage
from malt.tracing.values.union import Union, split

UNUSED = Boxed("raw", INT, 0)
"""The box of a handle that a message only keeps alive."""


class Try(Catcher):
    """A `try` statement that is being traced."""

    def take(self, error: BaseException | Foreign, lines: Lines | Numbered) -> None:
        """End the current path, and go on at the clause for this exception."""
        raise NotImplementedError

    def wants(self, kind: type[BaseException]) -> bool:
        """Whether the clause for this class has any use for the exception itself."""
        raise NotImplementedError


def send(label: str, action: Callable[..., object], *values: object, fills: int = 0) -> None:
    """Call `action(*values)` in Python, at run time. It writes the last `fills` arrays."""
    if current().options.standalone:
        what = "NumPy's and Python's random numbers" if label == "seed" else f"`{label}`"
        refuse(
            f"a standalone build has no Python to run {what}",
            "use jax.random" if label == "seed" else "do this in the program that calls the build",
        )
    exporter = Exporter(by_value=True)
    args = exporter.export(values)
    message = exporter.message(label, functools.partial(recipes.applied, action, args))
    writes = tuple(range(len(exporter.atoms) - fills, len(exporter.atoms)))
    held = still_in_use() if current().policy.calls_python and not current().is_captured else []
    message.boxes += [UNUSED] * len(held)
    to_host(p.send, exporter.atoms + held, message=message, writes=writes)


def still_in_use() -> list[Atom]:
    """What keeps alive the objects that the program's variables hold, as Python would."""
    variables = tuple(value for frame in user_frames() for value in frame.f_locals.values())
    found: list[Atom | None] = []
    for each in walk.reachable(variables):
        if isinstance(each, Remote):
            found.append(each._reference.handle)
        elif objects.is_on_heap(each):
            found.append(handle_of(each))
        elif isinstance(each, Storage):
            is_visible = current().builder.is_visible
            tables = (x for x in each.columns if x.ndim > 1 and all(map(is_visible, x.atoms())))
            found += [column.restride((), ()).buffer for column in tables]
    return [each for each in found if each is not None and current().builder.is_visible(each)]


def to_host(op: Op, atoms: Sequence[Atom], **params: object) -> None:
    """Emit a `send` or a `poll`. If the host raises, go to the `try` that is waiting, if any."""
    trace = current()
    catcher = trace.catcher_of(FromHost)
    if not isinstance(catcher, Try):
        trace.builder.emit(op, atoms, **params)
        return
    (has_raised,) = trace.builder.emit(op, atoms, [scalar(BOOL)], **params)
    nests.when(Scalar(has_raised), lambda: catcher.take(FOREIGN, Lines()))


def exit_if(condition: Atom, label: str, exporter: Exporter, recipe: Recipe) -> None:
    """End the call if the condition holds, after changing the caller's objects as the code did."""
    changes = updates(exporter, is_error=label != "return")
    message = exporter.message(label, functools.partial(recipes.after, changes, recipe))
    current().builder.emit(p.exit_, [condition, *exporter.atoms], message=message)


def finish(result: object) -> None:
    """Return from the compiled function."""
    for each in walk.leaves(result):
        if isinstance(each, Union) and any(option is UNBOUND for option in each._options):
            split(lambda _: None, each)  # which raises for an attribute that is not set
    always, former = literal(True, BOOL), Former()
    try:
        message = former.message("return", former.after_updates(result))
    except NoForm:
        exporter = Exporter()
        return exit_if(always, "return", exporter, exporter.export(result))
    current().builder.emit(p.exit_, [always, *former.atoms], message=message)
