"""An attribute that is computed when it is first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Owner = TypeVar("Owner")
T = TypeVar("T")


class lazy(Generic[Owner, T]):
    """`functools.cached_property` without a lock.

    In Python 3.11 that has one lock for all instances. Two threads could not be in one stage at
    once, and a child that was forked during a stage would wait for it for ever.
    """

    def __init__(self, compute: Callable[[Owner], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Owner, owner: type) -> T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
