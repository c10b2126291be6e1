"""Run-time scalars, and the machine's operations on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, COMPLEX, DTYPES, FLOAT, INT, part_of
from malt.ir.operations import Op
from malt.ir.types import Atom, is_literal, literal
from malt.tracing.core.context import TooWide, current, fail, refuse
from malt.tracing.core.naming import type_name
from malt.tracing.core.staged import Numeric

PYTHON_DTYPES = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
PYTHON_TYPES = {dtype: kind for kind, dtype in PYTHON_DTYPES.items()}


class Scalar(Numeric):
    """A Python number if `python` is set, and otherwise a NumPy scalar."""

    __slots__ = ("atom", "python")
    description = "number"

    def __init__(self, atom: Atom, python: bool = False) -> None:
        self.atom = atom
        self.python = python

    @property
    def dtype(self) -> np.dtype:
        return self.atom.aval.dtype

    @property
    def python_type(self) -> type:
        return PYTHON_TYPES[self.dtype] if self.python else self.dtype.type

    if TYPE_CHECKING:

        def _binary(self, other: NumberLike, /) -> Scalar: ...
        def _unary(self) -> Scalar: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __rpow__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __neg__ = __pos__ = __abs__ = __invert__ = _unary

    def _known(self, purpose: str) -> Any:
        return self.atom.val if is_literal(self.atom) else self.needed(purpose)

    def __bool__(self) -> bool:
        return bool(self.atom.val) if is_literal(self.atom) else super().__bool__()

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" and self.python_type is not bool:
            fail(TypeError, f"'{type_name(self)}' object cannot be interpreted as an integer")
        return int(self._known("where Python needs a fixed integer"))

    def __int__(self) -> int:
        return int(self._known("where Python needs a fixed integer"))

    def __float__(self) -> float:
        return float(self._known("by code that malt has not rewritten"))

    def __iter__(self) -> NoReturn:
        fail(TypeError, f"'{type_name(self)}' object is not iterable")


Size = int | Scalar
"""A Python `int`, or a `Scalar` that stands for one."""
Condition = bool | np.bool_ | Scalar
"""A truth value that may be known only at run time."""
Plain = bool | int | float | complex | np.number | np.bool_
"""A number of Python's or of NumPy's. Arithmetic on scalars gives one when it knows the result."""
NumberLike = Scalar | Plain

A = TypeVar("A", bound=NumberLike)
B = TypeVar("B", bound=NumberLike)


def is_number(value: object) -> bool:
    """Whether this is a scalar that the IR can hold, known or not."""
    if isinstance(value, np.generic):
        return value.dtype in DTYPES
    return isinstance(value, Scalar) or type(value) in PYTHON_DTYPES


def is_python(value: object) -> bool:
    return value.python if isinstance(value, Scalar) else type(value) in PYTHON_DTYPES


def is_too_wide(value: object) -> bool:
    """Whether it is a known integer of Python's that a `Scalar` cannot hold."""
    return type(value) is int and not -(2**63) <= value < 2**63


def dtype_of(value: Any) -> np.dtype:
    return PYTHON_DTYPES.get(type(value)) or value.dtype


def as_scalar(value: object) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if is_too_wide(value):
        fail(TooWide, f"the integer {value} does not fit in the 64 bits that malt gives it")
    if not is_number(value):
        refuse(f"a value of type `{type(value).__name__}` is used as a number")
    return Scalar(literal(value, dtype_of(value)), is_python(value))


def python_value(atom: Atom) -> Any:
    """The Python number that an atom holds: a plain one if it is known."""
    return atom.val.item() if is_literal(atom) else Scalar(atom, python=True)


def as_numpy_is_told() -> np.errstate:
    """For NumPy's own code, at compile time. It issues no warnings, as compiled code does not."""
    return np.errstate(all="ignore", **dict.fromkeys(current().raised_flags, "raise"))  # type: ignore[arg-type]


def known(value: object) -> Any:
    """A plain number for a scalar whose value is known; any other value as it is."""
    if isinstance(value, Scalar) and is_literal(value.atom):
        return value.atom.val.item() if value.python else value.atom.val
    return value


def atom_of(value: NumberLike) -> Atom:
    return as_scalar(value).atom


def apply(
    op: Op, /, *operands: NumberLike, dtype: np.dtype | None = None, **params: bool | str
) -> Scalar:
    """One primitive. Plain numbers take the dtype of the first operand that is a `Scalar`."""
    like = next((x.dtype for x in operands if isinstance(x, Scalar)), None)
    atoms = [
        cast(x, like or dtype_of(x)).atom if not isinstance(x, Scalar) else x.atom for x in operands
    ]
    if dtype is None:
        dtype = BOOL if op in (p.lt, p.le, p.eq, p.ne, p.overflows) else atoms[0].aval.dtype
    return Scalar(current().builder.pure(op, dtype, *atoms, **params))


def select(condition: NumberLike, yes: A, no: B) -> A | B | Scalar:
    """`yes if condition else no`, for two numbers of one dtype that have both been computed."""
    condition = known(condition)
    if not isinstance(condition, Scalar):
        return yes if condition else no
    typed = [x for x in (yes, no) if not is_python(x)]
    dtype = dtype_of(typed[0]) if typed else np.result_type(dtype_of(yes), dtype_of(no))
    atoms = (cast(x, dtype).atom for x in (yes, no))
    result = current().builder.pure(p.select, dtype, nonzero(condition).atom, *atoms)
    return Scalar(result) if typed else python_value(result)


def cast(value: NumberLike, dtype: np.dtype) -> Scalar:
    """A NumPy scalar of this dtype, converted without checks as `astype` does."""
    if not isinstance(value, Scalar):
        with np.errstate(all="ignore"):
            if type(value) is int and dtype.kind in "iu":
                value = np.uint64(value % 2**64)
            if isinstance(value, complex | np.complexfloating) and dtype.kind not in "cb":
                value = value.real
            plain = value.astype(dtype) if isinstance(value, np.generic) else dtype.type(value)
        return Scalar(literal(plain, dtype))
    source = value.dtype
    if source == dtype:
        return Scalar(value.atom) if value.python else value
    if dtype == BOOL:
        return nonzero(value)
    if dtype.kind == "c":
        return make_complex(*(cast(part, part_of(dtype)) for part in parts(value)))
    if source.kind == "c":
        return cast(parts(value)[0], dtype)
    if source.kind == "f" and dtype.kind in "iu":
        return _truncate(value, dtype)
    if source == FLOAT and dtype == np.float16:
        value = _rounded_to_odd(value)
    return apply(p.convert, value, dtype=dtype)


def _rounded_to_odd(value: Scalar) -> Scalar:
    """A float32 that rounds to the same float16 as this float64: x86-64 has no direct way."""
    single, word = np.dtype(np.float32), np.dtype(np.uint32)
    nearest = apply(p.convert, value, dtype=single)
    again = apply(p.convert, nearest, dtype=FLOAT)
    too_far = cast(apply(p.lt, apply(p.abs_, value), apply(p.abs_, again)), word)
    bits = apply(p.sub, apply(p.bitcast, nearest, dtype=word), too_far)
    odd = apply(p.bitcast, apply(p.or_, bits, cast(apply(p.ne, again, value), word)), dtype=single)
    return apply(p.graft, odd, nearest, 1) if current().differentiating else odd


def _truncate(value: Scalar, dtype: np.dtype) -> Scalar:
    """Float to integer as NumPy gives it on x86-64, where out of range is the lowest value."""
    wide = np.dtype(np.int32) if np.can_cast(dtype, np.int32) else INT
    value = cast(value, np.promote_types(value.dtype, np.float32))
    lowest = np.iinfo(wide).min
    inside = apply(p.lt, apply(p.abs_, value), -float(lowest))
    result = cast(select(inside, apply(p.convert, value, dtype=wide, fits=True), lowest), dtype)
    if dtype == np.uint64:
        return select(apply(p.le, 2.0**63, value), apply(p.convert, value, dtype=dtype), result)
    return result


def nonzero(value: Scalar) -> Scalar:
    if value.dtype == BOOL:
        return Scalar(current().builder.decided(value.atom))
    if value.dtype.kind == "c":
        return apply(p.or_, *map(nonzero, parts(value)))
    return apply(p.ne, value, 0)


def parts(value: Scalar) -> tuple[Scalar, Scalar]:
    """The real and the imaginary part."""
    if value.dtype.kind != "c":
        return Scalar(value.atom), cast(0, value.dtype)
    part = part_of(value.dtype)
    return apply(p.real, value, dtype=part), apply(p.imag, value, dtype=part)


def make_complex(real: Scalar, imag: Scalar) -> Scalar:
    return apply(p.complex_, real, imag, dtype=np.dtype(f"c{2 * real.dtype.itemsize}"))


def minimum(a: Size, b: Size) -> Size:
    return python_value(apply(p.min_, a, b).atom)


def maximum(a: Size, b: Size) -> Size:
    return python_value(apply(p.max_, a, b).atom)


def same(a: Size, b: Size) -> bool:
    """Whether two integers are provably equal. Emits nothing."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    facts = current().builder.facts
    difference = facts.form(atom_of(a)) - facts.form(atom_of(b))
    return facts.holds(difference) and facts.holds(-difference)


def at_least(a: Size, b: Size) -> bool:
    """Whether `a >= b` is provable. Emits nothing."""
    facts = current().builder.facts
    return facts.holds(facts.form(atom_of(a)) - facts.form(atom_of(b)))


def static(value: object, purpose: str) -> Any:
    """The Python value of an argument that must be known at compile time, such as an axis."""
    value = known(value)
    if isinstance(value, tuple | list):
        return tuple(static(item, purpose) for item in value)
    if isinstance(value, Numeric) or hasattr(type(value), "needed"):
        value.needed(f"as {purpose}")
    return value
