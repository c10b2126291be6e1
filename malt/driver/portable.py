"""From a function to MLIR that stands alone: it returns its results, and needs no runtime."""

from __future__ import annotations

from collections.abc import Callable

from malt.autodiff import trees
from malt.driver.expressible import require_expressible
from malt.errors import CompileError, Location
from malt.ir import primitives as p
from malt.ir.dtypes import BOOL
from malt.ir.jax_api import Jaxpr, equation, region
from malt.ir.types import Atom, is_literal, literal
from malt.ir.walk import location_of, with_regions
from malt.lowering.mlir import bindings
from malt.lowering.mlir.portable.emitter import portable_text
from malt.passes import sequence
from malt.passes.portable.complex_parts import with_whole_numbers
from malt.passes.portable.plain_memory import with_plain_memory
from malt.passes.portable.results import RETURN, with_results
from malt.passes.sequence import Pass, Settings, run_passes
from malt.tracing.boundary.exporting import Exporter, updates
from malt.tracing.boundary.plain_messages import PlainMessage
from malt.tracing.control.attempts import Traced
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import Unreachable, current, refuse
from malt.tracing.values.union import split_unions

_NO_STATE = (
    "portable MLIR cannot change globals, or lists and objects that it is given",
    "return the new values, or keep them in an array argument",
)
_PASSES = (
    Pass("texts", lambda jaxpr, _: _with_texts(jaxpr)),
    sequence.DEAD_CODE,
    sequence.FUSION,
    Pass("complex_parts", lambda jaxpr, _: with_whole_numbers(jaxpr)),
    sequence.DEAD_CODE,
    sequence.STRUCTURE,
    Pass("plain_memory", lambda jaxpr, _: with_plain_memory(jaxpr)),
)


def portable_mlir(
    trace: Callable[[Callable[[object], None]], Traced], fastmath: bool, definition: Location | None
) -> str:
    """`trace` traces the function as for a build, and hands its result to what it is given."""
    traced = trace(_deliver)
    program = run_passes(_PASSES, traced.jaxpr, Settings(is_structured=True))[-1].jaxpr
    try:
        if traced.lasting.fields:  # for what changes only on the way to an error
            raise CompileError(*_NO_STATE)
        require_expressible(program)
        module = bindings.Module(portable_text(with_results(program), fastmath))
    except CompileError as error:
        raise CompileError(error.cause, error.hint, error.location or definition) from None
    module.apply("canonicalize,cse")
    return module.text(with_lines=True)


def _deliver(result: object) -> None:
    if updates(Exporter()):
        refuse(*_NO_STATE)
    split_unions(_return, trees.with_typed_arrays(result))


def _return(result: object) -> None:
    atoms: list[Atom] = []
    for value in trees.returned_data(result, "portable MLIR"):
        atoms.append(_given_away(value, atoms))
    message = PlainMessage(RETURN, tuple(atom.aval for atom in atoms))
    current().builder.emit(p.exit_, [literal(True, BOOL), *atoms], message=message)
    raise Unreachable


def _given_away(value: Value, others: list[Atom]) -> Atom:
    """A number, or a buffer that is neither an argument nor another result."""
    if not isinstance(value, Array):
        return value.atom
    if not value.ndim:
        return value.load().atom
    handle = value.handle()
    made = current().builder.definitions.get(handle)
    is_new = made is not None and (made.primitive.is_fresh or made.primitive is p.contract)
    if is_new and all(handle is not other for other in others):
        return handle
    return nests.copy(value).buffer


def _with_texts(jaxpr: Jaxpr) -> Jaxpr:
    """Each `exit` gets text for a message. A failure loses its values, as an assertion has none."""
    eqns = []
    for eqn in jaxpr.eqns:
        if eqn.primitive is p.exit_:
            (condition, *values), message = eqn.invars, eqn.params["message"]
            if isinstance(message, PlainMessage) and message.label == RETURN:
                inputs, text = eqn.invars, RETURN
            else:
                inputs, text = [condition], _text(message, values)
            eqn = equation(p.exit_, inputs, [], {"message": text}, location_of(eqn))
        eqns.append(with_regions(eqn, _with_texts))
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _text(message: PlainMessage | str, values: list[Atom]) -> str:
    def shown(value: Atom) -> str:
        return str(value.val) if is_literal(value) else "..."

    if isinstance(message, str):
        return message
    return "".join(x if isinstance(x, str) else shown(values[x[0]]) for x in message.text)
