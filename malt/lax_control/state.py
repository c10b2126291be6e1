"""Finds the variables that a branch or a loop changes, and passes them through `lax`."""

from __future__ import annotations

import dis
import functools
import io
import sys
import traceback
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from malt.errors import CompileError, Location
from malt.ir.jax_api import Tracer, eval_jaxpr
from malt.lax_control.calls import converted_frames
from malt.rewriter.operators import Operators
from malt.rewriter.outputs import is_rewritten, nested_code
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.signature.packages import is_library
from malt.tracing.values import walk

Slot = tuple[int, Hashable]
"""The number of a mutable object, and a key or an attribute of it."""
Values = dict[Slot, object]
Kinds = dict[Slot, object]
"""Values with a `_Type` in the place of each number or array."""
RESULT: Slot = (-1, None)
_CONDITIONAL = "This was raised under a traced condition, which may not hold."
_BY_INDEX = "assign to its items, or use malt.compile"
_NUMERIC = (bool, int, float, complex, np.generic, np.ndarray, jax.Array)


def refuse(
    cause: str,
    hint: str = "use malt.compile, which can",
    frames: Iterable[tuple[types.FrameType, int]] | None = None,
) -> NoReturn:
    """At the innermost line of converted code, among these frames or else those now running."""
    frames = frames or traceback.walk_stack(sys._getframe())
    found = (Location(f.f_code.co_filename, line) for f, line in frames if is_rewritten(f.f_code))
    raise CompileError(f"XLA cannot express {cause}", hint, next(found, None))


def raise_if_from_tracing(error: BaseException | None) -> None:
    """Keeps from the user's handlers an error that Python would not have raised there."""
    is_refusal = isinstance(
        error, CompileError | jax.errors.JAXTypeError | jax.errors.JAXIndexError
    )
    if error is not None and (is_refusal or _CONDITIONAL in getattr(error, "__notes__", ())):
        raise error


def is_absent(value: object) -> bool:
    return value is UNBOUND or value is Operators.NOTHING


def _children(value: object) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        leads_on = (
            is_rewritten(value.__code__) or value.__globals__.get("__package__") == __package__
        )
        return (value.__closure__ or ()) if leads_on else ()
    return walk.children(value)


def _within_reach(value: object) -> Iterable[object]:
    """What running code could get at next: globals, and the user's unconverted code, too."""
    if isinstance(value, types.FunctionType) and _is_users(value):
        names = _names_in(value.__code__) & value.__globals__.keys()
        held = (*(value.__closure__ or ()), *(value.__defaults__ or ()))
        return (*held, *(value.__globals__[name] for name in sorted(names)))
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, type):
        return () if is_library(value.__module__) else (*vars(value).values(), *value.__bases__)
    return type(value), *_children(value)


def _is_users(function: types.FunctionType) -> bool:
    return is_rewritten(function.__code__) or objects.is_user_function(function)


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> frozenset[str]:
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")


def is_held(value: object) -> bool:
    """Whether the variables of converted code lead to it, so that it may be used again."""
    variables = tuple(each for frame in converted_frames() for each in frame.f_locals.values())
    return any(each is value for each in walk.reachable(variables, _children))


def holds_tracers(*values: object) -> bool:
    return any(isinstance(each, Tracer) for each in walk.reachable(values, _children))


@dataclass
class Region:
    """One trace of a body: a jaxpr from what it was given to the leaves of what it changed."""

    jaxpr: jax.extend.core.ClosedJaxpr
    changed: Kinds

    def run(self, *given: object) -> Values:
        found = iter(eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *jax.tree.leaves(given)))
        return {
            slot: jax.tree.map(lambda x: next(found) if isinstance(x, _Type) else x, value)
            for slot, value in self.changed.items()
        }


@dataclass(frozen=True)
class _Type:
    shape: tuple[int, ...]
    dtype: np.dtype
    is_weak: bool

    def zero(self) -> jax.Array:
        zero = self.dtype.type(0)
        return jax.lax.full(self.shape, zero.item() if self.is_weak else zero)


def described(value: object) -> object:
    def leaf(x: object) -> object:
        if not isinstance(x, _NUMERIC):
            return x
        aval = jax.typeof(x)
        return _Type(aval.shape, aval.dtype, aval.weak_type)

    return jax.tree.map(leaf, value)


def joined(a: object, b: object) -> object:
    """The description that holds two. A variable without a value on one path is zero there."""
    if is_absent(a) or is_absent(b):
        return b if is_absent(a) else a
    if jax.tree.structure(a) != jax.tree.structure(b):
        refuse("a variable whose structure depends on the path taken, such as None or a value")

    def leaf(x: object, y: object) -> object:
        if not isinstance(x, _Type) or not isinstance(y, _Type):
            if not objects.identical(x, y):
                refuse("a choice between values that are not numbers or arrays")
            return x
        if x.shape != y.shape and () not in (x.shape, y.shape):
            refuse(f"a variable with the shapes {x.shape} and {y.shape} on different paths")
        weak = (each.dtype.type(0).item() if each.is_weak else each.dtype for each in (x, y))
        dtype = x.dtype if x.dtype == y.dtype else jnp.result_type(*weak)
        return _Type(x.shape or y.shape, dtype, x.is_weak and y.is_weak)

    return jax.tree.map(leaf, a, b)


def packed(values: Values, kinds: Kinds) -> list[jax.Array]:
    """The arrays that stand for some values."""

    def array(kind: _Type, value: object) -> jax.Array:
        if described(value) == kind:
            return value
        if kind.is_weak:
            return kind.zero() + jnp.asarray(value)
        return jnp.broadcast_to(jnp.asarray(value, kind.dtype), kind.shape)

    found = []
    for slot, kind in kinds.items():
        parts = jax.tree.leaves(kind)
        given = [None] * len(parts) if is_absent(values[slot]) else jax.tree.leaves(values[slot])
        pairs = [(part, value) for part, value in zip(parts, given) if isinstance(part, _Type)]
        found += [part.zero() if value is None else array(part, value) for part, value in pairs]
    return found


def unpacked(arrays: Sequence[jax.Array], kinds: Kinds) -> Values:
    found = iter(arrays)
    return {
        slot: jax.tree.map(lambda x: next(found) if isinstance(x, _Type) else x, kind)
        for slot, kind in kinds.items()
    }


class State:
    """The mutable objects that some bodies can reach, and the globals that they assign."""

    def __init__(self, *bodies: object) -> None:
        reached = list(walk.reachable(bodies, _within_reach))
        if any(isinstance(each, Iterator) and not isinstance(each, io.IOBase) for each in reached):
            refuse("an iterator that is used under a traced condition", "index an array instead")
        arrays = (each for each in reached if isinstance(each, np.ndarray))
        self._arrays = [(each, each.copy()) for each in arrays if each.flags.writeable]
        classes = (each for each in reached if isinstance(each, type))
        self._classes = [(c, dict(vars(c))) for c in classes if not is_library(c.__module__)]
        functions = [each for each in reached if isinstance(each, types.FunctionType)]
        spaces = {id(f.__globals__): f.__globals__ for f in functions if _is_users(f)}
        self._nodes = [*filter(objects.is_mutable, reached), *spaces.values()]
        self._before = list(map(objects.slots, self._nodes))

    def before(self, slot: Slot) -> object:
        return Operators.NOTHING if slot == RESULT else self._before[slot[0]].get(slot[1], UNBOUND)

    def install(self, values: Values) -> object:
        for slot, value in values.items():
            if slot != RESULT:
                objects.set_slot(self._nodes[slot[0]], slot[1], value)
        return values.get(RESULT)

    def trace(self, body: Callable[..., object], *given: object) -> Region:
        """Trace a body, and undo what it did."""
        changed: Values = {}

        def run(*tracers: object) -> list[jax.Array]:
            try:
                changed[RESULT] = body(*tracers)
                changed.update(self._changes())
            except Exception as error:
                frames = list(traceback.walk_tb(error.__traceback__))[::-1]
                if not is_rewritten(frames[0][0].f_code):
                    if not isinstance(error, CompileError):
                        error.add_note(_CONDITIONAL)
                    raise
                refuse(f"a `{type(error).__name__}` under a traced condition", frames=frames)
            finally:
                self._restore()
            leaves = jax.tree.leaves(list(changed.values()))
            changed.update({slot: described(value) for slot, value in changed.items()})
            return [leaf for leaf in leaves if isinstance(leaf, _NUMERIC)]

        return Region(jax.make_jaxpr(run)(*given), changed)

    def _changes(self) -> Values:
        for array, saved in self._arrays:
            if array.tobytes() != saved.tobytes():
                array[...] = saved
                refuse("a NumPy array that changes in place under a traced condition", _BY_INDEX)
        for cls, attributes in self._classes:
            if any(vars(cls).get(name) is not value for name, value in attributes.items()):
                refuse(f"a store into the class `{cls.__name__}` under a traced condition")
        found = {}
        for number, (node, before) in enumerate(zip(self._nodes, self._before)):
            after = objects.slots(node)
            if before.keys() != after.keys() and not objects.is_record(type(node)):
                refuse(f"a `{type(node).__name__}` whose length depends on traced values")
            for key, value in after.items():
                if not objects.identical(before.get(key, UNBOUND), value):
                    found[number, key] = value
        return found

    def _restore(self) -> None:
        for node, before in zip(self._nodes, self._before):
            if not objects.same_slots(before, objects.slots(node)):
                objects.set_slots(node, before)
