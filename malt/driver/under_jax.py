"""Lets a compiled function be called inside `jax.jit`, `jax.grad` and `jax.vmap`.

The call is a primitive that XLA runs as a callback. Its derivatives and its batched form are more
such calls, of what malt's own transformations make of the function.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import ad, batching, mlir

from malt.autodiff import derivatives, trees
from malt.autodiff.activity import is_random
from malt.autodiff.batching import vmap
from malt.autodiff.trees import Leaf, Tree
from malt.driver.function import Function
from malt.driver.variants import Variants
from malt.errors import CompileError
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, Primitive, ShapedArray
from malt.ir.linking import every_equation
from malt.ir.walk import location_of, written_by
from malt.jax_bridge.conversion import from_jax
from malt.jax_bridge.session import is_key
from malt.library.core.coercion import as_array
from malt.signature.source import Source
from malt.signature.structure import Constant
from malt.tracing.boundary.exporting import Exporter, updates
from malt.tracing.boundary.outside import Outside
from malt.tracing.control import calls
from malt.tracing.core.array import Array
from malt.tracing.core.context import refuse, state
from malt.tracing.values import walk
from malt.tracing.values.copies import original_of
from malt.tracing.values.jax_value import JaxValue

Traced = Callable[..., Sequence[Leaf]]
"""A function of arrays that malt traces."""
TangentOf = tuple["_Operation", tuple[int, ...]]
"""An operation, and the positions of the operands that have tangents."""

_CALL = Primitive("malt_call")
_CALL.multiple_results = True


class _Operation:
    """A traced function from arrays to a list of arrays, compiled for one set of types."""

    def __init__(
        self,
        function: Traced,
        avals: Sequence[ShapedArray],
        parent: Function,
        wide: dict[int, np.dtype],
        tangent_of: TangentOf | None = None,
    ) -> None:
        """The operands in `wide` are NumPy's, in a dtype that JAX lacks, and come as words."""
        self.function, self.parent, self.tangent_of = function, parent, tangent_of
        self.count, self.fun, self._wide = len(avals), parent.python, wide
        self.outputs: list[ShapedArray] = []
        self._derived: dict[Hashable, _Operation] = {}
        options = dataclasses.replace(parent.options.for_other_arguments(), dynamic=False)
        self._variants = Variants(Function(self, options), always_traces=True)
        if tangent_of:  # compiled only if it runs: a gradient transposes it instead
            self.outputs = [tangent_of[0].outputs[n] for n in tangent_of[0].inexact()]
            return
        self._examples = self._restored([np.empty(aval.shape, aval.dtype) for aval in avals])
        self._variants.prepare(self._examples, {})
        traced = self._variants.latest.traced
        assert traced is not None
        _require_pure(traced.jaxpr)

    def is_current(self) -> bool:
        """Whether the globals that decided the results' shapes are as they were."""
        return self._variants.has_version(self._examples)

    def _restored(self, operands: Sequence[jax.Array | np.ndarray]) -> tuple[np.ndarray, ...]:
        arrays = (np.asarray(each, order="C") for each in operands)
        return tuple(
            _read_only(each.view(self._wide[n])[..., 0] if n in self._wide else each)
            for n, each in enumerate(arrays)
        )

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        results = tuple(map(as_array, self.function(*operands)))
        if not all(isinstance(size, int) for each in results for size in each.sizes):
            refuse(
                "the shape of a result depends on run-time values, and JAX needs it beforehand",
                "pad the result to a fixed shape, or call the function outside JAX",
            )
        self.outputs = [ShapedArray(each.sizes, each.dtype) for each in results]
        return results

    def run(self, *operands: jax.Array) -> tuple[np.ndarray, ...]:
        results = self._variants.front(*self._restored(operands))
        assert isinstance(results, tuple)
        return results

    def derived(
        self,
        key: Hashable,
        function: Traced,
        operands: Sequence[jax.Array],
        tangent_of: TangentOf | None = None,
    ) -> list[jax.Array]:
        if key not in self._derived:
            avals = list(map(jax.typeof, operands))
            self._derived[key] = _Operation(function, avals, self.parent, self._wide, tangent_of)
        return _CALL.bind(*operands, operation=self._derived[key])

    def inexact(self) -> list[int]:
        return [n for n, aval in enumerate(self.outputs) if aval.dtype.kind in "fc"]

    def of_some(self, operands: Sequence[Array], chosen: Sequence[int]) -> Traced:
        """The inexact results, as a traced function of the chosen operands."""
        kept = self.inexact()

        def function(*varied: Array) -> tuple[Leaf, ...]:
            given = dict(zip(chosen, varied))
            results = self.function(*(given.get(n, each) for n, each in enumerate(operands)))
            return tuple(results[n] for n in kept)

        return function

    def __repr__(self) -> str:
        return self.parent.name


def _require_pure(jaxpr: Jaxpr) -> None:
    """JAX drops, merges and repeats calls as it likes."""
    aliasing = Aliasing(jaxpr, arguments_overlap=False)
    for eqn in every_equation(jaxpr):
        if is_random(eqn):
            cause, hint = "draws NumPy's random numbers", "use jax.random, or pass the numbers in"
        elif any(aliasing.arguments_behind(written_by(eqn))):
            cause, hint = "writes to an array from outside", "change a copy, and return it"
        else:
            continue
        raise CompileError(f"a function that JAX transforms {cause}", hint, location_of(eqn))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class _ArrayLeaf(NamedTuple):
    is_numpy: bool
    is_weak: bool = False
    key_dtype: Hashable = None


class _NumberLeaf(NamedTuple):
    value: object
    spelling: str
    """Tells apart numbers that are equal, such as 1 and 1.0."""


Description = _ArrayLeaf | _NumberLeaf | Constant


class _Key(NamedTuple):
    """All that decides what is compiled for a call."""

    structure: jax.tree_util.PyTreeDef
    operand_types: Hashable
    is_wide: bool
    leaves: tuple[Description, ...]


def call(compiled: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> Tree:
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)]
    wide = {
        n: x.dtype
        for n, x in enumerate(arrays)
        if isinstance(x, np.ndarray) and jax.dtypes.canonicalize_dtype(x.dtype) != x.dtype
    }
    operands = [
        jax.random.key_data(x)
        if is_key(x.dtype)
        else jax.numpy.asarray(x[..., None].copy().view(np.uint32) if n in wide else x)
        for n, x in enumerate(arrays)
    ]
    avals = tuple(ShapedArray(each.shape, each.dtype) for each in operands)
    described = tuple(map(_description, leaves))
    key = _Key(structure, (avals, *wide.items()), jax.config.jax_enable_x64, described)
    flat = _flat_version(compiled, key)
    if flat.operation is None or not flat.operation.is_current():
        flat.operation = _Operation(flat, avals, compiled, wide)
    results = iter(_CALL.bind(*operands, operation=flat.operation))
    return _rebuilt(flat.skeleton, lambda: next(results))


def _description(leaf: object) -> Description:
    if isinstance(leaf, jax.Array):
        key_dtype = leaf.dtype if is_key(leaf.dtype) else None
        return _ArrayLeaf(is_numpy=False, is_weak=jax.typeof(leaf).weak_type, key_dtype=key_dtype)
    if isinstance(leaf, np.ndarray):
        return _ArrayLeaf(is_numpy=True)
    if isinstance(leaf, int | float | complex | np.generic):
        return _NumberLeaf(leaf, repr(leaf))
    return Constant(leaf)


@functools.lru_cache(maxsize=64)
def _flat_version(compiled: Function, key: _Key) -> _Flat:
    return _Flat(compiled, key)


class _Flat:
    """The user's function on the arrays of one call, with all else as it was in that call."""

    def __init__(self, compiled: Function, key: _Key) -> None:
        self._compiled, self._key = compiled, key
        self.operation: _Operation | None = None
        self.skeleton: Tree = None

    def __call__(self, *operands: Array) -> list[Array]:
        remaining, outside = iter(operands), state(Outside)

        def leaf(described: Description) -> object:
            if not isinstance(described, _ArrayLeaf):
                return described.value
            data = as_array(next(remaining))
            if described.is_numpy:
                data.writeable = True  # so that a write is found, and refused at its line
                return data
            return JaxValue(
                data if data.ndim else data.load(), described.is_weak, described.key_dtype
            )

        args, kwargs = from_jax(self._key.structure.unflatten(list(map(leaf, self._key.leaves))))
        function = outside.capture(Source(vars(self._compiled), "python"))
        result = trees.normalised(calls.call(function, *args, **kwargs), stacks_lists=True)
        if updates(Exporter()):
            refuse("a function that JAX transforms changes a global", "return the new value")
        self.skeleton = _skeleton(result)
        found = [as_array(each) for each in trees.leaves(result)]
        return [as_array(each, self._canonical(each.dtype)) for each in found]

    def _canonical(self, dtype: np.dtype) -> np.dtype:
        with jax.enable_x64(self._key.is_wide):
            return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


_LEAF = object()


def _skeleton(tree: Tree) -> Tree:
    """The tree as the caller is to see it, with a mark for each leaf."""

    def class_for(cls: type) -> type:
        return list if issubclass(cls, list) else original_of(cls)

    def mark(value: object) -> object:
        return _LEAF if trees.is_leaf(value) else value

    return walk.mapped(mark, tree, trees.is_container, class_for)


def _rebuilt(skeleton: Tree, leaf: Callable[[], jax.Array]) -> Tree:
    return trees.mapped(lambda each: leaf() if each is _LEAF else each, skeleton)


def _run(*operands: jax.Array, operation: _Operation) -> list[jax.Array]:
    return list(map(jax.device_put, operation.run(*operands)))


def _as_callback(*operands: jax.Array, operation: _Operation) -> tuple[jax.Array, ...]:
    shapes = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in operation.outputs)
    return jax.pure_callback(operation.run, shapes, *operands)


def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array | ad.Zero], operation: _Operation
) -> tuple[list[jax.Array], list[jax.Array | ad.Zero]]:
    chosen, count = tuple(n for n, t in enumerate(tangents) if type(t) is not ad.Zero), len(primals)

    def along(*operands: Array) -> Sequence[Leaf]:
        function = operation.of_some(operands[:count], chosen)
        varied = tuple(operands[n] for n in chosen)
        _, changes = derivatives.jvp(function, (varied, operands[count:]), {}, has_aux=False)
        return trees.leaves(changes)

    given = [*primals, *(tangents[n] for n in chosen)]
    found = operation.derived(("jvp", chosen), along, given, tangent_of=(operation, chosen))
    changes = dict(zip(operation.inexact(), found))
    return _CALL.bind(*primals, operation=operation), [
        changes[n] if n in changes else ad.Zero(aval.to_tangent_aval())
        for n, aval in enumerate(operation.outputs)
    ]


def _transpose(
    cotangents: Sequence[jax.Array | ad.Zero],
    *operands: jax.Array | ad.UndefinedPrimal,
    operation: _Operation,
) -> list[jax.Array | None]:
    """The transpose of a tangent is the pullback of the function itself."""
    unknown = [n for n, each in enumerate(operands) if ad.is_undefined_primal(each)]
    base, chosen = operation.tangent_of or (operation, tuple(unknown))
    count = base.count
    places = range(count, len(operands)) if operation.tangent_of else unknown
    primals = [
        jax.numpy.zeros(x.aval.shape, x.aval.dtype) if n in unknown else x
        for n, x in enumerate(operands[:count])
    ]

    def pulled(*given: Array) -> Sequence[Leaf]:
        function = base.of_some(given[:count], chosen)
        _, pullback = derivatives.vjp(function, [given[n] for n in chosen], {}, has_aux=False)
        return pullback(given[count:])

    seeds = [ad.instantiate_zeros(cotangents[n]) for n in operation.inexact()]
    found = dict(zip(places, base.derived(("vjp", chosen), pulled, [*primals, *seeds])))
    return [found[n] if n in unknown else None for n in range(len(operands))]


def _batched(
    axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[int | None], operation: _Operation
) -> tuple[list[jax.Array], Sequence[int | None]]:
    if all(axis is None for axis in axes):
        return _CALL.bind(*operands, operation=operation), [None] * len(operation.outputs)

    def mapped(*given: Array) -> Sequence[Leaf]:
        stacked = vmap(lambda *x: tuple(operation.function(*x)), given, {}, tuple(axes), 0)
        return trees.leaves(stacked)

    key = ("vmap", tuple(axes), axis_data.size)
    return operation.derived(key, mapped, operands), [0] * len(operation.outputs)


_CALL.def_impl(_run)
_CALL.def_abstract_eval(lambda *_, operation: operation.outputs)
mlir.register_lowering(_CALL, mlir.lower_fun(_as_callback, multiple_results=True))
ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.fancy_primitive_batchers[_CALL] = _batched
