"""`logging`. A record names the user's line, and a logger that is off costs a test of its level."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from malt.errors import Location
from malt.library.core.registry import implements, remote_method
from malt.tracing.boundary import insides, messages, requests
from malt.tracing.boundary.requests import BOOLEAN, Manner, ask
from malt.tracing.control import interpreter, lending
from malt.tracing.control.branches import branch
from malt.tracing.core.context import current, state, user_location
from malt.tracing.core.scalar import Condition
from malt.tracing.values import remote
from malt.tracing.values.exceptions import Handled
from malt.tracing.values.remote import Remote

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "exception": logging.ERROR,
    "critical": logging.CRITICAL,
    "log": None,
}


def _is_usual(logger: logging.Logger, name: str) -> bool:
    """Whether the method is that of `Logger`, and not a subclass's or a mock."""
    return getattr(getattr(logger, name), "__func__", None) is _METHODS.get(name, False)


_METHODS = {name: getattr(logging.Logger, name) for name in _LEVELS}


def _is_on(logger: logging.Logger, name: str, level: int) -> bool:
    return bool(logger.isEnabledFor(level) or not _is_usual(logger, name))


def log(
    place: Location | None, logger: logging.Logger, name: str, /, *args: Any, **given: Any
) -> Any:
    """What the method of this name does, if it is called from that place."""
    if place is None or not _is_usual(logger, name) or given.keys() - {"exc_info", "extra"}:
        return getattr(logger, name)(*args, **given)
    parts: tuple[Any, ...] = args if name == "log" else (_LEVELS[name], *args)
    level, message, *values = parts
    if logger.isEnabledFor(level):
        error = given.get("exc_info", name == "exception")
        if isinstance(error, BaseException):
            error = type(error), error, error.__traceback__
        elif error and not isinstance(error, tuple):
            error = sys.exc_info()
        source = (logger.name, level, place.filename, place.line, message, tuple(values))
        logger.handle(logger.makeRecord(*source, error or None, place.function, given.get("extra")))
    return None


def _log_to_root(place: Location | None, _: object, name: str, /, *args: Any, **given: Any) -> None:
    if not logging.root.handlers:
        logging.basicConfig()
    log(place, logging.root, name, *args, **given)


def _may_be_on(logger: Remote, name: str, level: Any) -> Condition:
    """It is asked once for a whole call, if nothing in that could change the logger."""
    if type(level) is int and insides.are_settings_steady():
        test = functools.partial(_is_on, name=name, level=level)
        return requests.ask_early(remote.constant(test), logger, [BOOLEAN])
    manner = Manner(answers=[BOOLEAN], is_exact=True, is_operator=True)
    return ask(_is_on, (logger, name, level), manner=manner)


def _logging(name: str, write: Callable[..., object]) -> Callable[..., None]:
    def method(logger: Remote, /, *args: object, **kwargs: object) -> None:
        if kwargs.get("exc_info", name == "exception") is True and state(Handled):
            kwargs["exc_info"] = (state(Handled)[-1] or [True])[0]
        why = (f"`logging.{name}` cannot be compiled", "log outside the compiled function")
        bound = remote.constant(functools.partial(write, user_location()))
        if not requests.is_possible() and not current().options.nopython:  # as in a gradient
            parts = (bound, logger, args, kwargs)
            return messages.send("log", lambda f, own, a, k: f(own, name, *a, **k), *parts)
        requests.note(why)

        def emit() -> None:
            lending.flush()
            interpreter.show(bound, (logger, name, *args), kwargs, why)

        level = args[0] if name == "log" and args else _LEVELS[name]
        branch(write is not log or _may_be_on(logger, name, level), emit, lambda: None)

    return method


for _name in _LEVELS:
    remote_method(logging.Logger, _name)(_logging(_name, log))
    implements(getattr(logging, _name), folds=False, splits=False)(
        functools.partial(_logging(_name, _log_to_root), None)
    )
