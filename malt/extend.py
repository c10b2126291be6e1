"""New primitives: with their own MLIR, in a dialect of their own, or from a C library."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

from malt.api.compiled import CompiledFunction, compile
from malt.tracing.core.context import is_tracing

__all__ = ["Dialect", "Primitive", "c_function"]


@dataclasses.dataclass(frozen=True)
class Dialect:
    """A dialect, from its definition in MLIR's IRDL. One of the function's `passes` lowers it."""

    irdl: str

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError("a Dialect takes IRDL text that has an `irdl.dialect @name`")

    @property
    def names(self) -> list[str]:
        return re.findall(r"irdl\.dialect\s+@(\w+)", self.irdl)


class Primitive:
    """An operation that compiled code can call with numbers and arrays. Keywords are constants.

    Args:
        shape_rule: Takes the call's arguments, and gives what `pure_callback` takes as a
            description of the result; or None.
        lowering: `lowering(mlir, *operands, **keywords)` writes the operation, and gives the names
            of its scalar results. Each array result follows the operands, for it to fill.
        writes: The positions of the arrays that it changes.
        jvp, vjp: Its derivative, as for `pure_callback`.
    """

    def __init__(
        self,
        name: str,
        shape_rule: Callable[..., object],
        lowering: Callable[..., object] | None,
        *,
        writes: Sequence[int] = (),
        dialect: Dialect | None = None,
        jvp: Callable[..., object] | None = None,
        vjp: Callable[..., object] | None = None,
    ) -> None:
        self.__name__, self.shape_rule, self.lowering = name, shape_rule, lowering
        self.writes, self.dialect, self.jvp, self.vjp = tuple(writes), dialect, jvp, vjp
        self.parameters: Sequence[str] | None = None
        self.library: str | None = None

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        if not is_tracing():
            return self._compiled._call(*args, **keywords)
        from malt.autodiff import foreign

        return foreign.bind(self, args, keywords)

    @functools.cached_property
    def _compiled(self) -> CompiledFunction:
        return cast(CompiledFunction, compile(self))

    def __repr__(self) -> str:
        return f"<primitive {self.__name__}>"


def c_function(
    name: str,
    parameters: Sequence[str],
    result: object = None,
    *,
    library: str | os.PathLike[str] | None = None,
    writes: Sequence[int] = (),
    jvp: Callable[..., object] | None = None,
    vjp: Callable[..., object] | None = None,
) -> Primitive:
    """A C function, as a primitive.

    Args:
        parameters: A dtype such as "f64" for each number, and "f64*" for an array in C order.
        result: The type of the number that it gives, such as `float` or `np.int32`; or None.
        library: The path of a shared library. By default it is in the C or the math library.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"`{name}` is not the name of a C function")
    for each in parameters:
        if not re.fullmatch(
            r"[iu](32|64)|f(32|64)|(bool|[iu](8|16|32|64)|f(16|32|64)|c(64|128))\*", each
        ):
            raise ValueError(f"`{each}` is not a parameter: write i32, u64, f64, f64* or the like")
    primitive = Primitive(name, lambda *_: result, None, writes=writes, jvp=jvp, vjp=vjp)
    primitive.parameters = tuple(parameters)
    primitive.library = os.path.abspath(library) if library else None
    return primitive
