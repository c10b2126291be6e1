"""Python's built-in functions on types, attributes and text, and `print`."""

from __future__ import annotations

import abc
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import TextIO

import numpy as np

from malt.delivery import host
from malt.library.core.registry import implements
from malt.signature import objects
from malt.signature.objects import UNBOUND
from malt.signature.source import Question
from malt.tracing.boundary import messages, plain_messages, requests
from malt.tracing.boundary.outside import Outside
from malt.tracing.control import attributes, interpreter
from malt.tracing.core.array import Shape
from malt.tracing.core.context import current, natively, refuse, state, user_location
from malt.tracing.core.scalar import Condition, is_number
from malt.tracing.core.staged import Staged
from malt.tracing.values import heap, walk
from malt.tracing.values.copies import LocalClasses, original_of
from malt.tracing.values.lists import List
from malt.tracing.values.text import text
from malt.tracing.values.union import Union, split, unless_unbound
from malt.tracing.values.wide import Wide


@implements(type, folds=False)
def type_of(value: object, /) -> type:
    if isinstance(value, Staged):
        kind = getattr(value, "python_type", None)
        return kind or value.needed("for its type")
    return (
        list if type(value) is List else tuple if type(value) is Shape else heap.plain_class(value)
    )


@implements(isinstance, folds=False)
def _isinstance(value: object, classes: object, /) -> bool:
    return _issubclass(type_of(value), classes)


@implements(issubclass, folds=False)
def _issubclass(cls: object, classes: object, /) -> bool:
    classes = walk.mapped(original_of, classes)
    is_subclass = natively(issubclass, cls, classes)
    for base in walk.leaves(classes):
        if isinstance(base, abc.ABCMeta) and _may_be_registered(original_of(cls), base):
            state(Outside).rely_on(Question(issubclass, (original_of(cls), base)))
    return is_subclass


def _may_be_registered(cls: type, base: type) -> bool:
    """Whether a call of `register`, here or in another run, could change the answer."""
    is_local = cls in state(LocalClasses) or base in state(LocalClasses)
    are_libraries = objects.is_library(cls.__module__) and objects.is_library(base.__module__)
    is_settled = base in cls.__mro__ or (are_libraries and issubclass(cls, base))
    return not is_local and not is_settled


def _attribute(value: object, name: str) -> object:
    """It may be `UNBOUND`, or a union with that."""
    if objects.is_on_heap(value) and attributes.is_own(value, name):
        return heap.attribute(value, name)
    return attributes.read_or_unbound(value, name)


@implements(hasattr, folds=False)
def _hasattr(value: object, name: str, /) -> Condition:
    if isinstance(value, Staged):
        return hasattr(type_of(value), name)
    found = _attribute(value, name)
    if isinstance(found, Union) and any(option is UNBOUND for option in found._options):
        return found._tag != [option is UNBOUND for option in found._options].index(True)
    return found is not UNBOUND


@implements(getattr, folds=False, splits=False)
def _getattr(value: object, name: str, /, *default: object) -> object:
    def read(value: object, name: str) -> object:
        if isinstance(name, Staged):
            name.needed("as the name of an attribute", "choose among the attributes with `if`")
        if not default:
            attributes.require_attribute(value, name)
            return attributes.read(value, name)
        if attributes.lacks(value, name):
            return default[0]
        return unless_unbound(_attribute(value, name), lambda: default[0])

    return split(read, value, name)


implements(np.isscalar)(lambda element: is_number(element) or isinstance(element, Wide))


def _formatting(function: Callable[..., str]) -> Callable[..., object]:
    def run(*args: object, **kwargs: object) -> object:
        if kwargs and walk.holds_staged((args, kwargs)):
            refuse(f"`{function.__name__}` is not supported with keywords", "call it without")
        return natively(function, *args, **kwargs) if kwargs else text(function, *args)

    return run


for _function in (str, repr, format, ascii, bin, hex, oct):
    implements(_function, folds=False)(_formatting(_function))


@implements(print, folds=False, splits=False)
def _print(
    *values: object,
    sep: str | None = " ",
    end: str | None = "\n",
    file: TextIO | None = None,
    flush: Condition = False,
) -> None:
    if interpreter.holds_remote(file) and requests.is_allowed():
        options = {"sep": sep, "end": end, "file": file, "flush": flush}
        return interpreter.show(
            print, values, options, ("`print` needs a file here", "leave it out")
        )
    file = original_of(file)
    stream = next((name for name in ("stdout", "stderr") if file is getattr(sys, name)), None)
    if current().options.standalone and (stream or file is None):
        between, last = " " if sep is None else sep, "\n" if end is None else end
        parts = [part for value in values for part in (between, value)][1:]
        number = plain_messages.STDERR if stream == "stderr" else plain_messages.STDOUT
        return plain_messages.write([*parts, last], number)
    messages.send("print", functools.partial(host.write, stream or file), values, sep, end, flush)


@implements(warnings.warn, folds=False)
def _warn(
    message: str | Warning, category: type[Warning] = UserWarning, stacklevel: int = 1
) -> None:
    location = user_location()
    if current().options.standalone:
        place = (location.filename, location.line) if location else ("", 0)
        start = f"{os.path.basename(place[0])}:{place[1]}: {category.__name__}: "
        return plain_messages.write([start, message, "\n"], plain_messages.STDERR)
    messages.send("warn", functools.partial(host.warn, original_of(category), location), message)
