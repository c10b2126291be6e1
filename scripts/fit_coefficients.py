"""Derives the polynomials of the vector math kernels, and prints the module that holds them.

    python scripts/fit_coefficients.py > lowering/llvm/vector_math/coefficients.py

Each function is given by its power series. A kernel computes the first terms exactly, and the rest
by a polynomial, which the Remez exchange algorithm fits for the least relative error of the whole
series. Its lowest coefficient is then rounded to the format and joins the exact terms, and the
others are fitted again, so that they make up for that rounding; and so on until all are rounded.

The arithmetic is decimal and on a fixed grid, so that every machine prints the same table.
"""

from __future__ import annotations

import decimal
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

DIGITS = 50
SERIES_TERMS = 60
GRID_POINTS = 400
MOST_EXCHANGES = 50
STRUCT_CODES = {"F64": "d", "F32": "f"}

PRECISE = decimal.Context(prec=DIGITS)
with decimal.localcontext(PRECISE):
    LN2 = Decimal(2).ln()
    LOG_LIMIT = (3 - 2 * Decimal(2).sqrt()) ** 2
    ANGLE_LIMIT = Decimal(1.01 * math.pi / 4) ** 2
    EXP_INTERVAL = (-LN2 / 2, LN2 / 2)


@dataclass(frozen=True)
class Series:
    """A function to fit, and the table that holds the fit."""

    name: str
    comment: str
    term: Callable[[int], Decimal]
    """The coefficient of each power."""
    interval: tuple[Decimal, Decimal]
    lengths: dict[str, int]
    """The number of coefficients in the table, for each format."""
    exact_terms: int = 1


SERIES = [
    Series(
        "EXP",
        "(exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2.",
        lambda k: Decimal(1) / math.factorial(k + 1),  # expm1(r) / r
        EXP_INTERVAL,
        {"F64": 10, "F32": 5},
    ),
    Series(
        "EXP2",
        "(2**r - 1) / r for |r| <= 1/2.",
        lambda k: LN2**k / math.factorial(k),  # 2**r
        (Decimal("-0.5"), Decimal("0.5")),
        {"F64": 11, "F32": 6},
    ),
    Series(
        "LOG",
        "(2 atanh(s) - 2 s) / s**3 in z = s**2, for |s| <= 3 - 2 sqrt(2).",
        lambda k: Decimal(2) / (2 * k + 1),  # 2 atanh(s) / s
        (Decimal(0), LOG_LIMIT),
        {"F64": 7, "F32": 3},
    ),
    Series(
        "LOG_TAIL",
        "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5 in z = s**2, for |s| <= 3 - 2 sqrt(2).",
        lambda k: Decimal(2) / (2 * k + 1),  # 2 atanh(s) / s
        (Decimal(0), LOG_LIMIT),
        {"F64": 7, "F32": 3},
        exact_terms=2,
    ),
    Series(
        "SIN",
        "(sin(r) - r) / r**3 in z = r**2, for |r| <= 1.01 pi / 4.",
        lambda k: Decimal(-1) ** k / math.factorial(2 * k + 1),  # sin(r) / r
        (Decimal(0), ANGLE_LIMIT),
        {"F64": 6, "F32": 3},
    ),
    Series(
        "COS",
        "(cos(r) - 1) / r**2 in z = r**2, for |r| <= 1.01 pi / 4.",
        lambda k: Decimal(-1) ** k / math.factorial(2 * k),  # cos(r)
        (Decimal(0), ANGLE_LIMIT),
        {"F64": 7, "F32": 4},
    ),
    Series(
        "ATAN",
        "(atan(t) - t) / t**3 in z = t**2, for |t| <= 1/2.",
        lambda k: Decimal(-1) ** k / (2 * k + 1),  # atan(t) / t
        (Decimal(0), Decimal("0.25")),
        {"F64": 12, "F32": 5},
    ),
]


@dataclass(frozen=True)
class Point:
    """A polynomial `p` has the error `weight * (p(x) - wanted)` here."""

    x: Decimal
    wanted: Decimal
    weight: Decimal

    def error(self, coefficients: Sequence[Decimal]) -> Decimal:
        return self.weight * (evaluate(coefficients, self.x) - self.wanted)

    def after(self, constant: Decimal) -> Point:
        """The point for `q`, once it is settled that `p(x) = constant + x * q(x)`."""
        return Point(self.x, (self.wanted - constant) / self.x, self.weight * abs(self.x))


def evaluate(coefficients: Sequence[Decimal], x: Decimal) -> Decimal:
    value = Decimal(0)
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value


def solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Gauss-Jordan elimination. Each row ends with its right-hand side."""
    for column in range(len(rows)):
        rows[column:] = sorted(rows[column:], key=lambda row: -abs(row[column]))
        pivot = [entry / rows[column][column] for entry in rows[column]]
        rows = [[a - row[column] * b for a, b in zip(row, pivot)] for row in rows]
        rows[column] = pivot
    return [row[-1] for row in rows]


def levelled(reference: Sequence[Point]) -> list[Decimal]:
    """The polynomial whose errors at these points have one size, and signs that alternate."""
    powers = range(len(reference) - 1)
    rows = [
        [*(point.x**power for power in powers), (-1) ** number / point.weight, point.wanted]
        for number, point in enumerate(reference)
    ]
    *coefficients, _ = solve(rows)
    return coefficients


def peaks(errors: Sequence[Decimal], count: int) -> list[int]:
    """The positions of `count` large errors whose signs alternate, among them the largest."""

    def size(position: int) -> Decimal:
        return abs(errors[position])

    runs = itertools.groupby(range(len(errors)), key=lambda position: errors[position] > 0)
    found = [max(run, key=size) for _, run in runs]
    while len(found) > count:
        smallest = found.index(min(found, key=size))
        if len(found) == count + 1 or smallest in (0, len(found) - 1):
            found.remove(min(found[0], found[-1], key=size))
        else:  # its neighbours have the same sign, so only one of them can stay
            found[smallest - 1 : smallest + 2] = [
                max(found[smallest - 1], found[smallest + 1], key=size)
            ]
    return found


def minimax(points: Sequence[Point], length: int) -> list[Decimal]:
    """The `length` coefficients that make the largest error least, by Remez's exchanges."""
    reference = [len(points) * (k + 1) // (length + 2) for k in range(length + 1)]
    for _ in range(MOST_EXCHANGES):
        coefficients = levelled([points[position] for position in reference])
        better = peaks([point.error(coefficients) for point in points], length + 1)
        if better == reference:
            return coefficients
        reference = better
    raise ArithmeticError(f"the fit of {length} coefficients does not settle")


def grid(series: Series) -> list[Point]:
    """Even steps over the interval, but for 0, where the exact terms leave no error."""
    terms = [series.term(power) for power in range(SERIES_TERMS)]
    low, high = series.interval
    points = []
    for step in range(GRID_POINTS + 1):
        x = (low * (GRID_POINTS - step) + high * step) / GRID_POINTS
        if x:
            weight = abs(x**series.exact_terms / evaluate(terms, x))
            points.append(Point(x, evaluate(terms[series.exact_terms :], x), weight))
    return points


def fit(series: Series, form: str) -> tuple[list[float], float]:
    """The coefficients, lowest degree first, and the largest relative error."""
    code, rounded = STRUCT_CODES[form], []
    with decimal.localcontext(PRECISE):
        points = grid(series)
        for length in range(series.lengths[form], 0, -1):
            lowest = float(minimax(points, length)[0])
            (lowest,) = struct.unpack(code, struct.pack(code, lowest))
            rounded.append(lowest)
            points = [point.after(Decimal(lowest)) for point in points]
        return rounded, float(max(abs(point.error([])) for point in points))


def tangent_quotient(convergent: int) -> tuple[list[float], list[float]]:
    """(tan(r) - r) / r**3 as two polynomials in z = r**2, of which the second starts with 1.

    It comes from a convergent of tan(r) / r = 1 / (1 - z / (3 - z / (5 - ...))).
    """
    above, below = [2 * convergent - 1], [1]
    for odd in range(2 * convergent - 3, 0, -2):  # from the inside: odd - z / (above / below)
        pairs = itertools.zip_longest(above, [0, *below], fillvalue=0)
        above, below = [odd * a - b for a, b in pairs], above
    # Now tan(r) / r = below / above. Less 1, its numerator has no constant term.
    excess = [b - a for a, b in itertools.zip_longest(above, below, fillvalue=0)][1:]
    return [term / above[0] for term in excess], [term / above[0] for term in above]


PREAMBLE = '''\
"""Polynomial coefficients, lowest degree first, for each floating-point format.

Generated by `scripts/fit_coefficients.py`, which explains the method. The comments give the
relative error of the function that each serves, before any rounding in the evaluation.
"""

from .builder import F32, F64'''

TANGENT_COMMENT = """\
# (tan(r) - r) / r**3 as a quotient of two polynomials in z = r**2, for |r| <= 1.01 pi / 4. These
# are not fits but the ninth and sixth convergents of tan(r) = r / (1 - z / (3 - z / (5 - ...))).
# The denominator starts with 1, which keeps the quotient exact for tiny r."""
TANGENT_CONVERGENTS = {"F64": 9, "F32": 6}


def entry_lines(form: str, coefficients: Sequence[float]) -> list[str]:
    return [f"    {form}: (", *(f"        {each!r}," for each in coefficients), "    ),"]


def module_lines() -> Iterator[str]:
    yield PREAMBLE
    for series in SERIES:
        yield from ["", f"# {series.comment}", f"{series.name} = {{"]
        for form in series.lengths:
            coefficients, error = fit(series, form)
            yield f"    # Error 2**{math.log2(error):.1f}."
            yield from entry_lines(form, coefficients)
        yield "}"
    yield from ["", TANGENT_COMMENT]
    for side, name in enumerate(["TAN_NUMERATOR", "TAN_DENOMINATOR"]):
        yield f"{name} = {{"
        for form, convergent in TANGENT_CONVERGENTS.items():
            yield from entry_lines(form, tangent_quotient(convergent)[side])
        yield "}"


if __name__ == "__main__":
    print("\n".join(module_lines()))
