"""`vmap`: a loop over the batch, which suits data-dependent control flow better than masks do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from malt.autodiff import trees
from malt.autodiff.trees import Leaf, Tree
from malt.ir import primitives as p
from malt.ir.builder import Block
from malt.ir.facts import MAX_SIZE
from malt.ir.operations import Effect
from malt.ir.types import Atom, as_var, is_literal, literal
from malt.library.numpy.arrays import joining
from malt.tracing.control import loops
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array
from malt.tracing.core.context import check, current, fail, refuse
from malt.tracing.core.derivatives import sizes_of
from malt.tracing.core.scalar import Size, atom_of, python_value, static
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.lists import List


def _with_axes(function: Callable[[Leaf, Any], object], axes: Tree, tree: Tree, name: str) -> Any:
    """The tree with `function(leaf, axis)` for its leaves. The axes follow the top of the tree.

    For `in_axes`, a part whose axis is None is left as it is.
    """
    if axes is None and name == "in_axes":
        return tree
    if not trees.is_container(axes):
        axis, plain = (
            static(axes, f"`{name}`"),
            trees.normalised(tree, stacks_lists=name != "in_axes"),
        )
        if axis is not None and not hasattr(type(axis), "__index__"):
            fail(TypeError, f"vmap's {name} must hold integers or None")
        return trees.mapped(lambda x: function(x, axis) if trees.is_leaf(x) else x, plain)
    entries = walk.items_of(axes)
    if not trees.is_container(tree) or walk.items_of(tree).keys() != entries.keys():
        fail(ValueError, f"vmap's {name} does not match the structure of the values it describes")
    keys = iter(walk.items_of(tree))
    return walk.copied(tree, lambda x: _with_axes(function, entries[next(keys)], x, name))


def _position(axis: int, rank: int, name: str) -> int:
    if not -rank <= axis < rank:
        fail(ValueError, f"vmap's {name} has the axis {axis} for a value with {rank} axes")
    return axis % rank


def _rank(leaf: Leaf) -> int:
    return len(leaf.shape) if isinstance(leaf, JaxValue | Array) else 0


def vmap(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
    in_axes: Tree,
    out_axes: Tree,
) -> Tree:
    builder, lengths = current().builder, []
    axes = (tuple(in_axes) if isinstance(in_axes, list) else in_axes, 0)

    def measure(leaf: Leaf, axis: int) -> None:
        position = _position(axis, _rank(leaf), "in_axes")
        lengths.append(trees.data_of(leaf).sizes[position])

    _with_axes(measure, axes, (args, kwargs), "in_axes")
    if not lengths:
        fail(ValueError, "vmap needs at least one array to map over")
    count = lengths[0]
    for other in lengths[1:]:
        check(other == count, ValueError, "vmap got axes of sizes {} and {}", count, other)
    ragged, notes = List(), _Notes(builder.block)

    def trip(index: Size) -> None:
        def item(leaf: Leaf, axis: int) -> Leaf:
            part = trees.data_of(leaf).pick({axis % _rank(leaf): index})
            return trees.dressed(part if part.ndim else part.load(), leaf)

        positional, named = _with_axes(item, axes, (args, kwargs), "in_axes")
        result, later = call(function, *positional, **named), []

        def keep(leaf: Leaf, axis: int | None) -> _Result | Leaf:
            data = trees.data_of(leaf)
            if axis is None:
                return _shared(leaf)
            place, sizes = _position(axis, _rank(leaf) + 1, "out_axes"), sizes_of(data)
            ahead = _all_ahead(map(atom_of, sizes), notes.around)
            if ahead is None:
                assert isinstance(data, Array)
                later.append(nests.copy(data))
                return _Result(leaf, place, len(later) - 1)
            with builder.at(notes.around):
                shape = [
                    n if atom_of(n) is a or is_literal(a) else _natural(a)
                    for n, a in zip(sizes, ahead)
                ]
                stack = nests.allocate([count, *shape], data.dtype)
            nests.fill(
                stack.pick({0: index}), data.load if isinstance(data, Array) else lambda: data
            )
            return _Result(leaf, place, stack)

        notes.results = _with_axes(keep, out_axes, result, "out_axes")
        if later:
            ragged.append(tuple(later))

    loops.staged(count, trip, (vmap, getattr(function, "__code__", id(function))))

    def stacked(result: object) -> object:
        if not isinstance(result, _Result):
            return result
        stack = result.stack
        if isinstance(stack, int):
            stack = joining.stack(call(list, call(map, lambda row: row[result.stack], ragged)))
        order = list(range(1, stack.ndim))
        order.insert(result.place, 0)
        return trees.dressed(stack.permute(order), result.like)

    return trees.mapped(stacked, notes.results)


class _Notes:
    """Holds what the last trace of the loop's body found, and is no part of the loop's state."""

    def __init__(self, around: Block) -> None:
        self.around = around
        self.results: Tree = None


class _Result:
    """A leaf's results: in one array, or else at this position in each item of a list."""

    def __init__(self, like: Leaf, place: int, stack: Array | int) -> None:
        self.like, self.place, self.stack = like, place, stack


def _shared(leaf: Leaf) -> Leaf:
    data = trees.data_of(leaf)
    atoms = data.atoms() if isinstance(data, Array) else [data.atom]
    if not all(map(current().builder.is_outer, atoms)):
        refuse(
            "a result whose entry in `out_axes` is None is computed for each item",
            "give it an axis, or compute it outside the mapped function",
        )
    return leaf


def _ahead(size: Atom, around: Block) -> Atom | None:
    """A size as it can be computed before the loop, unless it may depend on the item."""
    builder = current().builder
    if builder.is_outer(size):
        return size
    eqn = builder.definitions.get(as_var(size))
    if eqn is None or eqn.primitive.effect is not Effect.NONE:
        return None
    if eqn.primitive in (p.div, p.rem) and not is_literal(eqn.invars[1]):
        return None
    if (inputs := _all_ahead(eqn.invars, around)) is None:
        return None
    with builder.at(around):
        return builder.imitate(eqn, inputs)[0]


def _all_ahead(sizes: Iterable[Atom], around: Block) -> list[Atom] | None:
    found = [_ahead(size, around) for size in sizes]
    available = [size for size in found if size is not None]
    return available if len(available) == len(found) else None


def _natural(size: Atom) -> Size:
    """The check that a size is not negative is still to come, in the loop."""
    (size,) = current().builder.emit(p.max_, [size, literal(0)], [size.aval])
    current().builder.facts.limit(size, 0, MAX_SIZE)
    return python_value(size)
