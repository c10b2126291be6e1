"""diastatic-malt's spelling of a conversion that obeys its caller's status."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from malt.api.conversion import do_not_convert, to_graph
from malt.core.ag_ctx import ControlStatusCtx, Status

P = ParamSpec("P")
T = TypeVar("T")


def convert(
    f: Callable[P, T],
    ctx: ControlStatusCtx,
    convert_by_default: bool = True,
    user_requested: bool = False,
) -> Callable[P, T]:
    is_default = ctx.status is Status.UNSPECIFIED and convert_by_default
    return to_graph(f) if is_default or ctx.status is Status.ENABLED else do_not_convert(f)
