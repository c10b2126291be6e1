"""Tells the public functions whether they are being traced, without importing the tracer."""

from __future__ import annotations

import sys

from malt.rewriter.operators import Operators

_PLAIN = Operators()


def is_tracing() -> bool:
    context = sys.modules.get("malt.tracing.core.context")
    return hasattr(context, "is_tracing") and context.is_tracing()  # type: ignore[union-attr]


def operators() -> Operators:
    """The operators that stage control flow during a trace, and otherwise Python's own."""
    return sys.modules["malt.tracing.control.operators"].OPERATORS if is_tracing() else _PLAIN
