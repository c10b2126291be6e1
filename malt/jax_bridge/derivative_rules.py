"""Differentiates a JAX primitive by JAX's own rule for it, which may be a user's `custom_vjp`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from malt.ir.jax_api import ShapedArray, Tracer
from malt.jax_bridge.application import Application, sizes_of
from malt.jax_bridge.jax_types import Binder
from malt.jax_bridge.session import MaltTracer, session
from malt.tracing.core.array import Array, Value
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.scalar import as_scalar, python_value


def derived(
    name: str,
    application: Application,
    operands: Sequence[Value],
    primal: Callable[..., Sequence[Value]],
    bind: Binder,
) -> Sequence[Value]:
    """`primal(*operands)`, with the derivative that JAX gives `bind`."""
    symbols, count = session().symbols, len(operands)
    names = list(filter(symbols.is_in_scope, symbols.sizes))
    rules = _Rules(application, bind, names)
    rule = Rule(name.removesuffix("_call"), None if "vjp" in name else rules.jvp, rules.vjp, True)
    sizes = [as_scalar(symbols.sizes[each]) for each in names]
    results = with_rule(lambda *data: primal(*data[:count]), [*operands, *sizes], rule)
    return list(map(_resized, results, application.outputs))


def _resized(data: Value, aval: ShapedArray) -> Value:
    """The data with the sizes that JAX knows it by."""
    if not isinstance(data, Array):
        return data
    shape = [*sizes_of(aval), *data.sizes[len(aval.shape) :]]
    return data.remap(shape, [(0, axis, 1) for axis in range(data.ndim)])


def _conjugate(data: Value) -> Value:
    return data.conjugate() if data.dtype.kind == "c" else data


class _Rules:
    """A rule's inputs are the operands, and then the size for which each symbol stands."""

    def __init__(self, application: Application, bind: Binder, names: list[str]) -> None:
        self._application, self._bind, self._names = application, bind, names
        self._inexact = [
            n
            for n, aval in enumerate(application.outputs)
            if jax.dtypes.issubdtype(aval.dtype, np.inexact)
        ]

    @contextlib.contextmanager
    def _function(
        self, inputs: Sequence[Value], chosen: list[int]
    ) -> Iterator[tuple[Binder, list[MaltTracer]]]:
        """The inexact results as a function of some operands, and those operands."""
        sizes, avals = session().symbols.sizes, self._application.inputs
        before = {name: sizes[name] for name in self._names}
        values = [inputs[n] for n in range(len(inputs))]
        sizes.update((k, python_value(v.atom)) for k, v in zip(self._names, values[len(avals) :]))
        operands = list(map(_tracer, values, avals))

        def function(*varied: Tracer) -> list[jax.Array]:
            given = dict(zip(chosen, varied))
            results = self._bind(*(given.get(n, each) for n, each in enumerate(operands)))
            return [results[n] for n in self._inexact]

        yield function, [operands[n] for n in chosen]
        sizes.update(before)

    def jvp(
        self, inputs: Sequence[Value], outputs: Sequence[Value], tangents: Sequence[Value | None]
    ) -> list[Value | None]:
        chosen = [n for n, each in enumerate(tangents) if each is not None]
        with self._function(inputs, chosen) as (function, primals):
            pairs = zip(tangents, self._application.inputs)
            directions = [_tracer(each, aval) for each, aval in pairs if each is not None]
            found = map(session().data_of, jax.jvp(function, primals, directions)[1])
            results = dict(zip(self._inexact, found))
        return [results.get(n) for n in range(len(outputs))]

    def vjp(
        self,
        inputs: Sequence[Value],
        _: Sequence[Value],
        cotangents: Sequence[Value | None],
        wanted: Sequence[bool],
    ) -> list[Value | None]:
        chosen, avals = [n for n, flag in enumerate(wanted) if flag], self._application.outputs
        with self._function(inputs, chosen) as (function, primals):
            given = [
                jax.numpy.zeros(avals[n].shape, avals[n].dtype)
                if (cotangent := cotangents[n]) is None
                else _tracer(_conjugate(cotangent), avals[n])
                for n in self._inexact
            ]
            found = map(session().data_of, jax.vjp(function, *primals)[1](given))
            results = dict(zip(chosen, map(_conjugate, found)))
        return [results.get(n) for n in range(len(wanted))]


def _tracer(data: Value, aval: ShapedArray) -> MaltTracer:
    return session().tracer_like(aval, _resized(data, aval))
