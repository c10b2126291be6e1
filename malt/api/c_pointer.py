"""Reads the signatures of `as_ctypes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.driver.function import Function
from malt.ir.dtypes import parse_signature
from malt.runtime import for_c
from malt.runtime.for_c import CFunction, CType

_EXAMPLE_SIZE = 10


class Prototype:
    def __init__(self, function: Function, parameters: Sequence[str], result: str | None) -> None:
        function.binder.bind(tuple(parameters), {})
        parsed = list(map(_parsed, parameters))
        integers = {
            function.binder.name_of(number): -1 - number
            for number, (dtype, sizes) in enumerate(parsed)
            if dtype is not None and dtype.kind in "iu" and sizes is None
        }

        def size_of(size: int | str) -> int:
            if isinstance(size, str) and size not in integers:
                raise ValueError(
                    f"the size `{size}` is not an integer parameter of `{function.name}`: C passes "
                    "only an array's address, so give a number or the name of such a parameter"
                )
            return integers[size] if isinstance(size, str) else size

        self._parameters = [
            CType(dtype, None if sizes is None else tuple(map(size_of, sizes)))
            for dtype, sizes in parsed
        ]
        dtype, sizes = (None, None) if result is None else _parsed(result)
        if result is not None and (dtype is None or sizes is not None):
            raise ValueError(f"the result must be a number or None, not `{result}`")
        self._result = None if result is None else CType(dtype)

    def examples(self) -> tuple[object, ...]:
        return tuple(map(_example, self._parameters))

    def pointer_to(self, function: Callable[..., object]) -> CFunction:
        return for_c.pointer_to(function, self._parameters, self._result)


def _parsed(text: str) -> tuple[np.dtype | None, list[int | str] | None]:
    if not isinstance(text, str):
        raise TypeError(f'as_ctypes takes signatures such as "f64", not {text!r}')
    if text.replace(" ", "") == "void*":
        return None, None
    dtype, sizes = parse_signature(text)
    if dtype.kind == "c" or dtype == np.float16:
        raise ValueError(f"`{text}` has no type in ctypes")
    return dtype, sizes


def _example(parameter: CType) -> object:
    if parameter.dtype is None:
        return None
    if parameter.sizes is None:
        return parameter.dtype.type(_EXAMPLE_SIZE).item()
    sizes = [size if size >= 0 else _EXAMPLE_SIZE for size in parameter.sizes]
    return np.zeros(sizes, parameter.dtype)
