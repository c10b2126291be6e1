"""Sums products of bytes four at a time, with the DSP instructions of Arm's Cortex-M4 and later.

    for k: s += int32(a[k]) * int32(b[k])

becomes, for each word of `a` and of `b`, four `sxtb16` that widen two bytes each, and two `smlad`.
It assumes that fusion has brought the conversions into the loop.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from malt.ir import primitives as p
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.linear import VariableForms
from malt.ir.types import Atom, handle_type, is_literal, literal, scalar
from malt.ir.walk import body_of, handle_of, index_of, location_of, regions, with_regions
from malt.ir.writing import Code, Names, fixed, renamed

_BYTES = 4
_SUM, _WORD = np.dtype(np.int32), np.dtype(np.uint32)
_WIDENING = {np.dtype(np.int8): "llvm.arm.sxtb16", np.dtype(np.uint8): "llvm.arm.uxtb16"}


def pack_products(jaxpr: Jaxpr) -> Jaxpr:
    eqns = []
    for eqn in jaxpr.eqns:
        factors = _factors(eqn)
        eqns += _packed(eqn, factors) if factors else [with_regions(eqn, pack_products)]
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _factors(loop: JaxprEqn) -> list[JaxprEqn] | None:
    """The two loads, if this loop is such a sum and does nothing else."""
    if loop.primitive is not p.for_ or (fixed(loop.invars[0]) or 0) < _BYTES:
        return None
    body = body_of(loop)
    if [var.aval.dtype for var in loop.outvars] != [_SUM]:
        return None
    if any(regions(eqn) or not eqn.outvars or eqn.primitive is p.extern for eqn in body.eqns):
        return None
    made = {var: eqn for eqn in body.eqns for var in eqn.outvars}

    def operands(atom: Atom, op: object) -> list[Atom]:
        eqn = None if is_literal(atom) else made.get(atom)
        return eqn.invars if eqn is not None and eqn.primitive is op else []

    index, total = body.invars
    terms = operands(body.outvars[0], p.add)
    products = [operands(each, p.mul) for each in terms if each is not total]
    if len(products) != 1 or sum(atom is total for eqn in body.eqns for atom in eqn.invars) != 1:
        return None
    sources = [source for each in products[0] for source in operands(each, p.convert)]
    loads = [made[each] for each in sources if operands(each, p.load)]  # type: ignore[index]
    return loads if len(loads) == 2 and all(_walks(x, index, made) for x in loads) else None


def _walks(load: JaxprEqn, index: Var, made: Mapping[Var, JaxprEqn]) -> bool:
    """Whether each trip loads the next byte."""
    handle = handle_type(handle_of(load))
    if handle.dtype not in _WIDENING or handle_of(load) in made or None in handle.strides:
        return False
    forms = list(map(VariableForms(made).form, index_of(load)))
    if any(var in made for form in forms for var in form.terms):
        return False
    return sum(form.terms.get(index, 0) * (n or 0) for form, n in zip(forms, handle.strides)) == 1


def _packed(loop: JaxprEqn, loads: list[JaxprEqn]) -> list[JaxprEqn]:
    code, body, count = Code(location_of(loop)), body_of(loop), fixed(loop.invars[0]) or 0

    def instruction(name: str, *operands: Atom) -> Var:
        return code.emit(p.extern, operands, [scalar(_SUM)], symbol=name, writes=())[0]

    def halves(load: JaxprEqn, trips: list[Names]) -> list[Var]:
        word: Atom = literal(0, _WORD)  # LLVM makes one load of this
        for position, names in enumerate(trips):
            (byte,) = code.emit(p.convert, renamed(load.outvars, names), [scalar(np.dtype("u1"))])
            (wide,) = code.emit(p.convert, [byte], [scalar(_WORD)])
            word = code.apply(
                p.or_, code.apply(p.shift_left, wide, literal(8 * position, _WORD)), word
            )
        turned = code.apply(
            p.or_,
            code.apply(p.shift_right, word, literal(8, _WORD)),
            code.apply(p.shift_left, word, literal(24, _WORD)),
        )
        return [instruction(_WIDENING[load.outvars[0].aval.dtype], x) for x in (word, turned)]

    def group(number: Atom, total: Atom) -> list[Atom]:
        trips: list[Names] = [{} for _ in range(_BYTES)]
        for position, names in enumerate(trips):
            code.run(body, [code.add(code.mul(number, _BYTES), position), total], names)
        for pair in zip(*(halves(load, trips) for load in loads)):
            total = instruction("llvm.arm.smlad", *pair, total)
        return [total]

    def single(number: Atom, total: Atom) -> list[Atom]:
        return code.run(body, [code.add(number, count - count % _BYTES), total])

    state = code.loop_like(loop, count // _BYTES, group, loop.invars[1:])
    if count % _BYTES:
        code.loop_like(loop, count % _BYTES, single, state)
    code.name_results(loop.outvars)
    return code.eqns
