"""Runs malt's NumPy functions in place of those of `jax.numpy` that cannot take run-time sizes.

The results get the dtypes that JAX gives for small examples of the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from malt.ir.dtypes import DTYPES
from malt.ir.jax_api import Tracer
from malt.jax_bridge.jax_types import is_symbolic
from malt.library.core import registry
from malt.library.core.coercion import ArrayLike, ShapeLike, as_array, as_sizes, converted
from malt.library.numpy.arrays.reshaping import reshape
from malt.tracing.control.calls import call
from malt.tracing.core.array import Array
from malt.tracing.core.context import check
from malt.tracing.core.protocols import Implementation
from malt.tracing.core.scalar import Scalar, at_least, cast, known, select
from malt.tracing.values.jax_value import JaxValue, adopt
from malt.tracing.values.lists import List
from malt.tracing.values.walk import has_staged, leaves

_EXAMPLE_SIZE = 4


@dataclass(frozen=True)
class _Substitute:
    function: Callable[..., object]
    applies: Callable[..., bool]
    """Takes the arguments, and tells whether JAX needs help with them."""
    typed_by_jax: bool = True
    """If not, JAX cannot trace the function at all, and agrees with NumPy about dtypes."""
    inexact: bool = False
    """Whether JAX converts the arrays to the result's dtype first."""


def _has_run_time_size(*args: object, **kwargs: object) -> bool:
    arrays = [each for each in leaves((args, kwargs)) if isinstance(each, Array)]
    return any(isinstance(size, Scalar) for array in arrays for size in array.sizes)


def _has_run_time_value(*args: object, **kwargs: object) -> bool:
    return has_staged((args, kwargs))


def _shape_is_staged(shape: object = None, *_: object, **__: object) -> bool:
    return has_staged(shape)


def _count_is_staged(
    start: object,
    stop: object,
    num: object = 50,
    *args: object,
    dtype: DTypeLike | None = None,
    **options: object,
) -> bool:
    return has_staged(num) and len(args) < 3 and np.dtype(dtype or float).kind in "fc"


def _interpolates(*args: object, **kwargs: object) -> bool:
    extrapolates = any(isinstance(each, str) for each in leaves((args, kwargs)))
    return _has_run_time_size(*args, **kwargs) and not extrapolates


def _reshapes(a: object, shape: object, *_: object, **__: object) -> bool:
    return isinstance(a, Array) and (_has_run_time_size(a) or has_staged(shape))


def _filled(value: float) -> Callable[..., object]:
    def make(shape: ShapeLike, dtype: DTypeLike | None = None) -> Array:
        return _full(shape, value, dtype)

    return make


def _full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    for size in (sizes := as_sizes(shape)):
        check(size >= 0, TypeError, "a size must not be negative, got {}", size)
    return call(np.full, tuple(sizes), fill_value, dtype)


def _reshape(a: Array, shape: ShapeLike, order: str = "C") -> Array:
    """As NumPy's, but with the type of exception that JAX raises."""
    sizes = as_sizes(shape)
    given = math.prod(select(size < 0, 1, size) for size in sizes)
    if all(at_least(size, 0) for size in sizes):
        fits = given == a.size
    else:
        unknowns = sum(size < 0 for size in sizes)
        check((given != 0) | (unknowns == 0), ZeroDivisionError, "integer modulo by zero")
        fits = (given == a.size) | ((unknowns > 0) & (a.size % select(given == 0, 1, given) == 0))
    check(fits, TypeError, "cannot reshape array of shape {} into shape {}", a.sizes, tuple(sizes))
    return reshape(a, sizes, order)


def _positions(condition: ArrayLike) -> tuple[Array, ...]:
    return call(np.nonzero, condition)


_SUBSTITUTES: dict[object, _Substitute] = {
    jnp.zeros: _Substitute(_filled(0.0), _shape_is_staged),
    jnp.empty: _Substitute(_filled(0.0), _shape_is_staged),
    jnp.ones: _Substitute(_filled(1.0), _shape_is_staged),
    jnp.full: _Substitute(_full, _shape_is_staged),
    jnp.arange: _Substitute(np.arange, _has_run_time_value),
    jnp.eye: _Substitute(np.eye, _has_run_time_value),
    jnp.identity: _Substitute(np.identity, _has_run_time_value),
    jnp.linspace: _Substitute(np.linspace, _count_is_staged),
    jnp.reshape: _Substitute(_reshape, _reshapes, typed_by_jax=False),
    jnp.squeeze: _Substitute(np.squeeze, _has_run_time_size, typed_by_jax=False),
    jnp.interp: _Substitute(np.interp, _interpolates),
    jnp.searchsorted: _Substitute(np.searchsorted, _has_run_time_size),
    jnp.where: _Substitute(_positions, _has_run_time_value, typed_by_jax=False),
}
for _name in ("diff", "roll", "median", "tril", "triu", "max", "min", "amax", "amin"):
    _SUBSTITUTES[getattr(jnp, _name)] = _Substitute(getattr(np, _name), _has_run_time_size)
for _name in ("convolve", "correlate", "gradient", "cov", "corrcoef"):
    _SUBSTITUTES[getattr(jnp, _name)] = _Substitute(
        getattr(np, _name), _has_run_time_size, inexact=True
    )
for _name in ("nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract"):
    _SUBSTITUTES[getattr(jnp, _name)] = _Substitute(
        getattr(np, _name), _has_run_time_value, typed_by_jax=False
    )

_BY_IDENTITY = {id(function): each for function, each in _SUBSTITUTES.items()}

METHODS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "reshape": lambda a, *shape: (jnp.reshape, a, shape[0] if len(shape) == 1 else shape),
    "squeeze": lambda *args: (jnp.squeeze, *args),
    "max": lambda *args: (jnp.max, *args),
    "min": lambda *args: (jnp.min, *args),
    "nonzero": lambda *args: (jnp.nonzero, *args),
    "searchsorted": lambda *args: (jnp.searchsorted, *args),
}
"""For a method, the function and the arguments that do the same."""


def call_instead(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """The result of a JAX function, or `NotImplemented` if JAX is to trace it."""
    substitute = _BY_IDENTITY.get(id(function))
    if substitute is None or not all(map(_is_plain, leaves((args, kwargs)))):
        return NotImplemented
    positional, keywords = _each(_data, (args, kwargs))
    entry = registry.lookup(substitute.function) or Implementation(substitute.function)
    try:
        entry.signature.bind(*positional, **keywords)
        if not substitute.applies(*positional, **keywords):
            return NotImplemented
        types = _result_types(function, args, kwargs) if substitute.typed_by_jax else None
    except (TypeError, ValueError):  # JAX takes other arguments, or will say what is wrong
        return NotImplemented
    if any(each.dtype not in DTYPES for each in jax.tree.leaves(types)):
        return NotImplemented
    if substitute.inexact:
        dtype = jax.tree.leaves(types)[0].dtype
        positional = [as_array(x, dtype) if isinstance(x, Array) else x for x in positional]
    result = call(substitute.function, *positional, **keywords)
    shared = [each.buffer for each in leaves((args, kwargs)) if isinstance(each, Array)]
    is_weak = function in (jnp.reshape, jnp.squeeze) and getattr(args[0], "weak", False)

    def as_jax(data: Any, like: Any) -> object:
        if isinstance(data, tuple | list):
            items = map(as_jax, data, like or [None] * len(data))
            return List(items) if isinstance(like, list) else tuple(items)
        dtype = jax.dtypes.canonicalize_dtype(data.dtype) if like is None else like.dtype
        weak = is_weak if like is None else like.weak_type
        if not isinstance(data, Array) or not data.ndim:
            return JaxValue(cast(data.load() if isinstance(data, Array) else data, dtype), weak)
        if data.dtype != dtype or shared:  # a view would follow later changes to a NumPy array
            data = converted(data, dtype)
        return JaxValue(data, weak)

    return as_jax(result, types)


def _is_plain(value: object) -> bool:
    """Whether NumPy's functions can take this: not a key, nor anything of a JAX transformation."""
    value = adopt(value)
    is_foreign = isinstance(value, JaxValue) and value.foreign is not None
    return not (is_foreign or isinstance(value, Tracer) or is_symbolic(value))


def _each(convert: Callable[[object], object], value: object) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_each(convert, item) for item in value)
    if isinstance(value, dict):
        return {key: _each(convert, item) for key, item in value.items()}
    return convert(known(adopt(value)))


def _data(value: object) -> object:
    if not isinstance(value, JaxValue):
        return value
    if not _is_like_pythons(value) or not isinstance(value.data, Scalar):
        return value.data
    wide = np.result_type(value.dtype.type(0).item())
    return known(Scalar(cast(value.data, wide).atom, python=True))


def _is_like_pythons(value: object) -> bool:
    """Whether it is a weak JAX value, of the dtype that a Python number gets."""
    if not isinstance(value, JaxValue) or not value.weak:
        return False
    return value.dtype == jax.dtypes.canonicalize_dtype(type(value.dtype.type(0).item()))


def _result_types(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    def example(value: object) -> object:
        data = _data(value)
        if isinstance(data, Scalar):
            return data.python_type(1)
        if not isinstance(data, Array):
            return data
        shape = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in data.sizes]
        if _is_like_pythons(value):
            return jnp.full(shape, data.dtype.type(0).item())
        dtype = jax.dtypes.canonicalize_dtype(data.dtype)
        return jnp.zeros(shape, dtype) if shape else dtype.type(1)

    def run() -> object:
        positional, keywords = _each(example, (args, kwargs))
        return function(*positional, **keywords)

    return jax.eval_shape(run)
