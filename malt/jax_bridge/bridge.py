"""What the tracer asks of JAX."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import jax

from malt.ir.jax_api import Tracer, set_current_trace
from malt.jax_bridge import indexing, substitutes
from malt.jax_bridge.callbacks import Callbacks, Sealer
from malt.jax_bridge.calls import jax_call, operate
from malt.jax_bridge.conversion import from_jax, subclass_of
from malt.jax_bridge.receiver import Receiver
from malt.jax_bridge.session import adopt, as_given, session, tracer_of
from malt.tracing.core.context import fail, natively, state
from malt.tracing.values.jax_value import JaxValue


def _attribute(value: JaxValue, name: str) -> object:
    if name == "at":
        return indexing.At(value)
    if name in ("ndim", "size"):
        return len(value.shape) if name == "ndim" else math.prod(value.shape)
    if name in ("item", "tolist"):
        return getattr(value.data, name)
    if name == "block_until_ready":
        return lambda: value
    if not hasattr(jax.Array, name) and not hasattr(tracer_of(value), name):
        fail(AttributeError, f"'jax.Array' object has no attribute '{name}'")
    if not callable(getattr(jax.Array, name, None)):
        return from_jax(natively(getattr, tracer_of(value), name))

    if name in substitutes.METHODS:
        return lambda *args, **kwargs: jax_call(*substitutes.METHODS[name](value, *args), **kwargs)

    def method(receiver: Tracer, *args: object, **kwargs: object) -> object:
        return getattr(receiver, name)(*args, **kwargs)

    method.__name__ = name
    return lambda *args, **kwargs: jax_call(method, value, *args, **kwargs)


class Bridge:
    """The `JaxBridge` of every trace."""

    call = staticmethod(jax_call)
    operate = staticmethod(operate)
    attribute = staticmethod(_attribute)
    get_item = staticmethod(indexing.get_item)
    set_item = staticmethod(indexing.set_item)
    tracer_of = staticmethod(tracer_of)
    adopt = staticmethod(adopt)
    as_given = staticmethod(as_given)
    precision = staticmethod(jax.enable_x64)
    subclass_of = staticmethod(subclass_of)

    def __init__(self, sealer: Sealer) -> None:
        self._sealer = sealer

    def seal(self) -> None:
        state(Callbacks).seal()

    @property
    def is_open(self) -> bool:
        return session().open_calls > 0

    @property
    def is_nested(self) -> bool:
        return session().is_nested

    @contextlib.contextmanager
    def receiving(self) -> Iterator[None]:
        session().receiver, state(Callbacks).sealer = Receiver(), self._sealer
        with set_current_trace(session().receiver):
            yield
