"""Compiles an operation that JAX is to run, and lets XLA call it.

That is a native call on a CPU. It is a callback on other devices, and if the code needs Python.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from malt.autodiff import trees
from malt.autodiff.jax_primitive import CALL, Operation
from malt.driver.function import Function
from malt.driver.variants import Variants
from malt.errors import CompileError
from malt.ir import jax_api
from malt.ir import primitives as p
from malt.ir.jax_api import ShapedArray
from malt.ir.linking import every_equation
from malt.library.core.broadcasting import assign
from malt.options import Options
from malt.runtime import for_xla
from malt.tracing.core.array import Array

_TARGET = "malt_call"


@dataclass
class Compiled:
    """The origin of the operations for a call of a compiled function."""

    python: Callable[..., object]
    options: Options
    wide: dict[int, np.dtype]
    """The operands that are NumPy's, in a dtype that JAX lacks, and that come as words."""

    def require_order(self, order: int) -> None:
        """It is traced anew for each derivative."""

    def restored(self, operands: Sequence[jax.Array | np.ndarray]) -> tuple[np.ndarray, ...]:
        arrays = (np.asarray(each, order="C") for each in operands)
        return tuple(
            _read_only(each.view(self.wide[n])[..., 0] if n in self.wide else each)
            for n, each in enumerate(arrays)
        )

    def examples(self, avals: Sequence[ShapedArray]) -> tuple[np.ndarray, ...]:
        return self.restored(_blanks(avals))

    def __repr__(self) -> str:
        return getattr(self.python, "__name__", "function")


def _blanks(avals: Sequence[ShapedArray]) -> list[np.ndarray]:
    return [np.empty(aval.shape, aval.dtype) for aval in avals]


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class _Kernel:
    """An operation, as a function that is given the arrays for its results."""

    def __init__(self, operation: Operation) -> None:
        if not isinstance(origin := operation.origin, Compiled):
            raise CompileError(
                "a function that compiled code has had JAX trace is used outside that code",
                "make it again outside",
            )
        self._function, self._origin, self.fun = operation.function, origin, origin.python
        self._inputs, self._outputs = operation.inputs, operation.outputs
        self._variants = Variants(Function(self, origin.options), always_traces=True)

    def __call__(self, *arrays: Array) -> None:
        count = len(self._inputs)
        for target, result in zip(arrays[count:], self._function(*arrays[:count]), strict=True):
            assign(target, trees.data_of(result))

    def run(self, *operands: jax.Array) -> list[np.ndarray]:
        results = _blanks(self._outputs)
        self._variants.front(*self._origin.restored(operands), *results)
        return results

    def plan(self) -> int | None:
        """What a native call needs, unless the code needs Python."""
        arrays = (*self._origin.examples(self._inputs), *_blanks(self._outputs))
        _, inputs = self._variants.prepare(arrays, {})
        version = self._variants.latest
        assert version.traced is not None
        equations = every_equation(version.traced.jaxpr)
        if version.traced.holds_gil or any(eqn.primitive is p.send for eqn in equations):
            return None
        labels = (getattr(each, "label", None) for each in version.executables[0].messages)
        return for_xla.plan(version.entry, inputs, [label == "return" for label in labels])


_kernels: weakref.WeakKeyDictionary[Operation, _Kernel] = weakref.WeakKeyDictionary()


def _kernel_of(operation: Operation) -> _Kernel:
    if operation not in _kernels:
        _kernels[operation] = _Kernel(operation)
    return _kernels[operation]


def _run(*operands: jax.Array, operation: Operation) -> list[jax.Array]:
    return [jax_api.array_of(False, None, each) for each in _kernel_of(operation).run(*operands)]


def _call_back(*operands: jax.Array, operation: Operation) -> list[jax.Array]:
    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in operation.outputs]
    return jax.pure_callback(_kernel_of(operation).run, shapes, *operands)


_as_callback = mlir.lower_fun(_call_back, multiple_results=True)


@functools.cache
def _register() -> None:
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(for_xla.handler()), platform="cpu")


def _as_native_call(context: Any, *operands: object, operation: Operation) -> Sequence[object]:
    if (plan := _kernel_of(operation).plan()) is None:
        return _as_callback(context, *operands, operation=operation)
    _register()
    return jax.ffi.ffi_lowering(_TARGET)(context, *operands, plan=np.int64(plan))


CALL.def_impl(_run)
mlir.register_lowering(CALL, _as_callback)
mlir.register_lowering(CALL, _as_native_call, platform="cpu")
