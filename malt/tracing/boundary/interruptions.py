"""Lets a compiled `try` take what a signal handler or a callback raises, such as Ctrl-C.

Such an exception stays with the host. Compiled code asks there which of its clauses takes it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from malt.delivery import host
from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.tracing.boundary import messages
from malt.tracing.core import nests
from malt.tracing.core.context import current
from malt.tracing.core.scalar import Size, python_value
from malt.tracing.values.copies import original_of
from malt.tracing.values.exceptions import FOREIGN

_OF_COMPUTATIONS = (
    ArithmeticError,
    LookupError,
    ValueError,
    TypeError,
    AssertionError,
    StopIteration,
    NameError,
    AttributeError,
    RecursionError,
)
"""No signal handler is expected to raise these, so their clauses cost a loop no speed."""


def are_awaited() -> bool:
    trace = current()
    if trace.options.standalone or trace.in_kernel:
        return False
    named = (cls for each in trace.catchers for cls in each.named)
    return not all(issubclass(cls, _OF_COMPUTATIONS) for cls in named)


def poll() -> None:
    messages.to_host(p.poll, [])


def first_to_take(clauses: Sequence[tuple[type[BaseException], ...]]) -> Size:
    """0 if the host's exception is just Ctrl-C; else the number from 1 of a clause, or one more."""
    find = functools.partial(host.store_clause, [tuple(map(original_of, x)) for x in clauses])
    answer, trace = nests.allocate([1], INT), current()
    catchers, trace.catchers = trace.catchers, ()
    messages.send("except", find, FOREIGN, answer.address(), answer, fills=1)
    trace.catchers = catchers
    return python_value(answer.load(0).atom)
