"""Notes what a script's functions are called with, and where its time goes."""

from __future__ import annotations

import copy
import functools
import pickle
import threading
import time
import types
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_SAMPLES = 3
"""The arguments of this many first calls are copied, and those of the slowest kept."""


@dataclass(eq=False)
class Record:
    name: str
    function: types.FunctionType
    calls: int = 0
    seconds: defaultdict[Record | None, float] = field(default_factory=lambda: defaultdict(float))
    """By the record of the caller, which is None for the script itself."""
    arguments: tuple[tuple[object, ...], dict[str, object]] | None = None
    sample_seconds: float = -1.0


def copied(value: Any) -> Any:
    """A deep copy, which shares what cannot be copied, such as an open file."""
    try:
        return copy.deepcopy(value)
    except (TypeError, ValueError, RuntimeError, copy.Error, pickle.PickleError):
        if type(value) in (tuple, list):
            return type(value)(map(copied, value))
        return {k: copied(v) for k, v in value.items()} if type(value) is dict else value


class Recorder:
    def __init__(self) -> None:
        self.records: dict[types.CodeType, Record] = {}
        self.is_on = True
        self._stacks = threading.local()

    def decorate(self, function: types.FunctionType) -> Callable[..., object]:
        record = self.records.setdefault(function.__code__, Record(function.__qualname__, function))

        @functools.wraps(function)
        def recorded(*args: object, **kwargs: object) -> object:
            stack = vars(self._stacks).setdefault("stack", [None])
            if not self.is_on or record in stack:
                return function(*args, **kwargs)
            arguments = copied((args, kwargs)) if record.calls < _SAMPLES else None
            record.calls += 1
            stack.append(record)
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                seconds = time.perf_counter() - start
                stack.pop()
                record.seconds[stack[-1]] += seconds
                if arguments and seconds > record.sample_seconds:
                    record.arguments, record.sample_seconds = arguments, seconds

        recorded.py_func = function  # type: ignore[attr-defined]
        return recorded
