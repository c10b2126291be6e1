"""Stands for an object from outside whose state malt cannot follow. Using it is refused."""

from __future__ import annotations

from typing import NoReturn

from malt.tracing.core.context import refuse
from malt.tracing.core.staged import Operand


class Opaque(Operand):
    __slots__ = ("_hint", "_value", "_what")
    _hint: str
    __array_ufunc__ = None

    def __init__(self, what: str, hint: str, value: object = None) -> None:
        for name, content in (("_what", what), ("_hint", hint), ("_value", value)):
            object.__setattr__(self, name, content)

    def needed(self, *_: object, **__: object) -> NoReturn:
        refuse(f"{self._what} cannot be used in compiled code", self._hint)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        self.needed()

    operate = __call__ = __getitem__ = __setitem__ = __setattr__ = __iter__ = __len__ = needed
