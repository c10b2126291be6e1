"""`logging`. A record names the user's line, and a logger that is off costs a test of its level."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from malt.delivery.logs import LEVELS, is_on, log, log_to_root, write_by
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


def _may_be_on(logger: Remote, name: str, level: Any) -> Condition:
    """It is asked once for a whole call, if nothing in that could change the logger."""
    if type(level) is int and insides.are_settings_steady():
        test = functools.partial(is_on, name=name, level=level)
        return requests.ask_early(remote.constant(test), logger, [BOOLEAN])
    manner = Manner(answers=[BOOLEAN], is_exact=True, is_operator=True)
    return ask(is_on, (logger, name, level), manner=manner)


def _logging(name: str, write: Callable[..., object]) -> Callable[..., None]:
    def method(logger: Remote, /, *args: object, **kwargs: object) -> None:
        if kwargs.get("exc_info", name == "exception") is True and state(Handled):
            kwargs["exc_info"] = (state(Handled)[-1] or [True])[0]
        why = (f"`logging.{name}` cannot be compiled", "log outside the compiled function")
        bound = remote.constant(functools.partial(write, user_location()))
        if not requests.is_possible() and not current().options.nopython:  # as in a gradient
            return messages.send("log", write_by, bound, logger, name, args, kwargs)
        requests.note(why)

        def emit() -> None:
            lending.flush()
            interpreter.show(bound, (logger, name, *args), kwargs, why)

        level = args[0] if name == "log" and args else LEVELS[name]
        branch(write is not log or _may_be_on(logger, name, level), emit, lambda: None)

    return method


for _name in LEVELS:
    remote_method(logging.Logger, _name)(_logging(_name, log))
    implements(getattr(logging, _name), folds=False, splits=False)(
        functools.partial(_logging(_name, log_to_root), None)
    )
