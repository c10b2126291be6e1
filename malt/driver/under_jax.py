"""Lets a compiled function be called inside `jax.jit`, `jax.grad` and `jax.vmap`.

The call is a primitive (`autodiff/jax_primitive.py`), which `xla.py` compiles when it is to run.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from malt.autodiff import trees
from malt.autodiff.activity import is_random
from malt.autodiff.jax_primitive import CALL, Operation
from malt.autodiff.trees import Tree
from malt.driver import compiler, xla
from malt.driver.function import Function
from malt.errors import CompileError
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, ShapedArray
from malt.ir.linking import every_equation
from malt.ir.walk import location_of, written_by
from malt.jax_bridge.conversion import from_jax
from malt.jax_bridge.session import is_key
from malt.library.core.coercion import as_array
from malt.signature import objects
from malt.signature.jax_values import is_bfloat16
from malt.signature.source import Source
from malt.signature.structure import Constant, Flattener
from malt.tracing.boundary.exporting import Exporter, updates
from malt.tracing.boundary.outside import Outside
from malt.tracing.control import calls
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import refuse, state
from malt.tracing.core.naming import type_name
from malt.tracing.core.policy import Policy
from malt.tracing.core.staged import Staged
from malt.tracing.values import walk
from malt.tracing.values.copies import original_of
from malt.tracing.values.jax_value import JaxValue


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


class _ArrayLeaf(NamedTuple):
    is_numpy: bool
    is_weak: bool = False
    foreign: Hashable = None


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
        _operand(x[..., None].copy().view(np.uint32) if n in wide else x)
        for n, x in enumerate(arrays)
    ]
    avals = tuple(ShapedArray(each.shape, each.dtype) for each in operands)
    described = tuple(map(_description, leaves))
    key = _Key(structure, (avals, *wide.items()), jax.config.jax_enable_x64, described)
    flat = _flat_version(compiled, key)
    found = CALL.bind(*operands, operation=flat.operation_for(avals, wide))
    results = map(_restored, found, flat.foreign)
    return _rebuilt(flat.skeleton, lambda: next(results))


def _operand(array: jax.Array | np.ndarray) -> jax.Array:
    if is_key(array.dtype):
        return jax.random.key_data(array)
    return jax.numpy.asarray(array, np.float32 if is_bfloat16(array.dtype) else None)


def _description(leaf: object) -> Description:
    if isinstance(leaf, jax.Array):
        foreign = leaf.dtype if is_key(leaf.dtype) or is_bfloat16(leaf.dtype) else None
        return _ArrayLeaf(is_numpy=False, is_weak=jax.typeof(leaf).weak_type, foreign=foreign)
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
        self.fun = compiled.python
        self.skeleton: Tree = None
        self.foreign: list[object] = []
        """For each result, its dtype if malt lacks that."""
        self._outputs: list[ShapedArray] = []
        self._operation: Operation | None = None
        self._is_current: Callable[[], object] = lambda: False
        """Whether the globals that it has read are as they were."""

    def operation_for(self, avals: Sequence[ShapedArray], wide: dict[int, np.dtype]) -> Operation:
        if self._operation is None or not self._is_current():
            options = self._compiled.options.for_other_arguments()
            x64 = self._key.is_wide if options.x64 is None else options.x64
            options = dataclasses.replace(options, dynamic=False, x64=x64)
            source = xla.Compiled(self._compiled.python, options, wide)
            self._find_types(Function(self, options), source.examples(avals))
            self._operation = Operation(self, avals, self._outputs, source)
        return self._operation

    def _find_types(self, function: Function, examples: tuple[np.ndarray, ...]) -> None:
        policy = Policy(dynamic=False)
        traced = compiler.trace(function, examples, {}, policy)
        _require_pure(traced.jaxpr)
        arguments = Flattener(policy.columns)
        for each in (*examples, self):
            arguments.flatten(each)
        self._is_current = functools.partial(traced.assumptions.match, arguments)

    def __call__(self, *operands: Value) -> list[Array]:
        remaining, outside = iter(operands), state(Outside)

        def leaf(described: Description) -> object:
            if isinstance(described, Constant):
                return outside.capture(Source(described, "value"))
            if not isinstance(described, _ArrayLeaf):
                return described.value
            data = as_array(next(remaining))
            if described.is_numpy:
                data.writeable = True  # so that a write is found, and refused at its line
                return data
            return JaxValue(
                data if data.ndim else data.load(), described.is_weak, described.foreign
            )

        args, kwargs = from_jax(self._key.structure.unflatten(list(map(leaf, self._key.leaves))))
        function = outside.capture(Source(vars(self._compiled), "python"))
        nodes = filter(objects.is_mutable, walk.reachable((args, tuple(kwargs.values()))))
        before = [(node, objects.slots(node)) for node in nodes]
        result = trees.normalised(calls.call(function, *args, **kwargs), stacks_lists=True)
        is_same = all(objects.same_slots(slots, objects.slots(node)) for node, slots in before)
        if updates(Exporter()) or not is_same:
            refuse(
                "a function that JAX transforms changes a global or an argument",
                "return the new value",
            )
        self.skeleton = _skeleton(result)
        self.foreign = [
            x.foreign if isinstance(x, JaxValue) else None for x in trees.leaves(result)
        ]
        found = [as_array(trees.data_of(each)) for each in trees.leaves(result)]
        if not all(isinstance(size, int) for each in found for size in each.sizes):
            refuse(
                "the shape of a result depends on run-time values, and JAX needs it beforehand",
                "pad the result to a fixed shape, or call the function outside JAX",
            )
        self._outputs = [ShapedArray(each.sizes, self._canonical(each.dtype)) for each in found]
        return [as_array(each, aval.dtype) for each, aval in zip(found, self._outputs)]

    def _canonical(self, dtype: np.dtype) -> np.dtype:
        with jax.enable_x64(self._key.is_wide):
            return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


_MARK = object()


def _restored(data: jax.Array, foreign: Any) -> jax.Array:
    if foreign is not None and is_key(foreign):
        return jax.random.wrap_key_data(data, impl=foreign._impl.name)
    return data if foreign is None else data.astype(foreign)


def _skeleton(tree: Tree) -> Tree:
    """The tree as the caller is to see it, with a mark for each leaf."""

    def class_for(cls: type) -> type:
        return list if issubclass(cls, list) else original_of(cls)

    def mark(value: object) -> object:
        if isinstance(value, Staged) and not trees.is_leaf(value):
            cause = f"a function that JAX transforms cannot return this `{type_name(value)}`"
            refuse(cause, "return numbers and arrays")
        return _MARK if trees.is_leaf(value) else value

    return walk.mapped(mark, tree, trees.is_container, class_for)


def _rebuilt(skeleton: Tree, leaf: Callable[[], jax.Array]) -> Tree:
    return trees.mapped(lambda each: leaf() if each is _MARK else each, skeleton)
