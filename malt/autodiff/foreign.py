"""Traces what is not malt's own: Python callbacks, C functions and users' primitives."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import jax
import numpy as np

from malt.autodiff import buffers, trees
from malt.autodiff.linearity import conjugate
from malt.autodiff.trees import Leaf, Tree
from malt.delivery import host
from malt.ir import primitives as p
from malt.ir.dtypes import BY_NAME, INT
from malt.ir.types import handle_type, scalar
from malt.jax_bridge.application import Application
from malt.jax_bridge.application import sizes_of as sizes_of_aval
from malt.jax_bridge.rules import rule
from malt.jax_bridge.session import session
from malt.library.core.broadcasting import assign, require_writeable
from malt.library.core.coercion import as_array, as_shape, stored
from malt.tracing.boundary import messages
from malt.tracing.boundary.exporting import Found
from malt.tracing.control import calls
from malt.tracing.control.callables import in_python
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current, fail, refuse, user_location
from malt.tracing.core.derivatives import Rule, sizes_of, with_rule
from malt.tracing.core.scalar import Scalar, static
from malt.tracing.values import walk
from malt.tracing.values.union import Union, split

Function = Callable[..., object]
T = TypeVar("T")


class Primitive(Protocol):
    """What is read of a `malt.extend.Primitive`."""

    __name__: str
    shape_rule: Function
    lowering: Function | None
    writes: tuple[int, ...]
    jvp: Function | None
    vjp: Function | None
    parameters: Sequence[str] | None
    library: str | None

    @property
    def dialect(self) -> object: ...


def debug_callback(callback: Function, args: Sequence[object], kwargs: dict[str, object]) -> None:
    if isinstance(callback, Union):
        return split(lambda one: debug_callback(one, args, kwargs), callback)
    messages.send("callback", host.call, Found(in_python(callback)), args, kwargs)


def _examples(description: Tree) -> Tree:
    """A tree of values that have the described shapes and dtypes."""

    def example(each: object) -> object:
        if isinstance(each, type | np.dtype):
            return np.dtype(each).type(0)
        if isinstance(each, jax.ShapeDtypeStruct):
            sizes = [session().symbols.size(size) for size in each.shape]
            return (
                buffers.zeros(as_shape(sizes), np.dtype(each.dtype))
                if sizes
                else each.dtype.type(0)
            )
        if each is not None and not trees.is_leaf(each):
            refuse(f"a `{type(each).__name__}` does not describe a result", "give a value like it")
        return each

    return trees.mapped(example, trees.normalised(description, stacks_lists=True))


def _called_back(
    function: Function | Found, like: Tree, args: Sequence[object], kwargs: dict[str, object]
) -> list[Value]:
    """Python's results, stored in new arrays."""
    examples, location = list(map(trees.data_of, trees.leaves(like))), user_location()
    places = tuple(nests.allocate(sizes_of(each), each.dtype) for each in examples)
    skeleton = trees.rebuilt(like, [0] * len(places))

    def run(
        function: Function,
        args: Sequence[object],
        kwargs: dict[str, object],
        addresses: Sequence[int],
        copies: Sequence[np.ndarray],
    ) -> None:
        found = _results(skeleton, function(*args, **kwargs))
        for address, place, result in zip(addresses, copies, map(np.asarray, found), strict=True):
            if result.shape != place.shape or not np.can_cast(
                result.dtype, place.dtype, "same_kind"
            ):
                got, want = (f"{x.dtype}{list(x.shape)}" for x in (result, place))
                raise TypeError(f"a callback gave {got} instead of {want} ({location})")
            place[...] = result
            ctypes.memmove(address, place.ctypes.data, place.nbytes)

    addresses = tuple(
        Scalar(current().builder.pure(p.address, INT, x.buffer), True) for x in places
    )
    messages.send(
        "pure_callback", run, function, args, kwargs, addresses, places, fills=len(places)
    )
    return [
        place if isinstance(each, Array) else place.load() for place, each in zip(places, examples)
    ]


def _results(skeleton: Tree, found: Tree) -> list[object]:
    if not trees.is_container(skeleton):
        return [] if skeleton is None else [found]
    items = walk.items_of(skeleton)
    if not trees.is_container(found) or walk.items_of(found).keys() != items.keys():
        raise TypeError(
            f"a callback gave a `{type(found).__name__}` without the items {list(items)}"
        )
    return [leaf for key in items for leaf in _results(items[key], walk.items_of(found)[key])]


def _differentiable(
    name: str,
    compute: Callable[..., Sequence[Value]],
    like: T,
    args: Sequence[object],
    jvp: Function | None,
    vjp: Function | None,
    extra: Tree = (),
) -> T:
    """`compute(args, extra)`, with the user's rules for `args`. `extra` has no derivative."""
    given = trees.normalised((tuple(args), extra), stacks_lists=False)
    leaves, count = trees.leaves(given), len(trees.leaves(given[0]))

    def arranged(values: Sequence[Value]) -> tuple[Sequence[Tree], Tree]:
        return trees.rebuilt(given, (_as(values[n], leaf) for n, leaf in enumerate(leaves)))

    def forward(
        inputs: Sequence[Value], outputs: Sequence[Value], tangents: Sequence[Value | None]
    ) -> list[Value]:
        changes = [buffers.zeros_like(x) if t is None else t for x, t in zip(inputs, tangents)]
        found = calls.call(jvp, arranged(inputs)[0], arranged(changes)[0])
        return _conforming(trees.leaves_like(like, found, f"the jvp of `{name}`"), outputs)

    def backward(
        inputs: Sequence[Value],
        _: Sequence[Value],
        cotangents: Sequence[Value],
        wanted: Sequence[bool],
    ) -> list[Value | None]:
        found = calls.call(
            vjp, arranged(inputs)[0], trees.rebuilt(like, map(conjugate, cotangents))
        )
        changes = trees.leaves_like(given[0], found, f"the vjp of `{name}`")
        for_extra = [None] * (len(leaves) - count)
        return [*map(conjugate, _conforming(changes, inputs)), *for_extra]

    is_ruled = not any(trees.data_of(x).dtype.kind in "fc" for x in leaves[count:])
    made = Rule(name, forward if jvp and is_ruled else None, backward if vjp and is_ruled else None)
    results = with_rule(
        lambda *data: compute(*arranged(data)), list(map(trees.data_of, leaves)), made
    )
    return trees.rebuilt(like, results)


def _as(data: Value, like: Leaf) -> Value:
    """A Python number stays one."""
    is_python = type(like) in (bool, int, float, complex) or getattr(like, "python", False) is True
    return Scalar(data.atom, True) if is_python and isinstance(data, Scalar) else data


def _conforming(values: Sequence[Leaf], likes: Sequence[Value]) -> list[Value]:
    places = [nests.allocate(sizes_of(likes[n]), likes[n].dtype) for n in range(len(values))]
    for place, value in zip(places, values):
        assign(place, trees.data_of(value))
    return [
        place if isinstance(likes[n], Array) else place.load() for n, place in enumerate(places)
    ]


def pure_callback(
    callback: Function,
    described: Tree,
    args: Sequence[object],
    kwargs: dict[str, object],
    jvp: Function | None,
    vjp: Function | None,
) -> Tree:
    if isinstance(callback, Union):
        return split(lambda one: pure_callback(one, described, args, kwargs, jvp, vjp), callback)
    like = _examples(described)
    compute = functools.partial(_called_back, Found(in_python(callback)), like)
    return _differentiable("pure_callback", compute, like, args, jvp, vjp, kwargs)


@rule("pure_callback", when_empty=True)
def _from_jax(
    application: Application,
    *operands: Value,
    callback: Callable[..., Iterable[object]],
    **_: object,
) -> tuple[Value, ...]:
    like = tuple(buffers.zeros(sizes_of_aval(aval), aval.dtype) for aval in application.outputs)
    compute = functools.partial(_called_back, lambda *x: tuple(callback(*map(np.asarray, x))), like)
    return _differentiable("pure_callback", compute, like, operands, None, None, {})


def bind(primitive: Primitive, args: Sequence[object], keywords: dict[str, object]) -> Tree:
    name, constants = primitive.__name__, {k: static(v, f"`{k}`") for k, v in keywords.items()}
    operands = [trees.data_of(x) if trees.is_leaf(x) else as_array(x) for x in args]
    params: dict[str, object] = {"symbol": name, "dialect": primitive.dialect}
    if primitive.lowering is not None:
        params["lowering"] = functools.partial(primitive.lowering, **constants)
    else:
        operands = _for_c(primitive, operands)
        params |= {"symbol": _symbol(primitive), "library": primitive.library}
    like = _examples(calls.call(primitive.shape_rule, *operands, **constants))
    examples = list(map(trees.data_of, trees.leaves(like)))

    def compute(operands: Sequence[Value], _: Tree) -> list[Value]:
        dense = [
            x
            if isinstance(x, Scalar) or (x.is_whole and handle_type(x.buffer).dense)
            else nests.copy(x)
            for x in operands
        ]
        places = [nests.allocate(x.sizes, x.dtype) for x in examples if isinstance(x, Array)]
        numbers = current().builder.emit(
            p.extern,
            [x.buffer if isinstance(x, Array) else x.atom for x in (*dense, *places)],
            [scalar(x.dtype) for x in examples if isinstance(x, Scalar)],
            writes=(*primitive.writes, *range(len(dense), len(dense) + len(places))),
            **params,
        )
        for n in primitive.writes:
            assign(as_array(operands[n]), dense[n])
        return [places.pop(0) if isinstance(x, Array) else Scalar(numbers.pop(0)) for x in examples]

    for n in primitive.writes:
        require_writeable(operands[n])
    if primitive.writes:
        return trees.rebuilt(like, compute(operands, ()))
    return _differentiable(name, compute, like, operands, primitive.jvp, primitive.vjp)


def _for_c(primitive: Primitive, operands: list[Value]) -> list[Value]:
    name, parameters = primitive.__name__, primitive.parameters or ()
    if len(operands) != len(parameters):
        fail(TypeError, f"{name}() takes {len(parameters)} arguments, and got {len(operands)}")
    found = []
    for position, (value, kind) in enumerate(zip(operands, parameters)):
        dtype = BY_NAME[kind.rstrip("*")]
        is_array = isinstance(value, Array)
        fits = (
            value.dtype == dtype
            if is_array
            else np.can_cast(value.dtype, dtype, "same_kind") or value.dtype.kind in "iu"
        )
        if is_array != kind.endswith("*") or not fits:
            fail(TypeError, f"argument {position} of {name}() must be {kind}")
        found.append(value if is_array else stored(value, dtype))
    return found


def _symbol(primitive: Primitive) -> str:
    name, library = primitive.__name__, primitive.library
    if current().options.standalone:
        if re.fullmatch(r"kernel|malloc|free|malt_\w*|(part|table)\d\w*", name):
            refuse(
                f"a build has its own use for the name `{name}`", "wrap it in another C function"
            )
        return name
    try:
        getattr(ctypes.CDLL(library), name)
    except (OSError, AttributeError) as error:
        refuse(
            f"the C function `{name}` cannot be loaded ({error})", "check `library` and the name"
        )
    return f"{library or '/'}:{name}"
