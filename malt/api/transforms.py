"""Derivatives and batching, with JAX's signatures.

Each takes a plain or a compiled function. Inside compiled code it becomes part of that code, and
anywhere else it is compiled when called.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

from malt.api.compiled import CompiledFunction
from malt.api.transformed import Transformed
from malt.options import Options
from malt.tracing.core.context import is_tracing

Function = Callable[..., object]
P = ParamSpec("P")
T = TypeVar("T")


@functools.lru_cache(maxsize=256)
def _made(key: Hashable) -> dict[str, Function]:
    """What has been made for one function's code, so that `grad(f)(x)` in a loop compiles once."""
    return {}


def _transformed(name: str, fun: Function, **settings: object) -> Callable[..., Any]:
    if not callable(fun):
        raise TypeError(f"malt.{name} takes a function, not a `{type(fun).__name__}`")
    if is_tracing():
        return Transformed(name, fun, settings)
    options = fun._options.for_other_arguments() if isinstance(fun, CompiledFunction) else Options()
    inner = fun.func if type(fun) is functools.partial else getattr(fun, "__func__", fun)
    code = inner.__code__ if isinstance(inner, types.FunctionType) else inner
    made = _made((name, id(code), repr(settings)))
    first = made.setdefault("function", fun)
    if first is fun or (isinstance(fun, types.MethodType) and first == fun):
        if "own" not in made:
            made["own"] = CompiledFunction(Transformed(name, fun, settings), options)
        return made["own"]
    if "shared" not in made:  # a lambda that is made anew for each call becomes an argument
        made["shared"] = CompiledFunction(Transformed(name, None, settings), options)
    return functools.partial(made["shared"], fun)


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """The function that gives the gradient of `fun`, whose result is a real scalar.

    Args:
        argnums: The positional arguments to differentiate by. Each may be a nested container, and
            its gradient has the same structure. A sequence gives a tuple of gradients.
        has_aux: `fun` gives `(result, aux)`, and its gradient `(gradient, aux)`.
        holomorphic: `fun` is a holomorphic function of complex numbers.
        allow_int: Give zeros for integers, instead of an error.
    """
    settings = {"has_aux": has_aux, "holomorphic": holomorphic, "allow_int": allow_int}
    return _transformed("grad", fun, argnums=argnums, **settings)


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(what fun gives, gradient)`."""
    settings = {"has_aux": has_aux, "holomorphic": holomorphic, "allow_int": allow_int}
    return _transformed("value_and_grad", fun, argnums=argnums, **settings)


def jacobian(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """Like `grad`, for any result. Each block has the result's axes, and then the argument's."""
    settings = {"has_aux": has_aux, "holomorphic": holomorphic, "allow_int": allow_int}
    return _transformed("jacobian", fun, argnums=argnums, **settings)


def jvp(
    fun: Function, primals: Sequence[object], tangents: Sequence[object], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`, and then `aux` if there is one."""
    return _transformed("jvp", fun, has_aux=has_aux)(primals, tangents)


def vjp(fun: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and its pullback, and then `aux` if there is one.

    The pullback maps a cotangent like the result to a tuple with one for each of the primals. It
    may be called many times, and does not run `fun` again.
    """
    return _transformed("vjp", fun, has_aux=has_aux)(*primals)


def vmap(
    fun: Function | None = None, in_axes: object = 0, out_axes: object = 0
) -> Callable[..., Any]:
    """The function that calls `fun` on each item along an axis, and stacks the results.

    Args:
        in_axes: An axis, or None for what all calls share; or a tuple with an entry for each
            positional argument, which may follow that argument's structure.
        out_axes: Likewise, where the new axis goes in the results.
    """
    if fun is None:  # as in `@vmap(in_axes=1)`
        return lambda function: vmap(function, in_axes, out_axes)
    return _transformed("vmap", fun, in_axes=in_axes, out_axes=out_axes)


def checkpoint(fun: Callable[P, T]) -> Callable[P, T]:
    """`fun`, but a gradient keeps only its inputs and runs it again. Its results are new arrays."""
    return _transformed("checkpoint", fun)
