"""Differentiates a JAX primitive by JAX's own rule for it, which may be a user's `custom_vjp`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from malt.jax_bridge.application import Application, sizes_of
from malt.jax_bridge.session import Data, session
from malt.tracing.core.array import Array
from malt.tracing.core.derivatives import Rule, with_rule
from malt.tracing.core.scalar import as_scalar, python_value


def derived(
    name: str,
    application: Application,
    operands: Sequence[Data],
    primal: Callable[..., Sequence[Data]],
    bind: Callable[..., Sequence[Any]],
) -> Sequence[Data]:
    """`primal(*operands)`, with the derivative that JAX gives `bind`."""
    symbols, count = session().symbols, len(operands)
    names = list(filter(symbols.is_in_scope, symbols.sizes))
    rules = _Rules(application, bind, names)
    rule = Rule(name.removesuffix("_call"), None if "vjp" in name else rules.jvp, rules.vjp, True)
    sizes = [as_scalar(symbols.sizes[each]) for each in names]
    results = with_rule(lambda *data: primal(*data[:count]), [*operands, *sizes], rule)
    return list(map(_resized, results, application.outputs))


def _resized(data: Data, aval: Any) -> Data:
    """The data with the sizes that JAX knows it by."""
    if not isinstance(data, Array):
        return data
    shape = [*sizes_of(aval), *data.sizes[len(aval.shape) :]]
    return data.remap(shape, [(0, axis, 1) for axis in range(data.ndim)])


def _conjugate(data: Data) -> Data:
    return np.conjugate(data) if data.dtype.kind == "c" else data


class _Rules:
    """A rule's inputs are the operands, and then the size for which each symbol stands."""

    def __init__(self, application: Application, bind: Any, names: list[str]) -> None:
        self._application, self._bind, self._names = application, bind, names
        self._inexact = [
            n
            for n, aval in enumerate(application.outputs)
            if jax.dtypes.issubdtype(aval.dtype, np.inexact)
        ]

    @contextlib.contextmanager
    def _function(self, inputs: Sequence[Data], chosen: list[int]) -> Iterator[tuple[Any, Any]]:
        """The inexact results as a function of some operands, and those operands."""
        sizes, avals = session().symbols.sizes, self._application.inputs
        before = {name: sizes[name] for name in self._names}
        values = [inputs[n] for n in range(len(inputs))]
        sizes.update((k, python_value(v.atom)) for k, v in zip(self._names, values[len(avals) :]))
        operands = list(map(_tracer, values, avals))

        def function(*varied: Any) -> list[Any]:
            given = dict(zip(chosen, varied))
            results = self._bind(*(given.get(n, each) for n, each in enumerate(operands)))
            return [results[n] for n in self._inexact]

        yield function, [operands[n] for n in chosen]
        sizes.update(before)

    def jvp(self, inputs: Any, outputs: Any, tangents: Sequence[Data]) -> list[Data]:
        chosen = [n for n, each in enumerate(tangents) if each is not None]
        with self._function(inputs, chosen) as (function, primals):
            directions = [_tracer(tangents[n], self._application.inputs[n]) for n in chosen]
            found = map(session().data_of, jax.jvp(function, primals, directions)[1])
            results = dict(zip(self._inexact, found))
        return [results.get(n) for n in range(len(outputs))]

    def vjp(self, inputs: Any, _: Any, cotangents: Sequence[Data], wanted: Any) -> list[Data]:
        chosen, avals = [n for n, flag in enumerate(wanted) if flag], self._application.outputs
        with self._function(inputs, chosen) as (function, primals):
            given = [
                jax.numpy.zeros(avals[n].shape, avals[n].dtype)
                if cotangents[n] is None
                else _tracer(_conjugate(cotangents[n]), avals[n])
                for n in self._inexact
            ]
            found = map(session().data_of, jax.vjp(function, *primals)[1](given))
            results = dict(zip(chosen, map(_conjugate, found)))
        return [results.get(n) for n in range(len(wanted))]


def _tracer(data: Data, aval: Any) -> Any:
    return session().tracer_like(aval, _resized(data, aval))
