"""NumPy, `math` and the builtins on JAX's tracers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Reversible, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from malt.ir.jax_api import Tracer
from malt.lax_control.sharing import part_of
from malt.lax_control.state import holds_tracers, is_held, refuse

T = TypeVar("T")

Count: TypeAlias = int | jax.Array
"""An integer, which may be traced."""
Replacement = Callable[..., object]


@dataclass(frozen=True)
class Counted:
    """What a loop runs over, by position."""

    length: Count
    item: Callable[[Count], object]
    source: object = None
    """The tracers that it is made from, so that they are found."""

    def __iter__(self) -> Iterator[object]:
        if not isinstance(self.length, int):
            refuse("a sequence whose length depends on traced values")
        return map(self.item, range(self.length))


@dataclass(eq=False)
class Cursor:
    """The iterator that `zip`, `enumerate` or `reversed` gives. A loop can take it by position."""

    whole: Counted
    started: Iterator[object] | None = None

    def __iter__(self) -> Iterator[object]:
        return self

    def __next__(self) -> object:
        if self.started is None:
            self.started = iter(self.whole)
        return next(self.started)


@dataclass(frozen=True)
class Template:
    """An f-string with traced values, which can only be printed."""

    text: str
    values: tuple[object, ...]

    def __str__(self) -> str:
        refuse("a string that holds traced values", "print it")


def counted(items: object) -> Counted | None:
    if isinstance(items, range):
        return Counted(len(items), lambda n: items.start + n * items.step)
    if isinstance(items, jax.Array | np.ndarray):
        return Counted(len(items), lambda n: part_of(indexable(items, n), n), items)
    if isinstance(items, Cursor) and items.started is None and not is_held(items):
        return items.whole
    return items if isinstance(items, Counted) else None


def indexable(container: object, key: object) -> object:
    if type(container).__module__.startswith("jax") and not isinstance(container, jax.Array):
        return container  # such as `x.at`
    parts = key if isinstance(key, tuple) else (key,)
    bounds = [(x.start, x.stop, x.step) for x in parts if isinstance(x, slice)]
    if holds_tracers(bounds) or any(isinstance(x, Tracer) and x.dtype == bool for x in parts):
        refuse("an array whose shape depends on traced values")
    if not holds_tracers(key) or isinstance(container, jax.Array):
        return container
    if not isinstance(container, np.ndarray | list | tuple):
        refuse(f"a traced key of a `{type(container).__name__}`")
    return jnp.asarray(container)


def _range(*bounds: Count) -> Counted:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Counted(jnp.maximum(-((start - stop) // step), 0), lambda n: start + n * step, bounds)


def _zip(*sequences: Iterable[object], strict: bool = False) -> Iterable[object]:
    parts = [part for part in map(counted, sequences) if part is not None]
    if not parts or strict or len(parts) < len(sequences):
        return zip(*sequences, strict=strict)
    length = _extreme(min, jnp.minimum)([part.length for part in parts])
    return Cursor(Counted(length, lambda n: tuple(part.item(n) for part in parts), parts))


def _enumerate(iterable: Iterable[object], start: Count = 0) -> Iterable[object]:
    if (part := counted(iterable)) is None:
        return ((start + n, item) for n, item in enumerate(iterable))
    return Cursor(Counted(part.length, lambda n: (start + n, part.item(n)), (part, start)))


def _reversed(sequence: Reversible[object]) -> Iterable[object]:
    if (part := counted(sequence)) is None:
        return reversed(sequence)
    return Cursor(Counted(part.length, lambda n: part.item(part.length - 1 - n), part))


def _extreme(plain: Callable[..., T], pairwise: Callable[[T, T], T]) -> Callable[..., T]:
    def extreme(*args: Any, **options: object) -> T:
        values = list(args[0] if len(args) == 1 else args)
        if options or not holds_tracers(values):
            return plain(values, **options)
        return functools.reduce(pairwise, values)

    return extreme


def _whether(
    plain: Callable[[Iterable[object]], bool], reduction: Callable[[jax.Array], jax.Array]
) -> Replacement:
    def whether(iterable: Iterable[object]) -> bool | jax.Array:
        values = iterable if isinstance(iterable, jax.Array) else list(iterable)
        return reduction(jnp.asarray(values)) if holds_tracers(values) else plain(values)

    return whether


def _print(*values: object, **options: Any) -> None:
    texts = [each.text if isinstance(each, Template) else None for each in values]
    leaves, structure = jax.tree.flatten(
        [x.values if isinstance(x, Template) else x for x in values]
    )

    def show(*found: jax.Array) -> None:
        remaining = iter(np.asarray(each)[()] for each in found)
        given = structure.unflatten(next(remaining) if isinstance(x, Tracer) else x for x in fixed)
        print(*(x if text is None else text.format(*x) for text, x in zip(texts, given)), **options)

    fixed = leaves
    jax.debug.callback(show, *(x for x in leaves if isinstance(x, Tracer)), ordered=True)


def _to_int(rounding: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    return lambda x: (rounding(x) if x.dtype.kind == "f" else x).astype(int)


_ALWAYS: dict[object, Replacement] = {
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    min: _extreme(min, jnp.minimum),
    max: _extreme(max, jnp.maximum),
    any: _whether(any, jnp.any),
    all: _whether(all, jnp.all),
    print: _print,
}
_ON_TRACERS: dict[object, Replacement] = {
    range: _range,
    int: _to_int(jnp.trunc),
    round: lambda x, ndigits=None: _to_int(jnp.rint)(x) if ndigits is None else x.round(ndigits),
    math.floor: _to_int(jnp.floor),
    math.ceil: _to_int(jnp.ceil),
    math.trunc: _to_int(jnp.trunc),
    len: lambda x: x.length if isinstance(x, Counted) else len(x),
    **{kind: functools.partial(jnp.asarray, dtype=kind) for kind in (bool, float, complex)},
}
_SHAPED = {
    "arange": slice(3),
    "linspace": slice(2, None),
    **dict.fromkeys(("empty", "full", "ones", "zeros"), slice(1)),
}
"""The arguments that decide the shape of each function's result."""
_MODULES = {"math": jnp, "numpy": jnp, "numpy.linalg": jnp.linalg, "numpy.fft": jnp.fft}


def for_tracers(
    function: object, args: Sequence[object], kwargs: dict[str, object]
) -> Replacement | None:
    """What to call instead, if the function itself would not take these arguments."""
    key = (
        function if isinstance(function, Hashable) and not isinstance(function, jax.Array) else None
    )
    if key in _ALWAYS or not holds_tracers(args, kwargs):
        return _ALWAYS.get(key)
    if key in _ON_TRACERS:
        return _ON_TRACERS[key]
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray):
        return getattr(jnp.asarray(owner), name)
    module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", "")
    if module not in _MODULES:
        return None
    if name in _SHAPED and holds_tracers(args[_SHAPED[name]]):
        refuse("an array whose shape depends on traced values")
    if not hasattr(_MODULES[module], name):
        refuse(f"`{module}.{name}` of traced values")
    return getattr(_MODULES[module], name)
