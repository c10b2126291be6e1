"""Integer arithmetic that XLS has no operation for, or none that it can cut into stages."""

from __future__ import annotations

from malt.fpga.bits import Bits, constant, join, magnitude, select


def long_division(remainder: Bits, digits: Bits, divisor: Bits) -> tuple[Bits, Bits]:
    """The quotient and remainder of `join(remainder, digits)`, given `remainder < divisor`."""
    quotient = []
    for position in reversed(range(digits.width)):
        trial = join(remainder, digits[position])
        difference = trial.resized(trial.width + 1) - divisor.resized(trial.width + 1)
        quotient.append(~difference[-1])
        remainder = select(difference[-1], trial[:-1], difference[:-2])
    return join(*quotient), remainder


def divide(a: Bits, b: Bits, is_signed: bool) -> tuple[Bits, Bits]:
    """The truncated quotient, and the remainder."""
    if is_signed:
        quotient, remainder = divide(magnitude(a), magnitude(b), False)
        return select(a[-1] ^ b[-1], -quotient, quotient), select(a[-1], -remainder, remainder)
    if b.known:  # XLS makes this a product
        return a // b.known, a - a // b.known * b
    return long_division(constant(0, a.width), a, b)


def square_root(square: Bits) -> tuple[Bits, Bits]:
    """The whole root of an even number of bits, and whether it is inexact."""
    root, remainder = constant(0, 1), constant(0, 2)
    for position in reversed(range(0, square.width, 2)):
        trial = join(remainder, square[position : position + 2])
        difference = trial - join(root, constant(1, 2)).resized(trial.width)
        root = join(root, ~difference[-1])
        remainder = select(difference[-1], trial, difference)[:-1]
    return root[:-1], remainder.any()


def population_count(bits: Bits) -> Bits:
    if bits.width == 1:
        return bits
    half, width = bits.width // 2, bits.width.bit_length()
    low, high = population_count(bits[:half]), population_count(bits[half:])
    return low.resized(width) + high.resized(width)


def overflows(op: str, a: Bits, b: Bits) -> Bits:
    """Whether the signed `add`, `sub` or `mul` wraps."""
    if op == "mul":
        whole = a.times(b, is_signed=True)
    else:
        x, y = a.resized(a.width + 1, True), b.resized(a.width + 1, True)
        whole = x + y if op == "add" else x - y
    return ~whole.equals(whole[: a.width].resized(whole.width, True))
