"""The call operator: decides, for each thing that traced code calls, what runs in its place.

The user's own functions are rewritten and traced. NumPy, `math` and the builtins have registered
implementations, and JAX is given JAX values. Library code that is known to be pure may run at
compile time. Anything else is refused, so that a clock or a file is never frozen into the code.
"""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import itertools
import operator
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from malt.delivery.workshop import Remake
from malt.rewriter import driver as rewriter
from malt.rewriter.outputs import is_rewritten, unconverted
from malt.signature import objects
from malt.signature.objects import is_synthesised
from malt.signature.source import Source
from malt.tracing.boundary import purity, requests
from malt.tracing.boundary.outside import Outside
from malt.tracing.control import (
    apart,
    attributes,
    interpreter,
    jax_libraries,
    jitted,
    keywords,
    origins,
    outlining,
)
from malt.tracing.control.invoking import folded, invoke, needs_tracing
from malt.tracing.control.iteration import (
    Generator,
    Stream,
    is_users_iterator,
    pulled,
)
from malt.tracing.control.memoised import manage, remembered
from malt.tracing.control.unrolling import require_fresh
from malt.tracing.core import callers
from malt.tracing.core.context import (
    UserGlobals,
    current,
    fail,
    natively,
    refuse,
    state,
)
from malt.tracing.core.naming import type_name
from malt.tracing.core.rejections import require_method_call
from malt.tracing.core.scalar import Scalar, known
from malt.tracing.core.staged import Staged
from malt.tracing.values import containers, hash_order, heap, hosting, remote, walk
from malt.tracing.values.copies import original_of
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.lists import GrowableList, List
from malt.tracing.values.remote import Remote, Spread
from malt.tracing.values.strings import Characters
from malt.tracing.values.union import Union, is_one_of_several, split, split_unions

_TAKING_ITEMS = """add append appendleft count discard get index insert pop remove
    setdefault""".split()
_CONTAINERS = (
    dict,
    set,
    collections.defaultdict,
    collections.Counter,
    collections.OrderedDict,
    collections.deque,
)
_PULLED = (Stream, List, containers.Collection)
_CONSUMERS = (list, sum, min, max, any, all, sorted)
_VIEWS = ("items", "keys", "values")
_UNBOUND_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


class Rewritings(dict[types.CodeType, rewriter.Rewritten]):
    """Those of the user's functions that the trace has called."""


class _Asked:
    """Each of its methods gives its own name and arguments."""

    def __getattribute__(self, name: str) -> object:
        return lambda *args, **kwargs: (name, args, kwargs)


def call(function: Any, /, *args: object, **kwargs: object) -> Any:
    if any(isinstance(each, keywords.Keywords) for each in kwargs.values()):
        return keywords.call(function, args, kwargs, _with_traced_defaults)
    if any(isinstance(each, Spread) for each in (*args, *kwargs.values())):
        return interpreter.call(function, args, kwargs)
    if len(args) == 1 and isinstance(args[0], Generator) and not kwargs:
        if any(function is each for each in _CONSUMERS):
            result = apart.run(apart.CONSUMER, args[0].parts[1].__code__, args[0], function)
            return containers.new_list(result) if function is list else result
    result = call_here(function, *args, **kwargs)
    if isinstance(result, List) and _makes_a_list(function):
        return containers.new_list(result)
    return result


def _with_traced_defaults(function: types.FunctionType) -> types.FunctionType:
    is_written = objects.is_user_function(function) and not is_synthesised(function)
    return traced_version(function, convert=current().options.autograph) if is_written else function


def _makes_a_list(function: object) -> bool:
    name = getattr(function, "__name__", "")
    return any(function is each for each in (list, sorted)) or name in ("copy", "tolist", "split")


def call_here(function: Any, /, *args: object, **kwargs: object) -> Any:
    if not isinstance(function, types.FunctionType) or not objects.is_user_function(function):
        hash_order.note_call(function, args, kwargs)
    if isinstance(function, Staged | List) and not callable(function):
        fail(TypeError, f"'{type_name(function)}' object is not callable")
    if isinstance(function, Staged):
        result = function(*args, **kwargs)  # type: ignore[operator]
        if (method := interpreter.method_of(function)) and method[1] in _VIEWS and not args:
            apart.note_iterator(result, Remake.METHOD, method, {})
        return result
    if (maker := current().library.cursor_maker(function)) is None:
        return _call(function, args, kwargs)
    cursor = functools.partial(maker, *args, **kwargs)
    is_pythons = current().library.lookup(function) is None  # whose items could not be staged
    needing_cursors = Staged if is_pythons else Cursor | Remote
    if function in (reversed, iter) and len(args) == 1 and isinstance(args[0], Remote):
        result = interpreter.call(function, args, kwargs)
    elif function is itertools.groupby and walk.holds_staged((args, kwargs)):
        result = cursor()
    elif any(
        isinstance(x, needing_cursors) or is_users_iterator(x) or _may_be_remote(x) for x in args
    ):
        result = cursor()
    else:
        result = origins.made(lambda: _call(function, args, kwargs), cursor)
    if function is not iter:
        apart.note_iterator(result, function, args, kwargs)
    return result


def _may_be_remote(value: object) -> bool:
    return isinstance(value, Union) and any(isinstance(each, Remote) for each in value._options)


def _call(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    if objects.is_jax_object(function):
        if objects.is_users_method(original_of(type(function)), "__call__"):
            return call_here(attributes.read(function, "__call__"), *args, **kwargs)
        return jax_libraries.call(function, args, kwargs)
    if isinstance(function, types.FunctionType):
        function = original_of(function)  # a library may have been given another in its place
    entry = current().library.lookup(function)
    if isinstance(function, type) and hosting.is_hosted(original_of(function)):
        return interpreter.call(function, args, kwargs)
    if isinstance(function, _UNBOUND_METHODS) and args and isinstance(args[0], Remote):
        return interpreter.call(function, args, kwargs)
    if isinstance(function, _UNBOUND_METHODS) and args:  # as in `list.append(items, x)`
        is_plain = isinstance(args[0], List) or type(args[0]) in _CONTAINERS
        if isinstance(args[0], containers.Collection | Characters | Union) or (
            is_plain and entry is None
        ):
            return call(getattr(args[0], function.__name__), *args[1:], **kwargs)
    if entry is not None:
        return invoke(entry, function, args, kwargs)
    if isinstance(owner := getattr(function, "__self__", None), GrowableList):
        # It may have been looked up before the list moved into memory.
        function = getattr(owner, function.__name__)
    if _looks_into_arguments(function) and any(map(is_one_of_several, (*args, *kwargs.values()))):

        def run(*chosen: object) -> object:
            named = dict(zip(kwargs, chosen[len(args) :]))
            return call_here(function, *chosen[: len(args)], **named)

        return split_unions(run, *args, *kwargs.values())
    if isinstance(function, types.MethodType):
        with containers.using(function.__self__):
            return call_here(function.__func__, function.__self__, *args, **kwargs)
    if type(owner) in (dict, set) and function.__name__ == "copy" and not args:
        return call(type(owner), owner)  # which can make it in memory
    if isinstance(function, types.MethodWrapperType) and function.__name__ == "__call__":
        return call(function.__self__, *args, **kwargs)
    if isinstance(function, types.WrapperDescriptorType) and function.__name__ == "__call__":
        return call(natively(function.__get__, *args[:1]), *args[1:], **kwargs)
    if type(function) is operator.methodcaller and len(args) == 1 and not kwargs:
        name, given, named = function(_Asked())
        return call(call(getattr, args[0], name), *given, **named)
    if type(function) is operator.attrgetter and len(args) == 1 and not kwargs:
        return _attributes_of(args[0], function)
    if type(function) is np.vectorize:
        return current().library.vectorized(function, *args, **kwargs)
    if isinstance(function, functools.partial):
        return call_here(function.func, *function.args, *args, **{**function.keywords, **kwargs})
    if isinstance(function, types.FunctionType) and objects.is_user_function(function):
        return _call_user(function, args, kwargs, convert=current().options.autograph)
    if purity.is_jax_code(function) or (
        isinstance(function, type) and objects.is_jax_class(function)
    ):
        return jax_libraries.call(function, args, kwargs)
    if isinstance(function, type) and not objects.is_library(function.__module__):
        return _instantiate(function, args, kwargs)
    if isinstance(function, functools._lru_cache_wrapper):
        run = functools.partial(call, function.__wrapped__, *args, **kwargs)
        return remembered(function, args, kwargs, run)
    if isinstance(owner, functools._lru_cache_wrapper) and not args:
        return manage(function)
    if jitted.is_jitted(function):
        inline = functools.partial(call, function.py_func, *args, **kwargs)
        return jitted.call(function, args, kwargs, inline)
    if (wrapped := _unwrapped(function)) is not None:
        converts = getattr(getattr(function, "_options", None), "autograph", True)
        if (
            converts
            and isinstance(wrapped, types.FunctionType)
            and objects.is_user_function(wrapped)
        ):
            return _call_user(wrapped, args, kwargs, convert=True)
        return call_unconverted(wrapped, *args, **kwargs)
    if objects.is_record(type(function)):
        return natively(function, *args, **kwargs)
    if any(function is cls for cls in _CONTAINERS):
        if any(isinstance(each, Remote) for each in args):
            return interpreter.call(function, args, kwargs)
        plain = functools.partial(_call_library, function, args, kwargs)
        return containers.make(function, plain, *args, **kwargs)
    with containers.using(getattr(function, "__self__", None)):
        return _call_library(function, args, kwargs)


def _looks_into_arguments(function: object) -> bool:
    """Whether it makes a container, or is a method of one that does more than store or seek."""
    if isinstance(function, types.MethodType):
        is_own = isinstance(function.__self__, List | containers.Collection)
        return is_own and function.__name__ not in _TAKING_ITEMS
    return any(function is cls for cls in _CONTAINERS)


def _attributes_of(value: object, getter: operator.attrgetter[object]) -> object:
    """Python's own would read them behind the gate's back."""
    paths = [path.split(".") for path in getter.__reduce__()[1]]
    found = [functools.reduce(functools.partial(call, getattr), path, value) for path in paths]
    return found[0] if len(found) == 1 else tuple(found)


def _unwrapped(function: object) -> Callable[..., object] | None:
    """The Python function behind a compiled or a cached one."""
    if isinstance(function, functools._lru_cache_wrapper):
        return function.__wrapped__
    return None if (plain := unconverted(function)) is function else plain


def _call_library(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    owner = getattr(function, "__self__", None)
    if (method := purity.unbound(function)) is not None and current().library.lookup(
        method
    ) is not None:
        return call(method, owner, *args, **kwargs)
    if purity.is_own_code(function):
        return _call_own(function, args, kwargs)
    if function is setattr and len(args) == 3 and attributes.takes(args[0], args[1]):
        attributes.write(args[0], str(args[1]), args[2])
        return None
    if any(function is cls.__getattribute__ for cls in (type, object)) and len(args) == 2:
        return attributes.read(args[0], str(args[1]), function)
    if purity.is_builtin_new(function):
        return natively(function, *args, **kwargs)
    if (
        any(function is x for x in (setattr, delattr, callable, frozenset))
        and args
        and isinstance(args[0], Remote)
    ):
        return interpreter.call(function, args, kwargs)
    if isinstance(owner, str) and any(isinstance(each, Remote) for each in args):
        return interpreter.call(function, args, kwargs)
    if isinstance(owner, str) and walk.holds_staged((args, kwargs)):
        return current().library.on_strings(function.__name__, owner, *args, **kwargs)
    if purity.only_moves_values(function) and not (
        function is warnings.catch_warnings and requests.is_allowed()
    ):
        for value in args:
            if isinstance(value, Iterator):
                require_fresh(value)
        if any(isinstance(value, Union) for value in args) and not isinstance(owner, list | dict):
            return split_unions(lambda *chosen: natively(function, *chosen, **kwargs), *args)
        if purity.calls_its_arguments(function):
            args = tuple(map(purity.routed, args))
            kwargs = {key: purity.routed(value) for key, value in kwargs.items()}
        if purity.takes_items_later(function):
            args = tuple(pulled(each) if isinstance(each, _PULLED) else each for each in args)
        result = _moved(function, args, kwargs)
        for value in (owner, *args[:1]):  # `setattr` and `__init__` may have given it a factory
            if isinstance(value, collections.defaultdict):
                value.default_factory = purity.routed(value.default_factory)
        return (
            List(result)
            if type(result) is list and not isinstance(owner, list | dict | collections.deque)
            else result
        )
    if not purity.is_pure(function):
        return interpreter.call(function, args, kwargs)
    if any(isinstance(value, Union) for value in args):
        return split(lambda *chosen: _call_library(function, chosen, kwargs), *args)
    args, kwargs = tuple(map(known, args)), {key: known(value) for key, value in kwargs.items()}
    if needs_tracing((args, kwargs)):
        cause = f"`{purity.as_written(function)}` is not supported on run-time values"
        hint = "write it with functions that are, or call it outside the compiled function"
        return interpreter.call(function, args, kwargs, (cause, hint))
    return folded(function, *args, **kwargs)


def _call_own(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Call one of malt's functions, which may be a method of a stand-in."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if args and inspect.isfunction(function) and _is_about_the_arguments(error):
            require_method_call(function.__name__, args, kwargs)
        raise


def _is_about_the_arguments(error: TypeError) -> bool:
    """Whether they do not fit the parameters, for an error that the caller has just caught."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def _moved(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Call a function of Python's. One that is written in C may take only true numbers."""
    try:
        return natively(function, *args, **kwargs)
    except (TypeError, ValueError):
        for value in (*args, *kwargs.values()) if purity.is_for_containers(function) else ():
            if isinstance(value, Scalar):
                value.needed(f"by `{purity.as_written(function)}`")
        raise


def _instantiate(cls: type, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if objects.is_users_method(type(cls), "__call__"):
        cause = (
            f"`{cls.__name__}` is made by the `__call__` of its metaclass, which is not supported"
        )
        hint = "make the object outside the compiled function, and pass it in"
        return interpreter.call(
            type(cls).__call__, (remote.constant(original_of(cls)), *args), kwargs, (cause, hint)
        )
    if objects.is_users_method(original_of(cls), "__del__"):
        why = (f"a `{cls.__name__}` has a `__del__`, which only Python can time", "use `with`")
        return interpreter.call(
            type.__call__, (remote.constant(original_of(cls)), *args), kwargs, why
        )
    cls = state(Outside).substitute(cls)
    if objects.is_container_subclass(cls):
        container = cls.__new__(cls)  # type: ignore[call-overload]
        call(container.__init__, *args, **kwargs)
        objects.slots(container)  # which refuses one that is more than its items
        return container
    is_record = objects.is_record(cls)
    has_own_code = any(objects.is_users_method(cls, name) for name in ("__new__", "__init__"))
    if issubclass(cls, enum.Enum) or not (
        is_record or has_own_code or issubclass(cls, BaseException)
    ):
        return natively(cls, *args, **kwargs)
    new, init = cls.__new__, cls.__init__
    if isinstance(new, types.FunctionType):
        instance = call(new, cls, *args, **kwargs)
    else:
        instance = natively(new, cls) if is_record else natively(new, cls, *args, **kwargs)
    if not isinstance(instance, cls):
        return instance
    if not isinstance(init, types.FunctionType):
        if args or kwargs or init is not object.__init__:
            natively(init, instance, *args, **kwargs)
    else:
        call(init, instance, *args, **kwargs)
        for key, value in objects.slots(instance).items():
            if type(value) is list and not value:  # from `field(default_factory=list)`
                objects.set_slot(instance, key, List())
    if not is_record and not isinstance(instance, BaseException):
        if walk.holds_staged(getattr(instance, "__dict__", None)):
            refuse(
                f"a `{cls.__name__}` cannot have attributes that hold run-time values",
                "use a class that has no built-in base",
            )
    heap.made(instance)
    return instance


def _call_user(
    function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object], convert: bool
) -> object:
    current().step()
    if is_synthesised(function):
        return natively(_with_routed_factories(function, args), *args, **kwargs)
    run = _run_converted if convert else _run_unconverted
    trace = current()
    outer, trace.checked = trace.checked, trace.checked or not trace.in_kernel
    try:  # one of malt's own algorithms, which are unchecked, may be calling a `__lt__`
        return outlining.call(run, function, args, kwargs)
    finally:
        trace.checked = outer


def _run_user(
    function: types.FunctionType, args: tuple[object, ...], kwargs: dict[str, object], convert: bool
) -> object:
    traced = traced_version(function, convert)
    is_users = isinstance(traced.__globals__, UserGlobals)
    try:
        with callers.inside(
            callers.new_call(function.__code__.co_name) if is_users else callers.innermost()
        ):
            return traced(*args, **kwargs)
    except TypeError as error:
        if _is_about_the_arguments(error):
            current().genuine.append(error)
        raise


_run_converted = functools.partial(_run_user, convert=True)
_run_unconverted = functools.partial(_run_user, convert=False)


def _with_routed_factories(
    method: types.FunctionType, args: tuple[object, ...]
) -> types.FunctionType:
    """A synthesised method, whose fields' factories and converters go through the tracer."""
    makers = []
    for cls in type(args[0]).__mro__ if args else ():  # it may be a base's method
        makers += [x.default_factory for x in getattr(cls, "__dataclass_fields__", {}).values()]
        for each in getattr(cls, "__attrs_attrs__", ()):
            makers += [getattr(each.default, "factory", None), each.converter, each.validator]

    def routed(value: object) -> object:
        is_maker = callable(value) and any(value is maker for maker in makers)
        return purity.routed(value) if is_maker else value

    namespace = {name: routed(value) for name, value in method.__globals__.items()}
    closure = tuple(types.CellType(routed(cell.cell_contents)) for cell in method.__closure__ or ())
    result = types.FunctionType(method.__code__, namespace, None, method.__defaults__, closure)
    result.__kwdefaults__, result.__qualname__ = method.__kwdefaults__, method.__qualname__
    return result


def traced_version(function: types.FunctionType, convert: bool) -> types.FunctionType:
    """The function as it runs in this trace: on copies of its globals, closure and defaults."""
    trace, code = current(), function.__code__
    if is_rewritten(code):
        return function
    outside = state(Outside)
    is_real = not isinstance(function.__globals__, UserGlobals)
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))

    def cell(name: str) -> types.CellType:
        return outside.cell(cells[name], name) if is_real and name != "__class__" else cells[name]

    namespace = outside.namespace(function.__globals__)
    if convert:
        rewritten = rewriter.rewrite(function, gates=True)
        state(Rewritings).setdefault(rewritten.code, rewritten)
        result = rewritten.instantiate(namespace, trace.control.operators, cell)
    else:
        result = types.FunctionType(code, namespace, closure=tuple(map(cell, code.co_freevars)))
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    if is_real:
        outside.guard(Source(function, "__code__"))
        if not convert:
            outside.classes.watch(function)
        if function.__defaults__:
            result.__defaults__ = outside.capture(Source(function, "__defaults__"))
        if code.co_kwonlyargcount:
            outside.guard(Source(function, "__kwdefaults__"))
        if named := function.__kwdefaults__:
            result.__kwdefaults__ = {key: outside.capture(Source(named, key)) for key in named}
    return result


def captured_callable(function: object) -> object:
    """What traced code sees of a function that it reads from a global or a closure."""
    trace = current()
    if isinstance(function, types.FunctionType) and objects.is_user_function(function):
        if trace.options.autograph:
            return function
        # Without rewriting, nothing else would see that the helper reads globals.
        state(Outside).classes.watch(function)
        return functools.partial(call_unconverted, function)
    needs_call = _unwrapped(function) is not None or purity.is_random(function)
    if needs_call and not trace.options.autograph:
        return functools.partial(call, function)
    jitted_by_jax = getattr(function, "__wrapped__", None) if purity.is_jax_code(function) else None
    if isinstance(jitted_by_jax, types.FunctionType) and objects.is_user_function(jitted_by_jax):
        for name in jitted_by_jax.__code__.co_names:  # JAX runs this code itself
            state(Outside).guard(Source(jitted_by_jax.__globals__, name))
    return function


def call_unconverted(function: object, /, *args: object, **kwargs: object) -> Any:
    """Trace a user's function as it stands, without rewriting it."""
    if isinstance(function, types.MethodType):
        return call_unconverted(function.__func__, function.__self__, *args, **kwargs)
    if isinstance(function, types.FunctionType) and objects.is_user_function(function):
        return _call_user(function, args, kwargs, convert=False)
    return call(function, *args, **kwargs)
