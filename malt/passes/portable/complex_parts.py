"""Reads and writes the parts of complex arrays as whole elements, as a `memref` has one dtype.

A view such as `z.real` becomes a flat view of the complex numbers that it touches. Its accesses
then go to element `place // 2` of that, and take or replace the part `place % 2`. The old view
stays for any other use, and is otherwise dead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from malt.ir import primitives as p
from malt.ir.dtypes import part_of
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.types import Atom, Handle, is_handle, scalar
from malt.ir.walk import body_of, handle_of, index_of, location_of, with_regions
from malt.ir.writing import Code


@dataclass(frozen=True)
class _Parts:
    """The offset and the strides count real numbers, from the start of `whole`."""

    whole: Var
    offset: Atom
    sizes: Sequence[Atom]
    strides: Sequence[Atom]

    def _find(self, code: Code, index: Sequence[Atom]) -> tuple[Atom, Atom]:
        """The element of `whole`, and whether the part is the real one."""
        place = self.offset
        for position, stride in zip(index, self.strides):
            place = code.add(place, code.mul(position, stride))
        is_real = code.test(p.eq, code.apply(p.and_, place, 1), 0)
        return code.apply(p.shift_right, place, 1), is_real

    def _both(self, code: Code, element: Atom) -> list[Var]:
        number, part = code.load(self.whole, element), scalar(part_of(self.whole.aval.dtype))
        return [code.emit(op, [number], [part])[0] for op in (p.real, p.imag)]

    def load(self, code: Code, index: Sequence[Atom]) -> None:
        element, is_real = self._find(code, index)
        real, imag = self._both(code, element)
        code.emit(p.select, [is_real, real, imag], [real.aval])

    def store(self, code: Code, value: Atom, index: Sequence[Atom]) -> None:
        element, is_real = self._find(code, index)
        real, imag = self._both(code, element)
        (real,) = code.emit(p.select, [is_real, value, real], [real.aval])
        (imag,) = code.emit(p.select, [is_real, imag, value], [imag.aval])
        (number,) = code.emit(p.complex_, [real, imag], [scalar(self.whole.aval.dtype)])
        code.store(self.whole, number, element)


def with_whole_numbers(program: Jaxpr) -> Jaxpr:
    views: dict[Var, _Parts] = {}

    def rewritten(jaxpr: Jaxpr) -> Jaxpr:
        code = Code()
        for eqn in (with_regions(each, rewritten) for each in jaxpr.eqns):
            op, code.location = eqn.primitive, location_of(eqn)
            parts = views.get(eqn.invars[0]) if eqn.invars and is_handle(eqn.invars[0]) else None
            if op is p.view and (found := _parts_of(code, eqn, parts)):
                views[eqn.outvars[0]] = found
            if parts is None or not _access(code, eqn, parts):
                code.eqns.append(eqn)
        return region(jaxpr.invars, code.eqns, jaxpr.outvars)

    return rewritten(program)


def _parts_of(code: Code, view: JaxprEqn, outer: _Parts | None) -> _Parts | None:
    (_, offset, *extents), source, aval = view.invars, handle_of(view), view.outvars[0].aval
    sizes, strides = extents[: len(aval.shape)], extents[len(aval.shape) :]
    if outer is not None:
        return _Parts(outer.whole, code.add(outer.offset, offset), sizes, strides)
    if source.aval.dtype.kind != "c" or aval.dtype != part_of(source.aval.dtype):
        return None
    lowest = highest = offset
    for size, stride in zip(sizes, strides):
        reach = code.mul(code.max(code.sub(size, 1), 0), stride)
        lowest = code.add(lowest, code.min(reach, 0))
        highest = code.add(highest, code.max(reach, 0))
    first, last = (code.apply(p.shift_right, place, 1) for place in (lowest, highest))
    length, flat = code.add(code.sub(last, first), 1), Handle(source.aval.dtype, (None,), (1,))
    (whole,) = code.emit(p.view, [source, first, length, 1], [flat])
    return _Parts(whole, code.sub(offset, code.mul(first, 2)), sizes, strides)


def _access(code: Code, eqn: JaxprEqn, parts: _Parts) -> bool:
    """Write what replaces an operation on such a view. Gives false if nothing can."""
    op = eqn.primitive
    if op is p.load:
        parts.load(code, index_of(eqn))
        code.name_results(eqn.outvars)
    elif op is p.store:
        parts.store(code, eqn.invars[1], index_of(eqn))
    elif op is p.fill:
        code.nest(eqn.invars[1:], lambda *at: parts.store(code, code.run(body_of(eqn), at)[0], at))
    elif op in (p.dim, p.stride):
        code.apply(p.add, (parts.sizes if op is p.dim else parts.strides)[eqn.params["axis"]], 0)
        code.name_results(eqn.outvars)
    else:
        return False
    return True
