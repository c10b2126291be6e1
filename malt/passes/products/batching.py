"""Turns a loop's products of one matrix with many vectors into products of matrices.

    for i: y = x[i] @ A[:, i:]    ->    for each block of trips:  Y = X @ A[:, first:]
                                            for i: y = Y[i - first, i - first:]

The loop must not change the matrix or the vectors. The part of the matrix that a trip uses may
shrink from the front or grow at the back, so one trip of each block uses all that the others do.
"""

from __future__ import annotations

from dataclasses import dataclass

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.dependence import Loop, may_change, may_exit
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var, region
from malt.ir.linear import Form
from malt.ir.operations import Effect
from malt.ir.types import Atom, Handle, as_var, handle_type, is_handle, literal
from malt.ir.walk import FreeVariables, body_of, equations, location_of, rewritten_where_hot
from malt.ir.writing import Code, Names, fixed, renamed

_BLOCK, _FEWEST_TRIPS = 96, 8


@dataclass(frozen=True)
class _Batch:
    product: JaxprEqn
    matrix: Var
    vector: Var
    shift: int
    """How far the matrix's start moves in each trip, along the axis that is kept."""
    length: Form
    """Of that axis."""
    depth: Form
    """The length of the vectors."""


def batch_products(jaxpr: Jaxpr, aliasing: Aliasing) -> Jaxpr:
    def rewrite(eqn: JaxprEqn) -> list[JaxprEqn] | None:
        if eqn.primitive is not p.for_ or len(eqn.params) > 1:
            return None
        products = [each for each in body_of(eqn).eqns if "many" in each.params]
        if not products or fixed(eqn.invars[0]) in range(_FEWEST_TRIPS):
            return None
        loop = Loop(eqn, aliasing)
        batches = [batch for each in products if (batch := _batch(loop, each))]
        return _in_blocks(loop, batches) if batches else None

    return rewritten_where_hot(jaxpr, rewrite)


def _source(loop: Loop, handle: Var) -> list[JaxprEqn] | None:
    """The equations that make a handle, if they could run for any trip at any time."""
    free, wanted, found = FreeVariables(), {handle}, list[JaxprEqn]()
    for eqn in reversed(loop.body.eqns):
        if not wanted.isdisjoint(eqn.outvars):
            found.insert(0, eqn)
            wanted.update(free.of(eqn))
    inside = [eqn.primitive for eqn in equations(region([], found, []))]
    if not all(op.effect is Effect.NONE or op in (p.load, p.generate, p.if_) for op in inside):
        return None
    is_changed = may_change(loop.body.eqns, list(filter(is_handle, wanted)), loop.aliasing)
    return None if is_changed or not wanted.isdisjoint(loop.body.invars[1:]) else found


def _batch(loop: Loop, product: JaxprEqn) -> _Batch | None:
    kept = 0 if product.params["kind"] == "matvec" else 1
    matrix, vector = as_var(product.invars[kept]), as_var(product.invars[1 - kept])
    before = loop.body.eqns[: next(n for n, eqn in enumerate(loop.body.eqns) if eqn is product)]
    if may_exit(before) or _source(loop, vector) is None or (made := _source(loop, matrix)) is None:
        return None
    length, shift = loop.forms.form(product.invars[2]), 0
    static = matrix.aval.shape[1 - kept]
    depth = Form(static or 0)
    if made:
        view = made[-1]
        if view.primitive is not p.view or view.invars[0] in loop.defined:
            return None
        offset, *extents = map(loop.forms.form, view.invars[1:])
        depth, strides = extents[1 - kept], extents[2:]
        if any(_slope(loop, form) != 0 for form in (depth, *strides)):
            return None
        if (step := _slope(loop, offset)) is None or (step and strides[kept] != Form(step)):
            return None
        shift = int(step != 0)
    if (shift, _slope(loop, length)) not in ((0, 0), (0, 1), (1, -1)):
        return None
    return _Batch(product, matrix, vector, shift, length, depth)


def _slope(loop: Loop, form: Form) -> int | None:
    """How much it grows in each trip, if it changes in no other way."""
    return (
        None if form.terms.keys() & loop.defined - {loop.index} else form.terms.get(loop.index, 0)
    )


def _depth(code: Code, loop: Loop, batch: _Batch) -> Atom:
    if batch.matrix in loop.defined:
        return code.evaluate(batch.depth)
    return code.size(batch.matrix, 1 if batch.product.params["kind"] == "matvec" else 0)


def _in_blocks(loop: Loop, batches: list[_Batch]) -> list[JaxprEqn]:
    code = Code(location_of(loop.eqn))
    size: Atom = literal(_BLOCK)
    for batch in batches:  # so that no block takes more memory than the matrix
        last = code.apply(p.sub, loop.count, 1)
        ends = (code.evaluate(batch.length, {loop.index: index}) for index in (literal(0), last))
        size = code.min(size, code.max(code.min(_depth(code, loop, batch), code.max(*ends)), 1))

    def block(first: Atom, trips: Atom, *state: Atom) -> list[Var]:
        tables = {id(b.product): (b, _table(code, loop, b, first, trips)) for b in batches}

        def trip(number: Atom, *state: Atom) -> list[Atom]:
            names: Names = dict(zip(loop.body.invars, [code.add(number, first), *state]))
            for eqn in loop.body.eqns:
                if id(eqn) in tables:
                    names[eqn.outvars[0]] = _row(code, *tables[id(eqn)], number, names)
                else:
                    code.copy([eqn], names)
            return renamed(loop.body.outvars, names)

        return code.loop_like(loop.eqn, trips, trip, state)

    remark = "its products with vectors joined into products of matrices"
    code.in_blocks(loop.eqn, size, block, loop.eqn.invars[1:], remark=remark)
    code.name_results(loop.eqn.outvars)
    return code.eqns


def _table(code: Code, loop: Loop, batch: _Batch, first: Atom, trips: Atom) -> Var:
    """The products of a block, as rows."""

    def made(handle: Var, index: Atom) -> Atom:
        code.copy(_source(loop, handle) or (), names := {loop.index: index})
        return renamed([handle], names)[0]

    def gather(number: Atom) -> None:
        vector = made(batch.vector, code.add(number, first))
        code.loop(
            depth, lambda k: code.store(vectors, code.load(vector, k), number, k), elementwise=True
        )

    with code.located(batch.product):
        dtype, depth = batch.matrix.aval.dtype, _depth(code, loop, batch)
        vectors = code.allocate(dtype, trips, depth)
        code.loop(trips, gather)
        widest = first if batch.shift else code.sub(code.add(first, trips), 1)
        matrix, length = (
            made(batch.matrix, widest),
            code.evaluate(batch.length, {loop.index: widest}),
        )
        if batch.product.params["kind"] == "matvec":
            matrix = _transposed(code, matrix)
        many = batch.product.params["many"]
        operands, avals = [vectors, matrix, trips, length], [many.outvars[0].aval]
        return code.emit(p.contract, operands, avals, kind="matmul", body=many)[0]


def _transposed(code: Code, matrix: Atom) -> Var:
    aval = handle_type(matrix)
    extents = [measure(matrix, axis) for measure in (code.size, code.stride) for axis in (1, 0)]
    flipped = Handle(aval.dtype, aval.shape[::-1], aval.strides[::-1])
    return code.emit(p.view, [matrix, 0, *extents], [flipped])[0]


def _row(code: Code, batch: _Batch, table: Var, number: Atom, names: Names) -> Var:
    def element(k: Atom) -> list[Atom]:
        return [code.load(table, number, code.add(k, number) if batch.shift else k)]

    product = batch.product
    with code.located(product):
        body = code.region([number.aval], element)
        sizes = renamed(product.invars[2:], names)
        return code.emit(p.generate, sizes, [product.outvars[0].aval], body=body)[0]
