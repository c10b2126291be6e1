"""What a framework builds on: a transpiler to subclass, and the call that converts its callee.

Frameworks replace `_TRANSPILER`, the rules of `config` and the map of `py_builtins` around a call,
so each of those is looked up when it is needed.
"""

from __future__ import annotations

import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from malt import operators
from malt.api.conversion import convert, do_not_convert, to_graph
from malt.core import config
from malt.core.ag_ctx import Status, control_status_ctx
from malt.core.converter import ConversionOptions, ProgramContext
from malt.errors import CompileError
from malt.lax_control.calls import bound_call, is_partial
from malt.operators import py_builtins
from malt.pyct import transpiler
from malt.rewriter.display import to_code
from malt.rewriter.outputs import is_rewritten

__all__ = [
    "AutoGraphError",
    "PyToPy",
    "convert",
    "converted_call",
    "do_not_convert",
    "to_code",
    "to_graph",
]
AutoGraphError = CompileError


class PyToPy(transpiler.PyToPy):
    def get_extra_locals(self) -> dict[str, Any]:
        module = types.ModuleType("ag__")
        vars(module).update({name: getattr(operators, name) for name in operators.__all__})
        vars(module).update(converted_call=converted_call)
        return {"ag__": module}


_TRANSPILER = PyToPy()


def converted_call(
    f: Callable[..., Any],
    args: tuple[object, ...],
    kwargs: dict[str, object] | None,
    caller_fn_scope: Any = None,
    options: ConversionOptions | None = None,
) -> Any:
    """`f(*args, **kwargs)`, with `f` converted if the options and the rules say so."""
    kwargs, options = kwargs or {}, options or caller_fn_scope.callopts
    if control_status_ctx().status is Status.DISABLED:
        return f(*args, **kwargs)
    if isinstance(f, functools.partial) and is_partial(f):
        return converted_call(f.func, (*f.args, *args), f.keywords | kwargs, None, options)
    function, bound = _function_of(f)
    if not _is_wanted(function, options):
        return py_builtins.overload_of(f)(*args, **kwargs)
    try:
        converted, _, _ = _TRANSPILER.transform(function, ProgramContext(options))
    except CompileError as error:
        warnings.warn(f"this function runs unconverted: {error}", stacklevel=2)
        return f(*args, **kwargs)
    return converted(*bound, *args, **kwargs)


def _function_of(f: Any) -> tuple[Any, tuple[object, ...]]:
    """The function that a call runs, and the arguments that it gets first."""
    f = f if inspect.isclass(f) else bound_call(f) or f
    return (f.__func__, (f.__self__,)) if inspect.ismethod(f) else (f, ())


def _is_wanted(function: Any, options: ConversionOptions) -> bool:
    if not inspect.isfunction(function) or not options.internal_convert_user_code:
        return False
    code = function.__code__
    if (
        is_rewritten(code)
        or inspect.isgeneratorfunction(function)
        or code.co_filename == "<string>"
    ):
        return False
    module = str(function.__globals__.get("__name__"))
    rule = next((each for each in config.CONVERSION_RULES if each.matches(module)), None)
    return options.user_requested or not isinstance(rule, config.DoNotConvert)
