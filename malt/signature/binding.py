"""Matches the arguments of a call to a function's parameters, and to the options that name them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from malt.options import Options

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Argument:
    name: str
    value: object
    is_static: bool = False
    axes: dict[int, str] | None = None


def signature_of(function: Callable[..., object], follow_wrapped: bool) -> inspect.Signature:
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):  # where an annotation may name what does not exist
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    try:
        return inspect.signature(function, **options)
    except ValueError:  # a built-in function that does not tell
        return inspect.signature(lambda *args, **kwargs: None)


class Binder:
    def __init__(self, function: Callable[..., object], options: Options) -> None:
        self._function, self._axes = function, options.abstracted_axes
        self._read_signature()
        parameters = signature_of(function, follow_wrapped=True).parameters.values()
        kinds = {each.kind for each in parameters}
        self._names = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._static = set(options.static_argnames)
        unknown = self._static - {each.name for each in parameters}
        if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"static_argnames has `{min(unknown)}`, which is not a parameter")
        for number in options.static_argnums:
            is_named = -len(self._names) <= number < len(self._names)
            if not is_named and (number < 0 or inspect.Parameter.VAR_POSITIONAL not in kinds):
                raise ValueError(
                    f"static_argnums has {number}, which is not a positional parameter"
                )
            self._static.add(self.name_of(number))

    def _read_signature(self) -> None:
        self._signature = signature_of(self._function, follow_wrapped=False)
        self._defaults = getattr(self._function, "__defaults__", None)
        parameters = self._signature.parameters.values()
        self._arity = (
            len(parameters) if all(each.kind in _POSITIONAL for each in parameters) else -1
        )

    def bind(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        """The same call with defaults filled in, and by position wherever it can be."""
        if len(args) == self._arity and not kwargs:
            return args, kwargs
        if getattr(self._function, "__defaults__", None) is not self._defaults:
            self._read_signature()
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                f"{getattr(self._function, '__name__', 'function')}(): {error}"
            ) from None
        if inspect.isfunction(self._function):
            bound.apply_defaults()
        return bound.args, bound.kwargs

    def name_of(self, position: int) -> str:
        return self._names[position] if position < len(self._names) else f"argument {position}"

    def is_static(self, name: str) -> bool:
        return name in self._static

    def axes_of(self, position: int) -> dict[int, str] | None:
        """The named axes of an argument, or None if `abstracted_axes` does not speak of it.

        A dict or a tuple of names holds for all arguments. Any other tuple has an entry for each.
        """
        axes: Any = self._axes
        if (
            axes is not None
            and not isinstance(axes, dict)
            and not any(isinstance(a, str) for a in axes)
        ):
            axes = (axes[position] if position < len(axes) else None) or {}
        if axes is None or isinstance(axes, dict):
            return axes
        return {axis: name for axis, name in enumerate(axes) if name is not None}
