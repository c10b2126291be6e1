"""Reverse mode: emits a jaxpr's forward sweep, and gives its reverse sweep as a jaxpr to call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from malt.autodiff import buffers
from malt.autodiff.activity import Activity, refuse_derivative
from malt.autodiff.capture import close, fused
from malt.autodiff.forward import value_of
from malt.autodiff.preparation import Prepared, prepare
from malt.autodiff.recall import Recall
from malt.autodiff.recording import record
from malt.autodiff.survey import Survey
from malt.autodiff.sweep import Adjoints, Sweep
from malt.autodiff.tape import Single, StackPart, Tape
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import Atom, handle_type, is_handle, is_inexact, literal
from malt.ir.walk import regions
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current, trusted
from malt.tracing.core.copying import inline
from malt.tracing.core.derivatives import Rule, differentiating
from malt.tracing.core.scalar import Scalar, python_value
from malt.tracing.values.copies import Copies


@dataclass(frozen=True, eq=False)
class Backward:
    """A reverse sweep. Its jaxpr maps the results' cotangents and the residuals to the seeds'."""

    jaxpr: Jaxpr
    residuals: list[Atom]

    def __call__(self, cotangents: Sequence[Value]) -> list[Value]:
        """Each cotangent is a scalar, or a new array in C order that the sweep may change."""
        atoms = [each.buffer if isinstance(each, Array) else each.atom for each in cotangents]
        return list(map(value_of, inline(self.jaxpr, [*atoms, *self.residuals])))


def linearise(
    jaxpr: Jaxpr, inputs: Sequence[Atom], seeds: int, results: int, is_detached: bool = False
) -> tuple[list[Atom], Backward]:
    """The outputs, and the reverse sweep from the first `results` to the first `seeds` inputs.

    An array among the results is a buffer of its own. If the sweep `is_detached`, it shares no
    memory with the caller, and may run after anything else or in another compiled function.
    """
    trace = current()
    with trusted():
        prepared = prepare(jaxpr, _activity(jaxpr, seeds, results))
        activity = _activity(prepared.jaxpr, seeds, results)
        with trace.without(Copies) if is_detached else contextlib.nullcontext():
            survey = Survey(prepared.jaxpr, activity, is_detached)
            backward, recall = _reversed(prepared, survey, seeds, results)
            if recall.worth_undoing:
                survey = Survey(prepared.jaxpr, activity, is_detached, recall.worth_undoing)
                backward, recall = _reversed(prepared, survey, seeds, results)
            tape = recall.tape
        outputs, residuals = record(prepared.jaxpr, inputs, tape)
        if is_detached:
            residuals = _detached(residuals, tape, survey)
    captured = backward.invars[results + len(residuals) :]
    return outputs[:-1], Backward(backward, [*residuals, *captured])


def _activity(jaxpr: Jaxpr, seeds: int, results: int) -> Activity:
    return Activity(jaxpr, list(filter(is_inexact, jaxpr.invars[:seeds])), jaxpr.outvars[:results])


def _reversed(prepared: Prepared, survey: Survey, seeds: int, results: int) -> tuple[Jaxpr, Recall]:
    builder, jaxpr, adjoints = current().builder, prepared.jaxpr, Adjoints()
    with builder.inside(Block()) as block:
        cotangents = [builder.parameter(atom.aval) for atom in jaxpr.outvars[:results]]
        sweep = Sweep(prepared, survey, _transposed)
        for atom, cotangent in zip(jaxpr.outvars, cotangents):
            if not is_handle(atom):
                sweep.add(adjoints, atom, Scalar(cotangent))
            elif survey.activity.is_moving(atom):
                buffers.add_into(sweep.shadows.of(atom), Array(cotangent))
            else:
                sweep.recall.top.shadows[atom] = cotangent
        sweep.block(jaxpr, adjoints)

        def gradient(var: Var) -> Atom:
            if not is_handle(var):
                return adjoints[var].atom if var in adjoints else literal(0, var.aval.dtype)
            if not survey.activity.is_active(var):
                return buffers.zeros(sweep.shadows.sizes(var), var.aval.dtype).buffer
            shadow = sweep.shadows.of(var)
            return (shadow if handle_type(shadow.buffer).dense else nests.copy(shadow)).buffer

        return block.close(list(map(gradient, jaxpr.invars[:seeds]))), sweep.recall


def _detached(residuals: list[Atom], tape: Tape, survey: Survey) -> list[Atom]:
    """The residuals, with copies of the arrays that the caller can reach and of the stacks."""
    visible = list(filter(is_handle, [*survey.jaxpr.invars, *survey.jaxpr.outvars]))
    results = []
    for position, (source, atom) in enumerate(zip(tape.inputs, residuals)):
        if isinstance(source, StackPart) and is_handle(atom):
            height = python_value(residuals[position + 1])
            atom = nests.copy(Array(atom).narrow(0, 0, height)).buffer
        elif isinstance(source, Single) and is_handle(atom):
            made = survey.definition.get(source.var)
            is_own = made is not None and not regions(made)
            if not is_own or any(survey.aliasing.may_alias(source.var, var) for var in visible):
                atom = buffers.copy_if_defined(atom)
        results.append(atom)
    return results


def _transposed(
    eqn: JaxprEqn,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    cotangents: list[Value | None],
    wanted: list[bool],
) -> Sequence[Value | None]:
    """The cotangents of a `derived` equation's inputs, by its rule for either mode."""
    rule, builder = eqn.params["rule"], current().builder
    if rule.vjp is None and rule.jvp is None:
        refuse_derivative(eqn)
    if not rule.skips_zeros:
        cotangents = [
            buffers.zeros_like(outputs[n]) if each is None else each
            for n, each in enumerate(cotangents)
        ]
    if rule.vjp is not None:
        return rule.vjp(inputs, outputs, cotangents, wanted)
    inputs, outputs = list(inputs), list(outputs)
    origins = [buffers.zeros_like(each) for each, flag in zip(inputs, wanted) if flag]
    atoms = [each.buffer if isinstance(each, Array) else each.atom for each in origins]
    with builder.inside(Block()) as block, differentiating(current().differentiating + 1):
        seeds = iter([_like(builder.parameter(a.aval), each) for a, each in zip(atoms, origins)])
        tangents = [next(seeds) if flag else _zero(rule, x) for x, flag in zip(inputs, wanted)]
        found = zip(rule.jvp(inputs, outputs, tangents), outputs, cotangents)
        kept = [
            (buffers.conformed(t, like), c)
            for t, like, c in found
            if t is not None and c is not None
        ]
        linear = close(block, [t.buffer if isinstance(t, Array) else t.atom for t, _ in kept])
    atoms += linear.invars[len(atoms) :]
    _, backward = linearise(fused(linear), atoms, len(origins), len(kept))
    changes = iter(backward([buffers.conformed(c, c) for _, c in kept]))
    return [next(changes) if flag else None for flag in wanted]


def _zero(rule: Rule, like: Value) -> Value | None:
    return buffers.zeros_like(like) if like.dtype.kind in "fc" and not rule.skips_zeros else None


def _like(atom: Atom, value: Value) -> Value:
    return Array(atom, value.sizes) if isinstance(value, Array) else Scalar(atom)
