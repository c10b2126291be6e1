"""`np.einsum`, as contractions of two arrays at a time."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import opt_einsum
from numpy.typing import DTypeLike

from malt.library.core import folding
from malt.library.core.broadcasting import broadcast_shapes, into, stretch
from malt.library.core.coercion import Operand, as_array, as_dtype, unwrapped
from malt.library.core.registry import implements
from malt.library.numpy.arrays.reshaping import reshaped
from malt.library.numpy.linalg import blas
from malt.library.numpy.linalg.products import matmul
from malt.tracing.core.array import Array, memory_order
from malt.tracing.core.context import check, fail, trusted
from malt.tracing.core.scalar import Scalar, Size, cast, static

Label = str | int
"""A letter, or for an axis under an ellipsis its negative position there."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TYPICAL_SIZE = 100


def estimated_size(shape: Sequence[Size]) -> int:
    """A guess at the number of elements, by which the order of contractions is chosen."""
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in shape)


@dataclass(eq=False)
class _Term:
    array: Array
    labels: list[Label]

    @property
    def sizes(self) -> dict[Label, Size]:
        return dict(zip(self.labels, self.array.sizes))

    def along(self, labels: Sequence[Label], sizes: dict[Label, Size]) -> Array:
        """The view with these axes. It repeats along those that the term lacks."""
        sources = [(0, labels.index(label), 1) for label in self.labels]
        return self.array.remap([sizes[label] for label in labels], sources)


def _from_sublists(arguments: Sequence[object]) -> tuple[str, list[object]]:
    def spelled(sublist: object) -> str:
        numbers = static(sublist, "the subscripts of `einsum`")
        if any(n is not Ellipsis and not 0 <= n < len(_LETTERS) for n in numbers):
            fail(ValueError, "subscript is not within the valid range [0, 52)")
        return "".join("..." if n is Ellipsis else _LETTERS[n] for n in numbers)

    output = f"->{spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, list(arguments[:-1:2])


def _labels(subscripts: str, hidden: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(_LETTERS):
        fail(ValueError, f"invalid subscripts '{subscripts}' in einstein sum")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[_Term], list[Label]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(arrays):
        fail(ValueError, "the number of operands does not match the einstein sum subscripts")
    terms = []
    for text, array in zip(inputs.split(","), arrays):
        terms.append(_Term(array, _labels(text, array.ndim - len(text.replace("...", "")))))
        if len(terms[-1].labels) != array.ndim:
            fail(ValueError, f"the subscripts '{text}' do not fit {array.ndim} dimensions")
    used = [label for term in terms for label in term.labels]
    hidden = len({label for label in used if isinstance(label, int)})
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if used.count(letter) == 1)
    if hidden and "..." not in output:
        fail(ValueError, "output has more dimensions than subscripts given in einstein sum")
    result = _labels(output, hidden)
    if len(set(result)) < len(result) or not set(result) <= set(used):
        fail(ValueError, "each output subscript must appear once, and in an input")
    return terms, result


def _diagonal(term: _Term) -> _Term:
    """The term with one axis for each label."""
    sizes = term.sizes
    for label, size in zip(term.labels, term.array.sizes):
        message = f"dimensions for collapsing index '{label}' don't match ({{}} != {{}})"
        check(size == sizes[label], ValueError, message, size, sizes[label])
    return _Term(term.along(list(sizes), sizes), list(sizes))


def _by_loops(terms: list[_Term], kept: list[Label], dtype: np.dtype) -> _Term:
    sizes = {label: size for term in terms for label, size in term.sizes.items()}
    labels = [*kept, *(label for label in sizes if label not in kept)]
    views = [term.along(labels, sizes) for term in terms]
    working = np.dtype(np.float32) if dtype == np.float16 else dtype

    def product(*index: Size) -> Scalar:
        first, *rest = (cast(cast(view.load(*index), dtype), working) for view in views)
        return math.prod(rest, start=first)

    summed, order = range(len(kept), len(labels)), memory_order(views)
    result = folding.fold_axes(views[0].sizes, product, summed, working.type(0), folding.add, order)
    return _Term(as_array(result), kept)


def _contract(a: _Term, b: _Term, needed: Sequence[Label], dtype: np.dtype) -> _Term:
    """Multiply two terms, and sum over the labels that are not needed afterwards."""
    sizes = a.sizes | b.sizes
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [n for n in shared if n in needed], [n for n in shared if n not in needed]
    rows, columns = ([n for n in term.labels if n not in shared] for term in (a, b))
    if not (rows and inner and columns and dtype in blas.PREFIXES):
        return _by_loops([a, b], [label for label in needed if label in sizes], dtype)

    def matrices(term: _Term, *groups: list[Label]) -> Array:
        view = as_array(term.along([*batch, *itertools.chain(*groups)], sizes), dtype)
        with trusted():
            merged = [math.prod(sizes[label] for label in group) for group in groups]
        return reshaped(view, [*view.sizes[: len(batch)], *merged])

    labels = [*batch, *rows, *columns]
    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(reshaped(as_array(product), [sizes[label] for label in labels]), labels)


def _order_of_contractions(terms: Sequence[_Term], output: Sequence[Label]) -> list[list[int]]:
    """Pairs of positions. Each pair leaves the list of terms, and its product joins at the end."""
    sizes = {label: size for term in terms for label, size in term.sizes.items()}
    # Sets of numbers, unlike sets of letters, have the same order in every process.
    numbers = {label: number for number, label in enumerate(sizes)}
    path = opt_einsum.paths.auto(
        [frozenset(numbers[label] for label in term.labels) for term in terms],
        frozenset(numbers[label] for label in output),
        {numbers[label]: estimated_size([size]) for label, size in sizes.items()},
    )
    return [sorted(pair) for pair in path]


def _summed(terms: list[_Term], output: list[Label], dtype: np.dtype) -> _Term:
    def needed_without(*gone: _Term) -> list[Label]:
        others = (label for term in terms if term not in gone for label in term.labels)
        return list(dict.fromkeys([*output, *others]))

    for position, term in enumerate(terms):
        kept = [label for label in needed_without(term) if label in term.labels]
        if len(kept) < len(term.labels):
            terms[position] = _by_loops([term], kept, dtype)
    if len(terms) > 1:
        for first, second in _order_of_contractions(terms, output):
            a, b = terms[first], terms[second]
            contracted = _contract(a, b, needed_without(a, b), dtype)
            terms = [*(term for term in terms if term not in (a, b)), contracted]
    return terms[0]


@implements(np.einsum)
def einsum(
    *operands: object,
    out: Array | None = None,
    optimize: object = False,
    dtype: DTypeLike | None = None,
) -> Operand:
    """`optimize` would change only the order of the sums, which `opt_einsum` always chooses."""
    subscripts, *given = operands
    if not isinstance(subscripts, str):
        subscripts, given = _from_sublists(operands)
    arrays = [as_array(each) for each in given]
    terms, output = _parse(subscripts, arrays)
    terms = [_diagonal(term) for term in terms]
    if len(terms) == 1 and out is None and len(output) == len(terms[0].labels):
        return unwrapped(terms[0].along(output, terms[0].sizes))
    dtypes = [array.dtype for array in (*arrays, *([] if out is None else [out]))]
    dtype = as_dtype(dtype, np.result_type(*dtypes))
    if not all(np.can_cast(array.dtype, dtype) for array in arrays):
        fail(TypeError, f"an operand could not be cast to {dtype} according to the rule 'safe'")
    sizes: dict[Label, Size] = {}
    for label, size in (pair for term in terms for pair in term.sizes.items()):
        (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    for term in terms:
        term.array = stretch(term.array, [sizes[label] for label in term.labels])
    result = as_array(_summed(terms, output, dtype).along(output, sizes), dtype)
    return into(out, unwrapped(result), "safe")
