"""Logs as `logging` would if it were called from the user's line."""

from __future__ import annotations

import logging
import sys
from typing import Any

from malt.errors import Location

LEVELS = {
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


_METHODS = {name: getattr(logging.Logger, name) for name in LEVELS}


def is_on(logger: logging.Logger, name: str, level: int) -> bool:
    return bool(logger.isEnabledFor(level) or not _is_usual(logger, name))


def log(
    place: Location | None, logger: logging.Logger, name: str, /, *args: Any, **given: Any
) -> Any:
    """What the method of this name does, if it is called from that place."""
    if place is None or not _is_usual(logger, name) or given.keys() - {"exc_info", "extra"}:
        return getattr(logger, name)(*args, **given)
    parts: tuple[Any, ...] = args if name == "log" else (LEVELS[name], *args)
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


def log_to_root(place: Location | None, _: object, name: str, /, *args: Any, **given: Any) -> None:
    if not logging.root.handlers:
        logging.basicConfig()
    log(place, logging.root, name, *args, **given)


def write_by(write: Any, logger: logging.Logger, name: str, args: Any, given: Any) -> None:
    write(logger, name, *args, **given)
