"""Rewrites what leans on malt's allocator, for MLIR that has only `memref.alloc`.

It assumes that `structure` has run. Afterwards there is no `unshare` and no `grow`, and nothing
that may run its trips at once makes a buffer or counts references, which those trips would share.
"""

from __future__ import annotations

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, equation, region
from malt.ir.types import Atom, Handle, as_var, is_handle
from malt.ir.walk import body_of, equations, location_of, trip_counts, with_regions
from malt.ir.writing import Code


def with_plain_memory(jaxpr: Jaxpr) -> Jaxpr:
    code = Code()
    for eqn in (with_regions(each, with_plain_memory) for each in jaxpr.eqns):
        code.location, op = location_of(eqn), eqn.primitive
        if op is p.unshare:
            _copy(code, eqn)
        elif op is p.grow:
            _grow(code, eqn)
        elif op in (p.generate, p.fill) and _owns_buffers(eqn):
            _in_order(code, eqn)
        elif "unordered" in eqn.params and _owns_buffers(eqn):
            code.emit(p.for_, eqn.invars, body=body_of(eqn))
        else:
            code.eqns.append(eqn)
    return region(jaxpr.invars, code.eqns, jaxpr.outvars)


def _owns_buffers(loop: JaxprEqn) -> bool:
    inside = (eqn for eqn in equations(body_of(loop)) if eqn.primitive not in (p.view, p.constant))
    return any(is_handle(var) for eqn in inside for var in eqn.outvars)


def _copy(code: Code, unshare: JaxprEqn) -> None:
    (source,) = unshare.invars
    sizes = [code.size(source, axis) for axis in range(len(source.aval.shape))]
    body = code.region([size.aval for size in sizes], lambda *index: [code.load(source, *index)])
    code.emit(p.generate, sizes, body=body)
    code.name_results(unshare.outvars)


def _grow(code: Code, grow: JaxprEqn) -> None:
    """At least doubling it keeps the cost of the copies linear."""
    (source, needed), (larger,) = grow.invars, grow.outvars
    length = code.size(source, 0)
    code.emit(p.alloc, [code.max(needed, code.mul(length, 2))])
    code.name_results([larger])
    start = Handle(source.aval.dtype, (None,), (1,))
    (front,) = code.emit(p.view, [larger, 0, length, 1], [start])
    body = code.region([length.aval], lambda index: [code.load(source, index)])
    code.emit(p.fill, [front, length], body=body)


def _in_order(code: Code, eqn: JaxprEqn) -> None:
    sizes, target = trip_counts(eqn), as_var((eqn.outvars or eqn.invars)[0])
    if eqn.primitive is p.generate:
        code.eqns.append(equation(p.alloc, sizes, eqn.outvars, {}, code.location))

    def element(*index: Atom) -> None:
        code.store(target, code.run(body_of(eqn), index)[0], *index)

    code.nest(sizes, element)
