"""`checkpoint`: a call whose derivative keeps only the call's inputs, and runs it again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from malt.autodiff import buffers, trees
from malt.autodiff.activity import all_equations, is_random
from malt.autodiff.capture import capture
from malt.autodiff.forward import push_forward, value_of
from malt.autodiff.reverse import linearise
from malt.errors import CompileError
from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.builder import Block
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.types import Atom, as_var, handle_type, is_handle
from malt.ir.walk import equations, handle_of, location_of
from malt.tracing.control.calls import call
from malt.tracing.core import nests
from malt.tracing.core.array import Array, Value
from malt.tracing.core.context import current, refuse, trusted
from malt.tracing.core.copying import Copier, inline, rebuilt, without_sends
from malt.tracing.core.derivatives import Port, Rule, is_differentiating
from malt.tracing.core.scalar import atom_of, python_value


def checkpoint(
    function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    # An array that is an argument is kept alone, and not with the rest of its buffer.
    arrays = {n: each for n, each in enumerate(args) if isinstance(each, Array)}

    def run(stand_ins: list[Value]) -> tuple[object, list[Value]]:
        given = dict(zip(arrays, stand_ins))
        value = call(function, *(given.get(n, each) for n, each in enumerate(args)), **kwargs)
        return trees.mapped(lambda x: nests.copy(x) if isinstance(x, Array) else x, value), []

    found = capture(run, list(arrays.values()), current().differentiating)
    if not is_differentiating():
        return found.finish(inline(found.jaxpr, found.inputs))
    _require_replayable(found.jaxpr)
    with trusted():
        body, inputs = _on_dense_inputs(found.jaxpr, found.inputs)
        changed = Aliasing(body, arguments_overlap=False).written_arguments()
        written = [n for n, var in enumerate(body.invars) if var in changed]
        before = [
            buffers.copy_if_defined(as_var(atom)) if n in written else atom
            for n, atom in enumerate(inputs)
        ]
    replay = _Replay(body, written)
    results = current().builder.emit(
        p.derived,
        [*before, *(inputs[n] for n in written)],
        [atom.aval for atom in body.outvars],
        body=_writing_apart(body, written),
        rule=Rule("checkpoint", replay.jvp, replay.vjp, skips_zeros=True),
        inputs=tuple(map(_port, inputs)),
        outputs=tuple(map(_port, [*body.outvars, *(inputs[n] for n in written)])),
        writes=tuple(range(len(inputs), len(inputs) + len(written))),
    )
    return found.finish(results)


def _port(atom: Atom) -> Port:
    return Port(tuple(range(len(atom.aval.shape))) if is_handle(atom) else None)


def _require_replayable(jaxpr: Jaxpr) -> None:
    for eqn in filter(is_random, all_equations(jaxpr)):
        raise CompileError(
            "a function under `checkpoint` draws random numbers, which it could not draw again",
            "draw them before the call, and pass them in",
            location_of(eqn),
        )
    aliasing, ends = Aliasing(jaxpr, False), filter(is_handle, [*jaxpr.invars, *jaxpr.outvars])
    tables = {handle_of(eqn) for eqn in equations(jaxpr) if eqn.primitive in (p.stash, p.fetch)}
    if any(
        aliasing.may_alias(table, end) for end in ends for table in tables if _is_like(table, end)
    ):
        refuse(
            "a list of arrays that grows passes in or out of a function under `checkpoint`",
            "use it outside that function, or stack it into one array",
        )


def _is_like(a: Atom, b: Atom) -> bool:
    return a.aval.dtype == b.aval.dtype and a.aval.shape[1:] == b.aval.shape[1:]


def _on_dense_inputs(jaxpr: Jaxpr, inputs: list[Atom]) -> tuple[Jaxpr, list[Atom]]:
    """An equal jaxpr that gives new arrays, and that works as well on copies of its inputs.

    An array with gaps is passed as the stretch of memory that it is spread over.
    """
    builder, groups = current().builder, []
    for atom in inputs:
        if is_handle(atom) and not handle_type(atom).dense:
            array = Array(atom)
            before, length = buffers.span(array)
            whole = array.restride([length], [1], shift=-before).buffer
            groups.append([whole, *map(atom_of, (before, *array.sizes, *array.element_strides()))])
        else:
            groups.append([atom])

    def parameter(group: list[Atom], like: Atom) -> Atom:
        first, *layout = (builder.parameter(atom.aval) for atom in group)
        if not layout:
            return first
        before, *extents = map(python_value, layout)
        rank = len(extents) // 2
        return buffers.view_of(first, handle_type(like), before, extents[:rank], extents[rank:])

    with builder.inside(Block()) as block:
        outputs = Copier(keeps_rules=True).run(jaxpr, list(map(parameter, groups, inputs)))
        body = block.finish([buffers.copy_if_defined(a) if is_handle(a) else a for a in outputs])
    return body, [atom for group in groups for atom in group]


def _writing_apart(body: Jaxpr, written: list[int]) -> Jaxpr:
    """The body with further inputs, which it writes in place of those listed."""
    builder = current().builder
    with builder.inside(Block()) as block:
        inputs = [builder.parameter(var.aval) for var in body.invars]
        for n in written:
            inputs[n] = builder.parameter(body.invars[n].aval)
        return block.finish(Copier(keeps_rules=True).run(body, inputs))


class _Replay:
    """Differentiates the call as a pure function, which also gives the arrays that it changed."""

    def __init__(self, body: Jaxpr, written: list[int]) -> None:
        self._body, self._written = body, written

    def _pure(self, wanted: Sequence[bool]) -> tuple[Jaxpr, list[int]]:
        """That function, with the wanted inputs first; and the order of its inputs."""
        order = sorted(range(len(wanted)), key=lambda n: not wanted[n])
        body = without_sends(self._body)

        def build(inputs: list[Var]) -> list[Atom]:
            for n in self._written:
                inputs[n] = nests.copy(Array(inputs[n])).buffer
            outputs = Copier(keeps_rules=True).run(body, inputs)
            return [*outputs, *(nests.copy(Array(inputs[n])).buffer for n in self._written)]

        pure = rebuilt(body, build)
        return Block([pure.invars[n] for n in order], pure.eqns).finish(pure.outvars), order

    def _atoms(self, inputs: Sequence[Value], order: list[int]) -> list[Atom]:
        def atom(value: Value, parameter: Var) -> Atom:
            if not isinstance(value, Array):
                return value.atom
            is_fit = value.is_whole and (
                handle_type(value.buffer).dense or not handle_type(parameter).dense
            )
            return value.buffer if is_fit else nests.copy(value).buffer

        return [atom(inputs[n], self._body.invars[n]) for n in order]

    def jvp(
        self, inputs: Sequence[Value], outputs: Sequence[Value], tangents: Sequence[Value | None]
    ) -> Sequence[Value]:
        pure, order = self._pure([each is not None for each in tangents])
        directions = [tangents[n] for n in order]
        return push_forward(pure, self._atoms(inputs, order), directions, len(pure.outvars))[1]

    def vjp(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        cotangents: Sequence[Value | None],
        wanted: Sequence[bool],
    ) -> list[Value | None]:
        pure, order = self._pure(wanted)
        results, backward = linearise(
            pure, self._atoms(inputs, order), sum(wanted), len(cotangents)
        )
        given = [
            buffers.zeros_like(like) if each is None else buffers.conformed(each, like)
            for each, like in zip(cotangents, map(value_of, results))
        ]
        found = dict(zip(order, backward(given)))
        return [found.get(n) for n in range(len(wanted))]
