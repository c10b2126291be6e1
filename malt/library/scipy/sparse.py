"""Products of CSR and CSC matrices with arrays, added up in SciPy's order, and their attributes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from malt.library.core.coercion import as_index
from malt.library.core.registry import once_imported, remote_method, remote_property
from malt.tracing.boundary import insides
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check
from malt.tracing.core.scalar import Scalar, Size, cast, maximum
from malt.tracing.values.remote import Remote


@dataclass(frozen=True)
class _Compressed:
    """Line `i` has the entries from `starts[i]` up to `starts[i + 1]`."""

    shape: tuple[Size, ...]
    values: Array
    places: Array
    starts: Array
    by_rows: bool

    def transposed(self) -> _Compressed:
        return replace(self, shape=self.shape[::-1], by_rows=not self.by_rows)

    def line(self, number: Size) -> tuple[Size, Size]:
        """Its first entry, and how many it has."""
        first, end = (as_index(self.starts.load(number + step)) for step in (0, 1))
        return first, maximum(end - first, 0)

    def entry(self, position: Size) -> tuple[Size, Scalar]:
        return as_index(self.places.load(position)), self.values.load(position)


def _compressed(matrix: Remote) -> _Compressed | None:
    found, cls = insides.read(matrix), matrix._reference.cls
    arrays: list[Any] = [found.get(name) for name in ("data", "indices", "indptr")]
    if not all(isinstance(each, Array) and each.ndim == 1 for each in arrays):
        return None
    by_rows = cls is not None and cls.__name__.startswith("csr")
    values, places, starts = arrays
    is_matrix = len(found["shape"]) == 2
    return _Compressed(found["shape"], values, places, starts, by_rows) if is_matrix else None


def _gather(matrix: _Compressed, x: Array, result: Array) -> None:
    def element(row: Size, *column: Size) -> Scalar:
        first, count = matrix.line(row)

        def add(index: tuple[Size, ...], total: Scalar) -> list[Scalar]:
            place, value = matrix.entry(first + index[0])
            return [total + cast(value, result.dtype) * cast(x.load(place, *column), result.dtype)]

        return nests.fold([count], [result.dtype.type(0)], add)[0]

    nests.fill(result, element)


def _scatter(matrix: _Compressed, x: Array, result: Array) -> None:
    def spread(line: Size) -> None:
        first, count = matrix.line(line)

        def add(step: Size, *column: Size) -> None:
            row, value = matrix.entry(first + step)
            term = cast(value, result.dtype) * cast(x.load(line, *column), result.dtype)
            result.store([row, *column], result.load(row, *column) + term)

        nests.for_each([count, *x.sizes[1:]], add)

    nests.fill(result, lambda *_: 0)
    nests.for_each([matrix.shape[1]], spread)


def _product(owner: Remote, x: object, is_on_the_right: bool = False) -> Any:
    if not isinstance(x, Array) or x.ndim not in (1, 2) or not (matrix := _compressed(owner)):
        return NotImplemented
    dtype = np.result_type(matrix.values.dtype, x.dtype)
    if dtype.kind == "b" or np.float16 in (x.dtype, matrix.values.dtype):
        return NotImplemented
    if is_on_the_right:
        matrix, x = matrix.transposed(), x.permute(range(x.ndim)[::-1])
    message = "matmul: dimension mismatch with signature (n,k={}),(k={},m)->(n,m)"
    check(matrix.shape[1] == x.sizes[0], ValueError, message, matrix.shape[1], x.sizes[0])
    result = nests.allocate([maximum(matrix.shape[0], 0), *x.sizes[1:]], dtype)
    (_gather if matrix.by_rows else _scatter)(matrix, x, result)
    return result.permute(range(x.ndim)[::-1]) if is_on_the_right else result


def _dot(owner: Remote, /, *args: object, **kwargs: object) -> Any:
    return _product(owner, args[0]) if len(args) == 1 and not kwargs else NotImplemented


def _reading(name: str) -> Callable[[Remote], object]:
    return lambda owner: insides.read(owner).get(name, NotImplemented)


def _count(owner: Remote) -> Any:
    if (matrix := _compressed(owner)) is None:
        return NotImplemented
    return as_index(matrix.starts[-1])


@once_imported("scipy.sparse")
def _register(module: ModuleType) -> None:
    for cls in module.csr_matrix, module.csc_matrix, module.csr_array, module.csc_array:
        is_matrix = cls.__name__.endswith("matrix")  # for which `*` is the product too
        for name in ["matmul", "mul"] if is_matrix else ["matmul"]:
            remote_method(cls, f"__{name}__")(_product)
            remote_method(cls, f"__r{name}__")(lambda owner, x: _product(owner, x, True))
        remote_method(cls, "dot")(_dot)
        remote_property(cls, "nnz")(_count)
        for name in "shape", "data", "indices", "indptr":
            remote_property(cls, name)(_reading(name))
