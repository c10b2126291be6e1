"""What a call into the interpreter needs at run time."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malt.delivery.workshop import Workshop
from malt.errors import CompileError, Location
from malt.ir.dtypes import DTYPES
from malt.runtime import inputs
from malt.runtime.inputs import Expected
from malt.runtime.native.tables import Input, Message
from malt.runtime.tracebacks import add_callers
from malt.signature.columns import NUMBERS

ANYTHING = Expected(Input.REFERENCE)
_NOTICED, _MOST_SEEN = 8, 3


@dataclass(eq=False)
class Request:
    answers: Sequence[Expected]
    lines: tuple[Location, ...]
    workshop: Workshop
    place: Location | None
    """The line that needs the interpreter, unless the call is malt's own."""
    site: Hashable
    """Under which the workshop notes the kinds of its results, if it does."""
    watches: bool
    """Whether it may change what the code has read outside."""
    is_avoidable: bool
    """Whether compiled code would do this itself, if it knew the types."""
    is_counted: bool = True
    """Whether `stats.python_calls` has it, if it has a place."""
    is_slower: bool = False
    """Whether plain Python would run the block that it is in faster."""

    @property
    def counter(self) -> Any:
        return self.is_counted and self.place and self.workshop.tally.counter(str(self.place))

    @property
    def notices(self) -> int:
        return 0 if self.site is None else _NOTICED

    def tell(self, event: int, value: Any) -> None:
        place = self.lines[-1] if self.lines else None
        if event == Message.RAISED:
            add_callers(value, self.lines)
        elif event == Message.STALE:
            name = "a closure variable" if value == "cell_contents" else f"`{value}`"
            raise CompileError(
                f"this call into the interpreter has changed {name}, which the function uses",
                "change it in the compiled function itself, or outside its call",
                place,
            )
        elif event == Message.GAVE and self.site is not None:
            seen = self.workshop.seen.setdefault(self.site, [])
            if (kind := answer_like(value)) not in seen and len(seen) < _MOST_SEEN:
                seen.append(kind)
        elif place is not None and self.is_slower and not self.workshop.has_warned:
            self.workshop.has_warned = True
            text = (
                f"this line has called into the interpreter {value:,} times, which makes the "
                "compiled function slower than plain Python; convert the library's objects to "
                "arrays and numbers before the loop"
            )
            warnings.warn_explicit(text, RuntimeWarning, place.filename, place.line)


def array_answer(dtype: Any, rank: int, layout: str = "C", writeable: bool = True) -> Expected:
    shape = (None,) * rank
    return Expected(Input.ARRAY, np.dtype(dtype), shape=shape, layout=layout, writeable=writeable)


def answer_like(value: Any) -> Expected:
    """That which takes this value, and others of its type."""
    if type(value) in NUMBERS:
        return inputs.number(type(value))
    if type(value) is np.ndarray and value.dtype in DTYPES and value.ndim:
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "any"
        return array_answer(value.dtype, value.ndim, layout, flags.writeable)
    return inputs.fixed(None) if value is None else ANYTHING
