"""`grad`, `jacobian`, `jvp` and `vjp` on traced values, with JAX's containers and conventions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from malt.autodiff import buffers, trees
from malt.autodiff.activity import has_forward_rules, is_repeatable
from malt.autodiff.capture import Captured, capture
from malt.autodiff.forward import push_forward, value_of
from malt.autodiff.linearity import conjugate
from malt.autodiff.reverse import Backward, linearise
from malt.autodiff.trees import Leaf, Tree
from malt.ir.jax_api import Jaxpr
from malt.ir.types import Atom, Aval
from malt.options import Options
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, current, fail, is_tracing, refuse
from malt.tracing.core.copying import inline
from malt.tracing.core.derivatives import Port, sizes_of
from malt.tracing.core.scalar import Scalar, Size, cast, static
from malt.tracing.values.union import split

Function = Callable[..., object]
Compiler = Callable[[Function, Options], Callable[..., tuple[Tree, ...]]]
Argnums = int | Sequence[int]


class _Call:
    """One call of the function, captured for differentiation by some of its arguments."""

    def __init__(
        self,
        function: Function,
        args: Sequence[object],
        kwargs: dict[str, object],
        argnums: Argnums,
        has_aux: bool,
        allow_int: bool = False,
    ) -> None:
        named, self.has_aux = static(argnums, "`argnums`"), static(has_aux, "`has_aux`")
        self._is_single = not isinstance(named, tuple)
        numbers = _positions(named if isinstance(named, tuple) else [named], len(args))
        chosen = tuple(args[number] for number in numbers)
        self.primals = trees.normalised(chosen, stacks_lists=False)
        self.leaves = trees.leaves(self.primals)
        self.seeds = list(map(trees.data_of, self.leaves))
        if not static(allow_int, "`allow_int`"):
            hint = "convert it to float, or change `argnums`"
            for number, tree in zip(numbers, self.primals):
                _require_inexact(tree, f"argument {number}", hint)

        def run(stand_ins: list[Value]) -> tuple[tuple[Tree, object], list[Value]]:
            copies = trees.rebuilt(self.primals, map(trees.dressed, stand_ins, self.leaves))
            borrowed, given = trees.Borrowed(chosen, copies), dict(zip(numbers, copies))
            value = call(function, *(given.get(n, each) for n, each in enumerate(args)), **kwargs)
            borrowed.give_back()
            result, aux = _with_aux(value) if self.has_aux else (value, None)
            result = trees.normalised(split(_require_result, result), stacks_lists=True)
            return (result, aux), list(map(trees.data_of, trees.leaves(result)))

        self.captured: Captured[tuple[Tree, object]] = capture(
            run, self.seeds, current().differentiating + 1
        )

    def linearise(self, is_detached: bool = False) -> Backward:
        found, seeds = self.captured, len(self.seeds)
        outputs, backward = linearise(found.jaxpr, found.inputs, seeds, found.results, is_detached)
        self.finish(outputs)
        return backward

    def push(self, tangents: Sequence[Value | None]) -> tuple[list[Atom], list[Value]]:
        found = self.captured
        stored = [t if t is None else port.stored(t) for port, t in zip(found.ports, tangents)]
        return push_forward(found.jaxpr, found.inputs, stored, found.results)

    def finish(self, outputs: Sequence[Atom]) -> None:
        self.result, self.aux = self.captured.finish(outputs)
        self.outputs = trees.leaves(self.result)

    def arranged(self, gradients: Sequence[Leaf]) -> Tree:
        """One value for each leaf, in the structure of the chosen arguments."""
        found = trees.rebuilt(self.primals, gradients)
        return found[0] if self._is_single else found


def _positions(argnums: Sequence[int], count: int) -> list[int]:
    if not all(hasattr(type(number), "__index__") for number in argnums):
        refuse("`argnums` holds something other than integers", "give positions of arguments")
    if missing := [number for number in argnums if not -count <= number < count]:
        refuse(
            f"argument {missing[0]} is differentiated, but the call has {count} by position",
            "pass it by position, or change `argnums`",
        )
    numbers = [number % count for number in argnums]
    if len(set(numbers)) < len(numbers):
        refuse("`argnums` names an argument twice", "name each once")
    return numbers


def _require_inexact(tree: Tree, what: str, hint: str) -> None:
    if not trees.is_container(tree) and not trees.is_leaf(tree) and tree is not None:
        refuse(f"{what} is a `{type(tree).__name__}`, which has no derivative", hint)
    for dtype in (trees.data_of(leaf).dtype for leaf in trees.leaves(tree)):
        if dtype.kind not in "fc":
            refuse(f"{what} holds `{dtype}` values, which have no derivative", hint)


def _with_aux(value: object) -> tuple[object, object]:
    def pair(value: object) -> tuple[object, object]:
        if not isinstance(value, tuple | list) or len(value) != 2:
            fail(TypeError, "with has_aux=True, the function must return (result, aux)")
        result, aux = value
        return result, aux

    return split(pair, value)


def _require_result(result: object) -> object:
    if result is None:
        fail(TypeError, "the function that is differentiated returned None")
    return result


def _require_real_results(call: _Call, holomorphic: bool) -> None:
    _require_inexact(call.result, "the result", "return floats, and the rest through has_aux=True")
    kinds = [{trees.data_of(x).dtype.kind for x in side} for side in (call.leaves, call.outputs)]
    if static(holomorphic, "`holomorphic`"):
        if kinds[0] | kinds[1] != {"c"}:
            refuse("holomorphic=True needs complex arguments and results", "make them complex")
    elif "c" in kinds[1]:
        refuse("the result is complex", "return a real number, or pass holomorphic=True")


def _pulled(
    backward: Backward, cotangents: Sequence[Value], ports: Sequence[Port], leaves: Sequence[Leaf]
) -> list[Value]:
    """The seeds' cotangents for the results', both in JAX's convention."""
    found = backward([buffers.conformed(conjugate(each), each) for each in cotangents])
    return [
        conjugate(port.value(each.buffer, sizes_of(trees.data_of(leaf))) if port.order else each)
        for each, port, leaf in zip(found, ports, leaves)
    ]


def _gradient(call: _Call, holomorphic: bool) -> Tree:
    backward = call.linearise()
    if not trees.is_leaf(call.result) or sizes_of(result := trees.data_of(call.result)):
        what = "an array" if trees.is_leaf(call.result) else f"a `{type(call.result).__name__}`"
        refuse(
            f"a gradient needs a scalar result, and the function returns {what}",
            "return one number, or use has_aux=True or malt.jacobian",
        )
    _require_real_results(call, holomorphic)
    one = buffers.conformed(cast(1, result.dtype), result)
    gradients = _pulled(backward, [one], call.captured.ports, call.leaves)
    return call.arranged(list(map(trees.dressed, gradients, call.leaves)))


def value_and_grad(
    function: Function,
    args: Sequence[object],
    kwargs: dict[str, object],
    argnums: Argnums,
    has_aux: bool,
    **flags: bool,
) -> tuple[Tree, Tree]:
    call = _Call(function, args, kwargs, argnums, has_aux, flags["allow_int"])
    gradient = _gradient(call, flags["holomorphic"])
    return (call.result, call.aux) if call.has_aux else call.result, gradient


def grad(
    function: Function,
    args: Sequence[object],
    kwargs: dict[str, object],
    argnums: Argnums,
    has_aux: bool,
    **flags: bool,
) -> Tree:
    call = _Call(function, args, kwargs, argnums, has_aux, flags["allow_int"])
    gradient = _gradient(call, flags["holomorphic"])
    return (gradient, call.aux) if call.has_aux else gradient


def _like(given: Tree, tree: Tree, what: str) -> list[Value]:
    """The tangents or the cotangents of a tree's leaves, in their dtypes."""
    found = []
    others = trees.leaves_like(tree, trees.normalised(given, stacks_lists=True), what)
    for leaf, other in zip(trees.leaves(tree), others):
        like, value = trees.data_of(leaf), trees.data_of(other)
        shapes = tuple(sizes_of(value)), tuple(sizes_of(like))
        is_same = functools.reduce(operator.and_, map(operator.eq, *shapes), True)
        message = f"{what}: expected the shape {{1}}, got {{0}}"
        check(len(shapes[0]) == len(shapes[1]) and is_same, ValueError, message, *shapes)
        if value.dtype.kind == "c" and like.dtype.kind != "c":
            fail(TypeError, f"{what}: expected real numbers, got `{value.dtype}`")
        found.append(buffers.conformed(value, like))
    return found


def jvp(
    function: Function, args: Sequence[Sequence[Tree]], kwargs: dict[str, object], has_aux: bool
) -> tuple[Tree, ...]:
    primals, tangents = args
    if not all(isinstance(each, tuple | list) for each in args):
        fail(TypeError, "the primals and the tangents of jvp must be tuples or lists")
    like = trees.normalised(tuple(primals), stacks_lists=False)
    tangents = trees.normalised(tuple(tangents), stacks_lists=False)
    directions = _like(tangents, like, "the tangents do not match the primals")
    call = _Call(function, primals, {}, tuple(range(len(primals))), has_aux)
    outputs, found = call.push(directions)
    call.finish(outputs)
    result = trees.rebuilt(call.result, map(trees.dressed, found, call.outputs))
    return (call.result, result, call.aux) if call.has_aux else (call.result, result)


class _Sweep:
    """What is constant in a pullback. Being callable, it passes into compiled code as it is."""

    def __init__(self, jaxpr: Jaxpr, ports: list[Port], compiler: Compiler | None) -> None:
        self.jaxpr, self.ports = jaxpr, ports
        self.compiled = compiler(Pullback.__call__, current().options) if compiler else None

    def __call__(self, residuals: Sequence[Leaf]) -> Backward:
        data = map(trees.data_of, residuals)
        return Backward(self.jaxpr, [Port.of(x).atom(x) for x in data])


@dataclass(repr=False, eq=False)
class Pullback:
    """Maps a cotangent of a function's result to a tuple of cotangents of its arguments."""

    _sweep: _Sweep
    _residuals: tuple[Leaf, ...]
    _primals: tuple[Tree, ...]
    _result: Tree

    def __call__(self, cotangent: Tree) -> tuple[Tree, ...]:
        if self._sweep.compiled is not None and not is_tracing():
            return self._sweep.compiled(self, cotangent)
        given = _like(cotangent, self._result, "the cotangent does not match the result")
        leaves = trees.leaves(self._primals)
        found = _pulled(self._sweep(self._residuals), given, self._sweep.ports, leaves)
        return trees.rebuilt(self._primals, map(trees.dressed, found, leaves))


def vjp(
    function: Function,
    args: Sequence[object],
    kwargs: dict[str, object],
    has_aux: bool,
    compiler: Compiler | None = None,
) -> tuple[Any, ...]:
    """Without a `compiler`, the pullback can be called only in this trace."""
    call = _Call(function, args, {}, tuple(range(len(args))), has_aux)
    backward = call.linearise(is_detached=True)
    residuals = tuple(map(value_of, backward.residuals))
    result = trees.mapped(lambda each: each, call.result)
    pullback = Pullback(
        _Sweep(backward.jaxpr, call.captured.ports, compiler), residuals, call.primals, result
    )
    return (call.result, pullback, call.aux) if call.has_aux else (call.result, pullback)


def pull_back(
    function: Function, primals: Sequence[Value], cotangents: Sequence[Value]
) -> list[Value]:
    """One use of the pullback of a function that gives a tuple of leaves."""
    call = _Call(function, primals, {}, tuple(range(len(primals))), has_aux=False)
    backward = call.linearise()
    given = _like(tuple(cotangents), call.result, "the cotangent does not match the result")
    return _pulled(backward, given, call.captured.ports, call.leaves)


def jacobian(
    function: Function,
    args: Sequence[object],
    kwargs: dict[str, object],
    argnums: Argnums,
    has_aux: bool,
    **flags: bool,
) -> Tree:
    call = _Call(function, args, kwargs, argnums, has_aux, flags["allow_int"])
    backward = None
    if _suits_forward_mode(call):
        call.finish(inline(call.captured.jaxpr, call.captured.inputs))
    else:
        backward = call.linearise()
    _require_real_results(call, flags["holomorphic"])
    results = list(map(trees.data_of, call.outputs))
    blocks = [
        [nests.allocate([*sizes_of(y), *sizes_of(x)], x.dtype) for x in call.seeds] for y in results
    ]

    def row(backward: Backward, number: int, *index: Size) -> None:
        units = [_unit(y, index if n == number else None) for n, y in enumerate(results)]
        found = _pulled(backward, units, call.captured.ports, call.leaves)
        for block, gradient in zip(blocks[number], found):
            _assign(block, dict(enumerate(index)), gradient)

    def column(number: int, *index: Size) -> None:
        units = [_unit(x, index) if n == number else None for n, x in enumerate(call.seeds)]
        for own, tangent in zip(blocks, call.push(units)[1]):
            _assign(own[number], dict(enumerate(index, len(sizes_of(tangent)))), tangent)

    if backward is None:
        for number, seed in enumerate(call.seeds):
            nests.for_each(sizes_of(seed), functools.partial(column, number))
    else:
        for number, result in enumerate(results):
            nests.for_each(sizes_of(result), functools.partial(row, backward, number))

    def by_arguments(own: list[Array]) -> Tree:
        values = [block if block.ndim else block.load() for block in own]
        return call.arranged(list(map(trees.dressed, values, call.leaves)))

    found = trees.rebuilt(call.result, map(by_arguments, blocks))
    return (found, call.aux) if call.has_aux else found


def _suits_forward_mode(call: _Call) -> bool:
    """Whether there seem to be no more arguments than results, and repeating the call is unseen."""
    found = call.captured

    def count(atoms: Sequence[Atom]) -> float:
        return sum(_elements(atom.aval) for atom in atoms)

    return (
        found.is_pure
        and count(found.inputs[: len(call.seeds)]) <= count(found.jaxpr.outvars[: found.results])
        and all(seed.dtype.kind == "f" for seed in call.seeds)
        and is_repeatable(found.jaxpr)
        and has_forward_rules(found.jaxpr)
    )


def _elements(aval: Aval) -> float:
    """How many it has. A run-time size counts as infinite."""
    sizes = [size for size in aval.shape if size is not None]
    return math.prod(sizes) if len(sizes) == len(aval.shape) else math.inf


def _unit(like: Value, index: Sequence[Size] | None) -> Value:
    """1 at an index, if there is one, and 0 elsewhere."""

    def element(*position: Size) -> Scalar:
        matches = map(operator.eq, position, index or ())
        return cast(functools.reduce(operator.and_, matches, index is not None), like.dtype)

    return nests.generate(like.sizes, element) if isinstance(like, Array) else element()


def _assign(block: Array, positions: dict[int, Size], value: Value) -> None:
    nests.fill(block.pick(positions), value.load if isinstance(value, Array) else lambda: value)
