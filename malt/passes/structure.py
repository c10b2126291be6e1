"""Raises nests of loops to what the user's MLIR passes know. It runs only for those.

An array operation in place, and a reduction, become a `reduce`, whose operands are views that it
walks from end to end. Any other loop with independent trips is marked.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.dependence import Loop, is_plain
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, equation, region
from malt.ir.linear import Form, VariableForms
from malt.ir.operations import Effect
from malt.ir.types import Atom, Handle, as_var, is_literal, literal, scalar
from malt.ir.walk import (
    body_of,
    equations,
    handle_of,
    index_of,
    is_array_operation,
    location_of,
    trip_counts,
    with_regions,
)
from malt.ir.writing import Code, Names, as_atom, fixed, renamed


@dataclass(frozen=True)
class _Nest:
    """For each index, `eqns` and then `target[place] = value`."""

    indices: list[Var]
    counts: list[Atom]
    eqns: list[JaxprEqn]
    value: Atom
    total: Var | None = None
    """What the equations take to be the target's element."""


def raise_nests(jaxpr: Jaxpr, arguments_overlap: bool) -> Jaxpr:
    aliasing = Aliasing(jaxpr, arguments_overlap)

    def marked(jaxpr: Jaxpr) -> Jaxpr:
        eqns = []
        for eqn in jaxpr.eqns:
            if eqn.primitive is p.for_ and is_plain(eqn) and Loop(eqn, aliasing).is_independent:
                params = {**eqn.params, "unordered": True}
                eqn = equation(p.for_, eqn.invars, [], params, location_of(eqn))
            eqns.append(with_regions(eqn, marked))
        return region(jaxpr.invars, eqns, jaxpr.outvars)

    return _raised(marked(jaxpr))


def _raised(jaxpr: Jaxpr) -> Jaxpr:
    eqns: list[JaxprEqn] = []
    for eqn in jaxpr.eqns:
        code = Code(location_of(eqn))
        if eqn.primitive in (p.generate, p.fill):
            _array_of_sums(code, eqn)
        elif eqn.primitive is p.for_ and (_update(code, eqn) or _sum(code, eqn)):
            pass
        else:
            code.eqns = [_in_order(with_regions(eqn, _raised))]
        eqns += code.eqns
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def _in_order(eqn: JaxprEqn) -> JaxprEqn:
    """The trips of a loop would share a sum's cell, which is on the stack."""
    if "unordered" not in eqn.params or all(
        e.primitive is not p.alloc for e in equations(body_of(eqn))
    ):
        return eqn
    params = {name: value for name, value in eqn.params.items() if name != "unordered"}
    return equation(p.for_, eqn.invars, [], params, location_of(eqn))


def _flattened(loop: JaxprEqn, around: Sequence[Var] = ()) -> _Nest | None:
    """A perfect nest of the library's, with at most one state. `around` may not give a count."""
    if not is_array_operation(loop) or len(loop.outvars) > 1 or not is_plain(loop):
        return None
    body, count = body_of(loop), loop.invars[0]
    if not is_literal(count) and count in around:
        return None
    index, *state = body.invars
    if not any(eqn.primitive.is_loop for eqn in equations(body)):
        return _Nest([index], [count], list(body.eqns), (body.outvars or [index])[0], *state)
    *prelude, last = body.eqns
    defined = [*around, *body.invars, *(var for eqn in prelude for var in eqn.outvars)]
    is_perfect = last.invars[1:] == state and list(body.outvars) == last.outvars
    if not is_perfect or not all(_is_index_work(eqn, state) for eqn in prelude):
        return None
    if last.primitive is not p.for_ or (inner := _flattened(last, defined)) is None:
        return None
    eqns = [*prelude, *inner.eqns]
    return replace(inner, indices=[index, *inner.indices], counts=[count, *inner.counts], eqns=eqns)


def _is_index_work(eqn: JaxprEqn, state: Sequence[Var]) -> bool:
    is_arithmetic = eqn.primitive.effect is Effect.NONE and is_plain(eqn)
    return is_arithmetic and not any(a is b for a in eqn.invars for b in state)


def _update(code: Code, loop: JaxprEqn) -> bool:
    nest = None if loop.outvars else _flattened(loop)
    if nest is None or not nest.eqns or (store := nest.eqns[-1]).primitive is not p.store:
        return False
    if any(eqn.primitive is p.store for eqn in equations(region([], nest.eqns[:-1], []))):
        return False
    nest = replace(nest, eqns=nest.eqns[:-1], value=store.invars[1])
    return _reduce(code, nest, handle_of(store), index_of(store))


def _only_loads(eqn: JaxprEqn) -> bool:
    return all(each.primitive is not p.store for each in equations(body_of(eqn)))


def _sum(code: Code, loop: JaxprEqn) -> bool:
    if not loop.outvars or not _only_loads(loop) or (nest := _flattened(loop)) is None:
        return False
    cell = code.allocate(loop.outvars[0].aval.dtype)
    code.store(cell, loop.invars[1])
    if not _reduce(code, nest, cell, []):
        return False
    code.load(cell)
    code.name_results(loop.outvars)
    return True


def _array_of_sums(code: Code, eqn: JaxprEqn) -> None:
    """Write a `generate` or a `fill`."""
    body, sizes = body_of(eqn), trip_counts(eqn)
    if not any("reduction" in each.params for each in equations(body)):
        return code.eqns.append(eqn)
    if eqn.primitive is p.generate:
        code.eqns.append(equation(p.alloc, sizes, eqn.outvars, {}, code.location))
    target, start = as_var((eqn.outvars or eqn.invars)[0]), len(code.eqns)
    *prelude, last = body.eqns
    is_simple = last.outvars == list(body.outvars) and all(_is_index_work(e, []) for e in prelude)
    if is_simple and last.primitive is p.for_ and is_literal(last.invars[1]) and _only_loads(last):
        defined = [*body.invars, *(var for each in prelude for var in each.outvars)]
        if nest := _flattened(last, defined):
            first = code.region([var.aval for var in body.invars], lambda *_: last.invars[1:])
            code.emit(p.fill, [target, *sizes], body=first)
            indices, counts = [*body.invars, *nest.indices], [*sizes, *nest.counts]
            nest = replace(nest, indices=indices, counts=counts, eqns=[*prelude, *nest.eqns])
            if _reduce(code, nest, target, body.invars):
                return None
    del code.eqns[start:]
    code.nest(sizes, lambda *index: code.store(target, code.run(body, index)[0], *index))
    code.eqns[start:] = _raised(region([], code.eqns[start:], [])).eqns
    return None


def _reduce(code: Code, nest: _Nest, target: Var, place: Sequence[Atom]) -> bool:
    """Gives false, and may leave unused equations, unless its operands span every index."""
    definitions = {var: eqn for eqn in nest.eqns for var in eqn.outvars}
    forms = VariableForms(definitions)

    def key(handle: Var, index: Sequence[Atom]) -> tuple[Var, tuple[Form, ...]] | None:
        found = tuple(map(forms.form, index))
        is_affine = all(definitions.keys().isdisjoint(form.terms) for form in found)
        return (
            (handle, found) if is_affine and not any(nest.total in f.terms for f in found) else None
        )

    keys = {id(e): key(handle_of(e), index_of(e)) for e in nest.eqns if e.primitive is p.load}
    if (own := key(target, place)) is None:
        return False
    operands = list(dict.fromkeys([own, *filter(None, keys.values())]))
    views, maps = zip(*(_walked(code, nest, handle, index) for handle, index in operands))
    if len({axis for each in maps for axis in each}) < len(nest.indices):
        return False

    def element(*inputs: Atom) -> list[Atom]:
        names: Names = dict(zip(nest.indices, inputs))
        elements = dict(zip(operands, inputs[len(nest.indices) :]))
        names.update({} if nest.total is None else {nest.total: elements[own]})
        for eqn in nest.eqns:
            if found := keys.get(id(eqn)):
                names[eqn.outvars[0]] = elements[found]
            else:
                code.copy([eqn], names)
        return renamed([nest.value], names)

    avals = [*(var.aval for var in nest.indices), *(scalar(view.aval.dtype) for view in views)]
    code.emit(p.reduce, views, maps=maps, body=code.region(avals, element))
    return True


def _walked(
    code: Code, nest: _Nest, handle: Var, index: Sequence[Form]
) -> tuple[Var, tuple[int, ...]]:
    """A view with an axis for each of the nest's indices that moves it, and which those are."""
    moving = [var for form in index for var in form.terms if var in nest.indices]
    axes = tuple(map(nest.indices.index, dict.fromkeys(moving)))
    sizes = [nest.counts[axis] for axis in axes]
    shape = tuple(map(fixed, sizes))
    if list(index) == [Form.of(var) for var in dict.fromkeys(moving)]:
        if None not in shape and shape == handle.aval.shape:
            return handle, axes
    steps = [code.stride(handle, axis) for axis in range(len(index))]

    def along(amounts: Sequence[Atom | int]) -> Atom:
        return functools.reduce(code.add, map(code.mul, steps, amounts), as_atom(0))

    origin = dict.fromkeys(nest.indices, literal(0))
    offset = along([code.evaluate(form, origin) for form in index])
    strides = [along([form.terms.get(nest.indices[axis], 0) for form in index]) for axis in axes]
    known = tuple(each if (each := fixed(stride)) and each > 0 else None for stride in strides)
    aval = Handle(handle.aval.dtype, shape, known)
    return code.emit(p.view, [handle, offset, *sizes, *strides], [aval])[0], axes
