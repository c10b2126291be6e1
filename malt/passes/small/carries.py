"""Gives each array of a fixed shape that goes round a loop one buffer, which every trip overwrites.

    for ...: x = f(x)    becomes    b = copy(x); for ...: b[:] = f(b)

Its gradient then needs no shadow for each trip, and so no heap. It applies to a loop if nothing
writes to the arrays that it carries, so that a copy cannot be told from the original.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.types import Atom, Handle, as_var, handle_type, is_handle, literal
from malt.ir.walk import (
    body_of,
    equations,
    location_of,
    state_of,
    with_regions,
    with_state,
    written_by,
)
from malt.ir.writing import Code


def carry_in_place(jaxpr: Jaxpr) -> Jaxpr:
    aliasing, every = Aliasing(jaxpr, arguments_overlap=True), list(equations(jaxpr))
    if any(eqn.primitive in (p.stash, p.unshare, p.record, p.call) for eqn in every):
        return jaxpr
    written = {origin for eqn in every for origin in aliasing.origins(written_by(eqn))}
    allowed = {eqn.outvars[0] for eqn in every if eqn.primitive in (p.generate, p.constant)}
    allowed |= set(jaxpr.invars) if written.isdisjoint(jaxpr.invars) else set()
    allowed -= written | set(aliasing.origins(list(filter(is_handle, jaxpr.outvars))))

    def is_suitable(loop: JaxprEqn) -> bool:
        arrays = [each for each in state_of(loop) if is_handle(each.result)]
        sources = [as_var(atom) for each in arrays for atom in (each.start, each.update)]
        has_fixed_shapes = all(_is_fixed(handle_type(each.result)) for each in arrays)
        return bool(arrays) and has_fixed_shapes and allowed.issuperset(aliasing.origins(sources))

    def rewritten(body: Jaxpr) -> Jaxpr:
        eqns = []
        for eqn in body.eqns:
            new = with_regions(eqn, rewritten)
            eqns += _in_place(new) if eqn.primitive is p.for_ and is_suitable(eqn) else [new]
        return region(body.invars, eqns, body.outvars)

    return rewritten(jaxpr)


def _is_fixed(aval: Handle) -> bool:
    """Whether a new array of one size can stand for any of this type."""
    dense = Handle.dense_of(aval.dtype, aval.shape)
    fits = (own in (None, other) for own, other in zip(aval.strides, dense.strides))
    return None not in aval.shape and all(fits)


def _in_place(loop: JaxprEqn) -> list[JaxprEqn]:
    before, after = Code(location_of(loop)), Code(location_of(loop))
    arrays = [each for each in state_of(loop) if is_handle(each.result)]
    updates = [_copy(after, each.update) for each in arrays]
    for each, update in zip(arrays, updates):
        buffer = _copy(before, each.start)
        if buffer.aval != each.result.aval:
            layout = [0, *buffer.aval.shape, *handle_type(buffer).strides]
            before.emit(p.view, [buffer, *map(literal, layout)], [each.result.aval])
        before.name_results([each.result])
        _assign(after, each.result, update)
    numbers = [each for each in state_of(loop) if not is_handle(each.result)]
    inside = Code(location_of(loop))
    names: dict[Var, Atom] = {each.parameter: each.result for each in arrays}
    trip = with_state(loop, numbers, [*body_of(loop).eqns, *after.eqns])
    inside.run(region([], [trip], []), [], names)
    inside.name_results(trip.outvars)
    return [*before.eqns, *inside.eqns]


def _copy(code: Code, source: Atom) -> Var:
    sizes = [literal(size) for size in source.aval.shape]
    body = code.region([size.aval for size in sizes], lambda *index: [code.load(source, *index)])
    aval = Handle.dense_of(source.aval.dtype, source.aval.shape)
    return code.emit(p.generate, sizes, [aval], body=body)[0]


def _assign(code: Code, target: Var, source: Var) -> None:
    def store(*index: Atom) -> None:
        code.store(target, code.load(source, *index), *index)

    code.nest([literal(size) for size in target.aval.shape], store, elementwise=True)
