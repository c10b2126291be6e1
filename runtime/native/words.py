"""The small subset of Python in which the native runtime is written.

malt's wheel holds no binary and needs no C compiler, so its runtime is compiled where it runs, by
`translator`. In this subset every value is a 64-bit word, `p[i]` is the word at address
`p + 8 * i`, and a function may use `if`, `while`, `for ... in range`, integer constants, `ord` of a
letter, and the primitives below. A parameter or a result of a floating-point type is its bits.

    @native("vp")
    def retain(owner: Word) -> None:
        if owner:
            owner[Header.REFERENCES] += 1
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:

    class _Address(int):
        def __getitem__(self, index: int) -> Word: ...
        def __setitem__(self, index: int, value: int) -> None: ...

    # The base makes a word an `int` that can be indexed. The protocol, which asks for nothing of
    # that base, makes every `int` a word. No ordinary class is assignable in both directions.
    class Word(_Address, Protocol):  # type: ignore[misc]
        """An integer that may be an address, as may the result of these operators."""

        def __index__(self) -> int: ...
        def __add__(self, other: int, /) -> Word: ...
        def __radd__(self, other: int, /) -> Word: ...
        def __sub__(self, other: int, /) -> Word: ...
        def __and__(self, other: int, /) -> Word: ...

else:
    Word = int

Source = Callable[..., Word | None]


@dataclass(frozen=True)
class Native:
    """A C function. One without a source is defined elsewhere."""

    name: str
    signature: str
    """A letter for the result, and one for each parameter: `p` for a pointer, `l`, `i` and `b` for
    integers of 64, 32 and 8 bits, `d` for a double, `f` for a float, and `v` for no result."""
    source: Source | None = None

    def __call__(self, *words: Word) -> Word:
        raise TypeError(f"`{self.name}` can only be called from native code")


class Indirect(Native):
    """Calls the function whose address is its first argument, with the other arguments."""


class Primitive(Native):
    """An instruction, which the translator has in a table."""


def native(signature: str) -> Callable[[Source], Native]:
    """Define the C function `malt_<name>`."""
    return lambda source: Native(f"malt_{source.__name__.lstrip('_')}", signature, source)


def address_of(target: Native) -> Word:
    """The address of a `Native`, which may also name a variable."""
    raise TypeError("`address_of` can only be called from native code")


read_byte = Primitive("read_byte", "bp")
write_byte = Primitive("write_byte", "vpb")
read_int = Primitive("read_int", "ip")
stack_words = Primitive("stack_words", "pl")
atomic_read = Primitive("atomic_read", "lp")
atomic_add = Primitive("atomic_add", "lpl")
compare_and_set = Primitive("compare_and_set", "lpll")
"""Stores the third word at the address if the second is there, and gives whether it did."""
as_pointer = Primitive("as_pointer", "pp")
"""Drops the bits that a pointer of the target has no room for."""
unsigned_quotient = Primitive("unsigned_quotient", "lll")
double_quotient = Primitive("double_quotient", "ddd")
float_as_double = Primitive("float_as_double", "df")

call_entry = Indirect("call_entry", "ippp")
call_part = Indirect("call_part", "vppll")
call_separate = Indirect("call_separate", "ippllp")
