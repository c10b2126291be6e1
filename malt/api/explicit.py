"""Control flow as functions, for code that is compiled with `autograph=False`.

Each has the form of its `jax.lax` counterpart, and with fewer arguments Catalyst's decorator form.
Outside compiled code they run as plain Python.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from malt.tracing.core.context import operators

Function = Callable[..., object]


def _first_true(
    cases: Sequence[tuple[object, Function]],
    default: Function | None,
    args: tuple[object, ...],
    kwargs: Mapping[str, object] = {},
) -> object:
    ag = operators()
    if not cases:
        return None if default is None else ag.call(default, *args, **kwargs)
    (test, function), *rest = cases
    return ag.if_exp(
        test,
        lambda: ag.call(function, *args, **kwargs),
        lambda: _first_true(rest, default, args, kwargs),
    )


class _Choice:
    """The branches of a decorated `cond` or `switch`. Calling it runs the first that applies."""

    def __init__(
        self, cases: list[tuple[object, Function]], default: Function | None, index: object = None
    ) -> None:
        self._cases, self._default, self._index = cases, default, index

    def else_if(self, pred: object) -> Callable[[Function], _Choice]:
        def add(function: Function) -> _Choice:
            self._cases.append((pred, function))
            return self

        return add

    def branch(self, case: object) -> Callable[[Function], _Choice]:
        return self.else_if(self._index == case)

    def otherwise(self, function: Function) -> _Choice:
        self._default = function
        return self

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return _first_true(self._cases, self._default, args, kwargs)


def cond(
    pred: object,
    true_fun: Function | None = None,
    false_fun: Function | None = None,
    *operands: object,
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`.

    As `@cond(pred)` it gives a function with the decorators `.else_if(pred)` and `.otherwise`.
    """
    if true_fun is None:
        return lambda function: _Choice([(pred, function)], None)
    return _first_true([(pred, true_fun)], false_fun, operands)


def switch(index: Any, branches: Sequence[Function] | None = None, *operands: object) -> Any:
    """`branches[index](*operands)`, with the index clamped to the branches.

    As `@switch(index)` on the default it gives a function with the decorator `.branch(case)`.
    """
    if branches is None:
        return lambda default: _Choice([], default, index)
    if not branches:
        raise ValueError("switch needs at least one branch")
    cases = [(index <= number, function) for number, function in enumerate(branches[:-1])]
    return _first_true(cases, branches[-1], operands)


def _unpacked(state: tuple[object, ...]) -> object:
    return None if not state else state[0] if len(state) == 1 else state


def _step(body: Function, state: tuple[object, ...], *index: object) -> tuple[object, ...]:
    result: Any = operators().call(body, *index, *state)
    return () if not state else (result,) if len(state) == 1 else tuple(result)


def for_loop(lower: object, upper: object, step: Any = 1, *init: object) -> Any:
    """`for_loop(lower, upper, body, state)` runs `state = body(i, state)` for `i` in the range.

    As `@for_loop(lower, upper, step)` on `body(i, *state)` it gives a function of the first state.
    """

    def run(body: Function, stride: object, state: tuple[object, ...]) -> object:
        def trip(index: object) -> None:
            nonlocal state
            state = _step(body, state, index)

        ag = operators()
        steps: Any = ag.call(range, lower, upper, stride)
        ag.for_stmt(steps, trip)
        return _unpacked(state)

    if init or hasattr(step, "__code__"):
        return run(step, 1, init)
    return lambda body: lambda *state: run(body, step, state)


def while_loop(cond_fun: Function, body_fun: Function | None = None, *init: object) -> Any:
    """Run `state = body_fun(state)` while `cond_fun(state)`.

    As `@while_loop(cond_fun)` on `body(*state)` it gives a function of the first state.
    """

    def run(body: Function, state: tuple[object, ...]) -> object:
        def trip() -> None:
            nonlocal state
            state = _step(body, state)

        ag = operators()
        ag.while_stmt(lambda: ag.call(cond_fun, *state), trip)
        return _unpacked(state)

    if body_fun is not None:
        return run(body_fun, init)
    return lambda body: lambda *state: run(body, state)
