"""The table of JAX's primitives, and the interpreter of the jaxprs that JAX makes.

A rule gets an `Application`, the operands and the primitive's parameters. An operand or a result
is a `Scalar` if it has no axes and an `Array` otherwise; a random key is its words. A rule must
not write to its operands.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.interpreters import ad

from malt.errors import CompileError
from malt.ir.dtypes import DTYPES
from malt.ir.jax_api import Literal, Primitive, ShapedArray, binder
from malt.ir.types import Atom
from malt.jax_bridge import bfloat16
from malt.jax_bridge.application import Application, sizes_of
from malt.jax_bridge.derivative_rules import derived
from malt.jax_bridge.jax_types import Binder, JaxProgram, Symbolic, is_symbolic, key_shape
from malt.jax_bridge.session import constant, held_as, is_key, session
from malt.library.core.coercion import Operand
from malt.library.numpy.arrays import joining
from malt.tracing.boundary import purity
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import check, refuse, trusted
from malt.tracing.core.derivatives import is_differentiating
from malt.tracing.core.scalar import Condition, Scalar, as_scalar, cast

Results = Operand | Sequence[Operand] | None
Rule = Callable[..., Results]
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}
_JAXS = ("jax.", "jaxlib.")
_EMPTY_ALLOWED: set[str] = set()
_WORDWISE: set[str] = set()
_OWN_DERIVATIVES = set(
    "custom_jvp_call custom_vjp_call custom_linear_solve call_hi_primitive cholesky lu".split()
)
_OTHER_TIES = ("clamp", "reduce_window_max", "reduce_window_min")
"""malt shares a derivative between equal operands of these, and JAX does not."""


def rule(
    *names: str, when_empty: bool = False, wordwise: bool = False, own_derivative: bool = False
) -> Callable[[R], R]:
    """Register a rule.

    JAX takes a symbolic size to be at least 1. Unless `when_empty` says that the code which leads
    to this primitive is right for 0 as well, compiled code checks that.

    With `wordwise`, the rule never sees random keys: it is applied to each of their words in turn.
    With `own_derivative`, the primitive is differentiated by JAX's rule, and not through this code.
    """

    def register(function: R) -> R:
        for name in names:
            if name in RULES:
                raise ValueError(f"`{name}` has two rules")
            RULES[name] = function
        _EMPTY_ALLOWED.update(names if when_empty else ())
        _WORDWISE.update(names if wordwise else ())
        _OWN_DERIVATIVES.update(names if own_derivative else ())
        return function

    return register


def apply_primitive(
    name: str, application: Application, operands: Sequence[Value], params: dict[str, object]
) -> list[Value]:
    if name not in RULES and (definition := _definition_of(application.primitive)):
        return expand(functools.partial(definition, **params), application, *operands)
    if name not in RULES:
        refuse(f"JAX's primitive `{name}` is not supported")
    for aval in application.outputs:
        if held_as(aval.dtype) not in DTYPES:
            refuse(
                f"JAX values of dtype `{aval.dtype}` are not supported", "use one of NumPy's dtypes"
            )
    symbols = session().symbols
    for dimension in _symbolic_dimensions(() if name in _EMPTY_ALLOWED else application.inputs):
        require_not_empty(symbols.size(dimension) > 0, name)
    for dimension in _symbolic_dimensions(application.outputs):
        require_not_empty(symbols.size(dimension) >= 0, name)
    if name in _WORDWISE and any(is_key(aval.dtype) for aval in application.inputs):
        return [_word_by_word(name, application, operands, params)]
    with trusted():
        resolved = {key: symbols.resolved(value) for key, value in params.items()}
        results = RULES[name](application, *operands, **resolved)
        if not isinstance(results, Sequence):
            results = [] if results is None else [results]
        found = [_conformed(*pair) for pair in zip(results, application.outputs, strict=True)]
        return [
            bfloat16.rounded(data) if bfloat16.needs_rounding(name, aval) else data
            for data, aval in zip(found, application.outputs)
        ]


def _definition_of(primitive: Primitive | None) -> Callable[..., object] | None:
    """For a primitive of another library's, or of the user's, the JAX code that evaluates it."""
    definition = vars(primitive).get("impl") if primitive else None
    function = getattr(definition, "func", definition)
    return None if function is None or purity.module_of(function).startswith(_JAXS) else definition


def _symbolic_dimensions(avals: Sequence[ShapedArray]) -> list[Symbolic]:
    return [size for aval in avals for size in aval.shape if is_symbolic(size)]


def require_not_empty(condition: Condition, name: str) -> None:
    """Check something that holds unless JAX was wrong to take a run-time size to be positive."""
    cause = f"JAX's `{name}` was compiled for arrays that are not empty"
    check(condition, CompileError, f"{cause}\ncompile with dynamic=False")


def _word_by_word(
    name: str, application: Application, operands: Sequence[Value], params: dict[str, object]
) -> Value:
    def plain(aval: ShapedArray) -> ShapedArray:
        return ShapedArray(aval.shape, np.uint32) if is_key(aval.dtype) else aval

    def word(data: Value, aval: ShapedArray, number: int) -> Value:
        if not is_key(aval.dtype):
            return data
        words = data.pick({data.ndim - 1: number})
        return words if words.ndim else words.load()

    inputs = application.inputs
    of_words = Application(list(map(plain, inputs)), list(map(plain, application.outputs)))
    (count,) = next(key_shape(aval) for aval in inputs if is_key(aval.dtype))
    results = [
        apply_primitive(name, of_words, [word(*pair, n) for pair in zip(operands, inputs)], params)[
            0
        ]
        for n in range(count)
    ]
    if is_key(application.dtype):
        return joining.stack(results, -1)
    return functools.reduce(operator.and_ if name == "eq" else operator.or_, results)


def _conformed(data: Operand, aval: ShapedArray) -> Value:
    dtype = held_as(aval.dtype)
    if not isinstance(data, Array):
        return cast(data, dtype)
    if is_key(aval.dtype):
        return data
    if not aval.shape:
        return cast(data.load(), dtype)
    if data.dtype != dtype:
        source = data
        data = nests.generate(data.sizes, lambda *index: cast(source.load(*index), dtype))
    return data.remap(sizes_of(aval), [(0, axis, 1) for axis in range(data.ndim)])


def needs_own_rule(primitive: Primitive) -> bool:
    """Whether a primitive is to be differentiated by JAX's rule, and not through its code."""
    is_anothers = primitive.name not in RULES and primitive in ad.primitive_jvps
    has_other_ties = session().is_sealed and primitive.name in _OTHER_TIES
    is_needed = primitive.name in _OWN_DERIVATIVES or is_anothers or has_other_ties
    return is_needed and is_differentiating()


def with_own_rule(
    name: str,
    application: Application,
    operands: Sequence[Value],
    params: dict[str, object],
    bind: Binder,
) -> Sequence[Value]:
    def primal(*data: Value) -> list[Value]:
        return apply_primitive(name, application, data, params)

    return derived(name, application, operands, primal, bind)


def evaluate(jaxpr: JaxProgram, *operands: Value, consts: Sequence[object] = ()) -> list[Value]:
    """Trace one of JAX's jaxprs, closed or with these constants."""
    captured = [session().data_of(value) for value in consts or getattr(jaxpr, "consts", ())]
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*captured, *operands], strict=True))

    def read(atom: Atom) -> Value:
        if not isinstance(atom, Literal):
            return values[atom]
        return constant(atom.val, atom.aval.dtype)

    for eqn in jaxpr.eqns:
        application = Application(
            [each.aval for each in eqn.invars], [each.aval for each in eqn.outvars], eqn.primitive
        )
        name, data = eqn.primitive.name, list(map(read, eqn.invars))
        if needs_own_rule(eqn.primitive):
            results = with_own_rule(name, application, data, eqn.params, binder(eqn))
        else:
            results = apply_primitive(name, application, data, eqn.params)
        values.update(zip(eqn.outvars, results))
    return list(map(read, jaxpr.outvars))


def evaluate_scalars(
    jaxpr: JaxProgram, *operands: Scalar, consts: Sequence[object] = ()
) -> list[Scalar]:
    """Trace a jaxpr that works on single elements, such as that which a reduction combines by."""
    return list(map(as_scalar, evaluate(jaxpr, *operands, consts=consts)))


def expand(
    function: Callable[..., object], application: Application, *operands: Value
) -> list[Value]:
    """A rule's results, from a JAX function that computes them with other primitives."""
    results = function(*map(session().tracer_like, application.inputs, operands))
    return list(map(session().data_of, jax.tree.leaves(results)))
